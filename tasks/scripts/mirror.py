"""The folder in which a script runs: a mirror of the working folder, with the stored code and links to all else.

Octave and R look for code in the working folder. In the real one, an edit would reach points of the old code.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from sweepery.tasks.programs.sources import Signature, signature

_LONG_AGO = (1_000_000_000, 1_000_000_000)  # a write shows even within one tick of the file system's clock
_LEVELS_ABOVE = 2
_MOST_LINKS = 20_000  # in each folder above the working folder


class Mirror:
    """`code` is by path from the working folder. Other files with the endings `hidden` are left out, unless `shown`."""

    def __init__(self, top: str, code: Mapping[str, bytes], hidden: tuple[str, ...], shown: Collection[str]) -> None:
        self.real = os.getcwd()
        self.top, self._hidden, self._shown = top, hidden, shown
        self.folder = self.place(".")
        self._code = [self.place(name) for name in code]
        os.makedirs(self.folder)
        for path, content in zip(self._code, code.values(), strict=True):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            Path(path).write_bytes(content)
            os.utime(path, _LONG_AGO)
        lowest = [Path(self.real), *(Path(path.removeprefix(top)).parent for path in self._code)]
        above = Path(self.real).parents
        root = os.path.commonpath([*lowest, *above[:_LEVELS_ABOVE]])
        folders = {str(each) for low in lowest for each in (low, *low.parents) if each.is_relative_to(root)}
        self._own = {folder: set(os.listdir(top + folder)) for folder in folders}
        self._links: dict[str, set[str]] = {folder: set() for folder in folders}
        self._seen: dict[str, Signature | None] = {}
        self.refresh()

    def place(self, name: str) -> str:
        return self.top + os.path.normpath(os.path.join(self.real, name))

    def is_intact(self) -> bool:
        return all(map(_is_untouched, self._code))

    def refresh(self) -> None:
        """Follow the files that have come and gone in the real folders."""
        for folder, links in self._links.items():
            if (now := signature(folder)) == self._seen.get(folder):
                continue
            self._seen[folder] = now
            wanted = self._entries(folder) - self._own[folder]
            for name in links - wanted:
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(self.top + folder, name))
            for name in wanted - links:
                with contextlib.suppress(FileExistsError):
                    os.symlink(os.path.join(folder, name), os.path.join(self.top + folder, name))
            self._links[folder] = wanted
            os.utime(self.top + folder, _LONG_AGO)

    def _entries(self, folder: str) -> set[str]:
        try:
            names = os.listdir(folder)
        except OSError:  # this worker does not share the submitter's files
            return set()
        if len(names) > _MOST_LINKS and not folder.startswith(self.real):
            return set()
        return {name for name in names if not name.endswith(self._hidden) or os.path.join(folder, name) in self._shown}

    def keep(self) -> None:
        """What loading the code has written stays, for all points."""
        for folder, links in self._links.items():
            self._own[folder] = set(os.listdir(self.top + folder)) - links
            os.utime(self.top + folder, _LONG_AGO)

    def new_files(self) -> list[str]:
        """What a point has written. The caller must move each away. Links that the point removed are made again."""
        found = []
        for folder, links in self._links.items():
            if _is_untouched(self.top + folder):
                continue
            with os.scandir(self.top + folder) as entries:
                present = {entry.name: entry.is_symlink() for entry in entries if entry.name not in self._own[folder]}
            links &= {name for name, is_link in present.items() if is_link}
            found += [os.path.join(self.top + folder, name) for name in present.keys() - links]
            self._seen[folder] = None
        return found

    def move(self, path: str, target: str) -> None:
        """To the same place below `target`, if it is below the working folder."""
        name = os.path.relpath(path, self.folder)
        destination = os.path.join(target, os.path.basename(name) if name.startswith("../") else name)
        while os.path.lexists(destination):
            destination += "~"
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        shutil.move(path, destination)


def _is_untouched(path: str) -> bool:
    return (found := signature(path)) is not None and found[2] == _LONG_AGO[1] * 10**9

"""Finding, on a worker, the very programs and scripts that were submitted.

Scripts always run from stored copies, because an interpreter may read them at any moment. The copies stand in a
temporary mirror of their folder, where every other file is a link to the original, so a script still finds what lies
beside it. Compiled programs run where they are while they are unchanged, which keeps their libraries within reach.
"""

import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.programs.errors import SCRATCH_PREFIX, SCRATCH_VARIABLE, SHARED_VARIABLE, ProgramError
from sweepery.tasks.programs.folder import copy, is_untouched
from sweepery.tasks.programs.launchers import is_system
from sweepery.tasks.programs.needs import INTERPRETER
from sweepery.tasks.programs.sources import Signature, Source, signature

_MAX_LINKS = 5000  # in each mirrored folder


@dataclass(frozen=True)
class Code:
    own: dict[str, Source]
    installed: dict[str, Source]
    module_root: str
    host: str
    launched: tuple[Source, ...] = ()  # see `Needs`


class Locator:
    """Finds a command's code and programs on this worker, and checks that they are those submitted."""

    def __init__(self, code: Code, blobs: BlobSource, *, shell: bool) -> None:
        self._code = code
        self._blobs = blobs
        self._shell = shell
        self._verdicts: dict[str, tuple[Signature, bool]] = {}
        self._on_path: dict[str, bool] = {}
        self._mirror: _Mirror | None = None
        self._in_place: list[Source] = []
        self._elsewhere = os.uname().nodename != code.host

    def locate(self) -> dict[str, str]:
        """Where to find each of the submitter's paths for the next point."""
        self._in_place = []
        places = {path: self._installed(source) for path, source in self._code.installed.items()}
        for source in self._code.launched:
            if self._is_on_path(source.path):  # else this worker's launcher finds a build of its own
                self._installed(source)
        stored = []
        for path, source in self._code.own.items():
            if source.compiled and self._is_same(path, source):
                places[path] = path
                self._in_place.append(source)
            else:
                stored.append(path)
        if stored:
            if self._mirror is None or not self._mirror.is_intact():
                self._mirror = _Mirror(self._code, self._blobs)
            places |= {path: self._mirror.place(path) for path in [*stored, self._code.module_root] if path}
        return places

    def confirm(self, started: str) -> None:
        """Fail if a program that ran in place has changed. The one that was `started` directly was loaded before."""
        for source in self._in_place:
            if source.path != started and not self._is_same(source.path, source):
                raise ProgramError(f"{source.path} changed while this point ran, so its result is not used. Retry it.")

    def rescue(self, folder: str) -> None:
        """Move what a script wrote beside itself into the point's folder, as the mirror does not last."""
        if self._mirror:
            self._mirror.move_new_files(folder)

    def _installed(self, source: Source) -> str:
        name = os.path.basename(source.path)
        if self._is_same(source.path, source):
            return source.path
        path = source.path if os.path.exists(source.path) else shutil.which(name)
        if path is None:
            if self._shell:  # the script may load it, and bash reports it if not
                return name
            raise ProgramError(
                f"{source.path} is not on this machine, and {name} is not on its PATH. "
                "Install it there, or load it with hpc-spawn --setup."
            )
        may_differ = self._elsewhere and (is_system(source.path) or INTERPRETER.fullmatch(name))
        if not may_differ and not self._is_same(path, source):
            raise ProgramError(
                f"{path} has changed since the batch was submitted. Restore it, or submit again to use the new one."
            )
        return path

    def _is_on_path(self, path: str) -> bool:
        if path not in self._on_path:
            self._on_path[path] = shutil.which(os.path.basename(path)) == path
        return self._on_path[path]

    def _is_same(self, path: str, source: Source) -> bool:
        if (now := signature(path)) is None:
            return False
        if path not in self._verdicts or self._verdicts[path][0] != now:
            same = not source.digest or (now[1] == source.size and Source.read(path).digest == source.digest)
            self._verdicts[path] = now, same
        return self._verdicts[path][1]


class _Mirror:
    def __init__(self, code: Code, blobs: BlobSource) -> None:
        self._top = tempfile.mkdtemp(
            prefix=SCRATCH_PREFIX + os.environ.get(SCRATCH_VARIABLE, ""), dir=os.environ.get(SHARED_VARIABLE)
        )
        weakref.finalize(self, shutil.rmtree, self._top, ignore_errors=True)
        self._files = [self.place(path) for path in code.own]
        for path, source in code.own.items():
            os.makedirs(os.path.dirname(self.place(path)), exist_ok=True)
            copy(source, self.place(path), blobs)
        # Two levels, for `bin/run` that reads `../share`; and all that lie between the files.
        root = os.path.commonpath([os.path.dirname(os.path.dirname(path)) for path in code.own])
        folders = {str(parent) for path in code.own for parent in Path(path).parents if parent.is_relative_to(root)}
        self._entries = {self.place(folder): self._link(folder) for folder in folders}

    def place(self, path: str) -> str:
        return self._top + path

    def _link(self, folder: str) -> set[str]:
        present = {*os.listdir(self.place(folder)), "__pycache__"}
        try:
            names = set(sorted(os.listdir(folder))[:_MAX_LINKS]) - present
        except OSError:  # this worker does not share the submitter's files
            return present
        for name in names:
            os.symlink(os.path.join(folder, name), os.path.join(self.place(folder), name))
        return present | names

    def is_intact(self) -> bool:
        return all(map(is_untouched, self._files))

    def move_new_files(self, target: str) -> None:
        for folder, known in self._entries.items():
            for name in set(os.listdir(folder) if os.path.isdir(folder) else ()) - known:
                destination = os.path.join(target, name)
                while os.path.lexists(destination):
                    destination += "~"
                shutil.move(os.path.join(folder, name), destination)

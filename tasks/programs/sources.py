"""The submitter's files that a command depends on, known by their content."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweepery.tasks.base.blobs import pieces
from sweepery.tasks.errors import InputError, suggest

MAX_INPUT_FILES = 10_000

Signature = tuple[int, int, int, int]
PathText = str | os.PathLike[str]
Placements = PathText | Iterable[PathText | tuple[PathText, PathText]] | Mapping[Any, Any]

_VARIABLE = re.compile(rb"SWEEPERY_\w*")


@dataclass(frozen=True)
class Source:
    path: str  # absolute
    digest: str
    size: int
    executable: bool
    head: bytes  # its first line, or the start of it
    mentions: frozenset[str]  # the SWEEPERY_ variables that it names

    @classmethod
    def read(cls, path: str) -> "Source":
        content = hashlib.sha256()
        size, head, overlap = 0, b"", b""
        mentions: set[bytes] = set()
        try:
            for piece in pieces(Path(path)):
                content.update(piece)
                size += len(piece)
                head = head or piece[:200]
                mentions.update(_VARIABLE.findall(overlap + piece))
                overlap = piece[-200:]
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
        names = frozenset(name.decode() for name in mentions)
        return cls(path, content.hexdigest(), size, os.access(path, os.X_OK), head.partition(b"\n")[0], names)

    @property
    def compiled(self) -> bool:
        return self.head.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"))


def signature(path: str) -> Signature | None:
    """The file's inode, size and dates, which change whenever it does. None if it is absent."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_inside(name: str) -> bool:
    """Whether a relative path stays below the folder that it starts from."""
    return not os.path.isabs(name) and os.path.normpath(name).partition("/")[0] not in (".", "..")


def missing(what: str, given: str, folder: str) -> InputError:
    parent = os.path.dirname(os.path.join(folder, given))
    near = suggest(os.path.basename(given), os.listdir(parent) if os.access(parent + "/.", os.R_OK) else [])
    place = "" if os.path.isabs(given) else f" in {folder}"
    return InputError(f"The {what} {given!r} does not exist{place}.{near or ' Check the path.'}")


def placed_files(placements: Placements, what: str, folder: str) -> Iterator[tuple[str, str]]:
    """For each file of `--input` or `--template`: its name in a point's folder, and its path here."""
    count = 0
    for given, name in _pairs(placements, folder):
        if name and not is_inside(name):
            raise InputError(f"The {what} name {name!r} is not inside the point's folder. Give a plain relative name.")
        exact = given and os.path.exists(os.path.join(folder, given))
        matches = [given] if exact else sorted(glob.glob(given, root_dir=folder, recursive=True))
        if not matches:
            raise missing(what, given, folder)
        for match in matches:
            path = os.path.normpath(os.path.join(folder, match))
            target = name or (match if is_inside(match) else os.path.basename(path))
            if name and len(matches) > 1:
                target = os.path.join(name, os.path.basename(path))
            for file in _files(path, what):
                if (count := count + 1) > MAX_INPUT_FILES:
                    raise InputError(
                        f"The {what} {given!r} holds more than {MAX_INPUT_FILES:,} files, which every point would "
                        "copy. Give the program its absolute path instead."
                    )
                yield os.path.normpath(os.path.join(target, os.path.relpath(file, path))), file


def _pairs(placements: Placements, folder: str) -> Iterator[tuple[str, str]]:
    if isinstance(placements, str | os.PathLike):
        placements = [placements]
    for item in placements.items() if isinstance(placements, Mapping) else placements:
        if isinstance(item, str | os.PathLike):
            given, name = os.fspath(item), ""
            if ":" in given and not os.path.exists(os.path.join(folder, given)):
                given, _, name = given.rpartition(":")
        elif isinstance(item, tuple | list) and len(item) == 2:
            given, name = os.fspath(item[0]), os.fspath(item[1])
        else:
            raise InputError(f"{item!r} is not a file. Give a path, 'SOURCE:NAME' or a (source, name) pair.")
        yield os.path.expanduser(given), name


def _files(path: str, what: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    elif not os.path.isdir(path):
        raise InputError(f"The {what} {path} is not a regular file. Save its content to a file, and give that.")
    else:
        for name in sorted(os.listdir(path)):
            if name not in (".sweepery", ".git", "__pycache__"):
                yield from _files(os.path.join(path, name), what)

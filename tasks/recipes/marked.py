"""Fingerprints of marked input files, by which a changed file runs its points again."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from sweepery.tasks.errors import InputError

# path -> [what the file system says of it, a digest of its content]
Marks = dict[str, list[str]]
_DOUBTED = ["", ""]  # matches no content
_CLOCK_LAG_SECONDS = 0.01  # of the coarse clock that dates files


def mark(paths: Iterable[str], known: Mapping[str, list[str]]) -> Marks:
    """Content is read only where the file system shows a change. A file that is gone keeps its last mark."""
    marks = dict(known)
    for path in paths:
        if not os.path.exists(path):
            continue
        members = _members(path)
        try:
            stats = [
                (str(each), (s := each.stat()).st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for each in members
            ]
            stamp = hashlib.sha256(repr(stats).encode()).hexdigest()[:16]
            if path not in known or known[path][0] != stamp:
                marks[path] = [stamp, _content(members)]
        except OSError as error:
            raise InputError(f"Cannot read the input file {error.filename}: {error.strerror}.") from None
    return marks


def _members(path: str) -> list[Path]:
    return sorted(each for each in Path(path).rglob("*") if each.is_file()) if os.path.isdir(path) else [Path(path)]


def doubt(known: Marks, started: float, ended: float) -> Marks:
    """The marks after a run. A file that was written before its end counts as changed, even if it is put back."""
    marks, ended = dict(known), ended - _CLOCK_LAG_SECONDS
    for path, old in known.items():
        with contextlib.suppress(InputError, OSError):
            if (new := mark([path], {path: old})[path]) == old:
                continue
            stats = [each.stat() for each in _members(path)]
            edited = new[1] != old[1] and all(each.st_ctime < ended for each in (os.stat(path), *stats))
            if edited or any(started < each.st_mtime < ended for each in stats):
                marks[path] = _DOUBTED
    return marks


def _content(members: list[Path]) -> str:
    whole = hashlib.sha256()
    for member in members:
        with member.open("rb") as file:
            whole.update(os.fsencode(member) + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:32]


def changed(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> list[str]:
    return [path for path in old if old[path][1] != new[path][1]]

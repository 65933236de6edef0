"""Fingerprints of marked input files, by which a changed file runs its points again."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from sweepery.tasks.errors import InputError

# path -> [what the file system says of it, a digest of its content]
Marks = dict[str, list[str]]


def mark(paths: Iterable[str], known: Mapping[str, list[str]]) -> Marks:
    """Content is read only where the file system shows a change. A file that is gone keeps its last mark."""
    marks = dict(known)
    for path in paths:
        if not os.path.exists(path):
            continue
        members = (
            sorted(each for each in Path(path).rglob("*") if each.is_file()) if os.path.isdir(path) else [Path(path)]
        )
        try:
            stats = [(str(each), (s := each.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for each in members]
            stamp = hashlib.sha256(repr(stats).encode()).hexdigest()[:16]
            if path not in known or known[path][0] != stamp:
                marks[path] = [stamp, _content(members)]
        except OSError as error:
            raise InputError(f"Cannot read the input file {error.filename}: {error.strerror}.") from None
    return marks


def _content(members: list[Path]) -> str:
    whole = hashlib.sha256()
    for member in members:
        with member.open("rb") as file:
            whole.update(os.fsencode(member) + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:32]


def changed(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> list[str]:
    return [path for path in old if old[path][1] != new[path][1]]

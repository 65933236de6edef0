"""Fingerprints of marked input files, by which a changed file runs its points again."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from sweepery.tasks.base.file_times import MOST_SKEW_SECONDS, await_next_date, is_coarse
from sweepery.tasks.errors import InputError

# path -> [what the file system says of it, a digest of its content]
Marks = dict[str, list[str]]
_DOUBTED = ["", ""]  # matches no content
_CLOCK_LAG_SECONDS = 0.01  # of the coarse clock that dates files
_LEAST_SKEW_SECONDS = 0.5  # less may be only the time that it took to measure


def mark(paths: Iterable[str], known: Mapping[str, list[str]]) -> Marks:
    """Content is read only where the file system shows a change. A file that is gone keeps its last mark."""
    try:
        found = {path: _statuses(path) for path in paths if os.path.exists(path)}
        stale = {path: files for path, files in found.items() if path not in known or known[path][0] != _stamp(files)}
        await_next_date(status for files in stale.values() for status in files.values())
        return dict(known) | {path: [_stamp(files), _content(list(files))] for path, files in stale.items()}
    except OSError as error:
        raise InputError(f"Cannot read the input file {error.filename}: {error.strerror}.") from None


def _statuses(path: str) -> dict[Path, os.stat_result]:
    return {each: each.stat() for each in _members(path)}


def _stamp(files: Mapping[Path, os.stat_result]) -> str:
    facts = [(str(path), s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in files.items()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _members(path: str) -> list[Path]:
    return sorted(each for each in Path(path).rglob("*") if each.is_file()) if os.path.isdir(path) else [Path(path)]


def doubt(known: Marks, started: float, ended: float, skew: float = 0) -> Marks:
    """The marks after a run. A file that was written before its end counts as changed, even if it is put back.

    `skew` is the clock that dates files less the one that timed the run. Where a write cannot be placed in time, it is
    taken to be during the run: at worst, points run again for nothing.
    """
    marks = dict(known)
    skew = skew if abs(skew) > _LEAST_SKEW_SECONDS else 0
    for path, (stamp, content) in known.items():
        with contextlib.suppress(OSError):
            if _stamp(files := _statuses(path)) == stamp:
                continue
            statuses = [os.stat(path), *files.values()]
            # Such dates come from the writer's own clock, whose skew cannot be measured from here.
            slack = MOST_SKEW_SECONDS if all(map(is_coarse, statuses)) else 0
            first, last = started + min(0, skew) - slack, ended + max(0, skew) + slack - _CLOCK_LAG_SECONDS
            written = any(first < each.st_mtime < last for each in files.values())
            if written or (all(each.st_ctime < last for each in statuses) and _content(list(files)) != content):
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

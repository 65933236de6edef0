"""Fingerprints of marked input files, by which a changed file runs its points again."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from sweepery.tasks.base.file_times import MOST_SKEW_SECONDS, await_next_date, is_coarse
from sweepery.tasks.errors import InputError

# path -> [what the file system says of it, a digest of its content]
Marks = dict[str, list[str]]
_DOUBTED = ["", ""]  # matches no content
_CLOCK_LAG_SECONDS = 0.01  # of the coarse clock that dates files
_LEAST_SKEW_SECONDS = 0.5  # less may be only the time that it took to measure


# From a key of `Marks`: the path as the points name it, which is part of the digest, and where the file is now.
Locate = Callable[[str], tuple[str, str]]


def _as_named(path: str) -> tuple[str, str]:
    return path, path


def mark(keys: Iterable[str], known: Mapping[str, list[str]], locate: Locate = _as_named) -> Marks:
    """Content is read only where the file system shows a change. A file that is gone keeps its last mark."""
    try:
        found = {key: _statuses(place) for key in keys if os.path.exists(place := locate(key)[1])}
        stale = {key: files for key, files in found.items() if key not in known or known[key][0] != _stamp(files)}
        await_next_date(status for files in stale.values() for status in files.values())
        return dict(known) | {key: [_stamp(files), _content(files, *locate(key))] for key, files in stale.items()}
    except OSError as error:
        raise InputError(f"Cannot read the input file {error.filename}: {error.strerror}.") from None


def combined(one: list[str], other: list[str]) -> list[str]:
    """The mark of a path that some points read as `one`, and others as `other`."""
    return one if one[1] == other[1] else _DOUBTED


def _statuses(path: str) -> dict[Path, os.stat_result]:
    return {each: each.stat() for each in _members(path)}


def _stamp(files: Mapping[Path, os.stat_result]) -> str:
    facts = [(str(path), s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in files.items()]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _members(path: str) -> list[Path]:
    return sorted(each for each in Path(path).rglob("*") if each.is_file()) if os.path.isdir(path) else [Path(path)]


def doubt(known: Marks, started: float, ended: float, skew: float = 0, locate: Locate = _as_named) -> Marks:
    """The marks after a run. A file that was written before its end counts as changed, even if it is put back.

    `skew` is the clock that dates files less the one that timed the run. Where a write cannot be placed in time, it is
    taken to be during the run: at worst, points run again for nothing.
    """
    marks = dict(known)
    skew = skew if abs(skew) > _LEAST_SKEW_SECONDS else 0
    for key, (stamp, content) in known.items():
        name, path = locate(key)
        with contextlib.suppress(OSError):
            if _stamp(files := _statuses(path)) == stamp:
                continue
            statuses = [os.stat(path), *files.values()]
            # Such dates come from the writer's own clock, whose skew cannot be measured from here.
            slack = MOST_SKEW_SECONDS if all(map(is_coarse, statuses)) else 0
            first, last = started + min(0, skew) - slack, ended + max(0, skew) + slack - _CLOCK_LAG_SECONDS
            written = any(first < each.st_mtime < last for each in files.values())
            if written or (all(each.st_ctime < last for each in statuses) and _content(files, name, path) != content):
                marks[key] = _DOUBTED
    return marks


def _content(members: Iterable[Path], name: str, place: str) -> str:
    whole = hashlib.sha256()
    for member in members:
        with member.open("rb") as file:
            named = Path(name, member.relative_to(place))
            whole.update(os.fsencode(named) + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:32]


def changed(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> list[str]:
    return [path for path in old if old[path][1] != new[path][1]]

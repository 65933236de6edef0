"""A batch's failures, grouped by cause. Nothing is unpickled."""

import functools
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sweepery.tasks.base.outcomes import DONE, FAILED, Chunk, Ending, Labels
from sweepery.tasks.batches.reading import MAX_ROWS, Indices, by_page, states
from sweepery.tasks.batches.stored_point import StoredPoint
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.ledger.blocks import Attempt
from sweepery.tasks.programs.diagnosis import PLACE
from sweepery.tasks.stand_ins import describe_params
from sweepery.tasks.tables.regions import Regions

VARIES = "..."

_LOG_LINES, _LOG_CHARACTERS, _CRASH_CHARACTERS = 10, 2000, 20_000
_READ_AT_ONCE = 512  # an attempt may weigh 80 kB
_MOST_WORDINGS = 100
_MOST_REGIONS = 20  # each takes a pass over the finished points
_QUICK_REGION_POINTS = 200_000

_FRAME = re.compile(r'^[ |]+File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_GROUP_MEMBER = re.compile(r"^ {4,}\| ([\w.<>]+)(:.*)?$", re.MULTILINE)
_LIBRARY = re.compile(
    r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python\d|[/\\]sweepery[/\\](tasks|workers)[/\\]|^<frozen"
)
_OURS_IN_A_CRASH = re.compile(
    r'^(  File ".*/sweepery/(tasks|workers)/.*", line \d+ in .*|  File "<string>", line 1 in <module>'
    r"|Extension modules: .*\(total: \d+\))$",
    re.MULTILINE,
)
# What differs between two messages of one failure: quoted text, paths, addresses and numbers.
_DETAIL = re.compile(
    r"""((?<!\w)'[^'\n]*'|"[^"\n]*"|\u2018[^\u2019\n]*\u2019|(?<![\w.])/[^\s:,'"]+"""
    r"|0x[0-9a-fA-F]+|(?<=\w@)[0-9a-f]{6,}|(?:(?<!\w)-)?\d+(?:[.,]\d+)*(?:[eEdD][-+]?\d+)?)"
)


@dataclass(frozen=True)
class Example:
    index: int
    params: str  # `n=4096, tol=0.1`
    error: str
    traceback: str | None
    log: str  # the end of its output
    host: str


@dataclass(frozen=True)
class Cause:
    ending: Ending
    message: str  # the commonest wording, with `VARIES` for what differs between its points
    wordings: int  # how many there are, counted up to 100
    place: str | None  # the user's line that raised, or that called the library that did
    indices: Indices
    region: str | None  # a `--where` condition that holds for these points and no other finished one
    example: Example

    @property
    def count(self) -> int:
        return len(self.indices)


def causes(batch: BatchView, limit: int | None = None) -> list[Cause]:
    """The largest first. Exceptions share a cause when their type and the line that raised them are the same.

    `limit` bounds the work: only that many failures are read, and regions are sought only when that was all of them
    and the batch is small.
    """
    groups: dict[tuple[object, ...], _Group] = {}
    failures = _failures(batch)
    for index, attempt in islice(failures, limit):
        message, key = classify(attempt.ending, attempt.error or attempt.ending, attempt.traceback)
        if key not in groups:
            groups[key] = _Group(attempt)
        groups[key].add(index, message)
    ordered = sorted(groups.values(), key=lambda group: -len(group.indices))
    affordable = limit is None or (next(failures, None) is None and len(batch) <= _QUICK_REGION_POINTS)
    regions = Regions(lambda: _finished(batch)) if ordered and affordable else None
    return [group.cause(batch, regions if rank < _MOST_REGIONS else None) for rank, group in enumerate(ordered)]


def _failures(batch: BatchView) -> Iterator[tuple[int, Attempt]]:
    stored = batch.stored
    if not stored.refresh().failed:
        return
    for part in batch.parts():
        for number, rows, offsets in by_page(part):
            page = stored.ledger.points.page(stored.id, number, owners=False)
            failed = np.frombuffer(page.states, np.uint8)[offsets] == FAILED
            indices = dict(zip(offsets[failed].tolist(), part[rows[failed]].tolist(), strict=True))
            last = [(offset, tries["n"]) for offset, tries in page.tries(list(indices)).items()]
            for start in range(0, len(last), _READ_AT_ONCE):
                some = last[start : start + _READ_AT_ONCE]
                for (offset, _), attempt in zip(some, page.attempts(some), strict=True):
                    if attempt:  # else it was reopened meanwhile
                        yield indices[offset], attempt


def _finished(batch: BatchView) -> Iterator[Chunk]:
    """The parameters and states of the finished points, for `Regions`. No outcome is fetched."""
    stored = batch.stored
    for part in batch.parts():
        for start in range(0, len(part), MAX_ROWS):
            index = part[start : start + MAX_ROWS]
            state = states(stored, index)
            if ((state == DONE) | (state == FAILED)).any():
                zeros = np.zeros(len(index), np.int32)
                yield Chunk(
                    params=stored.layout().columns(index, safe=True),
                    values=[None] * len(index),
                    index=index,
                    state=state,
                    errors={},
                    attempts=zeros,
                    seconds=zeros.astype(np.float64),
                    memory=zeros.astype(np.int64),
                    host=Labels([None], zeros),
                    code=Labels([None], zeros),
                    seed=zeros.astype(np.int64),
                )


def classify(ending: str, error: str, traceback: str | None) -> tuple[str, tuple[object, ...]]:
    """A failure's message on one line, and what it shares with the others of its cause."""
    first, *rest = error.strip().splitlines() or [ending]
    if traceback and (frames := _frames(traceback.rpartition(first)[0] or traceback)):
        key = (ending, first.partition(":")[0], frames)
        if "+ Exception Group Traceback" in traceback and (members := _GROUP_MEMBER.findall(traceback)):
            return f"{first}: {''.join(members[-1])}", (*key, frozenset(dict(members)), _frames(traceback))
        return first, key
    # A program's error is how it ended, then the line that says why, and then perhaps our advice.
    words = [line for line in rest if line.strip() and not line.startswith("Each point runs in a folder")]
    message = " ".join(" ".join([first, *words[-1:]]).split())
    exact = (*re.findall(r"exited with status \d+", first), *PLACE.findall(message))
    return message, (ending, exact, _DETAIL.sub("", message))


@functools.lru_cache(maxsize=1024)
def _frames(traceback: str) -> tuple[tuple[str, str, str], ...]:
    """The user's innermost frame, and the innermost of all."""
    frames = _FRAME.findall(traceback)
    own = [frame for frame in frames if not _LIBRARY.search(frame[0])]
    return (*own[-1:], *frames[-1:])


def _last_lines(log: str) -> str:
    """The end of a log, without our own frames in Python's report of a crash."""
    lines = _OURS_IN_A_CRASH.sub("", log[-_CRASH_CHARACTERS:])[-_LOG_CHARACTERS:].splitlines()
    return "\n".join([line for line in lines if line.strip()][-_LOG_LINES:])


class _Wording:
    def __init__(self, index: int, pieces: list[str]) -> None:
        self.first, self.pieces, self.count = index, pieces, 0

    def add(self, pieces: list[str]) -> None:
        self.count += 1
        if pieces != self.pieces:
            self.pieces = [ours if ours == theirs else VARIES for ours, theirs in zip(self.pieces, pieces, strict=True)]


class _Group:
    def __init__(self, attempt: Attempt) -> None:
        self.indices = array("q")
        self._attempt = attempt
        self._wordings: dict[tuple[str, ...], _Wording] = {}

    def add(self, index: int, message: str) -> None:
        self.indices.append(index)
        pieces = _DETAIL.split(message)
        words = tuple(pieces[::2])
        if words not in self._wordings and len(self._wordings) < _MOST_WORDINGS:
            self._wordings[words] = _Wording(index, pieces)
        if wording := self._wordings.get(words):
            wording.add(pieces)

    def cause(self, batch: BatchView, regions: Regions | None) -> Cause:
        wording = max(self._wordings.values(), key=lambda each: each.count)
        point = StoredPoint(batch.stored, wording.first)
        attempt = (wording.first != self.indices[0] and point.failure()) or self._attempt
        error = attempt.error or attempt.ending
        trace = attempt.traceback or ""
        frames = _frames(trace.rpartition(error.partition("\n")[0] or "\0")[0] or trace)
        indices = np.array(self.indices, np.int64)
        return Cause(
            ending=attempt.ending,
            message="".join(wording.pieces),
            wordings=len(self._wordings),
            place="{}:{}, in {}".format(*frames[0]) if frames else None,
            indices=indices,
            region=regions.of(indices) if regions else None,
            example=Example(
                index=point.index,
                params=describe_params(batch.stored.layout().previews(point.index)),
                error=error,
                traceback=attempt.traceback,
                log=_last_lines(point.log),
                host=attempt.host,
            ),
        )

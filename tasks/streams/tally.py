"""The client's tally of a transient batch: which of its points are still owed, and dropping all else.

No write waits for the disk, so Redis may forget the last few. The tally is what stays true: a row is owed until its
outcome has been read, and only owed rows are read. When the ledger turns out to be behind, rows that it lacks are sent
again and points that are no longer owed are cancelled. So an outcome is neither handed over twice nor skipped.
"""

import os
import re
import time
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base import folders
from sweepery.tasks.base.checksums import DIGEST
from sweepery.tasks.base.outcomes import DONE, FAILED
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.layout import Segment
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.points import CANCEL
from sweepery.tasks.ledger.store import INPUT_BYTES_IN_REDIS
from sweepery.tasks.streams import outcome
from sweepery.tasks.streams.outcome import Outcome
from sweepery.tasks.streams.rows import Packing, Row

_OF_A_POINT = re.compile(r"(\d+)(?:-|$)")
_DOUBT_SECONDS = 5  # how long a worker that has only failed may take to come under suspicion


@dataclass(slots=True)
class _Sent:
    size: int
    owed: int
    blobs: list[str]


class Tally:
    """Not thread-safe."""

    def __init__(self, batch: StoredBatch, packing: Packing, expiry_seconds: float) -> None:
        self.batch, self._ledger, self._packing = batch, batch.ledger, packing
        self._expiry = expiry_seconds
        self.layout, self.total = batch.header.layout, batch.header.total
        self.owed: dict[int, Row] = {}
        self.lost: list[Row] = []  # to be sent again
        self.bytes_read = self.points_read = 0
        self._pages: dict[int, NDArray[np.bool_]] = {}  # which points of each are owed
        self._segments: dict[int, _Sent] = {}  # by first index
        self._spent: list[int] = []  # those with none owed
        self._blamed: dict[str, float] = {}  # when each worker was first seen to have only failed

    def append(self, rows: Sequence[Row]) -> bool:
        """False if the ledger has not taken them."""
        segment, own = self._packing.segment(rows)
        blobs = [*own, *(name for row in rows for name in row.blobs)]
        if not self._step(segment, needs=self.upload(blobs)):
            self._packing.release(own)
            return False
        start, self.total = self.total, self.total + len(rows)
        self._segments[start] = _Sent(len(rows), len(rows), blobs)
        for index, row in enumerate(rows, start):
            row.index, row.start = index, start
            self.owed[index] = row
        for number in range(start // PAGE, (self.total - 1) // PAGE + 1):
            mask = self._pages.setdefault(number, np.zeros(PAGE, bool))
            mask[max(0, start - number * PAGE) : self.total - number * PAGE] = True
        return True

    def upload(self, blobs: Iterable[str]) -> list[str]:
        """Returns those that belong in Redis."""
        store = self.batch.store
        names = [
            name for name in set(blobs) if not store.shared or store.local(name).stat().st_size <= INPUT_BYTES_IN_REDIS
        ]
        for name in names:
            store.upload(name)
        return names

    def _step(self, segment: Segment | None = None, needs: Sequence[str] = (), blobs: Sequence[str] = ()) -> bool:
        layout = new_id() if segment or self._spent else self.layout
        result = self._ledger.batches.feed(
            self.batch.id,
            seen=self.layout,
            layout=layout,
            segments=[segment] if segment else [],
            needs=needs,
            spent={start: self._segments[start].size for start in self._spent},
            blobs=blobs,
            expires_in=self._expiry,
        )
        if result == "behind":
            self._catch_up()
        if result != "taken":
            return False
        self.layout = layout
        while self._spent:
            self._packing.release(self._segments.pop(self._spent.pop()).blobs)
        return True

    def _catch_up(self) -> None:
        header = self.batch.refresh()
        if header.stopped:
            return
        self.layout, self.total = header.layout, header.total
        lost = [row for index, row in self.owed.items() if index >= self.total]
        for row in lost:
            self._packing.hold(row.blobs)
        self._cross_off([index for index in self.owed if index >= self.total])
        for row in lost:
            row.index = None
        self.lost += lost
        for start in [start for start in self._segments if start >= self.total]:
            self._packing.release(self._segments.pop(start).blobs)
        for start, data in self._ledger.batches.segments(self.batch.id):
            self._segments.setdefault(start, _Sent(Segment.decode(data).size, 0, []))
        self._spent = [start for start, sent in self._segments.items() if not sent.owed]
        for number in range(header.freed_pages, -(-self.total // PAGE)):
            stray = np.arange(number * PAGE, min(self.total, (number + 1) * PAGE))
            if number in self._pages:
                stray = stray[~self._pages[number][: len(stray)]]
            changes.cancel(self.batch, [stray])
            changes.free(self.batch, stray)
        # Indices will be used again, and a new point must not find another's checkpoint.
        folders.remove(self._not_owed(self.batch.store.checkpoints.glob("*/*")))

    def _cross_off(self, indices: Sequence[int]) -> None:
        for index in indices:
            start = self.owed.pop(index).start
            sent = self._segments[start]
            sent.owed -= 1
            if not sent.owed:
                self._spent.append(start)
        numbers, offsets = np.divmod(np.array(indices, np.int64), PAGE)
        for number in np.unique(numbers).tolist():
            self._pages[number][offsets[numbers == number]] = False
            if not self._pages[number].any():
                del self._pages[number]

    def collect(self) -> list[tuple[Row, Outcome]]:
        """Read and free what has settled. `batch.header` is then as it was just before."""
        if self.batch.refresh().layout != self.layout:
            self._catch_up()
        found: list[tuple[Row, Outcome]] = []
        for number, mask in list(self._pages.items()):
            states = np.frombuffer(self._ledger.points.page(self.batch.id, number, owners=False).states, np.uint8)
            settled = np.flatnonzero(mask[: len(states)] & (states >= DONE)) + number * PAGE
            if (states[settled % PAGE] == FAILED).any() and not self.batch.header.stopped:
                settled = settled[(states[settled % PAGE] != FAILED) | ~np.isin(settled, self._in_doubt())]
            if len(settled):
                self.batch.forget_blocks()
                outcomes, weight = outcome.read(self.batch, settled, self._with_folders())
                found += [(self.owed[index], each) for index, each in outcomes.items()]
                self._cross_off(list(outcomes))
                changes.free(self.batch, np.array(list(outcomes), np.int64))
                # Halved each time, so that their ratio follows the latest points.
                self.bytes_read = self.bytes_read // 2 + weight
                self.points_read = self.points_read // 2 + len(outcomes)
        return found

    def _in_doubt(self) -> list[int]:
        """Failures that may be their worker's fault, which the ledger would undo. Handing them over could not be."""
        ledger, batch, now = self._ledger, self.batch.id, time.monotonic()
        blamed = ledger.suspects.blamed_workers(batch)
        standing = ledger.suspects.standings(batch) if blamed else {}
        indices: list[int] = []
        for worker in blamed:
            if standing.get(worker) == "probed" or now - self._blamed.setdefault(worker, now) < _DOUBT_SECONDS:
                indices += ledger.suspects.blamed_points(batch, worker)
        return indices if indices and sum(each.serves(batch) for each in ledger.workers()) > 1 else []

    def withdraw(self, row: Row) -> bool:
        """Cancel a row in the ledger, unless it has started."""
        if (index := row.index) is None or self.owed.get(index) is not row:
            return False
        if index >= self.batch.refresh().total:
            return False
        page, offset = divmod(index, PAGE)
        result = self._ledger.points.move(self.batch.id, page, [offset, 1], CANCEL)
        if not result or not result.moved:
            return False
        self._cross_off([index])
        return True

    def _blob_names(self) -> list[str]:
        return list(self._ledger.blobs.held_by(self.batch.id))

    def _with_folders(self) -> set[int]:
        names = [place.name for place in _entries(self.batch.store.folder / "points")]
        names += [name for name in self._blob_names() if folders.is_archive(name)]
        return {int(match[1]) for name in names if (match := _OF_A_POINT.match(name))}

    def _is_unused(self, name: str) -> bool:
        if DIGEST.fullmatch(name):
            return name not in self._packing.held
        return bool((match := _OF_A_POINT.match(name)) and int(match[1]) not in self.owed)

    def _not_owed(self, places: Iterable[Path]) -> list[Path]:
        return [place for place in places if self._is_unused(place.name)]

    def tidy(self, in_use: Container[Path]) -> None:
        """Renew the expiry, and remove all that no owed point needs, apart from the folders `in_use`."""
        store = self.batch.store
        if self._spent and not self._step():
            return
        with self._packing.lock:
            if not self._step(blobs=list(filter(self._is_unused, self._blob_names()))):
                return
            store.forget(place.name for place in self._not_owed(_entries(store.folder / "blobs")))
        places = [*_entries(self.batch.links), *_entries(store.folder / "points"), *store.checkpoints.glob("*/*")]
        folders.remove(place for place in self._not_owed(places) if place not in in_use)


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder)]
    except FileNotFoundError:
        return []

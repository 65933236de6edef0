"""Reading a batch in bulk: the states and outcomes of any points, as columns."""

import contextlib
import math
import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base.outcomes import DONE, FAILED, RUNNING, Chunk, Labels, Wanted
from sweepery.tasks.batches import damage
from sweepery.tasks.batches.projection import Projection, hides_rows
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.block_values import BlockValues
from sweepery.tasks.ledger.blocks import Block
from sweepery.tasks.ledger.pages import Page, PageChangedError
from sweepery.tasks.ledger.states import StoredState

Indices = NDArray[np.int64]
# How much of each value to load. "objects" may unpickle; "safe" does not; "brief" also leaves out what is large.
Detail = Literal["objects", "safe", "bounded", "brief", "none"]

MAX_ROWS = 4 * PAGE
CHUNK_BYTES = 6 * 2**20  # packed; as objects they take several times that
BOUNDED_VALUE_BYTES = 64 * 2**20  # with "bounded", a larger value is a preview, unless it may give rows


def by_page(indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
    """For each page that holds some of `indices`: its number, their rows, and their offsets in it."""
    if not len(indices):
        return
    pages = indices // PAGE
    order = np.argsort(pages, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(pages[order])) + 1):
        yield int(pages[rows[0]]), rows, indices[rows] % PAGE


def states(batch: StoredBatch, indices: Indices) -> NDArray[np.uint8]:
    """Positions in `STATES`."""
    found = np.zeros(len(indices), np.uint8)
    for number, rows, offsets in by_page(indices):
        page = batch.ledger.points.page(batch.id, number, int(offsets.min()), int(offsets.max()), owners=False)
        found[rows] = np.frombuffer(page.states, np.uint8)[offsets - page.first]
    return found


def having(batch: StoredBatch, indices: Indices, *wanted: StoredState) -> Indices:
    """Those of `indices` that are in one of these stored states."""
    chosen = np.zeros(len(indices), bool)
    for number, rows, offsets in by_page(indices):
        page = batch.ledger.points.page(batch.id, number, last=int(offsets.max()), owners=False)
        chosen[rows] = page.having(*wanted)[offsets]
    return indices[chosen]


def done_by(batch: StoredBatch, indices: Indices, codes: set[str]) -> Indices:
    """Those of `indices` whose accepted outcomes came from one of `codes`."""
    chosen = np.zeros(len(indices), bool)
    for number, rows, offsets in by_page(indices):
        page = batch.ledger.points.page(batch.id, number, last=int(offsets.max()))
        owners = page.accepted_blocks()[offsets]
        numbers = np.unique(owners[owners > 0]).tolist()
        wanted = [number for number, code in zip(numbers, page.block_codes(numbers), strict=True) if code in codes]
        chosen[rows] = np.isin(owners, wanted)
    return indices[chosen]


def done_at(batch: StoredBatch, indices: Indices) -> NDArray[np.float64]:
    """When each point's accepted outcome was committed, by its worker's clock. Infinity if it is not done."""
    times = np.full(len(indices), np.inf)
    for number, rows, offsets in by_page(indices):
        page = batch.ledger.points.page(batch.id, number, last=int(offsets.max()))
        numbers, positions = np.unique(page.accepted_blocks()[offsets], return_inverse=True)
        with contextlib.suppress(PageChangedError):  # they are being reopened
            ends = [block.ended for block in page.blocks(numbers[numbers > 0].tolist())]
            times[rows] = np.array(ends if numbers[0] else [np.inf, *ends])[positions]
    return times


class _TooHeavyError(Exception):
    """Fewer rows must be read at once."""


class _Labeller:
    def __init__(self, size: int) -> None:
        self.codes = np.zeros(size, np.int32)
        self._known: dict[Any, int] = {None: 0}

    def set(self, rows: Any, value: str) -> None:
        self.codes[rows] = self._known.setdefault(value, len(self._known))

    def labels(self) -> Labels:
        return Labels(list(self._known), self.codes)


@dataclass
class Outcomes:
    """Columns for `index`, filled in page by page."""

    batch: StoredBatch
    index: Indices
    detail: Detail
    wanted: Wanted | None = None
    most_bytes: float = math.inf
    weight: int = 0  # bytes loaded
    errors: dict[int, str] = field(default_factory=dict)
    pruned: dict[int, float] = field(default_factory=dict)  # by row, the step

    def __post_init__(self) -> None:
        size = len(self.index)
        self.values: list[Any] = [None] * size
        self.state = np.zeros(size, np.uint8)
        self.attempts = np.zeros(size, np.int32)
        self.seconds = np.full(size, np.nan)
        self.memory = np.full(size, -1, np.int64)
        self.host, self.code, self.worker = _Labeller(size), _Labeller(size), _Labeller(size)

    @staticmethod
    def read(
        batch: StoredBatch, index: Indices, detail: Detail, wanted: Wanted | None = None, most_bytes: float = math.inf
    ) -> "Outcomes":
        while True:
            outcomes = Outcomes(batch, index, detail, wanted, most_bytes)
            try:
                for number, rows, offsets in by_page(index):
                    outcomes._read_page(number, rows, offsets)
            except PageChangedError:
                continue
            return outcomes

    def _read_page(self, number: int, rows: Indices, offsets: Indices) -> None:
        page = self.batch.ledger.points.page(self.batch.id, number, int(offsets.min()), int(offsets.max()))
        if page.having("freed")[offsets - page.first].any():
            raise InputError("These outcomes were freed when their stream or executor handed them over.")
        state = self.state[rows] = np.frombuffer(page.states, np.uint8)[offsets - page.first]
        self.attempts[rows] = (state == DONE) | (state == RUNNING)

        done = np.flatnonzero(state == DONE)
        owners = page.accepted_blocks()[offsets[done] - page.first]
        order = np.argsort(owners, kind="stable")
        numbers, starts = np.unique(owners[order], return_index=True)
        bounds = [*starts.tolist(), len(order)]
        done_rows, done_offsets = rows[done[order]], offsets[done[order]]
        for at, block in enumerate(page.blocks(numbers.tolist())):
            part = slice(bounds[at], bounds[at + 1])
            try:
                self._read_block(block, done_rows[part], done_offsets[part])
            except (SweeperyError, FileNotFoundError, ValueError, EOFError, pickle.UnpicklingError) as error:
                if page.block_codes([int(numbers[at])]) == [None]:  # its values went with it
                    raise PageChangedError from None
                if lost := damage.explained(self.batch, number, int(numbers[at]), error):
                    raise lost from None
                raise
        if page.has_tries:
            self._read_attempts(
                page, dict(zip(offsets[state != DONE].tolist(), rows[state != DONE].tolist(), strict=True))
            )

    def _read_block(self, block: Block, rows: Indices, offsets: Indices) -> None:
        if len(block.runs) == 2:
            positions = offsets - block.runs[0]
        else:
            starts, counts = np.array(block.runs[::2]), np.array(block.runs[1::2])
            run = np.searchsorted(starts, offsets, "right") - 1
            positions = offsets - starts[run] + (np.cumsum(counts) - counts)[run]
        self.seconds[rows] = np.frombuffer(block.seconds, "<f4")[positions]
        self.memory[rows] = block.memory
        self.host.set(rows, block.host)
        self.code.set(rows, block.code)
        self.worker.set(rows, block.worker)
        large: set[int] = set()
        for row, position in zip(rows.tolist(), positions.tolist(), strict=True) if block.notes else ():
            note = block.notes.get(position, {})
            self.attempts[row] = note.get("attempts", 1)
            if "pruned" in note:
                self.pruned[row] = note["pruned"]
            if "host" in note:
                self.host.set(row, note["host"])
                self.worker.set(row, note["worker"])
            if note.get("blob_bytes", 0) > BOUNDED_VALUE_BYTES:
                large.add(position)
        if self.detail != "none":
            self._read_values(block, rows, positions, large if self.detail == "bounded" else set())

    def _read_values(self, block: Block, rows: Indices, positions: Indices, left_out: set[int]) -> None:
        count = len(rows)
        stored, chosen = BlockValues(block, self.batch.store, self._weigh), positions.tolist()
        if left_out:
            values = [
                self._bounded(stored, at) if at in left_out else self._decode(stored, [at], self.detail)[0]
                for at in chosen
            ]
        else:
            is_whole = count == block.size and (count == 1 or (np.diff(positions) == 1).all())
            values = self._decode(stored, None if is_whole else chosen, self.detail)
        if rows[-1] - rows[0] == count - 1:  # rows rise, so these are consecutive
            self.values[rows[0] : rows[0] + count] = values
        else:
            for row, value in zip(rows.tolist(), values, strict=True):
                self.values[row] = value

    def _bounded(self, stored: BlockValues, position: int) -> Any:
        """A large value with previews for its large cells, and with all its rows and columns."""
        if not hides_rows(value := self._decode(stored, [position], "brief")[0]):
            return value
        projection = Projection(self.batch.store, Wanted(labels=True), self._weigh, trusting=False)
        return self.batch.decoding(lambda: projection.values(stored, [position]))[0]

    def _decode(self, stored: BlockValues, positions: list[int] | None, detail: Detail) -> list[Any]:
        blobs = None if detail == "brief" else self.batch.store
        projection = Projection(blobs, self.wanted, self._weigh, trusting=detail == "objects")
        return self.batch.decoding(lambda: projection.values(stored, positions))

    def _weigh(self, size: int) -> None:
        self.weight += size
        if self.weight > self.most_bytes:
            raise _TooHeavyError

    def _read_attempts(self, page: Page, rows: dict[int, int]) -> None:
        counts = {offset: tries["n"] for offset, tries in page.tries(list(rows)).items()}
        for offset, count in counts.items():
            self.attempts[rows[offset]] += count
        failed = [(offset, count) for offset, count in counts.items() if self.state[rows[offset]] == FAILED]
        for (offset, _), attempt in zip(failed, page.attempts(failed), strict=True):
            if attempt is None:
                raise PageChangedError
            row = rows[offset]
            self.errors[row] = attempt.error or attempt.ending
            self.seconds[row], self.memory[row] = attempt.seconds, attempt.memory or -1
            self.host.set(row, attempt.host)
            self.code.set(row, attempt.code)
            self.worker.set(row, attempt.worker)

    def chunk(self) -> Chunk:
        layout, code = self.batch.layout(), self.code.labels()
        seed = layout.seeds(self.index, *self.batch.seeding(None))
        for number, digest in enumerate(code.values):  # results that were kept have the seeds of their own code
            if digest and self.batch.seeding(digest) != self.batch.seeding(None):
                seed[code.codes == number] = layout.seeds(self.index[code.codes == number], *self.batch.seeding(digest))
        params = self.batch.decoding(lambda: layout.columns(self.index, safe=self.detail != "objects"))
        if self.detail != "objects":  # a table repeats them in every row
            self.weight += len(self.index) * sum(map(_widest, params.values()))
        return Chunk(
            params=params,
            values=self.values,
            index=self.index,
            state=self.state,
            errors=self.errors,
            attempts=self.attempts,
            seconds=self.seconds,
            memory=self.memory,
            host=self.host.labels(),
            code=code,
            seed=seed,
            pruned=list(map(self.pruned.get, range(len(self.index)))) if self.pruned or self.batch.prunes else None,
        )


def _widest(column: Labels) -> int:
    """Roughly, in bytes."""
    if isinstance(column.values, list):
        return max((getattr(value, "nbytes", 0) or sys.getsizeof(value) for value in column.values), default=0)
    return 0


def outcomes(
    batch: StoredBatch,
    indices: Callable[[int, int], Indices],
    start: int,
    stop: int,
    detail: Detail,
    wanted: Wanted | None = None,
) -> Iterator[Outcomes]:
    """The rows from `start` to `stop` of a view, in parts of bounded weight.

    Each is sized by what the last one weighed, and read again in smaller parts if that has misled.
    """
    rows = 64
    while True:
        end = min(stop, start + rows)
        if end < stop and end - end % PAGE > start:
            end -= end % PAGE
        try:
            most_bytes = 3 * CHUNK_BYTES if end - start > 1 else math.inf
            part = Outcomes.read(batch, indices(start, end), detail, wanted, most_bytes)
        except _TooHeavyError:
            rows = max(1, (end - start) // 8)
            continue
        yield part
        if end >= stop:
            return
        rows = max(1, min(MAX_ROWS, 16 * rows, CHUNK_BYTES * (end - start) // max(part.weight, 1)))
        start = end

"""Finding the points whose values the home has lost, as after a copy that was interrupted."""

import contextlib
from collections.abc import Iterator

from sweepery.tasks.base import folders
from sweepery.tasks.base.blobs import LostValueError
from sweepery.tasks.base.checksums import is_intact
from sweepery.tasks.base.packs import Extent
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import Block, BlockUse

_MOST_RUNS = 100  # keeps the condition within what `--where` takes


class Inspector:
    """Each method says what is wrong with some of a batch's files, or gives None."""

    def __init__(self, batch: StoredBatch) -> None:
        self._store, self._blobs = batch.store, batch.ledger.blobs

    def missing(self, names: list[str]) -> str | None:
        for name in names:
            if not is_intact(path := self._store.local(name)) and self._blobs.piece_count(name) is None:
                return f"the stored value {path} is {'damaged' if path.exists() else 'missing'}"
        return None

    def problem(self, block: Block, use: BlockUse) -> str | None:
        if use.pack and (found := self._pack_problem(Extent(*use.pack))):
            return found
        # An import replaces the archives of points' folders by the folders.
        values = [name for name in use.blobs if not folders.is_archive(name)]
        return self.missing(values) or self._cut_files(block, values)

    def _pack_problem(self, extent: Extent) -> str | None:
        if not (path := self._store.local(extent.pack)).exists():
            return self.missing([extent.pack])
        try:
            extent.read(self._store)
        except (LostValueError, FileNotFoundError):
            return f"the pack {path} is cut short or damaged"
        return None

    def _cut_files(self, block: Block, names: list[str]) -> str | None:
        """Results of format 1 have no checksum, so only their size can be checked."""
        if not names:
            return None
        paths = [self._store.local(name) for name in names]
        expected = sum(note.get("blob_bytes", 0) for note in block.notes.values())
        with contextlib.suppress(FileNotFoundError):  # they are in Redis
            if sum(path.stat().st_size for path in paths) < expected:
                return f"the stored value {paths[0]}{' or one stored with it' if paths[1:] else ''} is cut short"
        return None


def explained(batch: StoredBatch, page: int, number: int, error: Exception) -> LostValueError | None:
    """Why this block could not be read, and which points must run again. None if no file is to blame."""
    message = str(error)
    if not isinstance(error, LostValueError):
        (use,) = batch.ledger.copies.entries(batch.id, page, "refs", [number])
        block = next(batch.ledger.points.contents(batch.id, page).blocks([number]))
        if not use or not (problem := Inspector(batch).problem(block, BlockUse.decode(use))):
            return None
        message = f"A result cannot be read: {problem}. `sweepery retry BATCH --where EXPR` computes points again."
    runs: list[list[int]] = []
    for index in _lost_points(batch, (page, number)):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        elif len(runs) < _MOST_RUNS:
            runs.append([index, index])
        else:
            break
    terms = [f"_index == {first}" if first == last else f"{first} <= _index <= {last}" for first, last in runs]
    return LostValueError(f"{message} For {batch.header.name}, EXPR is '{' or '.join(terms)}'." if terms else message)


def _lost_points(batch: StoredBatch, known: tuple[int, int]) -> Iterator[int]:
    """In order: the points of the `known` page and block, and of any other block that has a problem."""
    import numpy as np

    inspector, total = Inspector(batch), batch.header.total
    for page in range(-(-total // PAGE)):
        if copy := batch.ledger.copies.page(batch.id, page, min(PAGE, total - page * PAGE)):
            numbers = sorted(copy.refs)
            lost = [
                number
                for number, block in zip(numbers, copy.page.blocks(numbers), strict=True)
                if (page, number) == known or inspector.problem(block, BlockUse.decode(copy.refs[number]))
            ]
            yield from (page * PAGE + np.flatnonzero(np.isin(copy.page.accepted_blocks(), lost))).tolist()

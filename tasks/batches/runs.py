"""The finished runs of a batch's program, which are kept so that another parser can read them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from sweepery.tasks.base import folders
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import Attempt
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.pages import Page, PageChangedError
from sweepery.tasks.ledger.points import Shelved
from sweepery.tasks.ledger.tries import Tries

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

_AT_ONCE = 64  # points in one call, each with its log


def with_program(batch: StoredBatch, codes: Iterable[str], program: str | None) -> set[str]:
    """Those versions of the code that have this `Spec.program`, and so differ at most in their parser."""
    return {code for code in codes if program and batch.spec(batch.code(code).spec).program == program}


def earlier_folders(ledger: Ledger, batch: str, tries: Mapping[int, Tries]) -> dict[int, list[str]]:
    """By index, the folders of a point's attempts so far, the latest first."""
    found = {}
    for index, counts in tries.items():
        history = ledger.points.contents(batch, index // PAGE).history(index % PAGE, counts.get("n", 0))
        found[index] = [attempt.folder for attempt in reversed(history.values()) if attempt.folder]
    return found


def parse_again(batch: StoredBatch, parts: "Iterable[Indices]") -> int:
    """Make done points pending, each with its accepted attempt in its history. Returns how many."""
    from sweepery.tasks.batches.reading import by_page

    count = 0
    for indices in parts:
        for number, _, offsets in by_page(indices):
            while True:
                try:
                    _shelve(batch, batch.ledger.points.page(batch.id, number), offsets)
                    break
                except PageChangedError:
                    continue
        count += changes.reopen_done(batch, indices)
    return count


def _shelve(batch: StoredBatch, page: Page, offsets: "Indices") -> None:
    waiting: list[Shelved] = []

    def send() -> None:
        batch.ledger.points.shelve(batch.id, page.number, waiting)
        spent = [name for each in waiting for name in each.spent]
        folders.remove(folders.attempt_folder(batch.store.folder, name) for name in spent)
        batch.store.forget(map(folders.archive_name, spent))
        waiting.clear()

    for point in _accepted(page, offsets):
        waiting.append(point)
        if len(waiting) == _AT_ONCE:
            send()
    send()


def _accepted(page: Page, offsets: "Indices") -> Iterator[Shelved]:
    import numpy as np

    by_block: dict[int, list[int]] = {}
    for offset, number in zip(offsets.tolist(), page.accepted_blocks()[offsets].tolist(), strict=True):
        if number:
            by_block.setdefault(number, []).append(offset)
    for (number, own), block in zip(by_block.items(), page.blocks(list(by_block)), strict=True):
        logs, seconds = page.block_logs(number), np.frombuffer(block.seconds, "<f4")
        positions = {offset: position for position, offset in enumerate(block.offsets())}
        for offset in own:
            note = block.notes.get(positions[offset], {})
            if not (folder := note.get("folder")):
                continue
            attempt = Attempt(
                ending="done",
                worker=block.worker,
                host=block.host,
                code=block.code,
                ended=block.ended,
                seconds=float(seconds[positions[offset]]),
                memory=block.memory,
                folder=folder,
            )
            count = note.get("attempts", 1)
            earlier = page.history(offset, count - 1).values()
            spent = [each.folder for each in earlier if each.folder and each.ending == "done"]
            yield Shelved(offset, number, count, attempt, logs.get(offset, b""), spent)

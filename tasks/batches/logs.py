"""Reading the output of many points."""

from collections.abc import Iterator
from dataclasses import dataclass

from sweepery.tasks.base.outcomes import STATES, State
from sweepery.tasks.batches.reading import by_page
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.pages import Page


@dataclass(frozen=True)
class Log:
    index: int
    state: State
    text: str
    skipped: int = 0  # bytes before `text`: of a running point only the end is kept


def logs(batch: BatchView) -> Iterator[Log]:
    """The latest attempt's output for each point that printed anything, by index."""
    stored = batch.stored
    live = stored.ledger.work.live_logs(stored.id)
    for part in batch.parts():
        for number, _, offsets in by_page(part):
            if stored.ledger.points.contents(stored.id, number).has_logs() or any(
                index // PAGE == number for index in live
            ):
                page = stored.ledger.points.page(stored.id, number, last=int(offsets.max()))
                yield from logs_of_page(page, sorted(offsets.tolist()), live)


def logs_of_page(page: Page, offsets: list[int], live: dict[int, tuple[int, bytes]]) -> Iterator[Log]:
    states, tries = page.states, page.tries(offsets)
    block: tuple[int, dict[int, bytes]] = 0, {}
    for offset in offsets:
        index, state, size = page.number * PAGE + offset, STATES[states[offset]], 0
        if state == "running":
            size, data = live.get(index, (0, b""))
        elif state == "done":
            if block[0] != page.owner(offset):
                block = page.owner(offset), page.block_logs(page.owner(offset))
            data = block[1].get(offset, b"")
        else:
            data = page.attempt_log(offset, tries[offset]["n"]) if offset in tries else b""
        if data:
            yield Log(index, state, data.decode(errors="replace"), max(0, size - len(data)))

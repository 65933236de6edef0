"""Batches' tables, kept in memory a page at a time, so that a request reads only the pages that have changed."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass

from sweepery.monitor import collated
from sweepery.monitor.parts import Part, read_parts
from sweepery.monitor.table import Table
from sweepery.tasks.batches.stages import upstream_ids
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.header import Header

MOST_BYTES = 256 * 2**20  # for all tables together. Of a batch that needs more, the first points are shown
MOST_POINTS = 256 * PAGE
_LARGE = 4 * PAGE  # from here on, reading a table takes long enough to be felt
_WARM_POINTS = 128 * PAGE
_WARM_SECONDS = 5

log = logging.getLogger("sweepery.monitor")


@dataclass(frozen=True)
class _KeptPage:
    version: Hashable
    parts: list[Part]
    weight: int
    read_at: float


class _Kept:
    """One batch's pages. `pages` is replaced and never changed, so that it can be read without the lock."""

    def __init__(self, stored: StoredBatch) -> None:
        self.stored = stored
        self.lock = threading.Lock()
        self.pages: dict[int, _KeptPage] = {}
        self.limit = MOST_POINTS
        self.used_at = 0.0
        self._parquet: str | None = None  # the last one tried
        self._table: tuple[dict[int, _KeptPage], Table] | None = None  # the last one made, and of which pages

    @property
    def weight(self) -> int:
        return sum(page.weight for page in self.pages.values())

    @property
    def covered(self) -> int:
        return min(self.stored.header.total, self.limit)

    def update(self, deadline: float) -> bool:
        """Read at least one page that has changed, and more until `deadline`. True if none is left."""
        header, versions = self._versions()
        behind = [
            number
            for number, version in enumerate(versions)
            if number not in self.pages or self.pages[number].version != version
        ]
        if len(behind) * PAGE > _LARGE and self._take_collated(header, versions):
            return True
        behind.sort(key=lambda number: self.pages[number].read_at if number in self.pages else 0)
        for count, number in enumerate(behind):
            if count and time.monotonic() > deadline:
                return False
            if number * PAGE < self.covered:
                self._read(number, versions[number])
        return True

    def _versions(self) -> tuple[Header, list[Hashable]]:
        """The pages' versions. Take them before reading, so that a change in between is read again."""
        header = self.stored.refresh()
        stamps = self.stored.ledger.points.stamps(header.id, math.ceil(self.covered / PAGE))
        # A stranded point's error tells the state of its source.
        sources = map(self.stored.ledger.header, upstream_ids(header) if header.cancelled else ())
        common = header.layout, header.code, bool(header.stopped), *((it.failed, it.cancelled) for it in sources if it)
        return header, [(common, min(PAGE, header.total - at * PAGE), stamp) for at, stamp in enumerate(stamps)]

    def _take_collated(self, header: Header, versions: list[Hashable]) -> bool:
        current = header.settled and header.table_revision == header.revision and header.total == self.covered
        if not current or not header.table or header.table == self._parquet or self.stored.refresh() != header:
            return False
        self._parquet = header.table
        if not (pages := collated.read_pages(self.stored.store, header.table, MOST_BYTES // 2)):
            return False
        now = time.monotonic()
        self.pages = {at: _KeptPage(versions[at], [part], part.weight, now) for at, part in enumerate(map(Part, pages))}
        return True

    def _read(self, number: int, version: Hashable) -> None:
        room = MOST_BYTES - sum(page.weight for at, page in self.pages.items() if at < number)
        parts, weight = [], 0
        for part in read_parts(self.stored, number * PAGE, min((number + 1) * PAGE, self.covered)):
            parts.append(part)
            weight += part.weight
            if weight > room:
                self.limit = int(part.rows["_index"].data[-1]) + 1
                break
        pages = self.pages | {number: _KeptPage(version, parts, weight, time.monotonic())}
        while max(pages) > number and sum(page.weight for page in pages.values()) > MOST_BYTES:
            self.limit = min(self.limit, max(pages) * PAGE)
            del pages[max(pages)]
        self.pages = pages

    def table(self, *, current: bool) -> Table:
        pages = self.pages
        parts = [part for _, page in sorted(pages.items()) for part in page.parts]
        loaded = sum(min(PAGE, self.covered - number * PAGE) for number in pages)
        table, last = Table(parts, points=self.stored.header.total, loaded=loaded, current=current), self._table
        if last and last[0] is pages and last[1].coverage == table.coverage:
            return last[1]
        self._table = pages, table
        return table


class Tables:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._kept: dict[str, _Kept] = {}
        self._lock = threading.Lock()

    def get(self, header: Header, seconds: float = math.inf) -> Table:
        """The table as it stands, or as much as is known of it after reading for about `seconds`."""
        if header.transient:
            raise InputError(f"{header.name} has no table: its outcomes are handed over and freed as they come.")
        deadline = time.monotonic() + seconds
        kept = self._entry(header)
        kept.used_at = time.monotonic()
        current = False
        if kept.lock.acquire(timeout=min(seconds, threading.TIMEOUT_MAX)):
            try:
                current = kept.update(deadline)
            finally:
                kept.lock.release()
            self._evict(kept)
        return kept.table(current=current)

    def keep_warm(self) -> None:
        """From now on read large running batches ahead, since they have no Parquet to open quickly."""
        threading.Thread(target=self._warm_for_ever, daemon=True).start()

    def _entry(self, header: Header) -> _Kept:
        with self._lock:
            return self._kept.setdefault(header.id, _Kept(StoredBatch(self._client.ledger, header)))

    def _evict(self, spared: _Kept) -> None:
        with self._lock:
            weight = sum(kept.weight for kept in self._kept.values())
            for batch, kept in sorted(self._kept.items(), key=lambda item: item[1].used_at):
                if weight > MOST_BYTES and kept is not spared:
                    weight -= self._kept.pop(batch).weight

    def _warm_for_ever(self) -> None:
        while True:
            began = time.thread_time()
            try:
                with contextlib.suppress(SweeperyError):  # a request that meets the same trouble will report it
                    self._warm()
            except Exception:
                log.exception("Could not read ahead.")
            time.sleep(max(_WARM_SECONDS, 10 * (time.thread_time() - began)))  # a login node is shared

    def _warm(self) -> None:
        headers = self._client.headers()
        with self._lock:
            self._kept = {each.id: self._kept[each.id] for each in headers if each.id in self._kept}
        room = _WARM_POINTS
        for header in reversed(headers):
            if _LARGE < header.total <= room and not header.transient and not header.is_collated:
                room -= header.total
                kept, current = self._entry(header), False
                for _ in range(math.ceil(header.total / PAGE)):
                    if current or sum(each.weight for each in list(self._kept.values())) > MOST_BYTES // 2:
                        break
                    with kept.lock:
                        current = kept.update(time.monotonic() + 0.1)
                    time.sleep(0.001)  # lets a request have the lock

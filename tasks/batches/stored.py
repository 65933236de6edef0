"""What submissions stored with one batch: its header, spec, layout and code records."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sweepery.tasks import codec
from sweepery.tasks.base import folders
from sweepery.tasks.base.home import Home
from sweepery.tasks.base.places import Move, Place
from sweepery.tasks.layout import Layout, Segment
from sweepery.tasks.ledger.block_values import BlockValues
from sweepery.tasks.ledger.blocks import Block
from sweepery.tasks.ledger.header import BatchGoneError, Header
from sweepery.tasks.ledger.ledger import Ledger, unpack
from sweepery.tasks.ledger.pages import Page
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.recipes.code_record import CodeRecord
from sweepery.tasks.recipes.spec import Spec

T = TypeVar("T")


def own_home(ledger: Ledger) -> Home | None:
    """The home that holds the ledger. None if Redis is elsewhere: a project's folder then says nothing of a batch."""
    return ledger.endpoint.home if ledger.endpoint.shares_home else None


class StoredBatch:
    """`header` is as last read; `refresh` reads it again. All else follows `header`, and is cached."""

    def __init__(self, ledger: Ledger, header: Header, root: Path | None = None) -> None:
        self.ledger = ledger
        self.header = header
        self.id = header.id
        self.store = Store(ledger, header.id, root)
        self._layout: tuple[str, Layout] | None = None
        self._data: dict[str, bytes] = {}
        self._blocks: dict[tuple[int, int], Block] = {}
        self._values: BlockValues | None = None

    def refresh(self) -> Header:
        header = self.ledger.header(self.id)
        if header is None:
            expired = self.header.expires and self.header.expires <= self.ledger.now()
            raise BatchGoneError(
                f"The batch {self.header.name!r} has {'expired, and ' if expired else ''}been deleted."
            )
        self.header = header
        return header

    def layout(self) -> Layout:
        if not self._layout or self._layout[0] != self.header.layout:
            segments = [(start, Segment.decode(data)) for start, data in self.ledger.batches.segments(self.id)]
            self._layout = (
                self.header.layout,
                Layout(segments, self.ledger.batches.data(self.id, "backfill"), self.store),
            )
        return self._layout[1]

    def use_layout(self, layout: Layout) -> None:
        """Read with this one, which need hold only the points that are read, until the header's changes."""
        self._layout = self.header.layout, layout

    def _constant(self, name: str) -> bytes:
        if name not in self._data:
            data = self.ledger.batches.data(self.id, name)
            if data is None:
                raise BatchGoneError(f"The batch {self.header.name!r} has been deleted.")
            self._data[name] = data
        return self._data[name]

    def spec(self, digest: str | None = None) -> Spec:
        return Spec.decode(self._constant(f"spec:{digest or self.header.spec}"))

    @property
    def prunes(self) -> bool:
        return "prune" in self.spec().settings

    def move(self, place: Place) -> Move:
        """How the paths of something that was stored with the batch map to its project as it is now."""
        return place.move_to(own_home(self.ledger))

    def spec_here(self) -> Spec:
        """The current spec, with the paths that its project has now."""
        return (spec := self.spec()).after(self.move(spec.place))

    def code(self, digest: str | None = None) -> CodeRecord:
        """The record of one version of the code; by default, of the current one."""
        return CodeRecord.decode(self._constant(f"code:{digest or self.header.code}"))

    def seeding(self, digest: str | None) -> tuple[int, list[str] | None]:
        record = self.code(digest)
        return record.seed, record.seed_by

    def value(self, name: str, default: Any) -> Any:
        """A stored value that a later submission may replace, such as `files`. It is not cached."""
        data = self.ledger.batches.data(self.id, name)
        return default if data is None else unpack(data)

    def block(self, page: Page, number: int) -> Block:
        """A block of outcomes. The last few are cached, since points are mostly read in order."""
        key = page.number, number
        block = self._blocks.get(key) or next(page.blocks([number]))
        if len(self._blocks) >= 8 and key not in self._blocks:
            self.forget_blocks()
        self._blocks[key] = block
        return block

    def packed_value(self, block: Block, position: int) -> bytes:
        values = self._values
        if not values or values.block is not block:
            values = self._values = BlockValues(block, self.store)
        return values.each[position]

    def forget_blocks(self) -> None:
        self._blocks = {}

    def done_by_code(self) -> dict[str, int]:
        return self.ledger.batches.done_by_code(self.id)

    @property
    def links(self) -> Path:
        return folders.results_folder(self.ledger.endpoint.home.path, self.header.owner, self.header.name)

    def decode(self, data: bytes) -> Any:
        return self.decoding(lambda: codec.decode(data, self.store))

    def decoding(self, load: Callable[[], T]) -> T:
        """Call `load`, which unpickles. If this process lacks a module of the user's, lend it the batch's copy."""
        try:
            return load()
        except ModuleNotFoundError:
            from sweepery.tasks.code import package

            undo = package.install(self.spec_here().manifest, self.store)
            try:
                return load()
            finally:
                undo()

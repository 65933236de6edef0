"""How a block's values are laid out: by point or by column, in the block itself or in a pack.

By point, they are one packed value after the other. Dicts of the same keys go by column, as a packed pair: the other
values, by position, and for each key its cells, one after the other. The page has the keys once for all its blocks.
In a pack, a column of large cells is an extent of its own, so that a reader can pass it over.
"""

import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import msgpack

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.base.packs import Addition, Extent
from sweepery.tasks.ledger.blocks import Block, as_list, split_values

REDIS_BYTES = 16 * 2**20  # of a batch's results; later ones go to packs
LARGE_CELL_BYTES = 256

_DICT_STARTS = frozenset({*range(0x81, 0x90), 0xDE})
_SAMPLE_BYTES = 4096
_PLAIN_BYTES, _FEW = 16, 256  # a point; points


class Columns(NamedTuple):
    others: dict[int, bytes]
    cells: list[bytes | str]  # or the name of their extent


def arranged(block: Block, pack: Addition | None) -> Block:
    """A block whose values are by point, as it is to be stored. With `pack`, they are added to that."""
    if found := _by_column(block):
        keys, (others, cells) = found
        if pack:
            large = max(_SAMPLE_BYTES, LARGE_CELL_BYTES * block.size)
            cells = [pack.add(_squeezed(each)) if type(each) is bytes and len(each) > large else each for each in cells]
        block = replace(block, values=msgpack.packb([others, cells]), keys=keys)
    return replace(block, values=b"", extent=pack.add(_squeezed(block.values))) if pack else block


def _by_column(block: Block) -> tuple[tuple[str, ...], Columns] | None:
    if not (first := block.values.lstrip(b"\xc0")[:1]) or first[0] not in _DICT_STARTS:
        return None
    # One short name beside a number costs less to repeat than to take out.
    if first == b"\x81" and len(block.values) <= _PLAIN_BYTES * block.size and block.size > _FEW:
        return None
    try:
        values = msgpack.unpackb(as_list(block.values, block.size), strict_map_key=False)
    except msgpack.UnpackException:  # too deeply nested
        return None
    is_uniform = set(map(type, values)) == {dict} and len(set(map(tuple, values))) == 1
    shapes = [tuple(value) if type(value) is dict else () for value in (values[:1] if is_uniform else values)]
    keys = Counter(filter(None, shapes)).most_common(1)[0][0]
    if not all(type(key) is str for key in keys):
        return None
    pack = msgpack.Packer().pack
    others = {at: pack(values[at]) for at, shape in enumerate(shapes) if shape != keys}
    records = [value for at, value in enumerate(values) if at not in others] if others else values
    head = len(pack([None] * len(records))) - len(records)
    cells: list[bytes | str] = [pack(list(map(itemgetter(key), records)))[head:] for key in keys]
    names = len(pack(dict.fromkeys(keys))) - len(keys)
    # Keys that differ only as objects, such as two instances of one class, would have become one.
    is_exact = sum(map(len, [*cells, *others.values()])) + names * len(records) == len(block.values)
    return (keys, Columns(others, cells)) if is_exact else None


def shrinks(data: bytes) -> bool:
    """Whether it is worth compressing, judged by a sample. Measured numbers are not."""
    sample = data[:_SAMPLE_BYTES]
    return len(zlib.compress(sample, 1)) < 0.8 * len(sample)


def _squeezed(data: bytes) -> bytes:
    return b"z" + zlib.compress(data, 1) if shrinks(data) else b"-" + data


class BlockValues:
    """Reads a stored block's values, each still packed. `weigh` is told the bytes that each step loads."""

    def __init__(self, block: Block, blobs: BlobSource, weigh: Callable[[int], None] = lambda size: None) -> None:
        self.block, self._blobs, self._weigh = block, blobs, weigh

    def _load(self, name: str) -> bytes:
        extent = Extent.named(name)
        assert extent
        content = memoryview(extent.read(self._blobs))
        return zlib.decompress(content[1:]) if content[0] == ord("z") else bytes(content[1:])

    @cached_property
    def _body(self) -> bytes:
        return self._load(self.block.extent) if self.block.extent else self.block.values

    @cached_property
    def _columns(self) -> Columns:
        return Columns(*msgpack.unpackb(self._body, strict_map_key=False))

    @property
    def others(self) -> dict[int, bytes]:
        """Of a block that goes by column: the values that are not dicts of its keys, by position."""
        return self._columns.others

    def _cells(self, number: int) -> bytes:
        return self._load(cells) if isinstance(cells := self._columns.cells[number], str) else cells

    def _chosen(self, data: bytes, count: int, places: list[int] | None) -> bytes:
        if places is not None:
            each = split_values(data, count)
            data, count = b"".join([each[at] for at in places]), len(places)
        self._weigh(len(data))
        return as_list(data, count)

    def column(self, number: int, places: list[int] | None) -> bytes:
        """One key's cells as a packed list: all, or those at these places among the dicts."""
        return self._chosen(self._cells(number), self.block.size - len(self.others), places)

    def points(self, positions: list[int] | None) -> bytes:
        """The values at these positions, or all, as a packed list."""
        return self._chosen(b"".join(self.each) if self.block.keys else self._body, self.block.size, positions)

    @cached_property
    def each(self) -> list[bytes]:
        """The value at each position."""
        size, keys = self.block.size, self.block.keys
        if not keys:
            return [self._body] if size == 1 else split_values(self._body, size)
        columns = [
            [name + cell for cell in split_values(self._cells(number), size - len(self.others))]
            for number, name in enumerate(map(msgpack.packb, keys))
        ]
        head = msgpack.Packer().pack_map_header(len(keys))
        records = (head + b"".join(row) for row in zip(*columns, strict=True))
        return [self.others.get(position) or next(records) for position in range(size)]

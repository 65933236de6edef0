"""Views: the points that one sweep asked for, as indices of its batch, in the order of its space.

A view is stored as MessagePack: the format, then for each box of the space its factors' sizes and its overlaps with
segments. A sequence of positions is `[start, step, length]`, or deflated differences as little-endian int64.
"""

import math
import struct
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import msgpack

from sweepery.tasks.layout.formats import FORMAT, unpack
from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.indexes import Indexes, Ints
from sweepery.tasks.spaces.overlap import Link, Overlap


class Part:
    """One box of a space, and overlaps that cover it, whose `start` is an index of the batch."""

    def __init__(self, sizes: Sequence[int], overlaps: Sequence[Overlap]) -> None:
        self.sizes = sizes
        self.overlaps = overlaps
        self.size = math.prod(sizes)
        self._strides = [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]

    @classmethod
    def consecutive(cls, start: int, size: int) -> "Part":
        return cls([size], [Overlap(start, [Link((0,), range(size), range(size))])])

    def _contribution(self, link: Link, positions: Any) -> Any:
        return sum(positions // self._strides[at] % self.sizes[at] * self._strides[at] for at in link.factors)

    def index(self, position: int) -> int:
        for index, links in self.overlaps:
            for link in links:
                own = self._contribution(link, position)
                at = bisect_left(link.positions, own)
                if at == len(link.positions) or link.positions[at] != own:
                    break
                index += link.offsets[at]
            else:
                return index
        raise AssertionError(f"position {position} is in no overlap")

    def indices(self, start: int, stop: int) -> Ints:
        import numpy as np

        if len(self.overlaps) == 1 and all(link.positions == link.offsets for link in self.overlaps[0].links):
            return np.arange(start, stop, dtype=np.int64) + self.overlaps[0].start
        result = np.empty(stop - start, np.int64)
        # Backwards, so that the first overlap wins as it does in `index`: a stream may have stored a point twice.
        for first, links in reversed(self.overlaps):
            low = max(start, sum(link.positions[0] for link in links))
            high = min(stop, sum(link.positions[-1] for link in links) + 1)
            positions = np.arange(low, high, dtype=np.int64)
            found = np.full(len(positions), first, np.int64)
            for link in links:
                at = indexes.locate(link.positions, self._contribution(link, positions))
                if not (inside := at >= 0).all():
                    positions, found, at = positions[inside], found[inside], at[inside]
                found += indexes.pick(link.offsets, at)
            result[positions - start] = found
        return result


class View:
    """Distinct indices of a batch, in an order. For grids it holds nothing for each point."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = list(parts)
        self._starts = [0, *accumulate(part.size for part in self._parts)]
        self.size = self._starts[-1]

    @classmethod
    def everything(cls, total: int) -> "View":
        return cls([Part.consecutive(0, total)] if total else [])

    def is_everything(self, total: int) -> bool:
        """Whether it has every point of its batch, which now holds `total`, in whatever order."""
        return self.size == total

    def index(self, position: int) -> int:
        if not 0 <= position < self.size:
            raise IndexError(f"position {position} is not among {self.size} points")
        at = bisect_right(self._starts, position) - 1
        return self._parts[at].index(position - self._starts[at])

    def indices(self, start: int, stop: int) -> Ints:
        """The indices at these positions. As in a slice, `stop` may be past the end."""
        import numpy as np

        found = [
            part.indices(max(start - first, 0), min(stop - first, part.size))
            for first, part in zip(self._starts, self._parts, strict=False)
            if max(start, first) < min(stop, first + part.size)
        ]
        return found[0] if len(found) == 1 else np.concatenate([np.empty(0, np.int64), *found])

    def encode(self) -> bytes:
        def links(overlap: Overlap) -> list[Any]:
            return [[link.factors, _pack(link.positions), _pack(link.offsets)] for link in overlap.links]

        parts = [[part.sizes, [[each.start, links(each)] for each in part.overlaps]] for part in self._parts]
        return bytes(msgpack.packb([FORMAT, parts]))

    @classmethod
    def decode(cls, data: bytes) -> "View":
        def overlap(start: int, links: list[Any]) -> Overlap:
            return Overlap(start, [Link(tuple(factors), _unpack(a), _unpack(b)) for factors, a, b in links])

        return cls(Part(sizes, [overlap(*each) for each in overlaps]) for sizes, overlaps in unpack(data, "view")[0])


def _pack(items: Indexes) -> list[int] | bytes:
    if isinstance(items, range):
        return [items.start, items.step, len(items)]
    if len(items) > indexes.SHORT:
        import numpy as np

        return zlib.compress(np.diff(indexes.to_numpy(items), prepend=0).astype("<i8", copy=False).data, 1)
    steps = [item - before for before, item in zip([0, *items], items, strict=False)]
    return zlib.compress(struct.pack(f"<{len(steps)}q", *steps), 1)


def _unpack(stored: list[int] | bytes) -> Indexes:
    if isinstance(stored, list):
        start, step, length = stored
        return range(start, start + step * length, step)
    steps = zlib.decompress(stored)
    if len(steps) > 8 * indexes.SHORT:
        import numpy as np

        return indexes.from_numpy(np.frombuffer(steps, "<i8").cumsum())
    return array("q", accumulate(struct.unpack(f"<{len(steps) // 8}q", steps)))

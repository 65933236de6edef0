"""A batch's layout: its segments in order, which give every point an index that never moves."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any

from sweepery.tasks import codec
from sweepery.tasks.base.blobs import BlobSink, BlobSource
from sweepery.tasks.base.outcomes import Labels
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.layout import seeds, short_segments
from sweepery.tasks.layout.backfill import Backfill
from sweepery.tasks.layout.difference import Region, gathered, remainder
from sweepery.tasks.layout.loading import Loader, warn_of_later_fields
from sweepery.tasks.layout.pieces import Packed, Paged, Writer, cell_key, from_cell
from sweepery.tasks.layout.segments import Segment
from sweepery.tasks.layout.views import Part, View
from sweepery.tasks.spaces.boxes import Box, Factor, merged
from sweepery.tasks.spaces.columns import ABSENT, STEP, Column, Given, Key, Steps
from sweepery.tasks.spaces.deriving import without_columns
from sweepery.tasks.spaces.indexes import Ints
from sweepery.tasks.spaces.limits import check_points
from sweepery.tasks.spaces.overlap import Link, Overlap, overlap
from sweepery.tasks.spaces.space import REPEAT, Space

_RETYPED_SEGMENTS, _RETYPED_VALUES = 20, 1000
_MANY_SEGMENTS = 100


class Layout:
    """Segments, each with the index of its first point.

    `extend` and `files` need them all. The other methods need only those that hold the indices asked for; `names` then
    gives the batch's parameters, so that every part of a table has the same columns.
    """

    def __init__(
        self,
        segments: Sequence[tuple[int, Segment]],
        backfill: bytes | None,
        blobs: BlobSource,
        names: Sequence[str] = (),
    ) -> None:
        ordered = sorted(segments, key=lambda pair: pair[0])
        self._starts = [start for start, _ in ordered]
        self._segments = [segment for _, segment in ordered]
        self._stored_backfill = backfill
        self.backfill = Backfill.decode(backfill)
        self._backfill = self.backfill.parameters
        self._loader = Loader(self.backfill, blobs)
        self._blobs = blobs
        self._boxes: dict[int, Box[Column]] = {}
        self._with_addresses: dict[bytes, bytes] = {}  # by key, the packed form in which such a value is shown
        self.total = self._starts[-1] + self._segments[-1].size if ordered else 0
        used = [*names, *(name for segment in self._segments for name in segment.names), *self._backfill]
        self.names = tuple(sorted(dict.fromkeys(used), key=REPEAT.__eq__))

    def _box(self, at: int) -> Box[Column]:
        if at not in self._boxes:
            self._boxes[at] = self._segments[at].box(self._blobs, {**self._backfill, REPEAT: 0})
        return self._boxes[at]

    @cached_property
    def _joined(self) -> "Layout":
        segments = short_segments.joined(zip(self._starts, self._segments, strict=True), self._blobs)
        return Layout(list(segments), self._stored_backfill, self._blobs)

    def _to_read(self, indices: Ints) -> "Layout":
        """Joining segments costs about a tenth of reading a point from each."""
        return self._joined if _MANY_SEGMENTS < len(self._segments) <= 10 * len(indices) else self

    def extend(self, space: Space, encoder: codec.Encoder, sink: BlobSink) -> tuple[list[Segment], View]:
        """The segments to append, in order, for the points that the batch lacks; and all the space's points."""
        self._check_parameters(space)
        added: list[Box[Given]] = []
        parts, total = [], self.total
        distinct = all(segment.distinct for segment in self._segments)
        for box in space.boxes:
            if overlaps := self._overlaps(box):
                covered = distinct and sum(each.size for each in overlaps) == box.size
                for region in [] if covered else remainder(box, overlaps):
                    added.append(_cut(box, region))
                    overlaps.append(_placed(region, total))
                    total += added[-1].size
                parts.append(Part(box.sizes, overlaps))
            else:
                added.append(box)
                parts.append(Part.consecutive(total, box.size))
                total += box.size
        check_points(total, f"The batch has {self.total:,} points, and with this sweep it")
        order = dict.fromkeys([*self.names, *space.names]) if self._segments else space.names
        names = [name for name in order if name in space.names]
        writer, neutral = Writer(encoder, sink), self._neutral()
        return [Segment.write(box, names, neutral, writer) for box in added], View(parts)

    def _overlaps(self, box: Box[Column]) -> list[Overlap]:
        if REPEAT not in box.factor_of:
            box = Box([*box.factors, Factor({REPEAT: Steps(range(1))})])
        found = []
        for at, start in enumerate(self._starts):
            stored = self._box(at)
            if stored.factor_of.keys() == box.factor_of.keys() and (shared := overlap(box, stored)):
                found.append(Overlap(start + shared.start, shared.links))
        return gathered(box, found)

    def has_near_twins(self, *, apart_from: Sequence[str], since: int) -> bool:
        """Whether a point from that index on differs from an earlier one only in these parameters."""
        ignored = [*apart_from, REPEAT]
        boxes = {start: self._box(at) for at, start in enumerate(self._starts)}
        for new, old in product([each for each in boxes if each >= since], [each for each in boxes if each < since]):
            if boxes[new].factor_of.keys() == boxes[old].factor_of.keys():
                near = overlap(without_columns(boxes[new], ignored), without_columns(boxes[old], ignored))
                same = near and overlap(without_columns(boxes[new], [REPEAT]), without_columns(boxes[old], [REPEAT]))
                if near and not (same and same.size == near.size):
                    return True
        return False

    def _check_parameters(self, space: Space) -> None:
        for name in self._backfill:
            if name not in space.names and not any(name in segment.names for segment in self._segments):
                raise InputError(
                    f"The batch's backfill names {name!r}, which is not a parameter of this sweep."
                    f"{suggest(name, space.names) or ' Add it, or give this sweep another name.'}"
                )
        if not self._segments:
            return
        if gone := [name for name in self.names if name not in space.names and name != REPEAT]:
            raise InputError(
                f"The batch's points have {_parameters(gone)}, which this sweep lacks, so they cannot share a table. "
                "Give this sweep another name, or delete the batch."
            )
        if new := [name for name in space.names if name not in self.names and name != REPEAT]:
            example = ", ".join(f'"{name}": ...' for name in new)
            raise InputError(
                f"This sweep has {_parameters(new)}, which the batch's {self.total:,} points lack. To keep their "
                f"results, say what they had with backfill={{{example}}}. Otherwise give this sweep another name."
            )

    def _neutral(self) -> dict[str, int]:
        """A backfilled value adds nothing to seeds, unless the batch's first points already counted it."""
        first = self._segments[0] if self._segments else None
        return {
            name: seeds.word(cell_key(from_cell(cell)))
            for name, cell in self._backfill.items()
            if first is None or name not in first.names or name in first.neutral
        }

    def _by_segment(self, indices: Ints) -> Iterator[tuple[int, "Ints | slice", Ints]]:
        """For each segment that holds some of the indices: its number, their rows, and their offsets in it."""
        import numpy as np

        if not len(indices):
            return
        indices = np.asarray(indices, np.int64)
        first, last = self._holding(int(indices.min())), self._holding(int(indices.max()))
        if first == last:
            yield first, slice(None), indices - self._starts[first]
            return
        owners = np.searchsorted(self._starts, indices, "right") - 1
        order = np.argsort(owners, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            own = indices[rows]
            at = self._holding(int(own.max()))
            yield at, rows, own - self._starts[at]

    def holds(self, start: int, stop: int) -> bool:
        """Whether its segments have every index from `start` to before `stop`."""
        while start < stop:
            try:
                at = self._holding(start)
            except IndexError:
                return False
            start = self._starts[at] + self._segments[at].size
        return True

    def _holding(self, index: int) -> int:
        at = bisect_right(self._starts, index) - 1
        if at < 0 or index >= self._starts[at] + self._segments[at].size:
            raise IndexError(f"no segment holds index {index}")
        return at

    def _value(self, name: str, cell: Any, safe: bool) -> Any:
        if type(cell) is not Packed:
            return None if cell is ABSENT else cell
        if safe:
            return self._loader.complete(name, codec.decode_safely(cell.data, self._blobs))
        warn_of_later_fields(name, value := self._loader.value(name, cell.data))
        return value

    def _label(self, name: str, cell: Any, safe: bool) -> Any:
        if safe and type(cell) is Packed:
            data = cell.data
            if len(self._segments) > 1 and b" at 0x" in data:  # a preview that differs with each submission
                data = self._with_addresses.setdefault(cell.key, data)
            return self._loader.complete(name, codec.decode_small(data, mark=cell.key.hex()[-8:]))
        return self._value(name, cell, safe)

    def columns(self, indices: Ints, *, safe: bool, only: Sequence[str] | None = None) -> dict[str, Labels]:
        """Each parameter, or `only` some, at these indices, None where a point lacks it.

        If `safe`, nothing is unpickled, and a large value is a label: a file would repeat it in every row.
        """
        return self._columns(indices, self.names if only is None else only, partial(self._label, safe=safe))

    def keys(self, indices: Ints, name: str) -> list[Key]:
        """The stored keys of the values that `columns` lists for a parameter that holds objects."""
        return list(self._columns(indices, [name], lambda _, cell: cell_key(cell))[name].values)

    def _columns(self, indices: Ints, names: Sequence[str], label: Callable[[str, Any], Any]) -> dict[str, Labels]:
        import numpy as np

        from sweepery.tasks.layout import labels

        parts: dict[str, list[tuple[Ints | slice, labels.Picked]]] = {name: [] for name in names}
        layout = self._to_read(indices)
        for at, rows, offsets in layout._by_segment(indices):
            box = layout._box(at)
            picked = labels.pick(box, [name for name in names if name in box.factor_of], offsets)
            for name, own in parts.items():
                own.append((rows, picked.get(name) or labels.Picked([ABSENT], np.zeros(len(offsets), np.int64))))
        return {name: labels.labels(own, len(indices), partial(label, name)) for name, own in parts.items()}

    def seeds(self, indices: Ints, seed: int, seed_by: Sequence[str] | None) -> Ints:
        import numpy as np

        from sweepery.tasks.layout import labels

        totals, layout = np.zeros(len(indices), np.uint64), self._to_read(indices)
        for at, rows, offsets in layout._by_segment(indices):
            segment = layout._segments[at]
            for name, picked in labels.pick(layout._box(at), seeds.counted(segment.names, seed_by), offsets).items():
                totals[rows] += labels.seed_terms(name, picked, segment.neutral.get(name))
        return np.asarray(seeds.finish(totals, seed), np.int64)

    def params(self, index: int, *, safe: bool) -> dict[str, Any]:
        """A point's keyword arguments, so without `_repeat`. If `safe`, nothing is unpickled."""
        return {name: self._value(name, cell, safe) for name, cell in self.cells(index).items()}

    def previews(self, index: int) -> dict[str, Any]:
        """Like safe `params`, but large values are not loaded either."""
        return {
            name: self._loader.complete(name, codec.decode_safely(cell.data)) if type(cell) is Packed else cell
            for name, cell in self.cells(index).items()
        }

    def objects(self, name: str) -> dict[Key, set[bytes]]:
        """A parameter's values that are not small scalars: by key, the packed forms that points have."""
        found: dict[Key, set[bytes]] = {}
        for box in map(self._box, range(len(self._segments))):
            if name in box.factor_of and isinstance(column := box.column(name)[0], Paged) and not column.plain:
                for cell in column.values(0, column.size):
                    if type(cell) is Packed:
                        found.setdefault(cell.key, set()).add(cell.data)
        return found

    def cells(self, index: int) -> dict[str, Any]:
        """A point's parameters as they are stored, without `_repeat`."""
        at = self._holding(index)
        box, offset = self._box(at), index - self._starts[at]
        names = [name for name in self.names if name in box.factor_of and name != REPEAT]
        (point,) = next(box.blocks(names, offset, offset + 1))
        return {name: cell for name, cell in point.items() if cell is not ABSENT}

    def retyped(self, since: int) -> tuple[str, int] | None:
        """A parameter and a number that it has as an integer before that index and as a float after, or the reverse.

        It is for a warning, so only the first values of the latest segments are looked at.
        """
        found: dict[tuple[bool, type], set[tuple[str, int]]] = defaultdict(set)
        for at in range(len(self._starts))[-_RETYPED_SEGMENTS:]:
            for factor in self._box(at).factors:
                for name, column in factor.columns.items():
                    for value in column.values(0, min(column.size, _RETYPED_VALUES)):
                        if type(value) is int or (type(value) is float and value.is_integer()):
                            found[self._starts[at] >= since, type(value)].add((name, int(value)))
        both = (found[False, int] & found[True, float]) | (found[False, float] & found[True, int])
        return min(both - (found[False, int] & found[False, float]), default=None)

    def _file_cells(self, at: int) -> Iterator[tuple[int, int, list[str]]]:
        """The factor, row and paths of each value in a segment that mentions marked files."""
        for number, factor in enumerate(self._box(at).factors):
            for column in factor.columns.values():
                if isinstance(column, Paged) and column.has_files:
                    for row, cell in enumerate(column.values(0, column.size)):
                        if type(cell) is Packed and cell.files:
                            yield number, row, cell.paths()

    def files(self) -> set[str]:
        """The marked input files of every point, however deep inside a value."""
        return {path for at in range(len(self._segments)) for _, _, paths in self._file_cells(at) for path in paths}

    def using(self, paths: Iterable[str]) -> Iterator[Ints]:
        """The indices of the points that mention one of these files, ascending, in arrays of bounded length."""
        wanted = set(paths)
        for at, start in enumerate(self._starts):
            hits: dict[int, list[int]] = {}
            for number, row, own in self._file_cells(at):
                if not wanted.isdisjoint(own):
                    hits.setdefault(number, []).append(row)
            if hits:
                yield from (offsets + start for offsets in _with_rows(self._box(at), hits))


def _with_rows(box: Box[Column], rows: dict[int, list[int]]) -> Iterator[Ints]:
    """The positions at which any of these factors is at one of its given rows."""
    import numpy as np

    masks = {at: np.bincount(own, minlength=box.sizes[at]) > 0 for at, own in rows.items()}
    for low in range(0, box.size, STEP):
        offsets = np.arange(low, min(low + STEP, box.size), dtype=np.int64)
        found = np.any([mask[offsets // box.strides[at] % box.sizes[at]] for at, mask in masks.items()], axis=0)
        if found.any():
            yield offsets[found]


def _cut(box: Box[Given], region: Region) -> Box[Given]:
    constants = [factor for factor in box.factors if factor.size == 1]
    return Box([*(merged(box, side.factors, side.positions) for side in region), *constants])


def _placed(region: Region, start: int) -> Overlap:
    """Where the points of a region are, once it is a segment that begins at `start`."""
    links, stride = [], 1
    for side in reversed(region):
        links.append(Link(side.factors, side.positions, range(0, len(side.positions) * stride, stride)))
        stride *= len(side.positions)
    return Overlap(start, links[::-1])


def _parameters(names: Sequence[str]) -> str:
    return f"the parameter{'s' if len(names) > 1 else ''} {', '.join(map(repr, names))}"

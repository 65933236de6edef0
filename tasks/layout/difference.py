"""What is left of a box when the points that a batch already has are taken out, as a few smaller boxes.

Everything here is in positions of that box, so no value is compared again.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sweepery.tasks.errors import InputError
from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.boxes import Box, sums
from sweepery.tasks.spaces.columns import Column
from sweepery.tasks.spaces.indexes import Indexes
from sweepery.tasks.spaces.limits import MAX_LISTED, check_listed
from sweepery.tasks.spaces.overlap import Link, Overlap, connected

# More overlaps than this, and the small ones are gathered into one, or each would cut the box further.
FEW = 8
SMALL = 1024
# A corner of a grid with scattered holes is stored as rows if it is this small, or not much larger than its holes.
MOST_ROWS = 200_000
ROWS_PER_HOLE = 10
MOST_REGIONS = 1000


class Side(NamedTuple):
    """Some factors, and the ascending contributions to a position that they may make together."""

    factors: tuple[int, ...]
    positions: Indexes


Region: TypeAlias = list[Side]  # the product of its sides


def gathered(box: Box[Column], overlaps: list[Overlap]) -> list[Overlap]:
    """The same overlaps, with the small ones as a single list if there are many."""
    small = [each for each in overlaps if each.size <= SMALL]
    if len(small) <= FEW or box.size == 1:
        return overlaps
    positions = [position for each in small for position in sums(link.positions for link in each.links)]
    offsets = [offset for each in small for offset in sums([[each.start], *(link.offsets for link in each.links)])]
    factors = tuple(at for at, size in enumerate(box.sizes) if size > 1)
    link = Link(factors, *indexes.ascending(indexes.tidy(positions), indexes.tidy(offsets)))
    return [*(each for each in overlaps if each.size > SMALL), Overlap(0, [link])]


def remainder(box: Box[Column], overlaps: Sequence[Overlap]) -> list[Region]:
    """Disjoint regions that hold the points of the box that are in none of the overlaps."""
    axes = enumerate(zip(box.sizes, box.strides, strict=True))
    regions = [[Side((at,), range(0, size * stride, stride)) for at, (size, stride) in axes if size > 1]]
    # Overlaps that are plain products go first: they often leave little for the others to list.
    for each in sorted(overlaps, key=lambda each: (-len(each.links), -each.size)):
        taken = [Side(link.factors, link.positions) for link in each.links]
        regions = _few(rest for region in regions for rest in _subtract(box, region, taken))
    return [sorted(region, key=lambda side: side.factors) for region in regions]


def _few(regions: Iterable[Region]) -> list[Region]:
    """Refuses as soon as the regions are too many, or would list too many rows."""
    kept, rows = [], 0
    for region in regions:
        kept.append(region)
        rows += sum(len(side.positions) for side in region if len(side.factors) > 1)
        if len(kept) > MOST_REGIONS or rows > 2 * MAX_LISTED:
            raise InputError(
                "The batch's points are scattered so widely through this space that the rest cannot be stored "
                f"in at most {MOST_REGIONS:,} pieces and {2 * MAX_LISTED:,} rows. Give this sweep another name."
            )
    return kept


def _subtract(box: Box[Column], region: Region, taken: Region) -> list[Region]:
    groups: list[tuple[Region, Region, list[Region]]] = []
    for ours, theirs in connected([side.factors for side in region], [side.factors for side in taken]):
        sides = [region[at] for at in ours]
        inside, outside = _split(box, sides, [taken[at] for at in theirs])
        if not inside.positions:
            return [region]
        groups.append((sides, [inside], outside))
    # A point that is left is outside in some first group: inside in those before it, and anywhere in those after.
    rests = []
    for at, (_, _, outside) in enumerate(groups):
        before = [side for group in groups[:at] for side in (group[1] if group[2] else group[0])]
        after = [side for group in groups[at + 1 :] for side in group[0]]
        rests += [before + part + after for part in outside]
    return rests


def _split(box: Box[Column], sides: Region, taken: Region) -> tuple[Side, list[Region]]:
    """The part of a region that is in `taken`, which has the same factors, and the parts that are not."""
    factors = tuple(sorted(at for side in sides for at in side.factors))
    if len(sides) == len(taken) == 1:
        inside, outside = indexes.split(sides[0].positions, taken[0].positions)
        return Side(factors, inside), [[Side(factors, part)] for part in outside]
    shorter, longer = sorted([sides, taken], key=size_of)
    check_listed(size_of(shorter), "Comparing points whose parameters are grouped differently")
    shared = sums(side.positions for side in shorter)
    for side in longer:
        members = side.positions if isinstance(side.positions, range) else set(side.positions)
        shared = [each for each, part in zip(shared, box.part(shared, side.factors), strict=True) if part in members]
    return Side(factors, indexes.tidy(sorted(shared))), _few(_around(box, sides, shared)) if shared else []


def _around(box: Box[Column], region: Region, holes: list[int]) -> Iterator[Region]:
    """The region without these scattered positions. Only the corner that holds them is listed."""
    corner = list(region)
    for at, side in enumerate(region):
        touched = indexes.tidy(sorted(set(box.part(holes, side.factors))))
        for part in indexes.split(side.positions, touched)[1]:
            yield [*corner[:at], Side(side.factors, part), *corner[at + 1 :]]
        corner[at] = Side(side.factors, touched)
    if size_of(corner) == len(holes):
        return
    if size_of(corner) <= min(max(MOST_ROWS, ROWS_PER_HOLE * len(holes)), MAX_LISTED):
        rest = set(sums(side.positions for side in corner)).difference(holes)
        yield [Side(tuple(sorted(at for side in corner for at in side.factors)), indexes.tidy(sorted(rest)))]
        return
    cut, *others = sorted(corner, key=lambda side: len(side.positions))
    slices: dict[int, list[int]] = {}
    for hole, level in zip(holes, box.part(holes, cut.factors), strict=True):
        slices.setdefault(level, []).append(hole - level)
    for level, own in sorted(slices.items()):
        for rest_of_slice in _around(box, others, own):
            yield [Side(cut.factors, range(level, level + 1)), *rest_of_slice]


def size_of(region: Region) -> int:
    return math.prod(len(side.positions) for side in region)

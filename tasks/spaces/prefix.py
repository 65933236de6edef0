"""The first points of a space, found without listing any."""

from collections.abc import Iterator

from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.columns import Given
from sweepery.tasks.spaces.space import Space, with_boxes


def first_points(space: Space, count: int) -> Space:
    boxes: list[Box[Given]] = []
    for box in space.boxes:
        boxes += [box] if box.size <= count else _start(box, count)
        count -= min(count, box.size)
    return with_boxes(space, boxes)


def _start(box: Box[Given], count: int) -> Iterator[Box[Given]]:
    """Some whole rows of the first factor; then, within its next row, some of the second; and so on."""
    fixed: list[Factor[Given]] = []
    for at, factor in enumerate(box.factors):
        whole, count = divmod(count, box.strides[at])
        if whole:
            yield Box([*fixed, _rows(factor, range(whole)), *box.factors[at + 1 :]])
        fixed.append(_rows(factor, range(whole, whole + 1)))


def _rows(factor: Factor[Given], rows: range) -> Factor[Given]:
    return Factor({name: column.take(rows) for name, column in factor.columns.items()})

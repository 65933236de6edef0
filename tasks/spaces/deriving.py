"""Derived parameters: columns that are computed from others, once for each combination of those."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.boxes import Box, Factor, merged
from sweepery.tasks.spaces.columns import Given, listed
from sweepery.tasks.spaces.limits import check_listed

Compute = Callable[[Iterator[dict[str, Any]]], list[Any]]  # a value for each point

_MOST_TO_KEEP_ORDER = 250_000


def with_column(box: Box[Given], name: str, reads: Sequence[str], compute: Compute) -> Box[Given]:
    """The box with a new column, which varies together with the factors that it reads.

    Those become one factor. So do the factors between them, which keeps the points' order, unless that is a long list:
    then these vary faster instead.
    """
    read = sorted({box.factor_of[each] for each in reads})
    sources = Box(box.factors[at] for at in read)
    check_listed(sources.size, f"Deriving {name} from {', '.join(reads)}")
    column = listed(name, compute(point for block in sources.blocks(reads, 0, sources.size) for point in block))
    if not (varying := [at for at in read if box.sizes[at] > 1]):
        return Box([*box.factors, Factor({name: column})])
    first, last = varying[0], varying[-1]
    joined = [at for at in range(first, last + 1) if box.sizes[at] > 1]
    span = Box(box.factors[at] for at in joined)
    if span.size > max(sources.size, _MOST_TO_KEEP_ORDER):
        joined, span = varying, Box(box.factors[at] for at in varying)
    elif span.size > sources.size:
        rows = [0]
        for at in joined:
            stride = sources.strides[read.index(at)] if at in read else 0
            rows = [row + own * stride for row in rows for own in range(box.sizes[at])]
        column = column.take(indexes.tidy(rows))
    factor = Factor({**merged(span, range(len(joined)), range(span.size)).columns, name: column})
    others = [each for at, each in enumerate(box.factors) if at > first and at not in joined]
    return Box([*box.factors[:first], factor, *others])


def without_columns(box: Box[Any], names: Sequence[str]) -> Box[Any]:
    kept = [{name: column for name, column in each.columns.items() if name not in names} for each in box.factors]
    return Box(Factor(columns) for columns in kept if columns)

"""The one type that holds every cell of a column without loss."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sweepery.tasks.tables.cells import TEXTS

EXACT = 2**53  # a float holds every integer up to here
WIDEST = 10**38  # an Arrow decimal holds every integer below this

_BASES: dict[type, str] = {bool: "bool", float: "float", bytes: "bytes", dict: "mixed", type(None): "null"}
_BASES |= dict.fromkeys(TEXTS, "text")


class Kind(NamedTuple):
    base: str  # null, bool, int, float, text, bytes or mixed
    depth: int = 0  # how deeply the cells are lists of that
    low: int = 0  # bounds of the integers
    high: int = 0

    @property
    def numeric(self) -> bool:
        return self.depth == 0 and self.base in ("int", "float")

    @property
    def exact(self) -> bool:
        """Whether floats can hold its integers."""
        return self.low >= -EXACT and self.high <= EXACT

    def join(self, other: "Kind") -> "Kind":
        if self == other or (other.base == "null" and other.depth <= self.depth):
            return self
        if self.base == "null" and self.depth <= other.depth:
            return other
        if self.depth != other.depth:
            return MIXED
        both = Kind(self.base, self.depth, min(self.low, other.low), max(self.high, other.high))
        if self.base == other.base:
            return both
        return Kind("float", self.depth) if {self.base, other.base} == {"int", "float"} and both.exact else MIXED


NULL, MIXED = Kind("null"), Kind("mixed")


def kind_of_array(array: Any, depth: int = 0) -> Kind:
    if not array.size:
        return Kind("null", depth)
    if array.dtype.kind in "iu":
        return Kind("int", depth, int(array.min()), int(array.max()))
    return Kind("bool" if array.dtype.kind == "b" else "float", depth)


def kind_of(cells: list[Any]) -> Kind:
    """The kind of plain cells."""
    return joined(_kind_of_those(cells, kind) for kind in set(map(type, cells)))


def joined(kinds: Iterable[Kind]) -> Kind:
    return reduce(Kind.join, kinds, NULL)


def _kind_of_those(cells: list[Any], kind: type) -> Kind:
    if kind in _BASES:
        return Kind(_BASES[kind])
    those: list[Any] = [cell for cell in cells if type(cell) is kind]
    if kind is int:
        low, high = min(those), max(those)
        return Kind("int", 0, low, high) if low > -WIDEST and high < WIDEST else MIXED
    if kind is np.ndarray:
        return joined(kind_of_array(array, array.ndim) for array in those)
    inner = kind_of([item for cell in those for item in cell])
    return MIXED if inner == MIXED else inner._replace(depth=inner.depth + 1)

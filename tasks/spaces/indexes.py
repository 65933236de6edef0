"""Sequences of positions: a range wherever they are evenly spaced, so that long ones cost nothing."""

import math
from array import array
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Indexes: TypeAlias = "range | array[int]"
Ints: TypeAlias = "NDArray[np.int64]"

# Up to this length plain Python is quicker than importing NumPy.
SHORT = 20_000
_MOST_STRANDS = 16


def tidy(items: Iterable[int]) -> Indexes:
    listed = array("q", items)
    even = _spanning(listed)
    return even if even is not None and listed == array("q", even) else listed


def from_numpy(items: Ints) -> Indexes:
    even = _spanning(items)
    if even is not None and (items[1:] - items[:-1] == even.step).all():
        return even
    listed = array("q")
    listed.frombytes(items.astype("=i8", order="C", copy=False).view("u1").data)
    return listed


def _spanning(items: Any) -> range | None:
    """The only range that could equal `items`."""
    if not len(items):
        return range(0)
    first = int(items[0])
    step = int(items[1]) - first if len(items) > 1 else 1
    return (
        range(first, first + step * len(items), step) if step and items[-1] == first + step * (len(items) - 1) else None
    )


def to_numpy(items: Indexes) -> Ints:
    import numpy as np

    if isinstance(items, range):
        return np.arange(len(items), dtype=np.int64) * items.step + items.start
    return np.frombuffer(items, np.int64)


def scaled(items: Indexes, times: int, over: int = 1) -> Indexes:
    """Each item times `times` and divided by `over`, which must divide it."""
    if times == over or not items:
        return items
    if isinstance(items, range):
        step = items.step * times // over if len(items) > 1 else 1
        return range(first := items[0] * times // over, first + step * len(items), step)
    if len(items) > SHORT:
        return from_numpy(to_numpy(items) * times // over)
    return array("q", [item * times // over for item in items])


def joined(parts: Sequence[Indexes]) -> Indexes:
    parts = [part for part in parts if part]
    if len(parts) <= 1:
        return parts[0] if parts else range(0)
    step = (parts[0][1] if len(parts[0]) > 1 else parts[1][0]) - parts[0][0]
    if step:
        whole, at = range(parts[0][0], parts[0][0] + step * sum(map(len, parts)), step), 0
        if all(part == whole[at : (at := at + len(part))] for part in parts):
            return whole
    listed = array("q")
    for part in parts:
        if len(part) > SHORT:
            listed.frombytes(to_numpy(part).view("u1").data)
        else:
            listed.extend(part)
    return listed


def ascending(keys: Indexes, items: Indexes) -> tuple[Indexes, Indexes]:
    """Pairs sorted by key, with one pair for each key."""
    if isinstance(keys, range):
        return (keys, items) if keys.step > 0 else (keys[::-1], items[::-1])
    if len(keys) > SHORT:
        import numpy as np

        if (np.diff(to_numpy(keys)) > 0).all():
            return keys, items
        distinct, first = np.unique(to_numpy(keys), return_index=True)
        return from_numpy(distinct), from_numpy(to_numpy(items)[first])
    pairs = dict(zip(reversed(keys), reversed(items), strict=True))
    order = sorted(pairs)
    return tidy(order), tidy(map(pairs.__getitem__, order))


def common(a: range, b: range) -> range:
    """The numbers in both ranges, ascending."""
    if not a or not b:
        return range(0)
    a, b = (a if a.step > 0 else a[::-1]), (b if b.step > 0 else b[::-1])
    divisor = math.gcd(a.step, b.step)
    if (b.start - a.start) % divisor:
        return range(0)
    step = math.lcm(a.step, b.step)
    shared = a.start + a.step * ((b.start - a.start) // divisor * pow(a.step // divisor, -1, b.step // divisor))
    low = max(a.start, b.start)
    both = range(low + (shared - low) % step, min(a[-1], b[-1]) + 1, step)
    return both if len(both) > 1 else range(both.start, both.start + len(both))


def places(part: range, whole: range) -> range:
    """Where in `whole` the numbers of `part` stand."""
    if not part:
        return part
    step = part.step // whole.step if len(part) > 1 else 1
    return range(first := whole.index(part[0]), first + step * len(part), step)


def split(items: Indexes, other: Indexes) -> tuple[Indexes, list[Indexes]]:
    """Of two ascending sequences: the items that are in `other`, and the rest, in disjoint ascending parts."""
    if isinstance(items, range) and isinstance(other, range):
        both = common(items, other)
        if len(both) in (0, len(items)):
            return both, [] if both else [items]
        at = places(both, items)
        if len(items) > SHORT and at.step <= _MOST_STRANDS:
            strands = [items[at[0] + skip : at[-1] : at.step] for skip in range(1, at.step)]
            return both, [part for part in (items[: at[0]], *strands, items[at[-1] + 1 :]) if part]
    if len(items) > SHORT:
        numbers = to_numpy(items)
        found = locate(other, numbers) >= 0
        inside, outside = from_numpy(numbers[found]), from_numpy(numbers[~found])
    else:
        members = other if isinstance(other, range) else set(other)
        inside = tidy(item for item in items if item in members)
        outside = tidy(item for item in items if item not in members)
    return inside, [outside] if outside else []


def locate(items: Indexes, wanted: Ints) -> Ints:
    """Where each wanted number stands in `items` (any range, or an ascending array), or -1."""
    import numpy as np

    if not items:
        return np.full(len(wanted), -1, np.int64)
    if isinstance(items, range):
        at = wanted - items.start
        found = (wanted >= min(items[0], items[-1])) & (wanted <= max(items[0], items[-1]))
        if items.step != 1:
            at, rest = np.divmod(at, items.step)
            found &= rest == 0
    else:
        numbers = to_numpy(items)
        at = np.minimum(np.searchsorted(numbers, wanted), len(items) - 1)
        found = numbers[at] == wanted
    return np.where(found, at, -1)


def pick(items: Indexes, at: Ints) -> Ints:
    return at * items.step + items.start if isinstance(items, range) else to_numpy(items)[at]

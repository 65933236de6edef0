"""A point's seed: the top half of a 64-bit hash of the sweep's seed and the sum of a term for each parameter.

A sum ignores the order of parameters. It also lets one value of a parameter, its *neutral* value, add nothing, so that
points keep their seeds when `_repeat` or a backfilled parameter appears. Users' results depend on every constant here.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from sweepery.tasks.code.identity import digest
from sweepery.tasks.spaces.columns import ABSENT_KEY, Key, bits
from sweepery.tasks.spaces.space import REPEAT

_MASK = 2**64 - 1
_FLOAT = 0xD1B54A32D192ED03


def _mix(x: Any) -> Any:
    """SplitMix64, on an integer or an array of uint64."""
    x = (x + 0x9E3779B97F4A7C15) & _MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)


@lru_cache(maxsize=4096, typed=True)
def _hash(value: str | int) -> int:
    return int.from_bytes(digest(value)[:8], "little")


def word(key: Key) -> int:
    """A value's key as 64 bits."""
    if isinstance(key, int):
        return key & _MASK
    if isinstance(key, str):
        return _hash(key)
    return int.from_bytes(key[:8], "little") ^ (_FLOAT if len(key) == 8 else 0)


def term(name: str, key: Key, neutral: int | None) -> int:
    own = word(key)
    return 0 if own == neutral or key == ABSENT_KEY else int(_mix(_mix(own) ^ _hash(name)))


def number_terms(name: str, numbers: Any, neutral: int | None) -> Any:
    """`term` for an array of int64 or float64."""
    words = bits(numbers).view("u8") ^ (_FLOAT if numbers.dtype.kind == "f" else 0)
    terms = _mix(_mix(words) ^ _hash(name))
    if neutral is not None:
        terms[words == neutral] = 0
    return terms


def of_sweep(seed: int | None, depth: int) -> int:
    """The `seed` for `finish`. A stage's point may have the values of its source, and must draw other numbers."""
    return _hash(f"{seed or 0} at depth {depth}") if depth else seed or 0


def finish(total: Any, seed: int) -> Any:
    return _mix((total & _MASK) ^ _hash(seed)) >> 32


def counted(names: Iterable[str], seed_by: Sequence[str] | None) -> list[str]:
    return [name for name in names if seed_by is None or name in seed_by or name == REPEAT]

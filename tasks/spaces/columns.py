"""Columns: the values that one parameter takes, each with a key that is equal exactly when the identities are."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from sweepery.tasks.code.identity import FORMAT, Digest, digest, float_bytes, python_scalar
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.spaces import indexes
from sweepery.tasks.spaces.indexes import SHORT, Indexes, Ints
from sweepery.tasks.spaces.limits import check_listed
from sweepery.tasks.spaces.markers import Fixed
from sweepery.tasks.stand_ins import preview

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A 64-bit integer or a short text is its own key, a float's is its 8 bytes, and any other's is its 32-byte digest.
Key: TypeAlias = int | str | bytes
Kind: TypeAlias = Literal["q", "d"]  # int64 and float64, as struct and NumPy spell them

STEP = 2**17  # numbers handled at once, which bounds the memory that a long column needs
ABSENT_KEY = b""

_LONGEST_TEXT = 256
_CONSTANTS = {value: digest(value) for value in (None, False, True)}


class _Absent:
    """In place of a value, for a point that does not have the parameter."""

    def __reduce__(self) -> str:
        return "ABSENT"


ABSENT = _Absent()


def plain_key(value: Any) -> Key | None:
    """The key of a small immutable scalar, which is stored as it is. None for any other value."""
    kind = type(value)
    if kind is float:
        return float_bytes(value)
    if kind is int:
        return value if -(2**63) <= value < 2**63 else None
    if kind is str:
        short = len(value) <= _LONGEST_TEXT
        return value if short and (value.isascii() or value.encode(errors="replace").decode() == value) else None
    if kind is bool or value is None:
        return _CONSTANTS[value]
    return ABSENT_KEY if value is ABSENT else None


def unpicklable(name: str, value: object, error: Exception) -> InputError:
    return InputError(
        f"The parameter {name!r} cannot be sent to a worker: {preview(value)} cannot be pickled "
        f"({type(error).__name__}: {error}). Pass what it is made from, such as a path, and make it in the function."
    )


class Column(ABC):
    size: int
    kind: Kind | None = None  # set if all values are numbers of one kind and `numbers` gives them

    @abstractmethod
    def values(self, start: int, stop: int) -> list[Any]: ...

    @property
    def keys(self) -> Sequence[Key]:
        values = self.values(0, self.size)
        return list(map(float_bytes, values)) if self.kind == "d" else values

    def numbers(self, start: int, stop: int) -> "NDArray[Any]":
        import numpy as np

        return np.array(self.values(start, stop), self.kind)


class Given(Column):
    """A column of a space, as opposed to one read from a stored segment."""

    @abstractmethod
    def take(self, rows: Indexes) -> "Given": ...


class Steps(Given):
    """A range whose numbers, and the differences between them, fit in 64 bits."""

    kind = "q"

    def __init__(self, steps: range) -> None:
        self.size = len(steps)
        self.steps = steps if self.size > 1 else range(steps.start, steps.start + self.size)

    def values(self, start: int, stop: int) -> list[Any]:
        return list(self.steps[start:stop])

    def numbers(self, start: int, stop: int) -> Ints:
        return indexes.to_numpy(self.steps[start:stop])

    def take(self, rows: Indexes) -> Given:
        if isinstance(rows, range):
            step = self.steps.step * rows.step
            return Steps(range(first := self.steps[rows[0]], first + step * len(rows), step))
        if len(rows) > SHORT:
            return Numbers(indexes.pick(self.steps, indexes.to_numpy(rows)))
        return Listed("", [self.steps[row] for row in rows])


class Numbers(Given):
    """A long array of int64 or float64. It may be the user's own, and is never changed."""

    def __init__(self, array: "NDArray[Any]") -> None:
        self.array = array
        self.size = len(array)
        self.kind = "d" if array.dtype.kind == "f" else "q"

    def values(self, start: int, stop: int) -> list[Any]:
        return list(self.array[start:stop].tolist())

    def numbers(self, start: int, stop: int) -> "NDArray[Any]":
        return self.array[start:stop]

    def take(self, rows: Indexes) -> Given:
        if isinstance(rows, range):
            return Numbers(self.array[rows.start :: rows.step][: len(rows)])
        return Numbers(self.array[indexes.to_numpy(rows)])


class Listed(Given):
    """Values of any type. Each object is hashed when first needed, and once however often it appears."""

    def __init__(self, name: str, items: list[Any], keys: Sequence[Key] | None = None) -> None:
        self.name = name
        self.items = items
        self.size = len(items)
        self._keys = keys

    def values(self, start: int, stop: int) -> list[Any]:
        return self.items[start:stop]

    @cached_property
    def types(self) -> set[type]:
        return set(map(type, self.items))

    @property
    def keys(self) -> Sequence[Key]:
        if self._keys is None:
            self._keys = keys_of(self.name, self.items)
        return self._keys

    def take(self, rows: Indexes) -> Given:
        keys = None if self._keys is None else list(map(self._keys.__getitem__, rows))
        return Listed(self.name, list(map(self.items.__getitem__, rows)), keys)


class Inherited(Listed):
    """Values that were loaded from another batch, with the keys that they have there.

    A function that has been through a pickle would get another, which may even differ from one loading to the next.
    """

    @staticmethod
    def of(name: str, values: list[Any], stored: Sequence[Key]) -> "Inherited":
        keys = keys_of(name, values)
        for row, (key, own) in enumerate(zip(keys, stored, strict=True)):
            if isinstance(key, Digest) and isinstance(own, bytes) and key != own:
                keys[row] = kept = Digest(own)
                kept.files, kept.configs, kept.holds = key.files, key.configs, key.holds
        return Inherited(name, values, keys)

    def take(self, rows: Indexes) -> Given:
        return Inherited(self.name, [self.items[row] for row in rows], [self.keys[row] for row in rows])


def keys_of(name: str, values: Iterable[Any], format: int = FORMAT) -> list[Key]:
    """The keys that a batch of this format gives to these values of a parameter."""
    key_of = _Keys(name, format).key
    return [key_of(value) if (key := plain_key(value)) is None else key for value in values]


class _Keys:
    def __init__(self, name: str, format: int) -> None:
        self._name = name
        self._format = format
        self._known: dict[int, bytes] = {}
        self._code: dict[int, tuple[bytes, object]] = {}

    def key(self, item: object) -> bytes:
        if id(item) not in self._known:
            try:
                self._known[id(item)] = digest(item, self._code, self._format)
            except (SweeperyError, MemoryError):
                raise
            except Exception as error:
                raise unpicklable(self._name, item, error) from error
        return self._known[id(item)]


def bits(numbers: "NDArray[Any]") -> Ints:
    """Numbers as integers that are equal exactly when the keys are."""
    import numpy as np

    if numbers.dtype.kind == "f" and (nans := np.isnan(numbers)).any():
        numbers = np.where(nans, np.nan, numbers)
    return numbers.view(np.int64)


def listed(name: str, values: Iterable[Any]) -> Given:
    items = list(values)
    types = set(map(type, items))
    if not types <= {int, float, str, bool, type(None)}:
        items = [python_scalar(item.value if isinstance(item, Fixed) else item) for item in items]
        types = set(map(type, items))
    if len(items) > SHORT and (kind := kind_of(items, types)):
        import numpy as np

        return Numbers(np.array(items, kind))
    check_listed(len(items), f"The parameter {name!r}")
    return Listed(name, items)


def kind_of(items: list[Any], types: set[type]) -> Kind | None:
    if types == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        return "q"
    return "d" if types == {float} else None


def from_range(name: str, steps: range) -> Given:
    if max(abs(steps[0]), abs(steps[-1])) < 2**62:
        return Steps(steps)
    check_listed(len(steps), f"The parameter {name!r}")
    return listed(name, steps)


def from_array(name: str, array: Any) -> Given:
    """A one-dimensional NumPy array, whose numbers become Python's."""
    import numpy as np

    kind = array.dtype.kind
    plain = type(array) in (np.ndarray, np.memmap)
    if plain and len(array) > SHORT and array.itemsize <= 8 and (kind in "if" or (kind == "u" and array.max() < 2**63)):
        return Numbers(np.ascontiguousarray(array, "d" if kind == "f" else "q"))
    check_listed(len(array), f"The parameter {name!r}")
    return listed(name, array if kind in "mMV" else array.tolist())

"""The digest of a value: the SHA-256 of a canonical encoding that is the same in every process.

Stored batches hold these digests and seeds derive from them, so a format's encoding of a value must never change. Every
value is a tag, a length and its content, so that no two values share an encoding.
"""

import hashlib
import struct
import sys
import types
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from sweepery.tasks.base import names
from sweepery.tasks.codec import File

FORMAT = 2
VERSION = b"sweepery identity 1\n"

_NAN = struct.pack("<Q", 0x7FF8 << 48)
_PACK_FLOAT = struct.Struct("<d").pack
_ARRAY_STEP = 2**17
_DEEPEST = 60


KnownCode = dict[int, tuple[bytes, object]]  # by id; holding the object keeps its id from being reused
Held = Literal["bytearray", "generator", "mapping"]


class Digest(bytes):
    """A value's digest, which also knows what of note is inside the value."""

    files: tuple[str, ...] = ()  # marked input files
    configs: tuple[tuple[type, frozenset[str]], ...] = ()  # their classes, with the fields that were counted
    code: tuple[tuple[Any, bytes], ...] = ()  # functions and classes, with their digests
    holds: frozenset[Held] = frozenset()
    format: int = FORMAT  # whose rules made it

    def __getstate__(self) -> object:
        """A space holds digests, and may itself be part of a fingerprint."""
        return {"files": self.files} if self.files else None


class Rules(NamedTuple):
    of_code: Callable[[Any], bytes]  # the digest of a function, a class or a module
    format: int
    configs_by_name: bool  # whether the code of a config's class is left out, as it is looked after elsewhere


def digest(value: object, rules: Rules, code: KnownCode | None = None) -> Digest:
    code = {} if code is None else code
    walk: _Walk
    try:
        result = Digest((walk := _Tree(rules, code)).digest(value))
    except _TangledError:
        result = Digest((walk := _Graph(rules, code)).digest(value))
    if walk.files:
        result.files = tuple(sorted(walk.files))
    if walk.configs:
        result.configs = tuple(walk.configs)
    if walk.code:
        result.code = tuple(walk.code.values())
    if walk.holds:
        result.holds = frozenset(walk.holds)
    if rules.format != FORMAT:
        result.format = rules.format
    return result


def float_bytes(value: float) -> bytes:
    """A float's bits. All NaNs are one value; 0.0 and -0.0, which a function can tell apart, are two."""
    return _PACK_FLOAT(value) if value == value else _NAN


def python_scalar(value: Any) -> Any:
    """The Python scalar that a NumPy scalar stands for, where there is an exact one. Anything else, unchanged."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biufcSU" and value.dtype.char not in "gG":
        return value.item()
    return value


class _TangledError(Exception):
    """The value has a cycle, or is too deep to follow by recursion."""


class _Walk(ABC):
    """How each type is encoded. Subclasses say how one value refers to the values inside it."""

    def __init__(self, rules: Rules, code: KnownCode) -> None:
        self.files: set[str] = set()
        self.configs: set[tuple[type, frozenset[str]]] = set()
        self.code: dict[int, tuple[Any, bytes]] = {}
        self.holds: set[Held] = set()
        self._rules = rules
        self._known_code = code
        self._hash = hashlib.sha256(VERSION)

    @abstractmethod
    def digest(self, value: object) -> bytes: ...

    @abstractmethod
    def _refer(self, value: object) -> None: ...

    @abstractmethod
    def _unordered(self, tag: bytes, items: Iterable[Any]) -> None: ...

    def _leaf(self, tag: bytes, content: bytes | bytearray) -> None:
        self._hash.update(b"%b:%d:" % (tag, len(content)))
        self._hash.update(content)

    def _items(self, tag: bytes, items: Iterable[object]) -> None:
        self._leaf(b"(", tag)
        for item in items:
            self._value(item)
        self._leaf(b")", b"")

    def _value(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._leaf(b"str", value.encode(errors="surrogatepass"))
        elif kind is int:
            self._leaf(b"int", b"%x" % value)
        elif kind is float:
            self._leaf(b"float", float_bytes(value))
        elif kind is bool or value is None or value is Ellipsis or value is NotImplemented:
            self._leaf(b"constant", repr(value).encode())
        elif kind is complex:
            self._leaf(b"complex", float_bytes(value.real) + float_bytes(value.imag))
        elif kind is bytes or kind is bytearray:
            if kind is bytearray:
                self.holds.add("bytearray")
            self._leaf(kind.__name__.encode(), value)
        elif kind is File:
            self.files.add(str(value))
            self._leaf(b"file", value.encode(errors="surrogatepass"))
        elif (scalar := python_scalar(value)) is not value:
            self._value(scalar)
        else:
            self._refer(value)

    def _compound(self, value: Any) -> None:
        kind = type(value)
        numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
        if kind is list or kind is tuple:
            self._items(kind.__name__.encode(), value)
        elif kind is dict:
            self.holds.add("mapping")
            self._unordered(b"dict", value.items())
        elif kind is set or kind is frozenset:
            self._unordered(kind.__name__.encode(), value)
        elif kind is range:
            self._items(b"range", (value.start, value.stop, value.step))
        elif isinstance(value, type | types.FunctionType | types.ModuleType):
            self._code(value)
        elif isinstance(value, types.MethodType):
            self._items(b"method", (value.__func__, value.__self__))
        elif isinstance(value, PurePath) and kind.__module__.startswith("pathlib"):
            self._items(b"path", (kind.__name__, str(value)))
        elif numpy and kind is numpy.ndarray:
            self._array(value)
        elif numpy and isinstance(value, numpy.generic):
            self._items(b"scalar", [numpy.asarray(value)])
        elif pandas and kind is pandas.DataFrame:  # pickles show how a frame was built, which is not its content
            columns = [_cells(value.iloc[:, at]) for at in range(value.shape[1])]
            self._items(b"frame", (_labels(value.index), _labels(value.columns), columns, value.attrs))
        elif pandas and kind is pandas.Series:
            self._items(b"series", (_labels(value.index), value.name, _cells(value), value.attrs))
        elif self._rules.format < 2 or not self._known_kind(value):
            self._object(value)

    def _known_kind(self, value: Any) -> bool:
        """Encode an object whose pickle is not the same for equal objects. False, with nothing done, for any other."""
        from sweepery.tasks.code import classes, config_identity  # a runner with plain parameters needs none of these
        from sweepery.tasks.code.libraries import content

        pandas = sys.modules.get("pandas")
        if self._rules.configs_by_name and (config := config_identity.described(value)):
            if config.cls:
                self.configs.add((config.cls, frozenset(config.fields)))
            self._items(b"config", (config.name, config.fields, config.other))
        elif pandas and isinstance(value, pandas.Index):
            self._items(b"index", _labels(value))
        elif (parts := content.content(value)) is not None:
            self._items(b"content", parts)
        elif classes.is_compiled_function(value):
            self._code(value)
        else:
            return False
        return True

    def _code(self, value: Any) -> None:
        if id(value) not in self._known_code:
            self._known_code[id(value)] = self._rules.of_code(value), value
        self.code[id(value)] = value, self._known_code[id(value)][0]
        self._leaf(b"code", self._known_code[id(value)][0])

    def _array(self, array: Any) -> None:
        import numpy

        dtype = array.dtype
        self._items(b"array", (str(dtype) if dtype.names or dtype.kind == "T" else dtype.str, array.shape))
        if dtype.names:  # the padding between fields holds anything
            self._items(b"fields", (array[name] for name in dtype.names))
        elif dtype.char in "gG":  # and so does that of a long double
            exact = numpy.format_float_scientific
            self._items(b"cells", ((exact(cell.real), exact(cell.imag)) for cell in array.flat))
        elif dtype.kind not in "biufcSUVmM":
            self._items(b"cells", array.flat)
        else:
            flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
            for start in range(0, array.size, _ARRAY_STEP):
                part = flat[start : start + _ARRAY_STEP]
                if dtype.kind == "f" and (nans := numpy.isnan(part)).any():
                    part = part.copy()
                    part[nans] = numpy.nan
                self._hash.update(part.tobytes())

    def _object(self, value: Any) -> None:
        """Anything else counts by what pickle would keep of it, which is all that a point can receive."""
        import cloudpickle

        from sweepery.tasks.code.libraries import content, generators

        kind: Any = type(value)
        if generators.has_own_state(value):
            self.holds.add("generator")
        reducer = cloudpickle.Pickler.dispatch_table.get(kind)
        by_name = content.member(value) if self._rules.format >= 2 else None
        reduced = by_name or (reducer(value) if reducer else value.__reduce_ex__(4))
        if isinstance(reduced, str):  # a global that pickles by name, such as a ufunc or a function under lru_cache
            module = names.hashed_module(getattr(value, "__module__", None), reduced)
            self._items(b"global", (module, reduced, kind.__qualname__, getattr(value, "__wrapped__", None)))
            return
        build, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
        if self._rules.format >= 2:
            state = content.without_caches(kind, state)
        if isinstance(value, set | frozenset) and kind.__reduce__ in (set.__reduce__, frozenset.__reduce__):
            arguments = (frozenset(value),)
        entries = (
            dict(pairs or ()) if isinstance(value, dict) and not isinstance(value, OrderedDict) else list(pairs or ())
        )
        self._items(b"object", (build, arguments, state, list(items or ()), entries, setter))


class _Tree(_Walk):
    """Refers to a value by its digest, so that an object met twice is hashed once and counts as its copies would."""

    def __init__(self, rules: Rules, code: KnownCode) -> None:
        super().__init__(rules, code)
        self._open: set[int] = set()
        self._done: dict[int, tuple[bytes, object]] = {}  # holding the object keeps its id from being reused

    def digest(self, value: object) -> bytes:
        return self._apart(self._value, value)

    def _apart(self, encode: Callable[[Any], None], value: object) -> bytes:
        outer, self._hash = self._hash, hashlib.sha256(VERSION)
        encode(value)
        inner, self._hash = self._hash, outer
        return inner.digest()

    def _refer(self, value: object) -> None:
        if id(value) not in self._done:
            if id(value) in self._open or len(self._open) >= _DEEPEST:
                raise _TangledError
            self._open.add(id(value))
            self._done[id(value)] = self._apart(self._compound, value), value
            self._open.remove(id(value))
        self._leaf(b"digest", self._done[id(value)][0])

    def _unordered(self, tag: bytes, items: Iterable[Any]) -> None:
        self._leaf(tag, b"".join(sorted(map(self.digest, items))))


class _Graph(_Walk):
    """Numbers objects as they are met, and encodes each once: linear, where following every path may never end."""

    def digest(self, value: object) -> bytes:
        self._numbers: dict[int, int] = {}
        self._met: list[object] = []
        self._value(value)
        for each in self._met:  # which grows meanwhile
            self._compound(each)
        return self._hash.digest()

    def _refer(self, value: object) -> None:
        if self._numbers.setdefault(id(value), len(self._met)) == len(self._met):
            self._met.append(value)
        self._leaf(b"number", b"%d" % self._numbers[id(value)])

    def _unordered(self, tag: bytes, items: Iterable[Any]) -> None:
        """Keys that are themselves tangled keep their order: at worst, equal values then get different digests."""

        def order(item: Any) -> bytes:
            try:
                return _Tree(self._rules, self._known_code).digest(item[0] if tag == b"dict" else item)
            except _TangledError:
                return b""

        self._items(tag, sorted(items, key=order))


def _labels(index: Any) -> tuple[Any, ...]:
    levels = [_cells(index.get_level_values(level)) for level in range(index.nlevels)]
    return list(index.names), levels, getattr(index, "freqstr", None)


def _cells(column: Any) -> tuple[Any, ...]:
    import numpy

    if isinstance(column.dtype, numpy.dtype):
        return (column.to_numpy(),)
    if column.dtype.name == "category":
        return "category", _labels(column.dtype.categories), column.dtype.ordered, column.array.codes
    return str(column.dtype), column.tolist()

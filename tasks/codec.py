"""Values as bytes: typed wherever possible, so that tables, `status` and the monitor never unpickle.

A value is MessagePack. What that cannot hold exactly is an extension:

| Code | Holds | Content |
|---|---|---|
| 1 | tuple | the items |
| 2 | integer beyond 64 bits | hexadecimal text |
| 3 | NumPy scalar | dtype, Python value |
| 4 | NumPy array | dtype, shape, its bytes or a blob's digest, and `F` if those are in Fortran's order |
| 5 | any other object | preview, stand-in, pickle or a blob's digest, sizes of the out-of-band buffers in that blob |
| 6 | a value too large to keep inline | digest of its packed form, preview |
| 7 | marked input file | path |
| 8 | complex number | real and imaginary parts |
| 9 | the stand-in of a number with a unit | number, unit |
| 10 | the stand-in of a config that is one cell | its fields |

In a result, the name of an extent of a pack may stand for a digest.
"""

import io
import mmap
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal

import msgpack

from sweepery.tasks.base import names
from sweepery.tasks.base.blobs import BlobSink, BlobSource
from sweepery.tasks.base.configs import fields_of
from sweepery.tasks.base.packs import Extent
from sweepery.tasks.base.scalars import scalar_of
from sweepery.tasks.base.units import format_bytes

INLINE_BYTES = 64 * 1024
PREVIEW_CHARACTERS = 200

_TUPLE, _INTEGER, _SCALAR, _ARRAY, _PICKLE, _SPILLED, _FILE, _COMPLEX, _MEASURE, _FIELDS = range(1, 11)
_ALIGNMENT = 64
_READABLE = ("pathlib", "datetime", "decimal", "fractions", "uuid")
_TIMES = ("Timestamp", "Timedelta", "Period", "Interval", "datetime64", "timedelta64")
_SERIES_KEYS = 1000  # a longer Series gives rows, not columns
_Ext = msgpack.ExtType


class File(str):
    """The path of a marked input file. To the user's function it is text."""

    __slots__ = ()


@dataclass(frozen=True)
class Opaque:
    """Stands for an object that was not loaded."""

    preview: str

    def __str__(self) -> str:
        return self.preview


@dataclass(frozen=True)
class Measure(Opaque):
    """Stands for a number with a unit, or with none if format 1 stored it as text."""

    number: int | float
    unit: str

    @staticmethod
    def of(number: int | float, unit: str) -> "Measure":
        return Measure(f"{number!r} {unit}", number, unit)


class Fields(dict[str, Any]):
    """Stands for a config. As a result it stays one cell, where a dict or a dataclass gives a column for each key."""


def preview(value: object) -> str:
    """Short text for any object, even one whose `repr` fails."""
    try:
        library = _library(value)
        if callable(value) and hasattr(value, "__qualname__"):
            text = str(value.__qualname__)
        elif library in _READABLE or (library in ("pandas", "numpy") and type(value).__name__ in _TIMES):
            text = str(value)
        else:
            text = repr(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= PREVIEW_CHARACTERS else text[: PREVIEW_CHARACTERS - 3] + "..."


def describe_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={preview(value)[:60]}" for name, value in params.items())


def stand_in(value: object) -> Any:
    """The plain value that an object shows in a table: a dict, a list of dicts or a scalar. None if it has none."""
    if (plain := _common_stand_in(value)) is not None:
        return plain
    if _library(value) == "omegaconf" and isinstance(value, Sequence):
        return list(value)
    if scalar := scalar_of(value):
        return Measure.of(*scalar) if scalar.unit else scalar.number
    return None if (named := fields_of(value)) is None else Fields(named)


def _stand_in_of_format_1(value: object) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return str(value) if _library(value) in ("decimal", "fractions") else _common_stand_in(value)


def _common_stand_in(value: object) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return fields_of(value)
    if isinstance(value, Mapping):
        return dict(value)
    if is_pandas(value):
        return _from_pandas(value)
    if isinstance(value, set | frozenset):
        return tuple(sorted(value, key=preview))
    if _library(value) == "pathlib":  # a preview could cut it short
        return str(value).encode(errors="backslashreplace").decode()
    if isinstance(value, tuple | list):
        return tuple(value) if isinstance(value, tuple) else list(value)
    if isinstance(value, str):
        return str.encode(value, errors="backslashreplace").decode()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return None


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _from_pandas(value: Any) -> Any:
    """An index is kept unless it only numbers the rows."""
    index = value.index
    labelled = any(name is not None for name in index.names) or (len(index) > 0 and index.dtype.kind not in "iu")
    if value.ndim == 1:
        if not labelled and not (isinstance(value.name, str) and value.name in ("count", "proportion")):  # value_counts
            return tuple(_cells(value))
        if len(index) <= _SERIES_KEYS and index.is_unique and all(isinstance(each, str) for each in index):
            return dict(zip(index, _cells(value), strict=True))
        value, labelled = value.to_frame("result" if value.name is None else value.name), True
    own = [(name, _cells(column)) for name, column in value.items()]
    levels = [
        (
            name if name is not None else f"level_{at}" if index.nlevels > 1 else "index",
            _cells(index.get_level_values(at)),
        )
        for at, name in enumerate(index.names if labelled else ())
    ]
    columns: dict[Any, list[Any]] = {}
    for name, cells in [*levels, *own]:
        key, number = name, 0
        while key in columns:  # numbered as pandas numbers a repeated header
            number += 1
            key = f"{name}.{number}"
        columns[key] = cells
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _cells(column: Any) -> list[Any]:
    pandas = sys.modules["pandas"]
    return [None if cell is pandas.NA or cell is pandas.NaT else cell for cell in column.tolist()]


class Encoder:
    """Packs values, moving what is large into `blobs`. Raises whatever pickling raises."""

    def __init__(
        self, blobs: BlobSink, dumps: Callable[..., bytes] | None = None, show: Callable[[object], Any] = stand_in
    ) -> None:
        self._blobs = blobs
        self._dumps = dumps
        self._show = show
        self._pack = msgpack.Packer(strict_types=True, default=self._extend).pack

    def of_format_1(self) -> "Encoder":
        """One that gives objects the stand-ins that format 1 gave them."""
        return Encoder(self._blobs, self._dumps, _stand_in_of_format_1)

    def pack(self, value: Any) -> bytes:
        try:
            data: bytes = self._pack(value)
        except (ValueError, RecursionError):  # a cycle, or text that is not Unicode
            return self._nested(self._pickled(value, None))
        return data if len(data) <= INLINE_BYTES else self._spill(value, data)

    def pack_pickled(self, value: Any) -> bytes:
        """For a value that `pack` would change without noticing: MessagePack takes a bytearray for bytes."""
        return self._nested(self._pickled(value, self.pack(value)))

    def _spill(self, value: Any, data: bytes) -> bytes:
        if type(value) is dict and len(value) <= 1000:  # keeps the small columns beside a large one inline
            items = b"".join(
                key + (packed if len(packed) <= INLINE_BYTES else self._spill(item, packed))
                for item, (key, packed) in zip(value.values(), _pairs(data), strict=True)
            )
            if len(items) <= 4 * INLINE_BYTES:
                return bytes(msgpack.Packer().pack_map_header(len(value))) + items
        text = f"<{type(value).__name__} of {format_bytes(len(data))}>"
        return self._nested(_Ext(_SPILLED, self._nested([self._blobs.put([data]), text])))

    def _nested(self, value: Any) -> bytes:
        data: bytes = msgpack.Packer(strict_types=True, default=self._extend, buf_size=256).pack(value)
        return data

    def _extend(self, value: Any) -> Any:
        kind = type(value)
        if kind is tuple:
            return _Ext(_TUPLE, self._nested(list(value)))
        if kind is int:
            return _Ext(_INTEGER, hex(value).encode())
        if kind is File:
            return _Ext(_FILE, value.encode(errors="surrogateescape"))
        if kind is complex:
            return _Ext(_COMPLEX, self._nested([value.real, value.imag]))
        if kind is Measure:
            return _Ext(_MEASURE, self._nested([value.number, value.unit]))
        if kind is Fields:
            return _Ext(_FIELDS, self._nested(dict(value)))
        if numpy := sys.modules.get("numpy"):
            if isinstance(value, numpy.generic):
                if value.dtype.kind == "U" or (value.dtype.kind in "biufc" and value.dtype.char not in "gG"):
                    return _Ext(_SCALAR, self._nested([value.dtype.str, value.item()]))
            elif kind is numpy.ndarray and value.dtype.kind in "biufcSUmM":
                order = ["F"] if value.flags.fnc else []
                flat = numpy.ascontiguousarray(value.T if order else value).reshape(-1).view("u1").data
                content = bytes(flat) if value.nbytes <= INLINE_BYTES // 2 else self._blobs.put([flat])
                return _Ext(_ARRAY, self._nested([value.dtype.str, list(value.shape), content, *order]))
        return self._pickled(value, self._packed_stand_in(value))

    def _packed_stand_in(self, value: Any) -> bytes | None:
        try:
            if (plain := self._show(value)) is None:
                return None
            return Encoder(self._blobs, self._dumps, self._show).pack(plain)  # our packer is in use
        except RecursionError:
            raise
        except Exception:  # such as a field that the object leaves out of its own pickle; it shows as its preview
            return None

    def _pickled(self, value: Any, shown: bytes | None) -> Any:
        if self._dumps is None:
            import cloudpickle

            self._dumps = cloudpickle.dumps
        buffers: list[memoryview] = []

        def inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes <= INLINE_BYTES:
                return True
            buffers.append(buffer.raw())
            return False

        data = self._dumps(value, protocol=5, buffer_callback=inline)
        content: bytes | str = data
        parts = [*buffers, memoryview(data)]
        if buffers or len(data) > INLINE_BYTES // 2:
            content = self._blobs.put(_padded(parts))
        return _Ext(_PICKLE, self._nested([preview(value), shown, content, [part.nbytes for part in buffers]]))


def _pairs(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The packed keys and values of a packed dict. Packing them anew would store their large parts again."""
    reader = msgpack.Unpacker(io.BytesIO(data), max_buffer_size=len(data) + 1)
    for _ in range(reader.read_map_header()):
        start = reader.tell()
        reader.skip()
        middle = reader.tell()
        reader.skip()
        yield data[start:middle], data[middle : reader.tell()]


def _padded(parts: list[memoryview]) -> Iterator[bytes | memoryview]:
    for part in parts:
        yield part
        yield bytes(-part.nbytes % _ALIGNMENT)


def decode(data: bytes, blobs: BlobSource) -> Any:
    """The value itself, as a fresh object that may be changed freely. This may unpickle."""
    return Decoder(blobs, trusting=True).unpack(data)


def decode_safely(data: bytes, blobs: BlobSource | None = None) -> Any:
    """The value without unpickling: an object becomes its stand-in or an `Opaque`, a NumPy scalar a Python one.

    Without `blobs`, large values become `Opaque` too.
    """
    return Decoder(blobs, trusting=False).unpack(data)


def decode_small(data: bytes, mark: str) -> Any:
    """As `decode_safely`, but a value with any large part becomes one `Opaque`, which `mark` tells from its like."""
    decoder = Decoder(None, trusting=False)
    value = decoder.unpack(data)
    return Opaque(f"{decoder.left_out} {mark}") if decoder.left_out else value


def shallow(data: bytes | memoryview) -> Any:
    """A value with its extensions still packed."""
    return msgpack.unpackb(data, strict_map_key=False)


def may_give_columns(value: Any) -> bool:
    """Whether a `shallow` value is an extension that may be more than one cell of a table."""
    if type(value) is _Ext and value.code == _SPILLED:
        return not shallow(value.data)[1].startswith(("<str ", "<bytes ", "<tuple ", "<ndarray "))
    return type(value) is _Ext and value.code == _PICKLE


class Decoder:
    """`weigh` is told the size of each large part before that is loaded.

    Without `blobs`, an array of more than `most_array_bytes` is left out too.
    """

    def __init__(
        self,
        blobs: BlobSource | None,
        *,
        trusting: bool,
        weigh: Callable[[int], None] = lambda size: None,
        most_array_bytes: int = INLINE_BYTES,
    ) -> None:
        self._blobs = blobs
        self._trusting = trusting
        self._weigh = weigh
        self._most_array_bytes = most_array_bytes
        self.left_out: str | None = None  # the last large part that was not loaded

    def _leave_out(self, text: str) -> Opaque:
        self.left_out = text
        return Opaque(text)

    def unpack(self, data: bytes | memoryview) -> Any:
        return msgpack.unpackb(data, ext_hook=self._extension, strict_map_key=False)

    def opened(self, extension: msgpack.ExtType) -> Any:
        """The `shallow` value that an extension stands for here, or None if it must be decoded whole."""
        content = shallow(extension.data)
        if extension.code == _SPILLED:
            return shallow(self._map(content[0])) if self._blobs else None
        shown = None if self._trusting or content[1] is None else shallow(content[1])
        return shown if type(shown) in (dict, list, _Ext) else None

    def _map(self, digest: str) -> memoryview:
        """Copy-on-write, so that a large array costs nothing until it is read and no reader can change the blob."""
        assert self._blobs is not None
        if extent := Extent.named(digest):
            self._weigh(extent.size)
            return memoryview(extent.read(self._blobs))
        with self._blobs.path(digest).open("rb") as file:
            self._weigh(size := file.seek(0, 2))
            if size < 32 * 2**20:  # a mapping holds a file descriptor, which thousands of results would run out of
                content = bytearray(size)
                file.seek(0)
                file.readinto(content)
                return memoryview(content)
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))

    def _extension(self, code: int, data: bytes) -> Any:
        if code == _INTEGER:
            return int(data, 16)
        if code == _FILE:
            return File(data.decode(errors="surrogateescape"))
        content = self.unpack(data)
        if code == _TUPLE:
            return tuple(content)
        if code == _COMPLEX:
            return complex(*content)
        if code == _MEASURE:
            return Measure.of(*content)
        if code == _FIELDS:
            return Fields(content)
        if code == _SCALAR:
            if not self._trusting:
                return content[1]
            import numpy

            return numpy.dtype(content[0]).type(content[1])
        if code == _ARRAY:
            return self._array(*content)
        if code == _SPILLED:
            return self.unpack(self._map(content[0])) if self._blobs else self._leave_out(content[1])
        if code == _PICKLE:
            return self._object(*content)
        raise ValueError(f"unknown value code {code}")

    def _array(self, dtype: str, shape: list[int], content: bytes | str, order: Literal["C", "F"] = "C") -> Any:
        import numpy

        if not self._blobs and (isinstance(content, str) or len(content) > self._most_array_bytes):
            return self._leave_out(f"<array {'x'.join(map(str, shape))} {numpy.dtype(dtype)}>")
        buffer = self._map(content) if isinstance(content, str) else memoryview(bytearray(content))
        return numpy.frombuffer(buffer, dtype).reshape(shape, order=order)

    def _object(self, text: str, shown: bytes | None, content: bytes | str, sizes: list[int]) -> Any:
        if not self._trusting:
            return Opaque(text) if shown is None else _mended(self.unpack(shown), content)
        if isinstance(content, bytes):
            return names.loads(content)
        rest, buffers = self._map(content), []
        for size in sizes:
            buffers.append(rest[:size])
            rest = rest[size + -size % _ALIGNMENT :]
        return names.loads(rest, buffers)


def _mended(shown: Any, content: bytes | str) -> Any:
    """Format 1 has text as the stand-in of a Decimal or a Fraction. It keeps that text, but compares as its number.

    The start of the pickle names the module.
    """
    if type(shown) is str and isinstance(content, bytes) and content.startswith((b"decimal\x94", b"fractions\x94"), 13):
        from decimal import Decimal
        from fractions import Fraction

        if scalar := scalar_of(Fraction(shown) if "/" in shown else Decimal(shown)):
            return Measure(shown, scalar.number, "")
    return shown

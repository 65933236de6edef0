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
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn

import msgpack

from sweepery.tasks.base import names
from sweepery.tasks.base.blobs import BlobSink, BlobSource
from sweepery.tasks.base.packs import Extent
from sweepery.tasks.base.scalars import scalar_of
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.stand_ins import (
    Fields,
    Measure,
    Opaque,
    preview,
    stand_in,
    stand_in_of_format_1,
    with_distinct_keys,
)

INLINE_BYTES = 64 * 1024

_TUPLE, _INTEGER, _SCALAR, _ARRAY, _PICKLE, _SPILLED, _FILE, _COMPLEX, _MEASURE, _FIELDS = range(1, 11)
_ALIGNMENT = 64
_Ext = msgpack.ExtType


class File(str):
    """The path of a marked input file. To the user's function it is text."""

    __slots__ = ()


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
        return Encoder(self._blobs, self._dumps, stand_in_of_format_1)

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


class _HasExtensionError(Exception):
    """A dict's keys may be objects, whose stand-ins may be equal, or unfit to be keys."""


def _stop(code: int, data: bytes) -> NoReturn:
    raise _HasExtensionError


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
        if self._trusting:
            return msgpack.unpackb(data, ext_hook=self._extension, strict_map_key=False)
        try:
            return msgpack.unpackb(data, ext_hook=_stop, strict_map_key=False)  # plain dicts then cost no call each
        except _HasExtensionError:
            return msgpack.unpackb(
                data, ext_hook=self._extension, object_pairs_hook=with_distinct_keys, strict_map_key=False
            )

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

"""The stored forms of outcomes: blocks of accepted values, single attempts, and logs."""

import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypedDict

import msgpack

from sweepery.tasks.base.outcomes import Ending

_COMPRESS_ABOVE = 24  # bytes a point; below that the values are numbers, which do not shrink


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One execution of a point."""

    ending: Ending
    worker: str
    host: str
    code: str
    ended: float
    seconds: float
    memory: int | None = None  # peak bytes
    error: str | None = None  # "ValueError: boom"
    traceback: str | None = field(default=None, repr=False)
    exception: bytes | None = field(default=None, repr=False)  # pickled
    folder: str | None = field(default=None, repr=False)  # see `PointFiles`
    value: bytes | None = field(default=None, repr=False)  # packed; only of a candidate under verification
    outputs: str | None = field(default=None, repr=False)  # a digest of a candidate's files
    ranks: int | None = None  # only of an MPI job, like `nodes`
    nodes: list[str] | None = None  # that its ranks ran on

    def encode(self) -> bytes:
        data: bytes = msgpack.packb({name: value for name, value in vars(self).items() if value is not None})
        return data

    @staticmethod
    def decode(data: bytes) -> "Attempt":
        return Attempt(**{name: value for name, value in msgpack.unpackb(data).items() if name in _ATTEMPT_FIELDS})


_ATTEMPT_FIELDS = {each.name for each in fields(Attempt)}


class BlockNote(TypedDict, total=False):
    """What sets one point apart from the rest of its block."""

    attempts: int  # if more than 1
    folder: str | None  # of its accepted attempt
    blob_bytes: int  # of the part of its value that is stored apart
    worker: str  # with `host`: where the accepted replica ran, if not where the block was committed
    host: str
    pruned: float  # the step at which a pruner ended it
    unchecked: bool  # verification let it pass on its worker's reputation
    ranks: int  # with `nodes`, as in `Attempt`
    nodes: list[str]


class BlockUse(NamedTuple):
    """What the ledger keeps beside a block, so that the Lua can free it without reading it."""

    points: int  # that still use it
    code: str
    blobs: list[str]
    observed: dict[str, list[int]] | None = None  # `Observed.runs`
    bytes_in_redis: int = 0
    bytes_in_home: int = 0
    pack: tuple[str, int, int, int] | None = None  # the fields of one `Extent` that spans all that it has in a pack

    @staticmethod
    def decode(data: bytes) -> "BlockUse":
        use = BlockUse(*msgpack.unpackb(data))
        return use._replace(observed=use.observed or None)  # a list in Lua has false for none


@dataclass(frozen=True)
class Block:
    """What one commit accepted. It has a position for each point of `runs`; those not done hold None."""

    runs: list[int]  # offset, count, offset, count... within the page
    worker: str
    host: str
    code: str
    generation: int
    ended: float
    memory: int  # the peak of the whole stack
    seconds: bytes  # little-endian float32 for each position
    values: bytes  # a packed value for each position, one after the other, unless it has `keys` or an `extent`
    notes: dict[int, BlockNote]  # by position, for the points that have any
    keys: tuple[str, ...] = ()  # if its values go by column, as block_values.py explains
    extent: str | None = None  # of a pack, which holds `values` in its place

    def encode(self) -> bytes:
        """Without its keys, which the page has under `keys_id`."""
        compress = len(self.values) > max(512, _COMPRESS_ABOVE * self.size)
        packed = zlib.compress(self.values, 1) if compress else self.values
        head = [self.runs, self.worker, self.host, self.code, self.generation, self.ended, self.memory]
        tail = [self.keys_id, self.extent] if self.keys or self.extent else []
        data: bytes = msgpack.packb([*head, self.seconds, packed, self.notes, compress, *tail])
        return data

    @staticmethod
    def decode(data: bytes, keys_by_id: Callable[[str], tuple[str, ...]] = lambda id: ()) -> "Block":
        """A reader that wants no values needs no `keys_by_id`."""
        parts: list[Any] = [*msgpack.unpackb(data, strict_map_key=False), None, None][:13]
        if parts.pop(10):
            parts[8] = zlib.decompress(parts[8])
        parts[10] = keys_by_id(parts[10]) if parts[10] else ()
        return Block(*parts)

    @property
    def packed_keys(self) -> bytes:
        data: bytes = msgpack.packb(self.keys)
        return data

    @property
    def keys_id(self) -> str | None:
        return hashlib.sha256(self.packed_keys).hexdigest()[:16] if self.keys else None

    @property
    def size(self) -> int:
        return len(self.seconds) // 4

    def offsets(self) -> list[int]:
        """The offset at each position."""
        return [start + at for start, count in zip(self.runs[::2], self.runs[1::2], strict=True) for at in range(count)]

    def position(self, offset: int) -> int | None:
        before = 0
        for start, count in zip(self.runs[::2], self.runs[1::2], strict=True):
            if start <= offset < start + count:
                return before + offset - start
            before += count
        return None


def split_values(data: bytes, count: int) -> list[bytes]:
    reader = msgpack.Unpacker(max_buffer_size=len(data) + 1)
    reader.feed(data)
    ends = [0]
    for _ in range(count):
        reader.skip()
        ends.append(reader.tell())
    return [data[ends[i] : ends[i + 1]] for i in range(count)]


def as_list(values: bytes, count: int) -> bytes:
    """Values packed one after the other, as one packed list."""
    return b"\xdd" + count.to_bytes(4) + values


def encode_logs(logs: dict[int, bytes]) -> bytes:
    """The output of a block's points, by offset."""
    return zlib.compress(msgpack.packb(logs), 1) if logs else b""


def decode_logs(data: bytes | None) -> dict[int, bytes]:
    return msgpack.unpackb(zlib.decompress(data), strict_map_key=False) if data else {}

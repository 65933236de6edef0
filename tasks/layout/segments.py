"""Segments: boxes in their stored form.

A segment is MessagePack: the format, a random id, its size, its parameters, their neutral values (see `seeds`),
whether its points are known to be new to the batch, and its body, which is bytes or a blob's digest. The body lists the
factors, each as its size and its columns by name (see `pages`).
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgpack

from sweepery.tasks.base.blobs import BlobSink, BlobSource
from sweepery.tasks.codec import Encoder
from sweepery.tasks.layout.backfill import Backfill
from sweepery.tasks.layout.formats import FORMAT, unpack
from sweepery.tasks.layout.loading import Loader
from sweepery.tasks.layout.pieces import Packed, Paged, Writer, read_column, single
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.columns import ABSENT, Column, Given, listed
from sweepery.tasks.spaces.space import REPEAT

INLINE_BYTES = 240 * 1024


class Segment:
    def __init__(self, data: bytes) -> None:
        self.data = data
        identifier, size, names, neutral, self.distinct, self._body = unpack(data, "segment")
        self.id: str = identifier.hex()
        self.size: int = size
        self.names: tuple[str, ...] = tuple(names)
        self.neutral: dict[str, int] = {**neutral, REPEAT: 0}

    @classmethod
    def decode(cls, data: bytes) -> "Segment":
        return cls(data)

    @classmethod
    def write(
        cls, box: Box[Given], names: Sequence[str], neutral: Mapping[str, int], writer: Writer, *, distinct: bool = True
    ) -> "Segment":
        factors = [
            [factor.size, {name: writer.column(name, column) for name, column in factor.columns.items()}]
            for factor in box.factors
        ]
        body = msgpack.packb(factors)
        if len(body) > INLINE_BYTES:
            body = writer.sink.put([body])
        return cls(msgpack.packb([FORMAT, os.urandom(16), box.size, list(names), dict(neutral), distinct, body]))

    def factors(self, blobs: BlobSource) -> list[Any]:
        """As they are stored."""
        body = blobs.path(self._body).read_bytes() if isinstance(self._body, str) else self._body
        return list(msgpack.unpackb(body))

    def box(self, blobs: BlobSource, backfill: Mapping[str, Any]) -> Box[Column]:
        """The points, with a constant for each backfilled parameter that they lack."""
        factors = [
            Factor({name: read_column(column, size, blobs) for name, column in columns.items()})
            for size, columns in self.factors(blobs)
        ]
        own = {name for factor in factors for name in factor.columns}
        added = [Factor({name: single(cell, blobs)}) for name, cell in backfill.items() if name not in own]
        return Box([*factors, *added])

    def rows(self, offset: int, count: int, blobs: BlobSource) -> Iterator[dict[str, Any]]:
        """The keyword arguments of `count` points from `offset`."""
        names = [name for name in self.names if name != REPEAT]
        return arguments(self.box(blobs, {}), names, offset, count, Loader(Backfill(), blobs))


def arguments(
    box: Box[Column], names: Sequence[str], offset: int, count: int, loader: Loader
) -> Iterator[dict[str, Any]]:
    if offset < 0 or count < 0 or offset + count > box.size:
        raise IndexError(f"{count} points from {offset} are not all in a segment of {box.size}")
    points = chain.from_iterable(box.blocks(names, offset, offset + count))
    packed = [name for name in names if isinstance(column := box.column(name)[0], Paged) and not column.plain]

    def unpacked(point: dict[str, Any]) -> dict[str, Any]:
        for name in packed:
            if type(cell := point[name]) is Packed:
                point[name] = loader.value(name, cell.data)
            elif cell is ABSENT:
                del point[name]
        return point

    # After a value that fails to load, a map goes on with the next point, where a generator would end.
    return map(unpacked, points) if packed else points


def rows_segment(rows: Sequence[Mapping[str, Any]], encoder: Encoder, sink: BlobSink) -> Segment:
    """A segment of exactly these rows, which may repeat and may have different parameters."""
    if not rows:
        raise ValueError("a segment needs at least one row")
    names = list({name: None for row in rows for name in row})
    columns = {name: listed(name, [row.get(name, ABSENT) for row in rows]) for name in names}
    if not columns:  # a factor takes its size from a column, and this one is never an argument
        columns[REPEAT] = listed(REPEAT, [0] * len(rows))
    return Segment.write(Box([Factor(columns)]), names, {}, Writer(encoder, sink), distinct=False)

"""Runs of short segments as single ones, to read many points at once. A search has a segment for each trial."""

import struct
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import msgpack

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.layout.formats import FORMAT
from sweepery.tasks.layout.pieces import Packed, read_column
from sweepery.tasks.layout.segments import Segment
from sweepery.tasks.spaces.columns import ABSENT, kind_of

SHORT = 32  # points


def joined(segments: Iterable[tuple[int, Segment]], blobs: BlobSource) -> Iterator[tuple[int, Segment]]:
    """The same points at the same indices, with the same seeds. They are not for storing."""
    held = 0

    def likeness(pair: tuple[int, Segment]) -> object:
        nonlocal held
        start, segment = pair
        gap, held = start - held, held + segment.size
        return (gap, segment.names, segment.neutral) if segment.size <= SHORT else start

    for _, pairs in groupby(segments, likeness):
        starts, run = zip(*pairs, strict=True)
        yield starts[0], run[0] if len(run) == 1 else _join(run, blobs)


def _join(run: tuple[Segment, ...], blobs: BlobSource) -> Segment:
    cells: dict[str, list[Any]] = {}
    for segment in run:
        before, after = 1, segment.size
        for size, columns in segment.factors(blobs):
            after //= size
            for name, stored in columns.items():
                own = read_column(stored, size, blobs).values(0, size)
                cells.setdefault(name, []).extend(
                    ([each for each in own for _ in range(after)] if after > 1 else own) * before
                )
            before *= size
    size, first = sum(each.size for each in run), run[0]
    body = msgpack.packb([[size, {name: _column(own) for name, own in cells.items()}]])
    return Segment(msgpack.packb([FORMAT, b"", size, first.names, first.neutral, False, body]))


def _column(cells: list[Any]) -> list[Any]:
    if kind := kind_of(cells, set(map(type, cells))):
        return [kind, [0], [struct.pack(f"<{len(cells)}{kind}", *cells)]]
    stored = [[] if cell is ABSENT else list(cell) if type(cell) is Packed else cell for cell in cells]
    return ["any", [0], [msgpack.packb(stored)]]

"""Decoding a block's values, but loading only the columns that a query names."""

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgpack

from sweepery.tasks import codec
from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.base.outcomes import Wanted
from sweepery.tasks.ledger.block_values import LARGE_CELL_BYTES, BlockValues
from sweepery.tasks.stand_ins import Opaque, with_distinct_keys

UNREAD = ""  # the cell of a column that is not wanted, which so keeps its name and its place
LABELLED_ARRAY_BYTES = 1024


def _keys_for(names: Iterable[str]) -> set[str]:
    """The keys of a result that these columns, or these nested fields, may come from."""
    keys: set[str] = set()
    for name in names:
        steps = name.split(".")
        for first in range(1 + sum(1 for _ in itertools.takewhile("result".__eq__, steps))):
            keys.update(".".join(steps[first:end]) for end in range(first + 1, len(steps) + 1))
    # A key whose text another key had first is named as in "1 (str)".
    return keys | {key[: found.start()] for key in keys for found in re.finditer(r" \(str\)", key)}


def hides_rows(value: Any) -> bool:
    """Whether a result that was read briefly may give rows and columns when it is read in full. An array does not."""
    items = value if type(value) is list else [value]
    return any(type(item) is Opaque and not item.preview.startswith("<array ") for item in items)


class Projection:
    """Values give the same rows and columns, whatever is `wanted`. None wants all."""

    def __init__(
        self, blobs: BlobSource | None, wanted: Wanted | None, weigh: Callable[[int], None], *, trusting: bool
    ) -> None:
        self._whole = codec.Decoder(blobs, trusting=trusting, weigh=weigh)
        self._labels = codec.Decoder(None, trusting=False, most_array_bytes=LABELLED_ARRAY_BYTES)
        self._keys = None if wanted is None else _keys_for(wanted.names)
        self._is_labelling = bool(wanted and wanted.labels)

    def _decoder(self, key: object) -> codec.Decoder | None:
        if self._keys is None or type(key) is not str or key in self._keys:
            return self._whole
        return self._labels if self._is_labelling else None

    def values(self, stored: BlockValues, positions: list[int] | None) -> list[Any]:
        """Those at these positions, or all."""
        block = stored.block
        if not block.keys:
            data, count = stored.points(positions), block.size if positions is None else len(positions)
            return self._points(
                data, is_light=not block.notes and not block.extent and len(data) < LARGE_CELL_BYTES * count
            )
        others, places = stored.others, positions
        if others and positions is not None:
            before = list(itertools.accumulate(at in others for at in range(block.size)))
            places = [at - before[at] for at in positions if at not in others]
        count = block.size - len(others) if places is None else len(places)
        columns = [
            decoder.unpack(stored.column(number, places)) if (decoder := self._decoder(key)) else [UNREAD] * count
            for number, key in enumerate(block.keys)
        ]
        records = map(dict, map(zip, itertools.repeat(block.keys), zip(*columns, strict=True)))
        if not others:
            return list(records)
        return [
            self._points(b"\x91" + others[at], is_light=False)[0] if at in others else next(records)
            for at in (range(block.size) if positions is None else positions)
        ]

    def _points(self, data: bytes, *, is_light: bool) -> list[Any]:
        if self._keys is None or is_light:
            values: list[Any] = self._whole.unpack(data)
            return values
        return [self._value(each) for each in codec.shallow(data)]

    def _value(self, value: Any) -> Any:
        """From a shallow one."""
        if type(value) is dict:
            return with_distinct_keys([(self._cell(key, None), self._cell(cell, key)) for key, cell in value.items()])
        if type(value) is list and value and (type(value[0]) is dict or codec.may_give_columns(value[0])):
            is_records = all(type(each) is dict for each in value)
            return list(map(self._value, value)) if is_records else self._cell(value, None)
        if codec.may_give_columns(value):
            inner = self._whole.opened(value)
            return self._cell(value, None) if inner is None else self._value(inner)
        return self._cell(value, "result") if value else value

    def _cell(self, cell: Any, key: object) -> Any:
        if type(cell) not in (dict, list, msgpack.ExtType):
            return cell
        decoder = self._decoder(key)
        return decoder.unpack(msgpack.packb(cell)) if decoder else UNREAD

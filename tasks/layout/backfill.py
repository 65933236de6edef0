"""Backfill: the values that a batch's older points had for parameters added since.

It is stored as MessagePack: the format, and a cell (see `pages`) for each name.
"""

from collections.abc import Mapping
from typing import Any

import msgpack

from sweepery.tasks.codec import Encoder, decode_safely, preview
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout.formats import FORMAT, unpack
from sweepery.tasks.layout.pieces import Cells, cell_key, from_cell
from sweepery.tasks.spaces.builders import check_name
from sweepery.tasks.spaces.columns import listed


def read_backfill(stored: bytes | None) -> dict[str, Any]:
    return dict(unpack(stored, "backfill")[0]) if stored else {}


def with_backfill(stored: bytes | None, values: Mapping[str, Any], encoder: Encoder) -> bytes:
    """A batch's backfill with these values added. What old points had cannot be changed once it is said."""
    if not isinstance(values, Mapping):
        raise InputError(f'backfill takes a dict, such as {{"rho": 0.0}}, not {preview(values)}.')
    cells, packer = read_backfill(stored), Cells(encoder)
    for name, given in values.items():
        column = listed(check_name(name), [given])
        (value,), (key,) = column.values(0, 1), column.keys
        if name not in cells:
            cells[name] = packer.cell(name, value, key)
        elif cell_key(from_cell(old := cells[name])) != key:
            shown = preview(decode_safely(old[0]) if type(old) is list else old)
            raise InputError(
                f"The batch already records that its older points had {name}={shown}, and backfill now says "
                f"{preview(value)}. Keep the recorded value, or give the sweep another name."
            )
    return bytes(msgpack.packb([FORMAT, cells]))

"""Backfill: what a batch's older points need in order to be read and run beside its newer ones.

It is stored as MessagePack: the format, a cell (see `pieces`) for each parameter that was added, and, if any parameter
holds a config or code, a map of the other fields of `Backfill`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack

from sweepery.tasks.code.identity import FORMAT as RULES
from sweepery.tasks.codec import Encoder, decode_safely
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout.formats import FORMAT, unpack
from sweepery.tasks.layout.pieces import Cell, Cells, cell_key, from_cell
from sweepery.tasks.spaces.builders import check_name
from sweepery.tasks.spaces.columns import keys_of, listed
from sweepery.tasks.stand_ins import preview


class ConfigClass(NamedTuple):
    """A config class of which some point has an instance."""

    first_fields: list[str]  # those that it had when the batch first saw it
    fields: list[str]  # those that it has now
    pickled: bytes  # its latest version: the pickle, packed by the codec


@dataclass(frozen=True)
class Backfill:
    parameters: dict[str, Cell] = field(default_factory=dict)  # what older points had for parameters added since
    fields: dict[str, Cell] = field(default_factory=dict)  # the same for fields of configs, by dotted path
    classes: dict[str, ConfigClass] = field(default_factory=dict)  # by name
    keys: dict[str, list[str]] = field(default_factory=dict)  # by parameter, the paths in its OmegaConf containers
    code: dict[str, bytes] = field(default_factory=dict)  # the latest digest of each function or class in a value

    @staticmethod
    def decode(stored: bytes | None) -> "Backfill":
        if not stored:
            return Backfill()
        parameters, *rest = unpack(stored, "backfill")
        more = rest[0] if rest else {}
        classes = {name: ConfigClass(*each) for name, each in more.pop("classes", {}).items()}
        return Backfill(parameters, classes=classes, **more)

    def encode(self) -> bytes | None:
        """None if there is nothing to store."""
        more = {name: value for name, value in vars(self).items() if value and name != "parameters"}
        if not more and not self.parameters:
            return None
        return bytes(msgpack.packb([FORMAT, self.parameters, more] if more else [FORMAT, self.parameters]))


def with_cells(
    known: Mapping[str, Cell], values: Mapping[str, Any], encoder: Encoder, format: int = RULES
) -> dict[str, Cell]:
    """The known cells, and one for each of these values. What old points had cannot be changed once it is said."""
    if not isinstance(values, Mapping):
        raise InputError(f'backfill takes a dict, such as {{"rho": 0.0}}, not {preview(values)}.')
    cells, packer = dict(known), Cells(encoder)
    for name, given in values.items():
        (value,) = listed(check_name(name), [given]).values(0, 1)
        (key,) = keys_of(name, [value], format)
        if name not in cells:
            cells[name] = packer.cell(name, value, key)
        elif cell_key(from_cell(old := cells[name])) != key:
            shown = preview(decode_safely(old[0]) if type(old) is list else old)
            raise InputError(
                f"The batch already records that its older points had {name}={shown}, and backfill now says "
                f"{preview(value)}. Keep the recorded value, or give the sweep another name."
            )
    return cells

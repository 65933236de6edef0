"""Loading a stored parameter. A config gets the latest version of its class, and the fields that were backfilled."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from sweepery.tasks import codec
from sweepery.tasks.base import configs
from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.base.messages import say
from sweepery.tasks.code import config_identity, rebuild
from sweepery.tasks.layout.backfill import Backfill
from sweepery.tasks.layout.pieces import Cell


class Loader:
    def __init__(self, backfill: Backfill, blobs: BlobSource) -> None:
        self._backfill = backfill
        self._blobs = blobs
        self._last: dict[str, tuple[bytes, Any]] = {}

    @functools.cached_property
    def _classes(self) -> dict[str, bytes]:
        return {name: codec.decode(each.pickled, self._blobs) for name, each in self._backfill.classes.items()}

    def value(self, name: str, data: bytes) -> Any:
        """A fresh object each time, except that points share long text and bytes, which cannot be changed."""
        if (last := self._last.get(name)) and last[0] == data:
            return last[1]
        del last  # which may be large
        self._last.pop(name, None)
        value = self._decoded(data)
        if type(value) in (bytes, str):
            self._last[name] = data, value
        for steps, cell in self._fields_of(name):
            _fill(value, steps, functools.partial(self._of_cell, cell, safe=False))
        return value

    def complete(self, name: str, stand_in: Any) -> Any:
        """Give the backfilled fields to a value that was decoded without unpickling."""
        for steps, cell in self._fields_of(name):
            for holder in config_identity.holders(stand_in, steps[:-1]):
                if isinstance(holder, dict) and steps[-1] not in holder and self._would_have(name, holder, steps[-1]):
                    holder[steps[-1]] = self._of_cell(cell, safe=True)
        return stand_in

    def _would_have(self, name: str, fields: Mapping[str, object], field: str) -> bool:
        """A stand-in does not name its class, so that is told by its fields."""
        return name in self._backfill.keys or any(
            field in each.fields and {*each.first_fields} <= fields.keys() <= {*each.fields}
            for each in self._backfill.classes.values()
        )

    def _fields_of(self, name: str) -> list[tuple[list[str], Cell]]:
        start = f"{name}."
        own = ((path, cell) for path, cell in self._backfill.fields.items() if path.startswith(start))
        return [(path.removeprefix(start).split("."), cell) for path, cell in own]

    def _of_cell(self, cell: Cell, *, safe: bool) -> Any:
        if type(cell) is not list:
            return cell
        return codec.decode_safely(cell[0], self._blobs) if safe else self._decoded(cell[0])

    def _decoded(self, data: bytes) -> Any:
        if not self._backfill.classes:
            return codec.decode(data, self._blobs)
        token = rebuild.latest_classes.set(self._classes)
        try:
            return codec.decode(data, self._blobs)
        finally:
            rebuild.latest_classes.reset(token)


def _fill(value: Any, steps: list[str], make: Callable[[], Any]) -> None:
    """Set the field where a config lacks it. The config is otherwise as it was, so no constructor runs."""
    name = steps[-1]
    for config in config_identity.holders(value, steps[:-1]):
        if configs.is_omegaconf(config):
            if name not in configs.keys_of(config):
                configs.force_item(config, name, make())
        elif name in (configs.declared(type(config)) or ()) and name not in config_identity.attributes(config):
            object.__setattr__(config, name, make())


def warn_of_later_fields(name: str, value: Any, depth: int = 0) -> None:
    """A dataclass that has gained a field with a default shows that default on old points, which never had it."""
    if depth > 8 or not dataclasses.is_dataclass(value) or not config_identity.class_name(type(value)):
        return
    held = config_identity.attributes(value)
    for field in dataclasses.fields(value):
        if field.name in held:
            warn_of_later_fields(f"{name}.{field.name}", held[field.name], depth + 1)
        elif field.init and hasattr(value, field.name):
            _say_once(
                f"warning: some points ran before their {name} had the field {field.name!r}. What they show for it is "
                "the default that its class has now."
            )


@functools.cache
def _say_once(text: str) -> None:
    say(text)

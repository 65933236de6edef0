"""Fields inside cells, by dotted names such as `cfg.opt.lr`, as columns of their own."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from sweepery.tasks.base.configs import fields_of
from sweepery.tasks.stand_ins import Measure, Opaque, stand_in
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Column, column_of
from sweepery.tasks.tables.rows import Rows

_ABSENT = object()


def root_of(name: str, columns: Collection[str]) -> str | None:
    """The column that has the name itself, or else the one that the name leads into."""
    while name and name not in columns:
        name = name.rpartition(".")[0]
    return name or None


def with_nested(rows: Rows, names: Iterable[str]) -> Rows:
    """The rows with a column for each of `names` that is a field of some cell, in the role of that cell's column."""
    columns, roles = dict(rows.columns), dict(rows.roles)
    for name in names:
        root = root_of(name, rows.columns)
        if root is None or root == name or not (outer := rows.columns[root]).boxed:
            continue
        found = [_field(cell, name[len(root) + 1 :]) for cell in outer.data]
        if any(cell is not _ABSENT for cell in found):
            inner = column_of([None if cell is _ABSENT else cell for cell in found])
            columns[name], roles[name] = Column(inner.data, inner.missing, outer.codes), rows.roles[root]
    return Rows(rows.length, columns, roles)


def fields_near(rows: Rows, name: str) -> list[str]:
    """The dotted names that the first cell offers along the way of `name`, to help with a misspelt one."""
    root = root_of(name, rows.columns)
    if root is None or not rows[root].boxed:
        return []
    return list(_names_along(next((cell for cell in rows[root].data if cell is not None), None), root, name))


def _names_along(value: Any, path: str, name: str) -> Iterator[str]:
    for key, item in _members(value).items():
        yield (longer := f"{path}.{key}")
        if name.startswith(f"{longer}."):
            yield from _names_along(item, longer, name)


def _field(value: Any, path: str) -> Any:
    """An object that was not loaded stands for its fields too, so that comparing one of them is refused."""
    if type(value) is Opaque or type(value) is cells.Preview:
        return value
    members = _members(value)
    step = path.partition(".")[0]
    if not members and isinstance(value, cells.SEQUENCES) and step.isdecimal():
        is_inside = (not isinstance(value, np.ndarray) or value.ndim > 0) and int(step) < len(value)
        members = {step: value[int(step)]} if is_inside else {}
    key = root_of(path, members)
    if key is None:
        return _ABSENT
    return members[key] if key == path else _field(members[key], path[len(key) + 1 :])


def _members(value: Any) -> Mapping[str, object]:
    if type(value) in cells.SCALARS or type(value) in (Opaque, Measure, *cells.SEQUENCES):
        return {}
    members = value if isinstance(value, dict) else fields_of(value) or stand_in(value)
    return cells.with_text_keys(members) if isinstance(members, dict) else {}

"""Relations: which components and units must be done before which others start."""

import graphlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from sweepery.hpc.troy.documents import items, table, text, within
from sweepery.hpc.troy.units import Unit
from sweepery.tasks.errors import InputError, suggest

_KEYS = ("head", "tail", "from", "to", "type", "id")
_ORDERING = ("sequential", "before")


class Relation(NamedTuple):
    """Each end is the id of a component or of a unit."""

    head: str
    tail: str


def read_relations(given: Any, units: Sequence[Unit]) -> list[Relation]:
    names = {name: None for unit in units for name in (unit.component, unit.id)}
    relations = []
    for position, each in enumerate(items(given), 1):
        with within(f"relation {position}"):
            kind = each.get("type") if isinstance(each, dict) else None
            if kind is not None and kind not in _ORDERING:
                raise InputError(
                    f"the type {kind!r} cannot be honoured. Only order can: "
                    '{"type": "sequential", "head": "first", "tail": "second"}.'
                )
            found = table(each, _KEYS, "it")
            keys = [key for key in _KEYS[:4] if key in found]
            if keys not in (["head", "tail"], ["from", "to"]):
                raise InputError('it needs a "head", which runs first, and a "tail" (or "from" and "to").')
            relation = Relation(*(text(found[key], key) for key in keys))
            for end in relation:
                if end not in names:
                    raise InputError(f"there is no component or unit {end!r}.{suggest(end, names)}")
            relations.append(relation)
    levels(units, relations)
    return relations


def levels(units: Sequence[Unit], relations: Sequence[Relation]) -> list[list[Unit]]:
    """The units in rounds: each waits only for units of earlier rounds."""
    # A name is a node between its units and others, so two components of n units cost 2n edges and not n * n.
    order: graphlib.TopologicalSorter[tuple[str, str]] = graphlib.TopologicalSorter()
    for unit in units:
        order.add(("unit", unit.id), ("start", unit.component), ("start", unit.id))
        for name in (unit.component, unit.id):
            order.add(("end", name), ("unit", unit.id))
    earlier: dict[str, list[str]] = {}
    for head, tail in relations:
        order.add(("start", tail), ("end", head))
        earlier.setdefault(tail, []).append(head)
    try:
        ordered = [name for kind, name in order.static_order() if kind == "unit"]
    except graphlib.CycleError as error:
        cycle = " -> ".join(dict.fromkeys(name for kind, name in error.args[1] if kind != "unit"))
        raise InputError(f"the relations form a circle ({cycle}), so nothing in it could start. Remove one.") from None
    by_id = {unit.id: unit for unit in units}
    level: dict[str, int] = {}
    latest: dict[str, int] = {}
    for unit in map(by_id.__getitem__, ordered):
        names = (unit.component, unit.id)
        level[unit.id] = max((latest[head] + 1 for name in names for head in earlier.get(name, ())), default=0)
        latest |= {name: max(latest.get(name, 0), level[unit.id]) for name in names}
    rounds: list[list[Unit]] = [[] for _ in range(max(level.values(), default=-1) + 1)]
    for unit in units:
        rounds[level[unit.id]].append(unit)
    return rounds

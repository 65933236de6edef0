"""The chain of stages: each one that is not given is derived from the one before."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sweepery.hpc.troy import mandelbrot
from sweepery.hpc.troy.documents import (
    APPLICATION,
    COSTED,
    OVERLAY,
    UNITS,
    WORKLOAD,
    Description,
    items,
    table,
    text,
    within,
)
from sweepery.hpc.troy.overlay import OverlayEntry, derive, read_overlay
from sweepery.hpc.troy.relations import Relation, levels, read_relations
from sweepery.hpc.troy.units import Measured, Unit, expand, read_units
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import InputError, suggest

Planner = Callable[[dict[str, object]], object]


@dataclass
class Stages:
    name: str = ""
    application: dict[str, object] | None = None
    workload: dict[str, object] | None = None
    finish: Callable[[dict[str, Path]], Any] | None = None
    units: list[Unit] = field(default_factory=list)  # none if only an overlay was given
    relations: list[Relation] = field(default_factory=list)
    overlay: list[OverlayEntry] = field(default_factory=list)

    def describe(self, measured: Mapping[str, Measured]) -> dict[str, object]:
        """One document with every stage, which can be read again. `measured` is by unit."""
        described: dict[str, object] = {APPLICATION: self.application, WORKLOAD: self.workload}
        described[OVERLAY] = [pilot.describe() for pilot in self.overlay]
        for form in (UNITS, COSTED) if self.units else ():
            cost = form == COSTED
            described[form] = {
                "compute_unit_descriptions": [
                    {**unit.describe(cost=cost), **(measured.get(unit.id, {}) if cost else {})} for unit in self.units
                ],
                "data_unit_descriptions": [],
                "relations": [{"type": "sequential", **relation._asdict()} for relation in self.relations],
            }
        return {form: body for form, body in described.items() if body}


def resolve(given: Mapping[str, Description], planner: Planner | None = None, url: str | None = None) -> Stages:
    """`url` is the backend of a derived overlay."""
    stages, workload = Stages(), given.get(WORKLOAD)
    if application := given.get(APPLICATION):
        with within(application.source):
            planned = _plan(stages, application.body, planner, needed=not {WORKLOAD, UNITS, COSTED} & given.keys())
        if planned is not None and not workload:
            workload = Description(f"the workload planned for {application.source}", planned)
    elif planner:
        raise InputError(f"--planner needs a file with an {APPLICATION}, and none was given.")
    if workload:
        with within(workload.source):
            _expand(stages, workload.body)
    for units in filter(None, map(given.get, (UNITS, COSTED))):
        with within(units.source):
            _replace_units(stages, units)
    if overlay := given.get(OVERLAY):
        if url:
            raise InputError(f"--backend is for a derived overlay, and {overlay.source} gives one. Leave one out.")
        with within(overlay.source):
            stages.overlay = read_overlay(overlay.body)
    else:
        stages.overlay = [derive(stages.name, levels(stages.units, stages.relations), url)]
    return stages


def _plan(stages: Stages, application: Any, planner: Planner | None, *, needed: bool) -> Any:
    if not isinstance(application, dict):
        raise InputError(f"{APPLICATION} must be an object in braces.")
    stages.application = application
    missing = [key for key in mandelbrot.REQUIRED_KEYS if key not in application]
    # With most of Mandelbrot's keys it is probably meant as one, and that planner says best what is wrong.
    if not planner and len(missing) > 2:
        if not needed:
            return None
        raise InputError(
            "no planner is known for this application. Give one with --planner FILE.py:FUNCTION. "
            f"The one that comes with Sweepery is Mandelbrot's, which would need {', '.join(missing)}."
        )
    try:
        planned = (planner or mandelbrot.plan)(dict(application))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the planner failed:\n{_traceback(error)}") from None
    if not isinstance(planned, dict):
        raise InputError(f"the planner must return a workload as a dict, not {planned!r:.70}.")
    planned = dict(planned[WORKLOAD] if list(planned) == [WORKLOAD] else planned)
    stages.finish = planned.pop("finish", None)
    if stages.finish is not None and not callable(stages.finish):
        raise InputError(f"the planner's finish must be a function, not {stages.finish!r:.70}.")
    return planned


def _traceback(error: Exception) -> str:
    import traceback

    frames = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _expand(stages: Stages, body: Any) -> None:
    found = table(body, ("type", "name", "generated_by", "components", "relations"), WORKLOAD, ("components",))
    if (kind := found.get("type", "application_instance")) != "application_instance":
        hint = suggest(str(kind), ["application_instance"])
        raise InputError(f"the type {kind!r} cannot be honoured.{hint} A workload is an application_instance.")
    values = {key: value for key, value in (stages.application or {}).items() if type(value) in (str, int, float)}
    stages.name = text(found.get("name", "workload"), "name")
    stages.workload = found
    stages.units = expand(found["components"], values)
    stages.relations = read_relations(found.get("relations"), stages.units)


def _replace_units(stages: Stages, description: Description) -> None:
    """Given units are the later stage, so they stand. What their form does not say carries over from before."""
    keys = ("compute_unit_descriptions", "data_unit_descriptions", "relations")
    found = table(description.body, keys, "the description", keys[:1])
    if items(found.get("data_unit_descriptions")):
        raise InputError(
            'data_unit_descriptions cannot be honoured. Give each compute unit its files as "inputs" and "outputs".'
        )
    units = read_units(found[keys[0]])
    earlier = {name: unit for unit in stages.units for name in (unit.component, unit.id)}
    if earlier and {unit.id for unit in stages.units} != {unit.id for unit in units}:
        say(f"{description.source}: its {plural(len(units), 'unit')} replace the {len(stages.units):,} derived so far.")
    for position, unit in enumerate(units):
        if old := earlier.get(unit.id) or earlier.get(unit.component):
            units[position] = replace(
                unit,
                concurrent=unit.concurrent or old.concurrent,
                cores=max(unit.cores, old.cores),
                memory_bytes=unit.memory_bytes or old.memory_bytes,
            )
    relations = [*items(found.get("relations")), *(relation._asdict() for relation in stages.relations)]
    stages.units, stages.relations = units, list(dict.fromkeys(read_relations(relations, units)))
    stages.name = stages.name or re.sub(r"^\d+-(?=.)", "", Path(description.source).stem)

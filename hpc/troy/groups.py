"""Groups: the units that share a command, needs and a place in the order, and so can be the points of one batch."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sweepery.hpc.troy.command import UnitCommand
from sweepery.hpc.troy.documents import within
from sweepery.hpc.troy.relations import levels
from sweepery.hpc.troy.stages import Stages
from sweepery.hpc.troy.units import Unit
from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.needs import INTERPRETER
from sweepery.tasks.programs.sources import is_inside

_SHIPPED = {"mb_worker": "sweepery.hpc.troy.mb_worker"}


@dataclass(eq=False)
class Group:
    label: str
    application: str  # as JSON
    units: list[Unit] = field(default_factory=list)  # in the order of their points
    earlier: "list[Group]" = field(default_factory=list)
    wave: int = 0  # one that follows a group with outputs is submitted only when those have been copied out

    @cached_property
    def _form(self) -> tuple[list[str], list[str], list[dict[str, object]]]:
        """The arguments and the outputs, with a placeholder wherever units differ, and each unit's parameters."""
        rows = [{"unit": unit.id, "cardinal": unit.cardinal, "card": unit.card} for unit in self.units]

        def words(prefix: str, of: Callable[[Unit], Sequence[str]]) -> list[str]:
            made = []
            for position, values in enumerate(zip(*map(of, self.units), strict=True), 1):
                if len(set(values)) == 1 and not re.search("[{}]", values[0]):
                    made.append(values[0])
                else:
                    made.append(f"{{{prefix}{position}}}")
                    for row, value in zip(rows, values, strict=True):
                        row[f"{prefix}{position}"] = value
            return made

        args = words("arg", lambda unit: unit.args)
        outputs = words("output", lambda unit: [name for _, name in unit.outputs])
        return args, outputs, [row | {"application": self.application} for row in rows] if self.application else rows

    @property
    def points(self) -> list[dict[str, object]]:
        return self._form[2]

    @cached_property
    def stem(self) -> str:
        """How its batch's name starts. A batch holds exactly these units, since `after` waits for a whole batch."""
        readable = re.sub(r"[^A-Za-z0-9_.-]+", "_", self.label).strip("._-")[:60] or "units"
        return f"{readable}-{digest([self.units[0].exe, [unit.inputs for unit in self.units], self._form])}"

    def command(self) -> UnitCommand:
        model, (args, outputs, _) = self.units[0], self._form
        program = [model.exe]
        if model.exe in _SHIPPED and not shutil.which(model.exe):
            program = [sys.executable, "-m", _SHIPPED[model.exe]]
        inputs = {unit.id: list(unit.inputs) for unit in self.units}
        for unit in self.units:  # the command finds by itself only the files that all units name
            for path, given, word in zip(_files_named(unit, {}), unit.args, args, strict=True):
                if path and word != given and is_inside(path):
                    inputs[unit.id].append((path, path))
        with within(f"component {model.component!r}"):
            return UnitCommand([*program, *args], inputs, outputs)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


def group_units(stages: Stages) -> list[Group]:
    """Divide the units into groups, each listed after all that it waits for."""
    heads: dict[str, set[str]] = {}
    for head, tail in stages.relations:
        heads.setdefault(tail, set()).add(head)
    awaited = {relation.head for relation in stages.relations}
    writers = {os.path.abspath(path): unit.id for unit in stages.units for path, _ in unit.outputs}
    application = json.dumps(stages.application, sort_keys=True) if stages.application else ""
    groups: dict[Any, Group] = {}
    holding: dict[str, dict[Group, None]] = {}  # by the id of a unit or a component
    for units in levels(stages.units, stages.relations):
        # The costliest start first, so that none of them is left to run alone at the end.
        for unit in sorted(units, key=lambda unit: -(unit.flops or 0)):
            before = tuple(sorted(heads.get(unit.component, set()) | heads.get(unit.id, set())))
            named = _files_named(unit, writers)
            key = (
                *(unit.component, before, unit.id in awaited and unit.id, unit.exe, len(unit.outputs)),
                *(unit.cores, unit.memory_bytes, unit.concurrent),
                *(_must_be_spelt_out(path, unit) and arg for path, arg in zip(named, unit.args, strict=True)),
            )
            if not (group := groups.get(key)):
                group = groups[key] = Group(f"{stages.name}.{unit.component}", application)
                group.earlier = list({each: None for head in before for each in holding[head]})
                group.wave = max((each.wave + bool(each.units[0].outputs) for each in group.earlier), default=0)
            group.units.append(unit)
            for name in (unit.component, unit.id):
                holding.setdefault(name, {})[group] = None
            for path in filter(None, [unit.exe, *named, *(path for path, _ in unit.inputs)]):
                if writer := writers.get(os.path.abspath(path)):
                    source = next(iter(holding.get(writer, ())), None)
                    if source is None or not _waits_for(group, source):
                        raise InputError(
                            f"{unit.id} reads {path}, which {writer} writes, and no relation makes it wait for that. "
                            "Add one, or give the output another name."
                        )
    return list(groups.values())


def _files_named(unit: Unit, writers: Mapping[str, str]) -> list[str]:
    """For each argument, the file that it names, if there is one or another unit will make it. Otherwise ""."""
    own = {name for _, name in unit.inputs + unit.outputs}

    def is_file(path: str) -> bool:
        return path not in own and (os.path.isfile(path) or writers.get(os.path.abspath(path), unit.id) != unit.id)

    return [next((path for path in (arg, arg.partition("=")[2]) if path and is_file(path)), "") for arg in unit.args]


def _must_be_spelt_out(path: str, unit: Unit) -> bool:
    """Whether a file must stand in the command itself. Only then are a script's modules and outside files staged."""
    if not path:
        return False
    is_script = path == unit.args[0] and INTERPRETER.fullmatch(os.path.basename(unit.exe))
    return bool(is_script) or not (is_inside(path) or os.path.isabs(path))


def _waits_for(group: Group, other: Group) -> bool:
    found, seen = list(group.earlier), set(group.earlier)
    for each in found:
        found += (more := [earlier for earlier in each.earlier if earlier not in seen])
        seen.update(more)
    return other in seen

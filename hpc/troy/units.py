"""Units: single runs of a program, read from a unit description or expanded from a workload's components."""

import math
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from sweepery.hpc.base.hosts import MAX_CPUS
from sweepery.hpc.troy.documents import count, items, number, table, text, within
from sweepery.tasks.base.units import parse_bytes
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs.values import shown
from sweepery.tasks.programs.sources import is_inside

MAX_UNITS = 100_000
MEGABYTE = 2**20

_SHARED_KEYS = ("id", "type", "exe", "args", "conditions", "total_memory", "cores", "flops", "inputs", "outputs")
_MEASURED_KEYS = ("measured_seconds", "measured_memory")  # `--show` writes them, and they ask for nothing
_VARIABLE = re.compile(r"%\((\w+)\)[sd]")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", re.DOTALL)


class Measured(TypedDict):
    """What a unit cost when it last ran, under the keys that `--show` writes."""

    measured_seconds: float
    measured_memory: str | None


@dataclass(frozen=True, kw_only=True)
class Unit:
    id: str
    component: str
    cardinal: int = 0  # its place in its component, from 0
    card: int = 1  # how many units its component has
    exe: str
    args: tuple[str, ...]
    concurrent: bool
    cores: int
    memory_bytes: int | None
    flops: float | None
    inputs: tuple[tuple[str, str], ...]  # a path here, and its name in the unit's folder
    outputs: tuple[tuple[str, str], ...]  # likewise

    def describe(self, *, cost: bool) -> dict[str, object]:
        """As a unit description has it."""
        described = {
            "type": ["compute", "concurrent"] if self.concurrent else "compute",
            "id": self.id,
            "exe": self.exe,
            "args": shlex.join(self.args),
            "cores": self.cores if self.cores > 1 else None,
            "inputs": [f"{path} > {name}" for path, name in self.inputs] or None,
            "outputs": [f"{path} < {name}" for path, name in self.outputs] or None,
            "total_memory": math.ceil(self.memory_bytes / MEGABYTE) if cost and self.memory_bytes else None,
            "flops": self.flops if cost else None,
        }
        return {key: value for key, value in described.items() if value is not None}


def expand(components: Any, values: Mapping[str, Any]) -> list[Unit]:
    """`card` units for each component. `%(NAME)s` stands for `cardinal`, `card` or one of `values`."""
    units: list[Unit] = []
    for position, given in enumerate(items(components), 1):
        with within(_label("component", given, position)):
            component = table(given, (*_SHARED_KEYS, "card"), "it", required=("id", "exe"))
            card = count(given.get("card", 1), "card", MAX_UNITS)
            if len(units) + card > MAX_UNITS:
                raise InputError(f"there are more than {MAX_UNITS:,} units. For so many, use `sweepery run --command`.")
            model = _unit(component)
            units += [_copy(model, {**values, "cardinal": each, "card": card}) for each in range(card)]
    return _checked(units)


def _copy(model: Unit, values: Mapping[str, Any]) -> Unit:
    def value(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise InputError(f"{match[0]} has no value.{suggest(match[1], values)} There are: {', '.join(values)}.")
        return str(values[match[1]])

    def fill(word: str) -> str:
        return _VARIABLE.sub(value, word)

    # After the arguments are split, so that a value stays within its argument.
    return replace(
        model,
        id=f"{model.id}.{values['cardinal'] + 1}",
        component=model.id,
        cardinal=values["cardinal"],
        card=values["card"],
        exe=fill(model.exe),
        args=tuple(map(fill, model.args)),
        inputs=tuple((fill(path), fill(name)) for path, name in model.inputs),
        outputs=tuple((fill(path), fill(name)) for path, name in model.outputs),
    )


def read_units(descriptions: Any) -> list[Unit]:
    """Units called `NAME.1`, `NAME.2` and so on make up the component `NAME`."""
    units = []
    for position, given in enumerate(items(descriptions), 1):
        with within(_label("unit", given, position)):
            units.append(_unit(table(given, _SHARED_KEYS + _MEASURED_KEYS, "it", required=("id", "exe"))))
    components: dict[str, list[Unit]] = {}
    for unit in units:
        components.setdefault(unit.component, []).append(unit)
    return _checked(
        [
            replace(unit, cardinal=cardinal, card=len(members))
            for members in components.values()
            for cardinal, unit in enumerate(members)
        ]
    )


def _label(kind: str, given: Any, position: int) -> str:
    return f"{kind} {shown(given['id']) if isinstance(given, dict) and given.get('id') else position}"


def _checked(units: list[Unit]) -> list[Unit]:
    if not units:
        raise InputError("there is nothing to run. List at least one component or compute unit.")
    seen: set[str] = set()
    writers: dict[str, str] = {}
    for unit in units:
        if unit.id in seen:
            raise InputError(f"two units would have the id {unit.id!r}. Give each component and unit its own.")
        seen.add(unit.id)
        for path, _ in unit.outputs:
            if (writer := writers.setdefault(os.path.abspath(path), unit.id)) != unit.id:
                raise InputError(f"{writer} and {unit.id} would both write {path}. Put %(cardinal)s in its name.")
    return units


def _unit(given: dict[str, object]) -> Unit:
    kinds = [text(each, "type") for each in items(given.get("type"))]
    for kind in kinds:
        if kind not in (known := ("task", "compute", "concurrent")):
            raise InputError(
                f"the type {kind!r} cannot be honoured.{suggest(kind, known)} Types are {', '.join(known)}."
            )
    needs = _conditions(given.get("conditions"))
    if "total_memory" in given:
        needs["mem"] = max(needs.get("mem", 0), _memory(given["total_memory"], "total_memory"))
    if "cores" in given:
        needs["cores"] = max(needs.get("cores", 0), count(given["cores"], "cores", MAX_CPUS))
    flops = number(given["flops"], "flops") if "flops" in given else None
    if flops is not None and flops < 0:
        raise InputError(f"flops must be zero or more, not {shown(given['flops'])}.")
    name = text(given["id"], "id")
    return Unit(
        id=name,
        component=re.sub(r"(?<=.)\.\d+$", "", name),
        exe=text(given["exe"], "exe"),
        args=_arguments(given.get("args", [])),
        concurrent="concurrent" in kinds,
        cores=needs.get("cores", 1),
        memory_bytes=needs.get("mem"),
        flops=int(flops) if flops and flops.is_integer() else flops,
        inputs=tuple(_staging(each, "inputs", ">") for each in items(given.get("inputs"))),
        outputs=tuple(_staging(each, "outputs", "<") for each in items(given.get("outputs"))),
    )


def _conditions(given: Any) -> dict[str, int]:
    needs = {}
    for line in items(given):
        for condition in filter(None, map(str.strip, re.split(r"[,;]|\s+(?=\w+\s*:)", text(line, "conditions")))):
            key, _, value = map(str.strip, condition.partition(":"))
            if key not in ("mem", "cores"):
                raise InputError(f"the condition {condition!r} cannot be honoured. There are mem:MB and cores:N.")
            if key in needs:
                raise InputError(f"the condition {key} is given twice. Remove one.")
            needs[key] = _memory(value, key) if key == "mem" else count(value, key, MAX_CPUS)
    return needs


def _memory(value: Any, key: str) -> int:
    """TROY's bare numbers are megabytes."""
    if isinstance(value, str) and value.strip()[-1:].isalpha():
        return parse_bytes(value, key)
    return count(value, f"{key} (in megabytes)", 2**30) * MEGABYTE


def _arguments(given: Any) -> tuple[str, ...]:
    if isinstance(given, list | tuple) and all(type(each) in (str, int, float) for each in given):
        return tuple(map(str, given))
    if not isinstance(given, str):
        raise InputError(f"args must be text or a list of arguments, not {shown(given)}.")
    try:
        words = shlex.split(given)
    except ValueError as error:
        raise InputError(f"args {shown(given)} cannot be split into arguments: {str(error).lower()}.") from None
    if operator := re.search(r"[|&;<>`]+|\$[\w{(]+", _QUOTED.sub("", given)):
        raise InputError(
            f"{operator[0]!r} in args cannot be honoured, as no shell reads them. Quote it if it is for the program, "
            'or write "exe": "sh", "args": ["-c", "..."].'
        )
    return tuple(words)


def _staging(given: Any, key: str, arrow: str) -> tuple[str, str]:
    line = text(given, key)
    path, found, name = map(str.strip, line.partition(arrow))
    name = name if found else path if is_inside(path) else os.path.basename(path)
    if not path or not name or re.search(r"[<>*?\[]|://", f"{path} {name}") or not is_inside(name):
        raise InputError(
            f"{line!r} in {key} cannot be honoured. Write PATH or 'PATH {arrow} NAME', where PATH is on this machine "
            "and NAME is inside the unit's folder, without wildcards."
        )
    return os.path.expanduser(path), name

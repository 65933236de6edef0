"""An order: the JSON in which a submitter asks for a sweep. It is data only, and names no file but an upload."""

import fnmatch
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sweepery.pool import delivery
from sweepery.pool.refusals import LimitError
from sweepery.pool.sandbox import Sandbox
from sweepery.tasks import spaces
from sweepery.tasks.base.json_objects import without_repeats
from sweepery.tasks.base.units import format_bytes, format_seconds
from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs.limits import MAX_DEPTH
from sweepery.tasks.inputs.values import parse_float, shown
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.spaces import Space
from sweepery.tasks.spaces.arguments import space_from_arguments
from sweepery.tasks.spaces.axes import confinement, parse_distribution

MAX_NAMES = 200  # of axes, of `NAME=VALUES`, and of a point's parameters

_FIELDS: dict[str, type] = {
    "task": str,
    "options": dict,
    "points": list,
    "values": list,
    "axes": dict,
    "zip": list,
    "sample": int,
    "method": str,
}
_KINDS = {str: "text", dict: "an object", list: "a list", int: "a whole number"}
# Priority orders an owner's own batches only, so it takes nothing from others.
_FREE = ("name", "if_changed", "backfill", "repeat", "seed", "seed_by", "priority", "after", "after_failure")
# These may only be lowered. Each has the most that may be asked when the task sets none, and how it reads.
_BOUNDED: dict[str, tuple[float, Any]] = {
    "time_limit": (float("inf"), format_seconds),
    "expire_after": (float("inf"), format_seconds),
    "max_failures": (2**53, str),
    "memory": (0, format_bytes),
    "retries": (0, str),
}


def parse(body: bytes) -> dict[str, Any]:
    """A request's JSON object."""
    try:
        found = json.loads(body, parse_float=parse_float, object_pairs_hook=without_repeats)
        _check_depth(found, 0)
        json.dumps(found, ensure_ascii=False).encode()  # half a surrogate pair is not text
    except InputError as error:
        raise InputError(str(error).replace("the key", "In the request, the key", 1)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request is not valid JSON: {str(error)[:200]}.") from None
    if not isinstance(found, dict):
        raise InputError('The request must be a JSON object, such as {"task": "sim", "axes": {"x": [1, 2]}}.')
    return found


def _check_depth(value: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"The request is nested more than {MAX_DEPTH} deep, which is the limit. Flatten it.")
    for item in value.values() if type(value) is dict else value if type(value) is list else ():
        _check_depth(item, depth + 1)


class Order:
    def __init__(self, body: bytes, sandbox: Sandbox) -> None:
        self._fields = fields = {name: value for name, value in parse(body).items() if value is not None}
        for name, value in fields.items():
            if name not in _FIELDS:
                hint = suggest(name[:100], _FIELDS)
                raise InputError(f"A submission has no field {shown(name)}.{hint} It has: {', '.join(_FIELDS)}.")
            if type(value) is not _FIELDS[name]:
                raise InputError(f"{name} must be {_KINDS[_FIELDS[name]]}, not {shown(value)}.")
        for name, kind in (("points", dict), ("values", str), ("zip", str)):
            if strays := [each for each in fields.get(name, ()) if type(each) is not kind]:
                raise InputError(f"Each item of {name} must be {_KINDS[kind]}, not {shown(strays[0])}.")
        if "task" not in fields:
            raise InputError('The submission names no task. Add "task": NAME.')
        self.task: str = fields["task"]
        self.uploads: dict[str, File] = {}  # those that its points name
        self._sandbox = sandbox
        self._names = list(sandbox.sizes())
        self._most = sandbox.limits.points
        self._allowance = 20 * max(self._most, 1000)  # values; each is counted as it is made and as it joins an axis
        self._budget = self._allowance

    def options(self, published: Options) -> Options:
        """The task's options, with those that the submitter may change."""
        given = {name: value for name, value in self._fields.get("options", {}).items() if value is not None}
        for name in given:
            if name not in _FREE and name not in _BOUNDED:
                allowed = [*_FREE, *_BOUNDED]
                hint = "" if name in Options.__dataclass_fields__ else suggest(name[:100], allowed)
                raise InputError(f"A submitter cannot set {shown(name)}.{hint} You may set: {', '.join(allowed)}.")
        try:
            parsed = Options.parse(given)
        except OverflowError:
            raise InputError("A number among the options is too large. Correct it.") from None
        if parsed.rules:
            raise InputError(f"A submitter cannot set {next(iter(parsed.rules))} for each point. Give one amount.")
        if "@" in given.get("name", ""):  # `results/NAME@OWNER` could then be another owner's folder
            raise InputError("A batch's name cannot hold @ here. Choose another.")
        for name, (otherwise, show) in _BOUNDED.items():
            most = getattr(published, name) or otherwise
            if name in given and getattr(parsed, name) > most:
                bound = f"at most {show(most)}" if most else "none"
                raise InputError(f"{name} is more than the pool's owner allows {self.task}: {bound}. Ask for less.")
        options = replace(replace(published, name=self.task), **{name: getattr(parsed, name) for name in given})
        options._check_together()
        return options

    def space(self, options: Options) -> Space:
        """The order's space: each of its points, with each of its values and each combination of its axes."""
        fields, self._budget = self._fields, self._allowance
        points, values, axes = fields.get("points"), fields.get("values", []), fields.get("axes", {})
        names = {name for point in points or () for name in point}
        if max(len(values), len(axes), len(names), len(fields.get("zip", ()))) > MAX_NAMES:
            raise LimitError(f"A submission may have up to {MAX_NAMES} parameters, and as many NAME=VALUES.")
        self.admit(max(fields.get("sample", 0), len(points or ())))
        self.spend(fields.get("sample", 0) * len(values) + len(points or ()) * len(names) // 10)
        with self._confined():
            space = space_from_arguments(
                values,
                zips=fields.get("zip", ()),
                sample=fields.get("sample"),
                method=fields.get("method", "random"),
                seed=options.seed or 0,
            )
        if points is not None:
            space = spaces.points([{name: self._value(each) for name, each in row.items()} for row in points]) * space
        space *= spaces.grid(**{name: self._axis(value) for name, value in axes.items()})
        self.admit(space.size * (options.repeat or 1))
        return space

    def is_drawn(self, text: str) -> bool:
        """Whether these VALUES are a distribution that the order samples."""
        with self._confined():
            return "sample" in self._fields and parse_distribution(text) is not None

    def part(self, name: str, text: str) -> Space:
        """The space of one `NAME=VALUES` alone."""
        sample = self._fields["sample"] if self.is_drawn(text) else None
        self.admit(sample or 0)
        self.spend(sample or 0)
        with self._confined():
            space = space_from_arguments([f"{name}={text}"], sample=sample)
        self.admit(space.size)
        return space

    @contextmanager
    def _confined(self) -> Iterator[None]:
        bounds = confinement.set(self)
        try:
            yield
        finally:
            confinement.reset(bounds)

    def admit(self, total: int) -> None:
        if total > self._most:
            count = f"{total:,}" if total < 10**18 else "too many"
            raise LimitError(
                f"The batch would have {count} points, and your limit is {self._most:,}. Split it between batches."
            )

    def spend(self, count: int) -> None:
        self._budget -= count
        if self._budget < 0:
            raise LimitError(f"The submission lists too many values for your limit of {self._most:,} points a batch.")

    def find(self, call: str, path: str) -> list[Any]:
        """`file(NAME)` or `files(GLOB)`, among the sandbox's names. No path is ever made from the text."""
        self.spend(1 if call == "file" else len(self._names))
        if call == "file":
            return [self._upload(path)]
        if len(path) > 200 or not (names := fnmatch.filter(self._names, path)):
            raise InputError(f"No file in your sandbox matches {shown(path)}. Upload some, or check the pattern.")
        return [self._upload(name) for name in names]

    def _upload(self, name: str) -> File:
        if name not in self.uploads:
            if name not in self._names:
                hint = suggest(name[:120], self._names)
                raise InputError(f"Your sandbox has no file {shown(name)}.{hint} Upload it first.")
            self.uploads[name] = delivery.mark(name, self._sandbox.key(self._sandbox.folder / name))
        return self.uploads[name]

    def _axis(self, value: Any) -> Any:
        if type(value) is dict and list(value) == ["$range"]:
            ends = value["$range"]
            if type(ends) is not list or list(map(type, ends)) != [int, int, int] or not ends[2]:
                raise InputError("$range takes three whole numbers: the start, the stop, and a step other than 0.")
            self.admit(-((ends[0] - ends[1]) // ends[2]))
            return range(*ends)
        is_fixed = type(value) is dict and list(value) == ["$fixed"]
        return spaces.fixed(self._value(value)) if is_fixed else self._value(value)

    def _value(self, value: Any) -> Any:
        if type(value) is list:
            return [self._value(item) for item in value]
        if type(value) is not dict:
            return value
        if len(value) != 1 or not (key := next(iter(value))).startswith("$"):
            return {name: self._value(item) for name, item in value.items()}
        inside = value[key]
        if key == "$fixed":
            return (
                {name: self._value(item) for name, item in inside.items()}
                if type(inside) is dict
                else self._value(inside)
            )
        if key in ("$file", "$files") and type(inside) is str:
            found = self.find(key[1:], inside)
            return found[0] if key == "$file" else found
        raise InputError(
            f'{shown(value)} is not known. There are {{"$file": NAME}}, {{"$files": GLOB}}, {{"$fixed": VALUE}} and, '
            'as an axis, {"$range": [START, STOP, STEP]}. To pass it as it is, put it in $fixed.'
        )

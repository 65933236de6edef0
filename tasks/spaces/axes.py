"""The VALUES in `NAME=VALUES`: lists, ranges, files, and distributions to sample."""

import json
import math
import re
from collections.abc import Callable
from contextvars import ContextVar
from fractions import Fraction
from typing import Any, Protocol

from sweepery.tasks import spaces
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs.typed import Typed, examples
from sweepery.tasks.inputs.values import NUMBER, parse_float, parse_value, shown, unify_numbers

MAX_LISTED = 1_000_000


class Confinement(Protocol):
    """The bounds of text that comes from a submitter, who may use neither this machine's files nor all its memory."""

    def find(self, call: str, path: str) -> list[Any]:
        """The values of `file(path)` or `files(path)`."""

    def spend(self, count: int) -> None:
        """Called before `count` values are made. It may refuse."""


confinement: ContextVar[Confinement | None] = ContextVar("confinement", default=None)

_CALL = re.compile(r"([A-Za-z_][\w.]*)\((.*)\)", re.DOTALL)
_RANGE = re.compile(rf"({NUMBER})(?<!\.)\.\.(?!\.)({NUMBER})(?::({NUMBER}))?")
_PADDED_RANGE = re.compile(r"(0[0-9]+)\.\.([0-9]+)")
_LIKE_RANGE = re.compile(r"[-+]?\.?[0-9][-+0-9.eE]*\s*\.\.[^/]*|\.\.[0-9]+")
_QUOTED = re.compile(r"""\s*('[^']*'|"[^"]*")\s*(?=,|\Z)""")
_AS_TEXT = "If it is text, write text(...) around it."
_OURS: dict[str, Callable[..., Any]] = {
    "uniform": spaces.uniform,
    "loguniform": spaces.loguniform,
    "integer": spaces.integer,
}
_SCIPY_NAMES = {"normal": "norm", "exponential": "expon"}
_LISTS = ("linspace", "logspace", "geomspace")
_KNOWN = (*_LISTS, *_OURS, "choice", "file", "files", "fixed", "text")


def parse_values(text: str) -> list[Any] | range:
    """An axis. A lone range of integers stays a range, whatever its length."""
    return parse_axis("", text)[0]


def parse_axis(name: str, text: str) -> tuple[list[Any] | range, list[Typed]]:
    """As `parse_values`, with examples of what was typed. Values in text(), fixed() or quotes give none."""
    items = [item.strip() for item in _split(text)]
    parts = list(map(_item, items))
    if len(parts) == 1 and isinstance(parts[0], range):
        return parts[0], examples(name, ((value, value) for value in parts[0][:1]))
    _check_count(sum(map(len, parts)), text)
    values = unify_numbers([value for part in parts for value in part])
    pairs: list[tuple[object, object]] = []
    start = 0
    for item, part in zip(items, parts, strict=True):
        if ".." in item or item.startswith(_LISTS):
            pairs += [(value, value) for value in values[start : start + min(len(part), 3)]]
        elif not item.startswith(("text(", "fixed(", "file(", "files(", "'", '"')):
            pairs.append((item.replace("\\,", ","), values[start]))
        start += len(part)
    return values, examples(name, pairs)


def parse_distribution(text: str) -> Any:
    """The distribution that `text` names, or None if it is not one."""
    call = _CALL.fullmatch(text.strip())
    if not call or len(_split(text)) > 1:
        return None
    name, inside = call[1], call[2]
    if name == "choice":
        return spaces.choice(parse_values(inside))
    if name in _OURS:
        return _OURS[name](*_numbers(name, inside, "LOW,HIGH"))
    return None if name in _KNOWN else _from_scipy(name, inside)


def typed_choices(name: str, text: str) -> list[Typed]:
    """Examples of the values in `choice(...)`. Other distributions have none."""
    call = _CALL.fullmatch(text.strip())
    return parse_axis(name, call[2])[1] if call and call[1] == "choice" else []


def _from_scipy(name: str, inside: str) -> Any:
    import scipy.stats

    bare = re.sub(r"^(scipy\.)?(stats\.)?", "", name)
    family = getattr(scipy.stats, _SCIPY_NAMES.get(bare, bare), None)
    if not isinstance(family, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
        if bare != name:
            raise InputError(f"SciPy has no distribution {bare!r}.{suggest(bare, dir(scipy.stats))}")
        return None
    given = [item.rpartition("=") for item in _split(inside)] if inside.strip() else []
    values = [(key.strip(), parse_value(value.strip())) for key, _, value in given]
    if all(type(value) in (int, float) for _, value in values):
        try:
            return family(*(value for key, value in values if not key), **{key: value for key, value in values if key})
        except TypeError:
            pass
    scale = "scale" if isinstance(family, scipy.stats.rv_continuous) else ""
    raise InputError(f"{name}() takes numbers: {', '.join(filter(None, [family.shapes, 'loc', scale]))}. {_AS_TEXT}")


def _split(text: str) -> list[str]:
    """At each comma that is not in brackets, in a quoted item, or after a backslash."""
    closing: dict[int, int] = {}
    opened: list[int] = []
    for bracket in re.finditer(r"[(\[{}\])]", text):
        if bracket[0] in "([{":
            opened.append(bracket.start())
        elif opened:
            closing[opened.pop()] = bracket.start()
    items, start, at = [], 0, 0
    while at < len(text):
        if at == start and (quoted := _QUOTED.match(text, at)):
            at = quoted.end()
        elif text[at] == ",":
            items.append(text[start:at])
            start = at = at + 1
        else:
            at = at + 2 if text.startswith("\\,", at) else closing.get(at, at) + 1
    return [*items, text[start:]]


def _item(item: str) -> list[Any] | range:
    item = item.strip()
    if not item:
        raise InputError("A value is empty. Remove the spare comma, or write text() for empty text.")
    if _QUOTED.fullmatch(item):
        return [item[1:-1]]
    if call := _CALL.fullmatch(item):
        return _call(call[1], call[2])
    if bounds := _RANGE.fullmatch(item):
        return _range(item, bounds[1], bounds[2], bounds[3])
    if padded := _PADDED_RANGE.fullmatch(item):
        numbers = _range(item, padded[1].lstrip("0") or "0", padded[2].lstrip("0") or "0", None)
        _check_count(len(numbers), item)
        return [str(number).zfill(len(padded[1])) for number in numbers]
    if _LIKE_RANGE.fullmatch(item):
        raise InputError(f"{shown(item)} is not a range. Write it like 1..10 or 0..1:0.1. {_AS_TEXT}")
    if (unclosed := re.match(r"(\w+)\([^)]*$", item)) and unclosed[1] in _KNOWN:
        raise InputError(f"{unclosed[1]}( is not closed. Add the ), and quote the whole argument for the shell.")
    if re.fullmatch(r"\[.*,.*\]", item):
        raise InputError(
            f"{shown(item)} could be several values or one list. Leave out the brackets to sweep over its items, "
            f"or write fixed(...) around it to pass it whole. {_AS_TEXT}"
        )
    return [parse_value(item.replace("\\,", ","))]


def _call(name: str, inside: str) -> list[Any]:
    if name == "text":
        return [inside]
    if name in ("file", "files"):
        path = inside.strip()[1:-1] if _QUOTED.fullmatch(inside) else inside.strip()
        if confined := confinement.get():
            return confined.find(name, path)
        return [spaces.file(path)] if name == "file" else spaces.files(path)
    if name == "fixed":
        try:
            return [spaces.fixed(json.loads(inside, parse_float=parse_float))]
        except (ValueError, RecursionError):
            raise InputError('fixed() takes JSON, such as [1,2], {"a":1} or null. For text, use text().') from None
    if name in _LISTS:
        return _spaced(name, inside)
    if name in _KNOWN:
        raise InputError(f"{name}() is a distribution. Give it alone, and add --sample N or --search N.")
    if re.fullmatch(rf"\s*{NUMBER}\s*(,\s*{NUMBER}\s*)*", inside):
        bare = name.rpartition(".")[2]
        if bare in ("range", "arange"):
            raise InputError(f"{name}() is not known here. Write a range like 1..10 or 0..1:0.1. {_AS_TEXT}")
        if "," in inside:
            raise InputError(
                f"{name}() is not known here.{suggest(bare, _KNOWN)} A SciPy distribution needs --sample N. {_AS_TEXT}"
            )
    return [f"{name}({inside})"]


def _numbers(name: str, inside: str, form: str) -> list[Any]:
    numbers: list[Any] = [parse_value(item.strip()) for item in inside.split(",")]
    if len(numbers) != len(form.split(",")) or not all(type(n) in (int, float) and abs(n) <= 1e308 for n in numbers):
        raise InputError(f"Write {name}({form}), with finite numbers.")
    return numbers


def _range(item: str, first: str, last: str, by: str | None) -> list[float] | range:
    whole = {type(parse_value(number)) for number in (first, last, by or "1")} == {int}
    start, stop, step = (_exact(number) for number in (first, last, by or "1"))
    if by is None and not whole:
        raise InputError(f"{shown(item)} needs a step, as in 0..1:0.1, since its ends are not integers.")
    if step == 0:
        raise InputError(f"{shown(item)} has a step of zero. Give another.")
    if (stop - start) * step < 0:
        raise InputError(f"{shown(item)} holds no values. Swap its ends, or change the step's sign, as in 10..1:-1.")
    count = (stop - start) // step + 1
    if whole:
        _check_count(count, item, spaces.MAX_POINTS)
        return range(int(start), int(start + count * step), int(step))
    _check_count(count, item)
    return _steps(start, step, count)


def _exact(number: object) -> Fraction:
    """The decimal as it was typed. A zero is taken apart, since its exponent can be of any size."""
    return Fraction(str(number)) if float(str(number)) else Fraction(0)


def _steps(start: Fraction, step: Fraction, count: int) -> list[float]:
    """Each value is rounded once, so 0.3 is 0.3, and a finer axis holds the very values of a coarser one."""
    scale = math.lcm(start.denominator, step.denominator)
    first, stride = int(start * scale), int(step * scale)
    return [(first + at * stride) / scale for at in range(count)]


def _spaced(name: str, inside: str) -> list[float]:
    first, last, count = _numbers(name, inside, "FIRST,LAST,COUNT")
    if type(count) is not int or count < 1:
        raise InputError(f"{name}()'s third number is how many values it gives. Write an integer of at least 1.")
    _check_count(count, f"{name}({inside})")
    if name == "geomspace" and min(first, last) <= 0:
        raise InputError("geomspace() needs positive ends. For exponents, use logspace().")
    start, stop = (_exact(math.log10(end) if name == "geomspace" else end) for end in (first, last))
    values = _steps(start, (stop - start) / max(count - 1, 1), count)
    if name == "linspace":
        return values
    if max(abs(start), abs(stop)) > 308:
        raise InputError(f"{name}() goes beyond the range of a float. logspace() takes exponents, geomspace() values.")
    values = [float(f"1e{exponent:.0f}") if exponent.is_integer() else 10**exponent for exponent in values]
    return [float(first), *values[1:-1], float(last)][:count] if name == "geomspace" else values


def _check_count(count: int, text: str, limit: int = MAX_LISTED) -> None:
    if count > limit:
        raise InputError(f"{shown(text)} gives more than {limit:,} values. Use fewer, or draw some with --sample.")
    if confined := confinement.get():
        confined.spend(count)

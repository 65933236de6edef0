"""Values that were read from text, and are probably not what the user meant their function or program to get.

Each check returns its findings by parameter, and refuses nothing: an annotation does not bind a Python function.
"""

import ast
import inspect
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sweepery.tasks.inputs.typed import Typed
from sweepery.tasks.inputs.values import shown

_TYPES = {
    "float": ("float", "int"),
    "floating": ("float", "int"),
    "Real": ("float", "int"),
    "PositiveFloat": ("float", "int"),
    "int": ("int",),
    "integer": ("int",),
    "Integral": ("int",),
    "PositiveInt": ("int",),
    "bool": ("bool",),
    "str": ("str",),
    "Path": ("str",),
    "None": (),
}
# Nobody means `1e-3` or `0,5` as a label, and a program reads the same number from what it gets.
_SURELY_A_NUMBER = re.compile(r"[-+]?[\d.]+[eE][-+]\d+|.*,.*")
_NOT_A_RANGE = re.compile(r"(-?[\d.]+) ?(?:-|:|\u2013|to) ?(-?[\d.]+)")


class Expected(NamedTuple):
    """What a parameter takes. It is plain data, so a published task can store it."""

    types: tuple[str, ...]  # among bool, int, float and str
    is_annotated: bool  # or else its default is a number


def expectations(parameters: Iterable[inspect.Parameter]) -> dict[str, Expected]:
    """For each parameter whose annotation or default tells. An annotation is never evaluated."""
    found = {}
    for each in parameters:
        if each.annotation is not each.empty:
            if types := _types_in(each.annotation):
                found[each.name] = Expected(types, True)
        elif type(each.default) in (int, float):
            found[each.name] = Expected(("float", "int"), False)
    return found


def function_slips(expected: Mapping[str, Expected], typed: Iterable[Typed]) -> dict[str, str]:
    """For each parameter with a value of another type than it takes: a message about the first, and what to type."""
    findings: dict[str, str] = {}
    for each in typed:
        if each.name in expected and each.name not in findings and _is_slip(each, expected[each.name]):
            types, is_annotated = expected[each.name]
            reason = f"is annotated {types[0]}" if is_annotated else "has a number as its default"
            kind = {str: "text", bool: "boolean", int: "integer", float: "float"}.get(type(each.value), "text")
            findings[each.name] = f"{each.name} {reason}, but gets the {kind} {shown(each.value)}. {_fix(each, types)}"
    return findings


def program_slips(typed: Iterable[Typed], formatted: Collection[str] = ()) -> dict[str, str]:
    """For each parameter that reaches a program in another spelling. Those `formatted` by a placeholder never do."""
    findings: dict[str, str] = {}
    for each in typed:
        if each.is_rewritten and each.name not in formatted and not _SURELY_A_NUMBER.fullmatch(each.text):
            passed = str(each.value).lower()
            message = f"{each.name}={each.text} reaches the program as {passed}. To pass it as typed, {_as_text(each)}."
            findings.setdefault(each.name, message)
    return findings


def _types_in(annotation: object) -> tuple[str, ...]:
    """Empty if it allows anything but numbers, booleans, text and None."""
    annotation = getattr(annotation, "__value__", annotation)  # of a `type` statement
    annotation = getattr(annotation, "__supertype__", annotation)  # of a NewType
    if hasattr(annotation, "__metadata__"):
        annotation = getattr(annotation, "__origin__", annotation)
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    try:
        names = [re.sub(r"(?<=[a-z])(16|32|64|_)$", "", name) for name in _members(ast.parse(text, mode="eval").body)]
    except SyntaxError:
        return ()
    if not all(name in _TYPES for name in names):
        return ()
    return tuple(dict.fromkeys(kind for name in names for kind in _TYPES[name]))


def _members(node: ast.expr) -> list[str]:
    """The last name of each type in a union."""
    if isinstance(node, ast.BinOp):
        return _members(node.left) + _members(node.right)
    if isinstance(node, ast.Subscript):
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if _members(node.value) == ["Annotated"]:
            return _members(items[0])
        if _members(node.value) in (["Optional"], ["Union"]):
            return [name for item in items for name in _members(item)]
    return [node.attr if isinstance(node, ast.Attribute) else ast.unparse(node).strip("'")]


def _is_slip(typed: Typed, expected: Expected) -> bool:
    value = typed.value
    if not expected.is_annotated:  # it may well take a word such as "auto"
        return isinstance(value, str) and bool(re.match(r"[-+.]*\d", value))
    if type(value) is int and value in (0, 1) and "bool" in expected.types:
        return False
    return type(value).__name__ not in expected.types


def _fix(typed: Typed, types: tuple[str, ...]) -> str:
    text = typed.text
    if "str" in types:
        return f"To pass it as text, {_as_text(typed)}."
    if "bool" in types:
        return "Write true or false."
    if isinstance(typed.value, float):
        return "Write an integer in digits alone. Beside a float, an integer becomes one too."
    if not typed.in_file and (ends := _NOT_A_RANGE.fullmatch(text)):
        step = "" if (ends[1] + ends[2]).replace("-", "").isdigit() else ":STEP"
        return f"For a range, write {ends[1]}..{ends[2]}{step}."
    if not typed.in_file and re.fullmatch(r"0\d+", text):
        return "Write decimals with a point, since a comma separates values, and numbers without leading zeros."
    if text.lower() in ("none", "null"):
        return "For None, leave the cell empty." if typed.in_file else "For None, write fixed(null)."
    return f"Write a number like 0.05 or 1e-3. If it is meant as text, {_as_text(typed)}."


def _as_text(typed: Typed) -> str:
    return f"put it in single quotes in the file: '{typed.text}'" if typed.in_file else f"write text({typed.text})"

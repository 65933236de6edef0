"""Hand-made caches, whose content shows only what has been called so far and is not code."""

import ast
import re

from sweepery.tasks.code.bytecode import checksum
from sweepery.tasks.code.sources import Definition, Source, outline

_NAME = re.compile(r"cache|memo(?!ry)", re.IGNORECASE)
_MAKERS = frozenset({"dict", "collections", "OrderedDict", "defaultdict", "list", "set", "int", "float"})


def making(source: Source, function: Definition, name: str, value: object) -> str | None:
    """A hash of what a cache starts as, or None if the variable is not plainly a cache.

    It is one if it is a dict that is named so, starts as a literal, and is filled by the function that reads it.
    """
    if not (issubclass(type(value), dict) and _NAME.search(name) and _fills(function, name)):
        return None
    starts = _default(function.args, name) or [getattr(node, "value", node) for node in source.assignments(name)]
    names = {node.id for start in starts for node in ast.walk(start) if isinstance(node, ast.Name)}
    if starts and names <= _MAKERS and all(isinstance(start, ast.Dict | ast.Call) for start in starts):
        return checksum("cache", outline(starts))
    return None


def _default(arguments: ast.arguments, name: str) -> list[ast.AST]:
    positional = zip(reversed(arguments.posonlyargs + arguments.args), reversed(arguments.defaults), strict=False)
    pairs = [*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    return [default for argument, default in pairs if argument.arg == name and default]


def _fills(function: Definition, name: str) -> bool:
    return any(
        ast.unparse(node.value) == name
        for node in ast.walk(function)
        if (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
        or (isinstance(node, ast.Attribute) and node.attr == "setdefault")
    )

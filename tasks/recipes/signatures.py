"""What a function takes, and which of its defaults a point can carry."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from sweepery.tasks.base.annotations import signature
from sweepery.tasks.code.fingerprint import held_objects

VARIADIC = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    """None if it does not tell, as with some built-in functions. What a decorator's wrapper names comes first."""
    inner, outer = _declared(function, follow_wrapped=True), _declared(function, follow_wrapped=False)
    if inner is None or outer is None:
        return inner
    if not any(each.kind in VARIADIC for each in outer):
        return outer
    optional = {each.name: each for each in outer if each.default is not each.empty}
    return list(({each.name: each for each in inner} | optional).values())


def _declared(function: Callable[..., Any], *, follow_wrapped: bool) -> list[inspect.Parameter] | None:
    try:
        return list(signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        return None


def carried(function: Callable[..., Any], defaults: Mapping[str, Any]) -> dict[str, object]:
    """The defaults, with a bare `object()` for each that the function must supply itself, as a copy would not do."""
    if type(function).__name__ == "ufunc":  # NumPy refuses some of the defaults that it declares
        return {name: object() for name in defaults}
    unique = {id(value) for value in defaults.values() if _differs_from_its_copy(value)}
    # One that the code also names is a sentinel, which it may look for with `is`.
    sentinels = unique and unique & set(map(id, held_objects(function)))
    return {name: object() if id(value) in sentinels else value for name, value in defaults.items()}


def _differs_from_its_copy(value: Any) -> bool:
    kind: Any = type(value)
    try:
        return kind.__eq__ is object.__eq__ and copy.copy(value) is not value
    except Exception:  # it will be refused by name, as any parameter that cannot be pickled
        return False

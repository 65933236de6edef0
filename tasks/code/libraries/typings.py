"""What `typing` makes and pickles by name: type aliases, type variables and new types.

A script is never run again, so on a worker its names lead nowhere, and these must go by value.
"""

import typing
from collections.abc import Mapping
from typing import Any

from sweepery.tasks.code import ownership

_KINDS = frozenset({"NewType", "ParamSpec", "TypeAliasType", "TypeVar", "TypeVarTuple"})


def is_users(value: Any) -> bool:
    kind = type(value)
    if kind.__name__ not in _KINDS or kind.__module__ not in ("typing", "typing_extensions"):
        return False
    return bool(home := ownership.home_of(value)) and ownership.is_own(home)


def content(value: Any) -> tuple[Any, ...] | None:
    """For `content.content`."""
    return ("typing", type(value).__name__, value.__name__, _meaning(value)) if is_users(value) else None


def _meaning(value: Any) -> list[Any]:
    try:
        if type(value).__name__ == "TypeAliasType":
            return [value.__value__]
        if type(value).__name__ == "NewType":
            return [value.__supertype__]
        return [getattr(value, "__bound__", None), *getattr(value, "__constraints__", ())]
    except NameError:  # it is evaluated only now, and names what is imported under TYPE_CHECKING
        return [Any]


def reduced(value: Any) -> tuple[Any, ...]:
    kind, name, meaning = type(value), value.__name__, _meaning(value)
    if kind is getattr(typing, "TypeAliasType", None) and not value.__type_params__:
        later: list[Any] = []  # filled as its state, since the value may hold the alias itself
        return restore_alias, (name, later), (later, meaning), None, None, restore_alias_value
    if kind.__name__ == "TypeAliasType":
        return restore_typing, (kind, name, meaning, {"type_params": value.__type_params__})
    if kind.__name__ == "TypeVar":
        variance = {"covariant": value.__covariant__, "contravariant": value.__contravariant__}
        return restore_typing, (kind, name, meaning[1:], {"bound": meaning[0], **variance})
    return restore_typing, (kind, name, meaning if kind.__name__ == "NewType" else [], {})


def restore_typing(kind: Any, name: str, arguments: list[Any], keywords: Mapping[str, object]) -> Any:
    # It takes its module from its caller, and must count as the user's if it is pickled again.
    namespace = {"__name__": "__main__", "kind": kind, "arguments": [name, *arguments], "keywords": keywords}
    return eval("kind(*arguments, **keywords)", namespace)


def restore_alias(name: str, later: list[Any]) -> Any:
    namespace = {"__name__": "__main__", "_later": later}
    exec(f"type {name} = _later[0]", namespace)  # only the statement makes an alias that is evaluated when it is read
    return namespace[name]


def restore_alias_value(_alias: Any, state: tuple[list[Any], list[Any]]) -> None:
    state[0][:] = state[1]

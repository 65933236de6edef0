"""Configs: finding their fields, and making copies with nested fields set.

A config is a dataclass, attrs or pydantic object, or an OmegaConf container. A dotted path also leads through dicts,
namespaces, named tuples and, by number, lists. None of these libraries is imported here: whoever holds one of their
objects has imported them already.
"""

import argparse
import copy
import dataclasses
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from sweepery.tasks.errors import InputError, suggest

UNRESOLVED = object()


def declared(cls: type) -> tuple[str, ...] | None:
    """The names of the fields of a dataclass, an attrs class or a pydantic model. None for any other class."""
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if (attributes := getattr(cls, "__attrs_attrs__", None)) is not None:
        return tuple(attribute.name for attribute in attributes)
    if is_pydantic(cls):
        return tuple(cls.model_fields)  # type: ignore[attr-defined]
    return None


def is_pydantic(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel) and hasattr(cls, "model_fields")


def is_omegaconf(value: object) -> bool:
    omegaconf = sys.modules.get("omegaconf")
    return omegaconf is not None and issubclass(type(value), omegaconf.Container)


def is_config(value: object) -> bool:
    return declared(type(value)) is not None or is_omegaconf(value)


def fields_of(value: Any) -> dict[Any, Any] | None:
    """What a config, a mapping, a namespace or a named tuple holds, by name. None for anything else.

    An OmegaConf container gives plain dicts and lists, with its interpolations resolved.
    """
    if is_omegaconf(value):
        content = resolved(value)
        return content if isinstance(content, dict) else None
    if (names := declared(type(value))) is not None:
        extra = value.model_extra if is_pydantic(type(value)) else None
        return {name: getattr(value, name) for name in names if hasattr(value, name)} | (extra or {})
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return dict(vars(value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return None


def resolved(container: Any) -> Any:
    """An OmegaConf container as plain data. An interpolation that leads nowhere stays as it was written."""
    library = sys.modules["omegaconf"]
    try:
        return library.OmegaConf.to_container(container, resolve=True)
    except library.errors.OmegaConfBaseException:
        content = library.OmegaConf.to_container(container)
    for key in keys_of(container):
        if (item := resolved_item(container, key)) is not UNRESOLVED:
            content[key] = item
    return content


def keys_of(container: Any) -> list[Any]:
    """The keys of an OmegaConf dict, or the positions in an OmegaConf list."""
    return list(container.keys() if isinstance(container, Mapping) else range(len(container)))


def resolved_item(container: Any, key: Any) -> Any:
    """One item of an OmegaConf container as plain data, or UNRESOLVED."""
    try:
        item = container[key]
    except sys.modules["omegaconf"].errors.OmegaConfBaseException:
        return UNRESOLVED
    return resolved(item) if is_omegaconf(item) else item


def force_item(container: Any, key: str, item: Any) -> None:
    """Add a key to an OmegaConf dict, even to one that is read-only or closed to new keys."""
    with sys.modules["omegaconf"].flag_override(container, ["readonly", "struct"], [False, False]):
        container[key] = item


def field_at(value: Any, path: str, what: str = "the config") -> Any:
    """The value at a dotted path, such as `opt.lr` or `layers.0.width`. `what` names `value` in errors."""
    for step in path.split("."):
        members = _members(value, what)
        value, what = members[_key(members, step, what)], f"{what}.{step}"
    return value


def with_fields(value: Any, changes: Mapping[str, Any], what: str = "the config") -> Any:
    """A copy with the fields at these dotted paths set. `value` is left as it is, and shares what is not changed.

    Each config on a path is made by its class again, so validators run and what it derives from its fields follows.
    A path must lead to a field that exists. `what` names `value` in errors.
    """
    if is_omegaconf(value):
        return _omegaconf_with(value, changes, what)
    members = _members(value, what)
    new: dict[Any, Any] = {}
    nested: dict[Any, dict[str, Any]] = {}
    for path, item in changes.items():
        step, dot, rest = (path, "", "") if path in members else path.partition(".")
        if dot:
            nested.setdefault(_key(members, step, what), {})[rest] = item
        else:
            new[_key(members, step, what)] = item
    for key, inner in nested.items():
        new[key] = with_fields(new.get(key, members[key]), inner, f"{what}.{key}")
    try:
        return _replaced(value, members, new)
    except Exception as error:
        raise _refused(what, changes, error) from error


def _members(value: Any, what: str) -> dict[Any, Any]:
    if (found := fields_of(value)) is not None:
        return found
    if isinstance(value, list | tuple) or is_omegaconf(value):
        return dict(enumerate(value))
    raise InputError(f"There are no fields in {what}, whose type is {type(value).__name__}.")


def _key(members: Mapping[Any, Any], step: str, what: str) -> Any:
    by_text = {str(key): key for key in members}
    if step not in by_text:
        known = ", ".join(list(by_text)[:30]) or "none"
        raise InputError(f"There is no field {step!r} in {what}.{suggest(step, by_text)} It has: {known}.")
    return by_text[step]


def _refused(what: str, changes: Mapping[str, Any], error: Exception) -> InputError:
    settings = ", ".join(f"{path}={item!r}" for path, item in changes.items())
    return InputError(f"Cannot set {settings} in {what}. {type(error).__name__}: {error}")


def _replaced(value: Any, members: dict[Any, Any], new: dict[Any, Any]) -> Any:
    kind = type(value)
    if declared(kind) is not None:
        return _constructed(value, new)
    if isinstance(value, tuple):
        return kind._make((members | new).values()) if hasattr(kind, "_make") else kind((members | new).values())
    if not isinstance(value, dict | list | argparse.Namespace | SimpleNamespace):
        return kind(members | new)  # a copy of another kind of mapping may share its content with the original
    made = copy.copy(value)
    holder: Any = made if isinstance(made, dict | list) else vars(made)
    for key, item in new.items():
        holder[key] = item
    return made


def _constructed(value: Any, new: dict[str, Any]) -> Any:
    kind: Any = type(value)
    if is_pydantic(kind):
        # Only what is set goes through the validators: one that converts would convert the others a second time.
        made = value.model_copy()
        vars(made).update({name: item for name, item in new.items() if name in kind.model_fields})
        for name, item in new.items():
            kind.__pydantic_validator__.validate_assignment(made, name, item)
        return made
    if dataclasses.is_dataclass(kind):
        made = dataclasses.replace(value, **new)
    else:
        aliases = {attribute.name: attribute.alias for attribute in kind.__attrs_attrs__}
        made = sys.modules["attr"].evolve(value, **{aliases[name]: item for name, item in new.items()})
    for name, item in getattr(value, "__dict__", {}).items():
        if name not in vars(made) and not hasattr(kind, name):  # it was added after the object was made
            vars(made)[name] = item
    return made


def _omegaconf_with(container: Any, changes: Mapping[str, Any], what: str) -> Any:
    """Interpolations are kept, so that they follow the fields that they refer to."""
    omegaconf = sys.modules["omegaconf"]
    made = copy.deepcopy(container)
    for path, item in changes.items():
        holder, place = made, what
        *steps, last = path.split(".")
        for step in steps:
            holder, place = holder[_key(_written(holder, place), step, place)], f"{place}.{step}"
        key = _key(_written(holder, place), last, place)
        try:
            with omegaconf.read_write(holder):
                holder[key] = item
        except omegaconf.errors.OmegaConfBaseException as error:
            raise _refused(what, {path: item}, error) from error
    return made


def _written(value: Any, what: str) -> dict[Any, Any]:
    """The members, with interpolations as they were written."""
    return _members(sys.modules["omegaconf"].OmegaConf.to_container(value) if is_omegaconf(value) else value, what)

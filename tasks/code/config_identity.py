"""A config as an identity sees it: its class's name and its values, without its class's code."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from sweepery.tasks.base import configs, names
from sweepery.tasks.code import ownership

_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


@dataclasses.dataclass(frozen=True)
class Described:
    cls: type | None  # None for OmegaConf, whose containers have no class of the user's
    name: str
    fields: Any  # a dict; a list for OmegaConf's lists
    other: dict[str, Any]  # attributes that are no fields, such as those that `__post_init__` sets


def class_name(cls: Any) -> str | None:
    """The name of a config class, the same whether its file was run or imported. None for any other class.

    A class that is also a list, say, or that says itself how it is pickled, is more than its fields.
    """
    return None if configs.declared(cls) is None else _name(cls)


@functools.lru_cache(maxsize=256)
def _name(cls: Any) -> str | None:
    if names.is_ours(cls.__module__) or cls.__new__ is not object.__new__:
        return None
    methods = [vars(base).get(name) for base in cls.__mro__ for name in _PICKLING]
    if any(type(each) is FunctionType and ownership.is_own(each.__globals__) for each in methods):
        return None
    home = ownership.home_of(cls)
    if ownership.is_own_class(cls):
        return f"{ownership.label(home) if ownership.is_own(home) else ''}{cls.__qualname__}"
    return ownership.library_name(cls.__module__, cls.__qualname__)


def described(value: Any) -> Described | None:
    """None for what is not a config."""
    kind = type(value)
    if kind is Described:
        return value  # type: ignore[no-any-return]
    if configs.is_omegaconf(value):
        return Described(None, "OmegaConf", configs.resolved(value), {})
    if not (name := class_name(kind)):
        return None
    fields = configs.fields_of(value) or {}
    other = {key: item for key, item in attributes(value).items() if key not in fields}
    return Described(kind, name, fields, other)


def attributes(config: Any) -> dict[str, Any]:
    """What the object itself holds, and not its class. Its cached properties are left out."""
    kind = type(config)
    if configs.is_pydantic(kind):
        held = vars(config) | (config.__pydantic_extra__ or {}) | (config.__pydantic_private__ or {})
    elif dataclasses.is_dataclass(kind):
        state: Any = object.__getstate__(config)
        held = (state[0] or {}) | state[1] if type(state) is tuple else state or {}
    else:  # attrs keeps its caches in slots, or under this name
        held = {key: item for key, item in getattr(config, "__dict__", {}).items() if key != "_attrs_cached_hash"}
        slots = [name for name in configs.declared(kind) or () if hasattr(getattr(kind, name, None), "__set__")]
        held |= {name: getattr(config, name) for name in slots if hasattr(config, name)}
    return {key: item for key, item in held.items() if not is_cached(kind, key)}


def is_cached(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), functools.cached_property)


def without(value: Any, steps: Sequence[str], is_left_out: Callable[[Any], bool], *, in_omegaconf: bool = False) -> Any:
    """A value with the identity that this one has without the field at that path. Itself, if nothing is left out.

    The items of a list share its path.
    """
    if type(value) in (list, tuple):
        items = [without(item, steps, is_left_out, in_omegaconf=in_omegaconf) for item in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    config = described(value)
    if config and config.cls is None:
        content = without(config.fields, steps, is_left_out, in_omegaconf=True)
        return value if content is config.fields else dataclasses.replace(config, fields=content)
    fields = config.fields if config else value
    for key in [key for key in fields if str(key) == steps[0]] if type(fields) is dict else ():
        if len(steps) > 1:
            if (inner := without(fields[key], steps[1:], is_left_out, in_omegaconf=in_omegaconf)) is fields[key]:
                continue
            rest = fields | {key: inner}
        elif (config or in_omegaconf) and is_left_out(fields[key]):
            rest = {name: item for name, item in fields.items() if name != key}
        else:
            continue
        return dataclasses.replace(config, fields=rest) if config else rest
    return value


def holders(value: Any, steps: Sequence[str]) -> Iterator[Any]:
    """The objects at a path, in a value or its stand-in. The items of a list share its path."""
    if configs.is_omegaconf(value):
        keys = [key for key in configs.keys_of(value) if configs.resolved_item(value, key) is not configs.UNRESOLVED]
        members = {key: value[key] for key in keys}
        is_list = not isinstance(value, Mapping)
    elif is_list := type(value) in (list, tuple):
        members = dict(enumerate(value))
    else:
        members = value if isinstance(value, dict) else attributes(value) if class_name(type(value)) else {}
    if not is_list and not steps:
        yield value
        return
    for key, item in members.items():
        if is_list or str(key) == steps[0]:
            yield from holders(item, steps if is_list else steps[1:])

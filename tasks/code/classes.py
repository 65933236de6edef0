"""What defines a class, without the bookkeeping that differs between processes and versions of Python."""

import dataclasses
import enum
import functools
import inspect
import typing
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from sweepery.tasks.base import configs
from sweepery.tasks.base.annotations import annotations
from sweepery.tasks.code.ownership import is_own
from sweepery.tasks.code.reach import is_dunder

_FIELDS_OF_LIBRARIES = frozenset({"__pydantic_fields__", "__attrs_attrs__"})
_BOOKKEEPING = frozenset(
    {
        *("__module__", "__qualname__", "__doc__", "__firstlineno__", "__static_attributes__", "__match_args__"),
        *("__parameters__", "__type_params__", "__orig_bases__", "__annotate_func__", "__signature__"),
        *("_abc_impl", "_is_protocol", "_is_runtime_protocol"),
    }
)
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("name", "default", "default_factory", "init", "repr", "hash", "compare", "metadata", "kw_only")


def functions_in(attribute: Any) -> list[FunctionType]:
    """The Python functions behind a method, a property or a decorated function."""
    kind = type(attribute)
    if kind is property:
        inner = [attribute.fget, attribute.fset, attribute.fdel]
    elif kind is functools.cached_property:
        inner = [attribute.func]
    elif kind in (staticmethod, classmethod):
        inner = [attribute.__func__]
    else:
        inner = [wrapped(attribute)]
    found = [attribute] if kind is FunctionType else []
    return found + [each for item in inner if item not in (None, attribute) for each in functions_in(item)]


def wrapped(value: Any) -> Any:
    """What a decorator's result wraps, or None."""
    inner = inspect.getattr_static(value, "__wrapped__", None) if callable(value) else None
    return inner if callable(inner) and not isinstance(value, type) else None


def is_compiled_function(value: Any) -> bool:
    """Whether it is what one of numba's decorators made of a function. Its pickle holds a random id."""
    return str(type(value).__module__).startswith("numba.") and wrapped(value) is not None


def is_generated(attribute: Any) -> bool:
    """Whether attrs wrote this method. Its `__hash__` holds a number that is different in each process."""
    return type(attribute) is FunctionType and attribute.__code__.co_filename.startswith("<attrs generated")


def is_written_by_user(attribute: Any) -> bool:
    return any(
        is_own(function.__globals__)
        and not function.__code__.co_qualname.startswith("__create_fn__")
        and not str(function.__globals__.get("__name__")).startswith("namedtuple_")
        for function in functions_in(attribute)
    )


def attributes(cls: type) -> dict[str, Any]:
    """The methods and values that the user gave a class, in its body or later."""
    is_enum = issubclass(cls, enum.Enum)
    is_record = issubclass(cls, tuple) and "_fields" in vars(cls)
    found = {}
    for name, value in sorted(vars(cls).items()):
        if name in _BOOKKEEPING or type(value) in (GetSetDescriptorType, MemberDescriptorType):
            continue
        if is_written_by_user(value):
            keep = True
        elif is_enum or is_record:
            keep = not name.startswith("_") and name not in getattr(cls, "_fields" if is_record else "__members__")
        elif is_dunder(name):
            keep = type(value) in (str, int, float, bool, tuple) or (callable(value) and not functions_in(value))
        else:
            keep = True
        if keep:
            found[name] = value
    return found


def declarations(cls: type) -> list[Any]:
    """What a class declared to the library that then wrote its methods: fields, members and their options."""
    own = vars(cls)
    found: list[Any] = [own[name] for name in sorted(_FIELDS_OF_LIBRARIES & own.keys())]
    found.append([(name, _annotation(value)) for name, value in annotations(cls).items()])
    if issubclass(cls, enum.Enum):
        found.append([(name, member.value) for name, member in cls.__members__.items()])
    if issubclass(cls, tuple):
        found += [own.get("_fields"), own.get("_field_defaults")]
    if "__dataclass_fields__" in own:
        found.append([getattr(own["__dataclass_params__"], name) for name in _DATACLASS_OPTIONS])
        found += [[getattr(field, name) for name in _FIELD_OPTIONS] for field in dataclasses.fields(cls)]
    return found


def methods(cls: type) -> dict[str, Any]:
    """The attributes of a config's class, apart from the defaults of its fields."""
    fields = configs.declared(cls) or ()
    return {
        name: value
        for name, value in attributes(cls).items()
        if name not in fields and not is_generated(value) and (not is_dunder(name) or functions_in(value))
    }


def _annotation(value: Any) -> Any:
    if arguments := typing.get_args(value):
        return [_annotation(argument) for argument in arguments]
    if isinstance(value, typing.ForwardRef):
        return value.__forward_arg__
    return value if isinstance(value, type | str | int | float) else None

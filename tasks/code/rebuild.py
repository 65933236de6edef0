"""The calls that stored pickles make to rebuild code. Their names and arguments are a stored format."""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import marshal
import sys
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from sweepery.tasks.base import names
from sweepery.tasks.code.ownership import INTERACTIVE, Namespace, is_own, namespace_of, origin_of
from sweepery.tasks.errors import SweeperyError

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
LRU_CACHE: type = type(functools.cache(len))
PYTHON = "{}.{}".format(*sys.version_info)

# Stands for the submitter's `__main__` while a snapshot's pickle is loaded.
main: ContextVar[ModuleType] = ContextVar("the snapshot's main module")
# True in a runner, where a class of the same name may be another version than a parameter was made with.
in_runner = False
# The pickle of each config class as a batch last saw it, by name, while one of that batch's parameters is loaded.
latest_classes: ContextVar[Mapping[str, bytes]] = ContextVar("the batch's config classes")

_unfilled: weakref.WeakSet[type] = weakref.WeakSet()


def is_dispatcher(function: FunctionType) -> bool:
    return function.__code__.co_qualname == "singledispatch.<locals>.wrapper" and "registry" in vars(function)


def nothing(*_: object) -> None:
    """For arguments that matter only by being loaded."""


def first(value: Any, *_: object) -> Any:
    return value


def module(name: str) -> ModuleType:
    return main.get() if name == "__main__" else importlib.import_module(name)


def unlisted_module(basics: Namespace) -> ModuleType:
    made = ModuleType(str(basics.get("__name__")))
    vars(made).update(basics)
    return made


def lookup(home: ModuleType, qualname: str) -> Any:
    return functools.reduce(getattr, qualname.split("."), home)


def bind(home: ModuleType, name: str, value: Any) -> None:
    vars(home)[name] = value


def set_attribute(cls: type, name: str, value: Any) -> None:
    with contextlib.suppress(AttributeError, TypeError):  # a class that refuses this refused it to the submitter too
        setattr(cls, name, value)


def members(holder: Any) -> dict[Any, Any]:
    """What a dict, a list or an object holds."""
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder))
    return holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})


def member(holder: Any, key: Any) -> Any:
    return members(holder).get(key)


def set_members(holder: Any, keys: list[Any], sent: dict[Any, Any]) -> None:
    """Gives it just these keys. Those that were not `sent` keep what the import made."""
    held = members(holder)
    wanted = {key: sent[key] if key in sent else held[key] for key in keys if key in sent or key in held}
    if isinstance(holder, list):
        holder[:] = wanted.values()
    else:
        held.clear()
        for key, value in wanted.items():  # `update` would add, on a Counter
            held[key] = value


def code(python: str, magic: bytes, data: bytes) -> CodeType:
    if magic != importlib.util.MAGIC_NUMBER:  # running it would crash the interpreter
        raise SweeperyError(
            f"This code was stored by Python {python}, and {sys.executable} is Python {PYTHON}. "
            f"Use Python {python} here, or submit the sweep again with Python {PYTHON}."
        )
    loaded: CodeType = marshal.loads(data)
    return loaded


def cell(_number: int) -> CellType:
    return CellType()


def function(body: CodeType, home: ModuleType, closure: tuple[CellType, ...]) -> FunctionType:
    vars(home).setdefault("__builtins__", builtins)  # C code that imports looks for it in its caller's globals
    return FunctionType(body, vars(home), None, None, closure)


def set_attributes(target: Any, attributes: Namespace) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def cached(inner: Callable[..., Any], maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(inner)


def dispatcher(default: Callable[..., Any]) -> Any:
    return functools.singledispatch(default)


def register(target: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, implementation in registry.items():
        target.register(kind, implementation)


def empty_class(key: str, place: tuple[str, str] | None, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    """The class that this process has for `key`, or under the same name in the same file, or else a new one."""
    from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID

    known: type | None = _DYNAMIC_CLASS_TRACKER_BY_ID.get(key)
    if place and not in_runner and main.get(None) is None:
        known = _class_at(*place) or known
    if known is None:
        _unfilled.add(known := make(*arguments))
    return known


def fill_class(cls: type, state: tuple[Callable[..., Any], Any]) -> None:
    """Leaves alone a class that was already here, whose methods must keep their own globals."""
    if cls in _unfilled:
        _unfilled.discard(cls)
        state[0](cls, state[1])


def config_class(name: str, pickled: bytes) -> Any:
    return names.loads(latest_classes.get({}).get(name, pickled))


def set_fields(config: Any, values: Namespace) -> None:
    for name, value in values.items():
        with contextlib.suppress(AttributeError):  # a class with slots that has lost this field
            object.__setattr__(config, name, value)


def _class_at(origin: str, qualname: str) -> type | None:
    candidates = [sys.modules.get("__main__"), *(() if origin == INTERACTIVE else list(sys.modules.values()))]
    for candidate in candidates:
        namespace = namespace_of(candidate)
        if candidate and qualname.partition(".")[0] in namespace and is_own(namespace):
            with contextlib.suppress(AttributeError):
                if origin_of(namespace) == origin and isinstance(found := lookup(candidate, qualname), type):
                    return found
    return None

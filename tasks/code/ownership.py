"""Which code is the user's own, and what it is called."""

import functools
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from sweepery.tasks.base import names

INTERACTIVE = "interactive"

Namespace = dict[str, Any]

_NEVER_OWN = frozenset({"sweepery", "sitecustomize", "usercustomize"})
# Found now: a runner asks from its audit hook, which may be called while sysconfig loads its own data.
_STANDARD = Path(os.path.realpath(sysconfig.get_path("stdlib")))
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_normal: Callable[[str], str] = functools.cache(os.path.normpath)  # each submission asks about every module


@functools.cache
def is_standard_path(path: str) -> bool:
    real = Path(os.path.realpath(path))
    if real == _STANDARD.with_name("python{}{}.zip".format(*sys.version_info)):
        return True
    return real.is_relative_to(_STANDARD) and _INSTALLED.isdisjoint(real.parts)


@functools.cache
def is_own_path(path: str) -> bool:
    return _INSTALLED.isdisjoint(Path(path).parts) and not is_standard_path(path)


def namespace_of(module: object) -> Namespace:
    """A module's variables, read without waking a lazily loaded module."""
    return object.__getattribute__(module, "__dict__") if is_module(module) else {}


def is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)  # isinstance would ask a proxy for its __class__


def file_of(namespace: Mapping[str, Any]) -> str | None:
    path = namespace.get("__file__")
    if not isinstance(path, str) or path.startswith("<"):
        return None
    return _normal(path) if path.startswith("/") else os.path.abspath(path)


def is_own(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the variables of one of the user's modules, scripts or notebooks, compiled or not."""
    name = str(namespace.get("__name__"))
    package, _, rest = name.partition(".")
    if name == "__main__":
        return True
    if package in _NEVER_OWN:
        return False
    if path := file_of(namespace):
        return is_own_path(path)
    if folders := namespace.get("__path__"):
        return any(is_own_path(folder) for folder in folders)
    if rest and package in sys.modules:
        return is_own(namespace_of(sys.modules[package]))
    return namespace.get("__spec__") is None and package not in sys.stdlib_module_names


def is_compiled(namespace: Mapping[str, Any]) -> bool:
    return (file_of(namespace) or "").endswith((".so", ".pyd"))


def is_own_python(namespace: Mapping[str, Any]) -> bool:
    return is_own(namespace) and not is_compiled(namespace)


def home_of(thing: object) -> Namespace:
    """The variables of the module that a class or function says it is from. Empty if that is not loaded."""
    name = getattr(thing, "__module__", None)
    return namespace_of(sys.modules.get(name)) if isinstance(name, str) else {}


def is_named(thing: Any) -> bool:
    """Whether the module and the name of a class or function lead back to it."""
    first, *rest = getattr(thing, "__qualname__", "").split(".")
    found = home_of(thing).get(first)
    for name in rest:
        found = getattr(found, name, None)
    return found is thing


def is_own_class(cls: type) -> bool:
    home = home_of(cls)
    if home and is_own(home):
        return not is_compiled(home)
    if is_named(cls) or not cls.__flags__ & 1 << 9:  # not a heap type, so written in C
        return False
    # What `exec`, `make_dataclass` or `type()` made claims to come from "builtins", "types" or "abc".
    return (
        not home
        or (cls.__module__ in ("builtins", "types", "abc") and "__weakref__" in dir(cls))
        or any(type(item) is FunctionType and is_own(item.__globals__) for item in vars(cls).values())
    )


def label(namespace: Mapping[str, Any]) -> str:
    """A prefix such as "sim." that is the same whether the file was run, imported or loaded. Empty with no file."""
    if not (path := file_of(namespace)):
        return ""
    file = Path(path)
    words = [] if file.stem == "__init__" else [file.stem]
    for folder in file.parents:
        if not (folder / "__init__.py").exists():
            break
        words.insert(0, folder.name)
    return ".".join(words) + "."


def library_name(module: str, qualname: str) -> str:
    """The name by which a library's function or class counts. Private modules are left out, as releases move them."""
    package, *rest = names.hashed_module(module, qualname).split(".")
    return ".".join([package, *(word for word in rest if not word.startswith("_")), qualname])


def origin_of(namespace: Mapping[str, Any]) -> str:
    if namespace and not is_own(namespace):
        return str(namespace.get("__name__"))
    path = file_of(namespace)
    return os.path.realpath(path) if path else INTERACTIVE


def origin(function: Any) -> str:
    """The real path of the file that a function comes from, a library's module name, or "interactive"."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return origin(function.func)
    if inspect.ismethod(function):
        return origin(function.__func__)
    if isinstance(function, FunctionType):
        return origin_of(function.__globals__)
    return origin_of(home_of(function) or home_of(type(function)))


class Singletons:
    """Finds objects that a library keeps in a variable, such as `scipy.stats.norm` or the generator behind `random`.

    Their state belongs to the process, so they count and travel by name.
    """

    def __init__(self) -> None:
        self._by_module: dict[str, dict[int, tuple[str, Any]]] = {}

    def find(self, value: object) -> tuple[str, str] | None:
        for stream in ("stdin", "stdout", "stderr"):
            if value is getattr(sys, stream):
                return "sys", stream
        module = str(type(value).__module__)
        while module and module != "builtins":
            if module not in self._by_module:
                namespace = namespace_of(sys.modules.get(module))
                items = [] if is_own(namespace) else sorted(namespace.items(), reverse=True)
                self._by_module[module] = {id(item): (name, item) for name, item in items}
            if found := self._by_module[module].get(id(value)):
                return module, found[0]
            module = module.rpartition(".")[0]
        return None


def add_to_path(folders: list[str]) -> list[str]:
    """Make folders importable ahead of installed packages, but behind the standard library, which Sweepery needs."""
    added = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    place = max((i + 1 for i, entry in enumerate(sys.path) if entry and is_standard_path(entry)), default=0)
    sys.path[place:place] = added
    return added

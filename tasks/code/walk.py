"""The walk over everything of the user's that some objects reach, which gives each part a name and a hash."""

import argparse
import collections
import copyreg
import functools
import hashlib
import logging
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, SimpleNamespace
from typing import Any

from sweepery.tasks.base import names
from sweepery.tasks.base.places import pretended
from sweepery.tasks.code import bytecode, caches, canonical, classes, config_identity, ownership, sources
from sweepery.tasks.code.bytecode import checksum
from sweepery.tasks.code.libraries import content, generators
from sweepery.tasks.code.moving import moved
from sweepery.tasks.code.ownership import Namespace, is_module, is_own, label, namespace_of
from sweepery.tasks.code.reach import Variable, cells, everything, is_dunder, own_spec, reach
from sweepery.tasks.code.rebuild import LRU_CACHE, SCALARS, is_dispatcher
from sweepery.tasks.code.snapshot import imported_by
from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError

_WITHOUT_EFFECT = (
    *(logging.Logger, logging.LoggerAdapter, logging.Handler),
    *(type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.local),
)
_SAYS_WHERE_IT_RUNS = frozenset({"__name__", "__file__", "__package__", "__spec__", "__loader__", "__builtins__"})
# Our objects that hold a connection, with the attributes that count of each. Format 1 counted their whole insides.
_HANDLES = {"AsyncResult": ("id",), "Executor": (), "Point": ("id",), "Program": ("_command", "_given")}

HOLDS_HANDLE = "+"  # begins the hash of a part that cannot be compared with what version 0.1.0 stored for it
METHODS = "the methods of "  # begins the name of the part for a config's class


class Walk:
    """Functions, classes and globals are parts. A reference to one is hashed as its name, which also ends cycles."""

    def __init__(self, format: int = canonical.FORMAT, *, hashes_data: bool = True) -> None:
        self._format = format
        self._hashes_data = hashes_data
        self._rules = canonical.Rules(lambda obj: bytes.fromhex(checksum(self.value(obj))), format, False)
        self._move = pretended()
        self._is_moved = bool(self._move)
        self.parts: dict[str, str] = {}
        self.found: list[Any] = []  # the user's functions and classes
        self.files: set[str] = set()  # the marked input files that they hold
        self.variables: list[Variable] = []  # the globals that they read
        self._names: dict[object, str] = {}
        self._taken: collections.Counter[str] = collections.Counter()
        self._code: collections.deque[tuple[str, Callable[[], str]]] = collections.deque()
        self._data: collections.deque[tuple[str, Callable[[], str]]] = collections.deque()
        self._known: dict[int, tuple[str, Any]] = {}  # holds each object, so that its id is not used again
        self._open: dict[int, int] = {}
        self._opaque = 0  # how many objects that cannot be pickled have been met
        self._handles = 0
        self._singletons = ownership.Singletons()

    def finish(self) -> dict[str, str]:
        while queue := self._code or self._data:  # code first: it tells which of the data are caches
            name, compute = queue.popleft()
            try:
                self.add(name, compute)
            except RecursionError:
                raise InputError(f"The {name} is nested too deeply to be sent. Build it in the function.") from None
        return self.parts

    def add(self, name: str, compute: Callable[[], str]) -> None:
        handles, text = self._handles, compute()
        self.parts[name] = text if handles == self._handles else HOLDS_HANDLE + text

    def _digest(self, value: Any) -> bytes:
        return canonical.digest(value, self._rules) if self._hashes_data else b""

    def methods(self, cls: type) -> str:
        """What is code of a config's class. Its fields and their defaults are not: each point has its own values."""
        bases = [
            self.value(classes.methods(base) if config_identity.class_name(base) else base)
            for base in cls.__mro__
            if ownership.is_own_class(base)
        ]
        return checksum(bases)

    def _part(self, key: object, name: str, compute: Callable[[], str]) -> str:
        if key not in self._names:
            self._taken[name] += 1
            self._names[key] = name if self._taken[name] == 1 else f"{name} ({self._taken[name]})"
            (self._data if name.startswith("global") else self._code).append((self._names[key], compute))
        return self._names[key]

    def value(self, value: Any) -> str:
        if self._is_moved:
            value = moved(value, self._move)
        kind = type(value)
        if kind in SCALARS:
            return ascii(value) if kind in (bool, float, type(None)) else self._digest(value).hex()
        if id(value) in self._known:
            return self._known[id(value)][0]
        if id(value) in self._open:
            return f"cycle {len(self._open) - self._open[id(value)]}"
        self._open[id(value)] = len(self._open)
        opaque = self._opaque
        try:
            text = self._value(value)
        finally:
            del self._open[id(value)]
        if opaque == self._opaque:
            self._known[id(value)] = text, value
        return text

    def _each(self, values: Iterable[Any]) -> str:
        items = [moved(each, self._move) for each in values] if self._is_moved else list(values)
        if len(items) > 16 and SCALARS.issuperset(map(type, items)):
            return self._digest(items).hex()
        return checksum([self.value(item) for item in items])

    def _value(self, value: Any) -> str:
        kind = type(value)
        if kind is File:
            self.files.add(str(value))
        if kind in (list, tuple):
            return checksum(kind.__name__, self._each(value))
        if kind in (dict, MappingProxyType):
            return checksum("dict", self._each(value), self._each(value.values()))
        if kind in (set, frozenset):
            return checksum("set", sorted(self.value(item) for item in sorted(value, key=_place)))
        if hasattr(kind, "_sweepery_parts"):
            return self.value(dict(sorted(value._sweepery_parts().items())))
        if is_module(value):
            return self._module(namespace_of(value))
        if generators.global_place(value) and self._singletons.find(value):  # by its name, as in format 1
            return self._object(value)
        if self._format >= 2 and (parts := content.content(value)) is not None:
            return self._each(parts)
        if issubclass(kind, type):
            if not ownership.is_own_class(value):
                return self._library(ownership.home_of(value), value.__qualname__)
            self.found.append(value)
            name = f"class {label(ownership.home_of(value))}{value.__qualname__}"
            return self._part(id(value), name, lambda: self._class(value))
        if kind is FunctionType:
            if not is_own(value.__globals__):
                return self._library_function(value)
            self.found.append(value)
            name = f"function {label(value.__globals__)}{value.__code__.co_qualname}"
            return self._part(id(value), name, lambda: self._function(value))
        return self._object(value)

    def _library(self, home: Namespace, name: str) -> str:
        if is_own(home) and ownership.is_compiled(home):
            return checksum(self._module(home), name)
        return ownership.library_name(str(home.get("__name__")), name)

    def _library_function(self, function: FunctionType) -> str:
        if is_dispatcher(function):
            return self.value(vars(function)["registry"])
        inner = classes.wrapped(function)
        if ownership.is_named(function) and not is_own(ownership.home_of(function)):
            return self._library(ownership.home_of(function), function.__qualname__)
        name = self._library(function.__globals__, function.__code__.co_qualname)
        return checksum(name, self._each([inner, cells(function), function.__defaults__, function.__kwdefaults__]))

    def _module(self, namespace: Namespace) -> str:
        if not is_own(namespace):
            return f"module {namespace.get('__name__')}"
        if ownership.is_compiled(namespace):
            return self._part(id(namespace), f"extension {namespace['__name__']}", lambda: _file(namespace["__file__"]))
        name = f"module {label(namespace)[:-1] or namespace.get('__name__')}"
        return self._part(
            id(namespace), name, lambda: checksum([(each.name, self._variable(each)) for each in everything(namespace)])
        )

    def _unopened(self, module: str) -> str:
        def compute() -> str:
            spec = own_spec(module)
            if not (spec and spec.origin):
                return checksum()
            if not (spec.origin.endswith(".py") and (source := sources.on_disk(spec.origin))):
                return _file(spec.origin)
            return checksum(source.meaning, [self._unopened(name) for name in imported_by(spec, source)])

        return self._part(module, f"module {module}", compute)

    def _variable(self, variable: Variable) -> str:
        namespace, name, value = variable
        if name in _SAYS_WHERE_IT_RUNS:
            return name
        self.variables.append(variable)
        if not namespace or is_module(value) or type(value) is FunctionType or issubclass(type(value), type):
            return self.value(value)
        if hasattr(type(value), "_sweepery_parts") or type(value) is LRU_CACHE:
            return self.value(value)

        def compute() -> str:
            opaque, text = self._opaque, self.value(value)
            if opaque != self._opaque and (source := sources.on_disk(ownership.file_of(namespace) or "")):
                return checksum(text, sources.outline(source.setting(name)))  # what will make it again in a runner
            return checksum(text)

        return self._part((id(namespace), name), f"global {label(namespace)}{name}", compute)

    def _function(self, function: FunctionType) -> str:
        code, reached = function.__code__, reach(function)
        closure = {name: value for name, value in cells(function).items() if not is_module(value)}
        last_first = reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ())
        defaults = dict(zip(*last_first, strict=False)) | (function.__kwdefaults__ or {})
        variables = reached.possible | reached.variables
        if located := sources.locate(code):
            source, node = located
            # Decorators count by what they made of the function: `@app.task(cores=4)` is not code.
            body = {name: value for name, value in sources.outline(node)[1].items() if name != "decorator_list"}
            text = checksum(type(node).__name__, body)
            for name, value in ({name: each.value for name, each in variables.items()} | closure | defaults).items():
                if made := caches.making(source, node, name, value):
                    self._known[id(value)] = made, value
        else:
            text = bytecode.behaviour(code)
        chains = bytecode.uses(code).globals
        read = [
            (expression, self._variable(each))
            for expression, variable in sorted(variables.items())
            for each in _narrowed(variable, set() if reached.possible else chains.get(expression, set()))
        ]
        state = {name: value for name, value in vars(function).items() if not is_dunder(name)}
        unopened = [self._unopened(name) for name in sorted(reached.unopened)]
        return checksum(text, read, unopened, self._each([closure, defaults, state]))

    def _class(self, cls: type) -> str:
        attributes = classes.attributes(cls)
        if self._format >= 2 and classes.is_generated(attributes.get("__hash__")):
            del attributes["__hash__"]
        return self._each([type(cls), cls.__bases__, attributes, classes.declarations(cls)])

    def _object(self, value: Any) -> str:
        kind = type(value)
        if issubclass(kind, _WITHOUT_EFFECT):
            return "without effect"
        if names.is_ours(kind.__module__) and kind.__name__ in _HANDLES:
            self._opaque, self._handles = self._opaque + 1, self._handles + 1
            return checksum(kind.__name__, self._each(getattr(value, name) for name in _HANDLES[kind.__name__]))
        if kind is canonical.Digest and value.configs:  # in a space; format 1 gave configs other digests
            self._opaque, self._handles = self._opaque + 1, self._handles + 1
        if place := self._singletons.find(value):
            return self._library({"__name__": place[0]}, place[1])
        if kind is CodeType:
            return bytecode.behaviour(value)
        if kind is LRU_CACHE:
            return self.value(value.__wrapped__)
        if kind is BuiltinFunctionType and (value.__self__ is None or is_module(value.__self__)):
            return self._library(ownership.home_of(value), value.__qualname__)
        if (held := _content(value)) is not None:
            return checksum(self.value(kind), self._each(held))
        try:
            if type(value).__module__.partition(".")[0] == "pandas" or _is_plain_array(value):
                return self._digest(value).hex()
            reducer = copyreg.dispatch_table.get(kind)
            by_name = content.member(value) if self._format >= 2 else None
            reduced = by_name or (reducer(value) if reducer else value.__reduce_ex__(4))
        except RecursionError:
            raise
        except Exception:
            self._opaque += 1
            state = getattr(value, "__dict__", None) if ownership.is_own_class(kind) else None
            return checksum("opaque", self._each([kind, state]))
        if isinstance(reduced, str):
            return self._library(ownership.home_of(value) or ownership.home_of(kind), reduced)
        maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if self._format >= 2:
            state = content.without_caches(kind, state)
        if type(state) is dict and all(type(name) is str for name in state):
            cached = functools.cached_property
            state = {key: state[key] for key in sorted(state) if type(getattr(kind, key, None)) is not cached}
        if issubclass(kind, set | frozenset):
            arguments = (frozenset(value),)
        return self._each([kind, maker, arguments, state, list(items or ()), list(pairs or ())])


def definitions(value: Any) -> list[Any]:
    """The user's functions and classes that a value holds directly."""
    walk = Walk(hashes_data=False)
    walk.value(value)
    return walk.found


def _content(value: Any) -> list[Any] | None:
    """What counts of an object that cannot be pickled, or whose pickle differs from one process to the next."""
    kind = type(value)
    library = str(kind.__module__).partition(".")[0]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind in (property, functools.cached_property, staticmethod, classmethod):
        if kind is property:
            return [value.fget, value.fset, value.fdel]
        return [value.func if kind is functools.cached_property else value.__func__]
    if issubclass(kind, functools.partial):
        return [value.func, value.args, dict(sorted(value.keywords.items()))]
    if kind is weakref.ref:
        return [value()]
    if kind is memoryview:
        return [value.format, value.shape, value.tobytes()]
    if library == "pathlib":
        return [str(value)]
    if library == "ctypes" and "_handle" in getattr(value, "__dict__", ()):
        return [value._name, _file(value._name or "")]
    if (numpy := sys.modules.get("numpy")) and kind is numpy.ndarray and value.dtype.hasobject:
        return [value.shape, value.tolist()]
    if (inner := classes.wrapped(value)) is not None and not ownership.is_own_class(kind):  # numba.njit and the like
        state = getattr(value, "__dict__", {})
        options = {key: state[key] for key in sorted(state) if key[0] != "_" and type(state[key]) in (str, int, bool)}
        return [inner, options, _decorators(inner)]
    return None


def _decorators(function: Any) -> str:
    located = sources.locate(function.__code__) if type(function) is FunctionType else None
    nodes = getattr(located[1], "decorator_list", []) if located else []
    return checksum([sources.outline(node) for node in nodes if not sources.makes_task(node)])


def _is_plain_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and (type(value) in (numpy.ndarray, numpy.memmap) or isinstance(value, numpy.generic))


def _narrowed(variable: Variable, chains: set[bytecode.Chain]) -> list[Variable]:
    """Of a script's parsed arguments, only those that are read: the others may be axes, or a number of workers."""
    namespace, name, value = variable
    if type(value) in (argparse.Namespace, SimpleNamespace) and chains:
        keys = {chain[0] if chain else "" for chain in chains}
        if keys <= vars(value).keys():
            return [Variable(namespace, f"{name}.{key}", vars(value)[key]) for key in sorted(keys)]
    return [variable]


def _place(item: object) -> tuple[str, int]:
    """Orders a set's functions, so that those of one name are numbered alike in every process."""
    return (item.__qualname__, item.__code__.co_firstlineno) if type(item) is FunctionType else ("", 0)


def _file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return checksum()

"""One step from a function, class or module to what it can reach. Fingerprints and snapshots both take these steps."""

import contextlib
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from sweepery.tasks.code import bytecode
from sweepery.tasks.code.bytecode import Chain
from sweepery.tasks.code.ownership import (
    Namespace,
    file_of,
    home_of,
    is_module,
    is_named,
    is_own,
    is_own_class,
    is_own_python,
    label,
    namespace_of,
)
from sweepery.tasks.code.sources import absolute, lineage, on_disk

_LOOKS_UP_BY_TEXT = frozenset({"globals", "eval", "exec"})
_IMPORTS_BY_TEXT = frozenset({"import_module", "__import__"})
_OF_IPYTHON = frozenset({"In", "Out", "exit", "quit", "get_ipython", "open"})

_trial: ContextVar[set[str] | None] = ContextVar("modules imported on trial", default=None)


class Variable(NamedTuple):
    namespace: Namespace
    name: str
    value: Any


@dataclass
class Reach:
    """What a function reads from outside itself."""

    # Globals, and attributes of the user's modules, by the expression that reads them. Modules count as a whole.
    variables: dict[str, Variable] = field(default_factory=dict)
    # Variables that hold a module of which only named attributes are read.
    passages: dict[str, Variable] = field(default_factory=dict)
    # Variables that are reached only because the function looks names up by text.
    possible: dict[str, Variable] = field(default_factory=dict)
    # Modules that are imported in the body, or must be for an expression such as `scipy.linalg.solve` to work.
    modules: dict[str, ModuleType] = field(default_factory=dict)
    # Names of the user's modules that count by their source, as there is nothing in memory to look at.
    unopened: set[str] = field(default_factory=set)

    def follow(self, text: str, variable: Variable, chain: Chain) -> None:
        inner = namespace_of(variable.value)
        if chain and chain[0] in inner and is_own_python(inner):
            self.passages[text] = variable
            self.follow(f"{text}.{chain[0]}", Variable(inner, chain[0], inner[chain[0]]), chain[1:])
            return
        self.variables[text] = variable
        for name in chain:
            submodule: Any = inner.get(name)
            if not (inner := namespace_of(submodule)):
                break
            if sys.modules.get(inner["__name__"]) is submodule:
                self.modules[inner["__name__"]] = sys.modules[inner["__name__"]]


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def cells(function: FunctionType) -> dict[str, Any]:
    """The closure's variables that have a value."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def everything(namespace: Namespace) -> list[Variable]:
    """The variables of a module that is used as a whole."""
    in_ipython = "get_ipython" in namespace and "In" in namespace
    return [
        Variable(namespace, name, value)
        for name, value in sorted(namespace.items())
        if (name.isidentifier() and not is_dunder(name)) or name == "__getattr__"
        if not (in_ipython and (name in _OF_IPYTHON or name.startswith("_i") or not name.strip("_0123456789odh")))
    ]


def reach(function: FunctionType) -> Reach:
    """For one of the user's functions, within `trial_imports`. Closure variables have an empty namespace."""
    found, namespace, uses = Reach(), function.__globals__, bytecode.uses(function.__code__)
    for name, chains in sorted(uses.globals.items()):
        for chain in sorted(chains) if name in namespace else ():
            found.follow(name, Variable(namespace, name, namespace[name]), chain)
    for name, value in cells(function).items():
        for chain in sorted(uses.locals.get(name, ())) if is_module(value) else ():
            found.follow(name, Variable({}, name, value), chain)
    package = str(namespace.get("__package__") or "")
    for each in uses.imports:
        if target := absolute(each.module, each.level, package):
            chains = uses.locals.get(each.variable, set()) | uses.globals.get(each.variable, set())
            _follow_import(found, target, each, chains)
            if {"sys", "path"} <= uses.names and not _spec(lineage(target)[0]):
                found.variables[f"import {target}"] = Variable({}, target, _off_the_path(target, uses, namespace))
    _follow_lookups(found, namespace, uses)
    return found


def _follow_lookups(found: Reach, namespace: Namespace, uses: bytecode.Uses) -> None:
    """The ways to a value that do not name it in the code."""
    is_own_module = "modules" in uses.names and "__name__" in uses.globals  # sys.modules[__name__]
    if is_own_module or _LOOKS_UP_BY_TEXT & (uses.globals.keys() - namespace.keys()):
        found.possible = {variable.name: variable for variable in everything(namespace)}
    if uses.names & {"query", "eval"}:  # pandas: frame.query("a < @LIMIT")
        for name in sorted({name for text in uses.texts for name in re.findall(r"@(\w+)", text)} & namespace.keys()):
            found.follow(name, Variable(namespace, name, namespace[name]), ())
    if "__subclasses__" in uses.names:
        family = [each for each in namespace.values() if isinstance(each, type) and is_own_class(each)]
        for cls in family:
            children: list[type] = type.__subclasses__(cls)
            family += [each for each in children if each not in family and is_own_class(each)]
            name = f"class {label(home_of(cls))}{cls.__qualname__}"
            if is_named(cls):  # not one that a notebook cell has replaced
                found.possible[name] = Variable(home_of(cls), cls.__qualname__, cls)
    for function, name in sorted(uses.sole_arguments):
        is_name = function in _IMPORTS_BY_TEXT and all(word.isidentifier() for word in name.split("."))
        if is_name and own_spec(name) and (module := _import(name)):
            found.variables[f"import {name} by text"] = Variable({}, name, module)
    if _IMPORTS_BY_TEXT & uses.names:
        package = str(namespace.get("__package__") or "")
        for text in uses.texts:
            name = (package + text if text.startswith(".") else text).partition("{")[0].partition("%")[0]
            found.unopened.update(_with_submodules(name.rstrip(".")))
            found.unopened.update(_with_submodules(name.rpartition(".")[0]))


def _off_the_path(module: str, uses: bytecode.Uses, namespace: Namespace) -> str:
    """The meaning of a module that the function can import only once it has added a folder to `sys.path`."""
    here = os.path.dirname(file_of(namespace) or "")
    for text in sorted(uses.texts):
        for folder in (text, os.path.join(here, text.lstrip("/"))):
            path = os.path.join(folder, *module.split("."))
            for file in filter(os.path.isfile, (f"{path}.py", f"{path}/__init__.py")):
                if source := on_disk(file):
                    return source.meaning
    return module


def _follow_import(found: Reach, target: str, statement: bytecode.Import, chains: set[Chain]) -> None:
    if not own_spec(lineage(target)[0]) and not own_spec(target):
        found.variables[f"import {target}"] = Variable({}, target, target)
        return
    names = [target]
    if statement.is_from and own_spec(submodule := f"{target}.{statement.attributes[0]}"):
        names.append(submodule)
    for name in names:
        if (module := _import(name)) is None:
            found.unopened.update(names)
            return
        found.modules[name] = module
    start = target if statement.is_from else lineage(target)[0]
    for chain in sorted(chains or {()}) if chains or statement.is_from else ():
        found.follow(f"import {start}", Variable({}, start, _import(start)), statement.attributes + chain)


def _with_submodules(name: str) -> Iterator[str]:
    if all(word.isidentifier() for word in name.split(".")) and (spec := own_spec(name)):
        yield name
        for each in pkgutil.iter_modules(list(spec.submodule_search_locations or ())):
            yield from _with_submodules(f"{name}.{each.name}")


def own_spec(name: str) -> ModuleSpec | None:
    """Where the user's module of this name is, found without running anything. None if it is not the user's."""
    spec = _spec(name)
    if spec is None or not (spec.origin or spec.submodule_search_locations or name in sys.modules):
        return None
    file = spec.origin if spec.has_location else None
    described = {"__name__": name, "__file__": file, "__path__": spec.submodule_search_locations, "__spec__": spec}
    return spec if is_own(namespace_of(sys.modules.get(name)) or described) else None


def _spec(name: str) -> ModuleSpec | None:
    if namespace := namespace_of(sys.modules.get(name)):
        spec = ModuleSpec(name, None, origin=file_of(namespace))
        spec.has_location = spec.origin is not None
        spec.submodule_search_locations = list(namespace["__path__"]) if "__path__" in namespace else None
        return spec
    parent, _, last = name.rpartition(".")
    if not parent:
        finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
        return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
    above = own_spec(parent)
    for folder in (above and above.submodule_search_locations) or ():
        # By its last name alone: Python's finder wants the parent of a namespace package to be imported.
        if (finder := pkgutil.get_importer(folder)) and (found := finder.find_spec(last)):
            found.name = name
            return found
    return None


def is_on_trial(name: str) -> bool:
    """Whether the module was imported just now, by `reach`."""
    return name in (_trial.get() or ())


def is_main_script(path: str | None) -> bool:
    script = file_of(namespace_of(sys.modules.get("__main__")))
    return bool(path and script and os.path.realpath(path) == os.path.realpath(script))


def _import(name: str) -> ModuleType | None:
    if name in sys.modules:
        return sys.modules[name]
    if (spec := own_spec(name)) and is_main_script(spec.origin):
        return sys.modules["__main__"]
    imported, before, was_off = _trial.get(), set(sys.modules), sys.dont_write_bytecode
    assert imported is not None
    sys.dont_write_bytecode = True  # cached bytecode would miss an edit that keeps the file's size and second
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for the table
            return importlib.import_module(name)
    except (Exception, SystemExit):  # it may need a GPU or a library that only the workers have
        return None
    finally:
        sys.dont_write_bytecode = was_off
        imported.update(sys.modules.keys() - before)


@contextlib.contextmanager
def trial_imports() -> Iterator[None]:
    """Lets `reach` import what functions import in their bodies, and forgets the user's modules among that afterwards.

    Were they kept, a session would go on with an old version of a module that the user never imported.
    """
    if _trial.get() is not None:
        yield
        return
    imported: set[str] = set()
    token = _trial.set(imported)
    try:
        yield
    finally:
        _trial.reset(token)
        for name in [name for name in imported if is_own_python(namespace_of(sys.modules.get(name)))]:
            module = sys.modules.pop(name, None)
            parent, _, last = name.rpartition(".")
            if module and (above := namespace_of(sys.modules.get(parent))).get(last) is module:
                del above[last]

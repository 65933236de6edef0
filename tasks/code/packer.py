"""The pickle of a snapshot: objects, with every variable of the user's that their code reaches."""

import argparse
import ast
import io
import pickle
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

from sweepery.tasks.base.annotations import annotations
from sweepery.tasks.base.blobs import BlobSink
from sweepery.tasks.code import classes, ownership, rebuild
from sweepery.tasks.code.ownership import Namespace, home_of, is_module, is_own, is_own_python, label, namespace_of
from sweepery.tasks.code.pickling import Call, Pickler
from sweepery.tasks.code.reach import Variable, cells, everything, is_dunder, reach
from sweepery.tasks.code.rebuild import SCALARS
from sweepery.tasks.code.snapshot import Snapshot, registered_name
from sweepery.tasks.code.walk import definitions
from sweepery.tasks.errors import InputError, SweeperyError

LARGE_BYTES = 64 * 1024
LARGE_ITEMS = 4096

_MAX_DEPTH = 12
_PAUSE = (None, None)  # pickle reads one item ahead: after these, all before them is written
_BASICS = ("__name__", "__file__", "__package__")
_SLOTS = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")


class _Base(Pickler):
    def __init__(self, file: Any, buffer_callback: Any) -> None:
        super().__init__(file, 5, buffer_callback)
        self._singletons = ownership.Singletons()

    def is_importable(self, obj: Any) -> bool:
        return ownership.is_named(obj) and not is_own_python(home_of(obj))

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind.__module__ == "ctypes" and "_handle" in getattr(obj, "__dict__", ()):
            raise pickle.PicklingError("a loaded library belongs to one process")
        if not hasattr(kind, "_sweepery_parts") and (place := self._singletons.find(obj)):
            return rebuild.lookup, (Call(rebuild.module, place[0]), place[1])
        return super().reducer_override(obj)


class _Probe(_Base):
    """Tries whether one value can be pickled, leaving aside the globals of its functions."""

    def __init__(self) -> None:
        super().__init__(self, lambda _: False)

    def write(self, data: bytes) -> None:
        """The pickle itself is not wanted."""

    def reducer_override(self, obj: Any) -> Any:
        if obj is not list and (is_module(obj) or issubclass(type(obj), type)):
            return list, ()
        if type(obj) is FunctionType and not rebuild.is_dispatcher(obj):
            held = [] if self.is_importable(obj) else [cells(obj), obj.__defaults__, obj.__kwdefaults__, vars(obj)]
            return list, (), None, iter(held)
        return super().reducer_override(obj)


class Packer(_Base):
    """The user's functions all go by value, and are rebuilt inside the module that they came from."""

    def __init__(self, sink: BlobSink, snapshot: Snapshot) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, self._keep_inline)
        self.buffers: list[str] = []  # blobs, in the order in which loading asks for them
        self.constants: list[str] = []  # blobs
        self.used: set[str] = set()  # modules
        self.wanted: set[str] = set()
        self.codes: list[CodeType] = []
        self._sink = sink
        self._snapshot = snapshot
        self._stand_ins: dict[int, tuple[Any, Any]] = {}  # holds each object, so that its id is not used again
        self._problems: dict[int, tuple[Exception | None, Any]] = {}
        self._bound: set[tuple[int, str]] = set()
        self._needed: list[tuple[str, Any, Namespace]] = []
        self._defined: dict[int, Any] = {}
        self._restored: dict[int, Any] = {}
        self._deferred: list[Iterator[Any]] = []
        self._depth = 0
        self._imported: dict[int, Variable] | None = None

    def pack(self, objects: dict[str, Any], also: list[Any]) -> None:
        self._needed += [(f"the {name}", value, {}) for name, value in objects.items()]
        try:
            self.dump([objects, _Steps(self._definitions_in(also)), _Steps(self._deferred_steps())])
        except (SweeperyError, MemoryError):
            raise
        except Exception as error:
            for what, value, namespace in reversed(self._needed):  # the innermost first
                if problem := self._problem(value):
                    raise self._refusal(what, value, namespace, problem) from None
            if isinstance(error, OSError):
                raise
            raise InputError(f"The function cannot be pickled, so it cannot be sent to workers: {error}") from None

    def is_made_by_import(self, obj: Any) -> bool:
        return self._is_imported(home_of(obj))

    def _deferred_steps(self) -> Iterator[Any]:
        while self._deferred:
            yield from self._deferred.pop()
            yield from _PAUSE

    def _nest(self, steps: Iterator[Any]) -> Iterator[Any]:
        """Steps go in place, as loading an object may run its code, until a long chain of calls would overflow."""
        if self._depth >= _MAX_DEPTH:
            self._deferred.append(steps)
            return
        self._depth += 1
        yield from steps
        yield from _PAUSE
        self._depth -= 1

    def _refusal(self, what: str, value: Any, namespace: Namespace, problem: Exception) -> InputError:
        advice = "Make it inside the function, or at the top level of a module that the function imports."
        name = registered_name(namespace)
        if name and name != "__main__" and (cause := self._snapshot.cause(name)) and cause != "__main__":
            advice += f" Workers cannot import {name} to make it, as the file of {cause} is not what was imported here:"
            advice += " reload that module or restart Python."
        kind = type(value).__name__
        return InputError(f"Cannot send {what} ({kind}) to workers, as it cannot be pickled: {problem}. {advice}")

    def _problem(self, value: Any) -> Exception | None:
        if type(value) in SCALARS:
            return None
        if id(value) not in self._problems:
            try:
                _Probe().dump(value)
                self._problems[id(value)] = None, value
            except Exception as error:
                self._problems[id(value)] = error, value
        return self._problems[id(value)][0]

    def _keep_inline(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes <= LARGE_BYTES:
            return True
        self.buffers.append(self._sink.put([buffer.raw()]))
        return False

    def persistent_id(self, obj: Any) -> Any:
        """Large plain constants get blobs of their own, and sets an order that no hash seed changes."""
        kind = type(obj)
        if kind in (str, bytes):
            large = len(obj) > LARGE_BYTES
        elif kind in (list, tuple, dict, set, frozenset):
            large = len(obj) > LARGE_ITEMS
        else:
            return None
        is_set = kind in (set, frozenset)
        if not (large or is_set):
            return None
        if id(obj) not in self._stand_ins:
            items = () if kind in (str, bytes) else [*obj, *obj.values()] if kind is dict else obj
            stand_in = None
            if SCALARS.issuperset(map(type, items)):
                content = sorted(obj, key=ascii) if is_set else obj
                data: bytes | int = pickle.dumps(Call(kind, content) if is_set else content, 5)
                if large and isinstance(data, bytes):
                    self.constants.append(self._sink.put([data]))
                    data = len(self.constants) - 1
                stand_in = len(self._stand_ins), data
            self._stand_ins[id(obj)] = stand_in, obj
        return self._stand_ins[id(obj)][0]

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in (Call, _Steps):
            return NotImplemented
        if kind is FunctionType and not rebuild.is_dispatcher(obj):
            return NotImplemented if self.is_importable(obj) else self._function(obj)
        if is_module(obj) and is_own_python(namespace := namespace_of(obj)):
            steps = (step for each in everything(namespace) for step in self._bind(each, needed=False))
            return rebuild.first, (self._module(namespace),), _Steps(self._nest(steps)), None, None, rebuild.nothing
        if issubclass(kind, type) and ownership.is_own_class(obj):
            return self._class(obj)
        if reference := self._reference(obj):
            return reference.__reduce__()
        return super().reducer_override(obj)

    def _module(self, namespace: Namespace) -> Call:
        """The module with these variables, bringing none of them along."""
        if id(namespace) not in self._stand_ins or not isinstance(self._stand_ins[id(namespace)][0], Call):
            if name := registered_name(namespace):
                self.used.add(name)
                call = Call(rebuild.module, name)
            else:
                call = Call(rebuild.unlisted_module, {key: namespace[key] for key in _BASICS if key in namespace})
            self._stand_ins[id(namespace)] = call, namespace
        found: Call = self._stand_ins[id(namespace)][0]
        return found

    def _is_imported(self, namespace: Namespace) -> bool:
        """Whether a runner will run this module's text."""
        name = registered_name(namespace)
        return name is not None and not self._snapshot.starts_empty(name)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        closure = tuple(self._cell(cell) for cell in function.__closure__ or ())
        if is_own(function.__globals__):
            self.codes.append(function.__code__)
        arguments = function.__code__, self._module(function.__globals__), closure
        return rebuild.function, arguments, _Steps(self._function_steps(function)), None, None, rebuild.nothing

    def _cell(self, cell: CellType) -> Any:
        return self._stand_ins.setdefault(id(cell), (Call(rebuild.cell, len(self._stand_ins)), cell))[0]

    def _function_steps(self, function: FunctionType) -> Iterator[Any]:
        name, namespace = function.__qualname__, function.__globals__
        slots = {slot: getattr(function, slot) for slot in _SLOTS}
        self._needed.append((f"an attribute of {name}", vars(function), namespace))
        self._needed.append((f"a default value of {name}", (function.__defaults__, function.__kwdefaults__), namespace))
        yield Call(rebuild.set_attributes, function, slots)
        values = cells(function)
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if variable in values:
                value = values[variable]
                if is_module(value) and is_own(namespace):  # `reach` says how much of it is used
                    value = self._module(namespace_of(value))
                value = self._need(f"the closure variable {variable!r} of {name}", value, namespace)
                yield Call(setattr, self._cell(cell), "cell_contents", value)
        if is_own(namespace) or not registered_name(namespace):
            yield from self._nest(self._globals(function))
        yield from self._name(function)
        if sendable := {key: value for key, value in annotations(function).items() if not self._problem(value)}:
            yield Call(setattr, function, "__annotations__", sendable)

    def _globals(self, function: FunctionType) -> Iterator[Any]:
        reached = reach(function)
        self.wanted |= reached.unopened
        for module in reached.modules.values():
            yield self._module(namespace_of(module))
        for namespace, name, module in reached.passages.values():
            if namespace:
                yield Call(rebuild.bind, self._module(namespace), name, self._module(namespace_of(module)))
        # Modules and plain values first: loading an object may already run its methods.
        for variable in sorted(reached.variables.values(), key=lambda each: not _is_simple(each.value)):
            if variable.namespace:
                yield from self._bind(variable, user=function.__qualname__)
            else:
                yield variable.value
        for variable in reached.possible.values():
            yield from self._bind(variable, needed=False)

    def _name(self, thing: Any) -> Iterator[Any]:
        """`multiprocessing` finds a function or class by its name, so that must lead to it."""
        home, name = home_of(thing), thing.__qualname__.partition(".")[0]
        if home.get(name) is thing and is_own_python(home):
            yield from self._bind(Variable(home, name, thing))

    def _bind(self, variable: Variable, *, needed: bool = True, user: str = "") -> Iterator[Any]:
        namespace, name, value = variable
        if (id(namespace), name) in self._bound or name in ("__builtins__", "__spec__", "__loader__", "__path__"):
            return
        if self._is_imported(namespace) and self._is_left_to_import(variable):
            self._bound.add((id(namespace), name))
            yield self._module(namespace)
            yield from self._restore(Call(rebuild.lookup, self._module(namespace), name), value)
        elif needed or not self._problem(value):
            self._bound.add((id(namespace), name))
            what = f"the global {label(namespace)}{name}" + (f", which {user} uses" if user else "")
            yield Call(rebuild.bind, self._module(namespace), name, self._need(what, value, namespace))
            if type(value) is not FunctionType and (inner := classes.wrapped(value)):  # it may pickle as a mere name
                yield from self._definitions_in(inner)

    def _is_left_to_import(self, variable: Variable) -> bool:
        """True of what has no faithful copy, if the module's own text makes it."""
        namespace, name, value = variable
        if type(value) is not object and not self._problem(value):
            return False
        text = self._snapshot.text(namespace["__name__"])
        made = [getattr(node, "value", None) for node in (text.setting(name) or text.setting("*") if text else [])]
        return not all(isinstance(node, ast.Constant) for node in made)

    def _need(self, what: str, value: Any, namespace: Namespace) -> Any:
        if _is_simple(value) or type(value) is Call:
            return value
        if reference := self._reference(value):
            return reference
        self._needed.append((what, value, namespace))
        return value

    def _reference(self, value: Any) -> Call | None:
        """For a value that the import of some module makes, and that is left to it."""
        if self._imported is None:
            spaces = [namespace_of(module) for module in list(sys.modules.values())]
            own = [each for each in reversed(spaces) if each.get("__name__") != "__main__" and is_own_python(each)]
            self._imported = {id(each.value): each for space in own for each in everything(space)}
        found = self._imported.get(id(value))
        if not (found and self._is_imported(found.namespace) and self._is_left_to_import(found)):
            return None
        reference = Call(rebuild.lookup, self._module(found.namespace), found.name)
        return Call(rebuild.first, reference, _Steps(self._restore(reference, value)))

    def _restore(self, made: Call, value: Any) -> Iterator[Any]:
        """For a value that the runner's import has `made`: steps that give it all of ours that can be pickled."""
        is_holder = isinstance(value, dict | list | tuple | SimpleNamespace | argparse.Namespace)
        if (is_holder or ownership.is_own_class(type(value))) and id(value) not in self._restored:
            self._restored[id(value)] = value
            held = rebuild.members(value)
            if not self._problem(keys := list(held)):
                left = {key for key, item in held.items() if type(item) is object or self._problem(item)}
                yield Call(rebuild.set_members, made, keys, {key: held[key] for key in keys if key not in left})
                for key in filter(left.__contains__, keys):
                    yield from self._restore(Call(rebuild.member, made, key), held[key])
        yield from self._definitions_in(value)

    def _definitions_in(self, value: Any) -> Iterator[Any]:
        """For a value that is not in this pickle: steps that give its code the submitter's variables."""
        for thing in definitions(value):
            if id(thing) in self._defined:
                continue
            self._defined[id(thing)] = thing
            if isinstance(thing, type):
                yield thing
            else:
                yield from self._nest(self._globals(thing))
                held = [item for item in cells(thing).values() if not is_module(item)]
                yield from self._definitions_in([held, thing.__defaults__, thing.__kwdefaults__])
                if not self._problem(thing):
                    yield from self._name(thing)

    def _class(self, cls: type) -> tuple[Any, ...]:
        home = home_of(cls)
        if ownership.is_named(cls) and self._is_imported(home):
            arguments = self._module(home), cls.__qualname__
            return rebuild.lookup, arguments, _Steps(self._nest(self._class_steps(cls))), None, None, rebuild.nothing
        for name, value in classes.attributes(cls).items():
            self._needed.append((f"the attribute {cls.__qualname__}.{name}", value, home))
        make, arguments, state, *_ = self.class_by_value(cls)
        steps = [Call(rebuild.fill_class, cls, state), _Steps(self._name(cls))]
        return make, arguments, steps, None, None, rebuild.nothing

    def _class_steps(self, cls: type) -> Iterator[Any]:
        yield from (base for base in (*cls.__bases__, type(cls)) if ownership.is_own_class(base))
        attributes = classes.attributes(cls)
        if "__dataclass_fields__" in vars(cls) and "__init__" in vars(cls):  # it holds the fields' defaults
            attributes["__init__"] = vars(cls)["__init__"]
        for name, value in attributes.items():
            is_data = not is_dunder(name) and not hasattr(type(value), "__get__")
            if (is_data or classes.functions_in(value)) and not self._problem(value):
                yield Call(rebuild.set_attribute, cls, name, value)
            elif is_data:
                yield from self._restore(Call(getattr, cls, name, None), value)
            else:
                yield from self._definitions_in(value)
        yield from self._definitions_in(classes.declarations(cls))


class _Steps:
    """Pickles as a list of what is loaded only for its effect."""

    def __init__(self, steps: Iterator[Any]) -> None:
        self._steps = steps

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, self._steps


def _is_simple(value: Any) -> bool:
    return type(value) in SCALARS or is_module(value)

"""What a code object in memory does and which variables it reads, whatever has become of its source."""

import bisect
import dis
import functools
import hashlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

Chain = tuple[str, ...]

# These depend on the layout of the text, or on what else was compiled with it.
_IGNORED = frozenset({"NOP", "RESUME", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN"})
_SPELT = {
    "LOAD_METHOD": ["LOAD_ATTR"],
    "LOAD_SMALL_INT": ["LOAD_CONST"],
    "LOAD_FAST_CHECK": ["LOAD_FAST"],
    "LOAD_FAST_BORROW": ["LOAD_FAST"],
    "LOAD_FAST_LOAD_FAST": ["LOAD_FAST", "LOAD_FAST"],
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ["LOAD_FAST", "LOAD_FAST"],
    "STORE_FAST_LOAD_FAST": ["STORE_FAST", "LOAD_FAST"],
    "STORE_FAST_STORE_FAST": ["STORE_FAST", "STORE_FAST"],
}
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_NAMED = frozenset(dis.hasname + dis.haslocal + dis.hasfree)
_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELL_LOADS = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})


class _Step(NamedTuple):
    operation: str
    argument: Any
    offset: int
    jumps: bool


class Import(NamedTuple):
    """An import in a function's body, which sets `variable` to `attributes` of the module or of its top package."""

    module: str
    level: int
    is_from: bool
    attributes: Chain
    variable: str


@dataclass
class Uses:
    """For each variable, the chains of attributes read from it. The empty chain is a use of the whole object."""

    globals: dict[str, set[Chain]] = field(default_factory=dict)
    locals: dict[str, set[Chain]] = field(default_factory=dict)
    imports: list[Import] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    sole_arguments: set[tuple[str, str]] = field(default_factory=set)  # a function's name, and the text given to it


def checksum(*items: object) -> str:
    """Of texts, numbers and nested sequences of them."""
    return hashlib.sha256(ascii(items).encode()).hexdigest()[:32]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _steps(code: CodeType) -> list[_Step]:
    steps: list[_Step] = []
    for each in dis.get_instructions(code):
        if each.opname in _IGNORED:
            continue
        argument: Any = each.arg
        if each.opcode in dis.hasconst:
            argument = code.co_consts[argument]
        elif each.opcode in _JUMPS or each.opcode in _NAMED:
            argument = each.argval
        operations = _SPELT.get(each.opname, [each.opname])
        for operation, item in zip(operations, argument if len(operations) == 2 else [argument], strict=True):
            if operation == "STORE_NAME" and item in ("__doc__", "__firstlineno__"):
                steps.pop()
            else:
                steps.append(_Step(operation, item, each.offset, each.opcode in _JUMPS))
    return steps


def _constant(value: Any) -> object:
    if isinstance(value, CodeType):
        return ["code", behaviour(value)]
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    if isinstance(value, frozenset):
        return ["set", *sorted(ascii(_constant(item)) for item in value)]
    return ["int", hex(value)] if type(value) is int else value


@functools.lru_cache(maxsize=4096)
def behaviour(code: CodeType) -> str:
    """A hash of the instructions, without line numbers and docstrings. It holds for one version of Python."""
    steps = _steps(code)
    place = functools.partial(bisect.bisect_left, [step.offset for step in steps])
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return checksum(
        [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _KIND],
        [code.co_varnames, code.co_freevars],
        [(step.operation, place(step.argument) if step.jumps else _constant(step.argument)) for step in steps],
        [(place(h.start), place(h.end), place(h.target)) for h in handlers if place(h.start) < place(h.end)],
    )


@functools.lru_cache(maxsize=4096)
def uses(function_code: CodeType) -> Uses:
    """What a function reads, with the functions, classes and comprehensions inside it."""
    found = Uses()
    for code in nested(function_code):
        found.names.update(code.co_names)
        steps = _steps(code)
        cells = {*code.co_cellvars, *code.co_freevars}  # LOAD_FAST of one of these only builds a closure
        for index, (operation, argument, _, _) in enumerate(steps):
            if operation in _GLOBAL_LOADS:
                found.globals.setdefault(argument, set()).add(_chain(steps, index + 1))
            elif operation in _CELL_LOADS or (operation == "LOAD_FAST" and argument not in cells):
                found.locals.setdefault(argument, set()).add(_chain(steps, index + 1))
            elif operation == "IMPORT_NAME":
                found.imports.extend(_imports(steps, index))
            elif operation == "LOAD_CONST" and isinstance(argument, str):
                found.texts.add(argument)
                if index and steps[index + 1].operation == "CALL" and isinstance(steps[index - 1].argument, str):
                    found.sole_arguments.add((steps[index - 1].argument, argument))
    return found


def _chain(steps: list[_Step], start: int) -> Chain:
    end = start
    while steps[end].operation == "LOAD_ATTR":
        end += 1
    end += steps[end].operation == "STORE_ATTR"
    return tuple(step.argument for step in steps[start:end])


def _imports(steps: list[_Step], index: int) -> Iterator[Import]:
    level, names, module = (step.argument for step in steps[index - 2 : index + 1])
    remaining = len(names or [module])
    attributes: Chain = ()
    for step in steps[index + 1 :]:
        if step.operation == "IMPORT_FROM":
            attributes += (step.argument,)
        elif step.operation.startswith("STORE_"):
            yield Import(module, level, bool(names), attributes, step.argument)
            attributes, remaining = (), remaining - 1
            if not remaining:
                return

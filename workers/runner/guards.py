"""Finding the code that fills a cache: what runs only while the thing that it stores is missing.

    if MODEL is None: ...        if key in TABLE: return ...        try: return TABLE[key]
    if key not in TABLE: ...     @functools.cache                   except KeyError: ...

A change made there is meant to last, and a file that is read there serves later points too.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweepery.workers.runner.chains import Function, Scope, called_name, functions, named_end, nodes

CACHE_NAME = re.compile(r"cache|memo(?!ry)", re.IGNORECASE)
_MISSING = re.compile(r"\b(Key|Attribute|Name|Lookup|Index)Error\b")


@dataclass(frozen=True)
class Guard:
    scope: Scope
    test: Sequence[ast.AST]
    body: Sequence[ast.AST]  # runs only if the test finds something missing

    def lines(self) -> set[int]:
        return {line for node in self.body for line in _lines(node)}


def guarded_lines(tree: ast.Module) -> frozenset[int]:
    lines = {line for guard in guards(tree) for line in guard.lines()}
    for function in functions(tree):
        if any(CACHE_NAME.search(ast.unparse(each)) for each in function.decorator_list):
            lines.update(_lines(function))
    calls: dict[str, set[int]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            calls.setdefault(called_name(node), set()).add(node.lineno)
    helpers = [each for each in functions(tree) if each.name in calls]
    while only_there := [each for each in helpers if calls[each.name] <= lines]:
        helpers = [each for each in helpers if each not in only_there]
        lines.update(line for each in only_there for line in _lines(each))
    return frozenset(lines)


def guards(tree: ast.Module) -> Iterator[Guard]:
    scopes = [Scope(function) for function in functions(tree)]
    changes: dict[str, set[str]] = {}
    for scope in scopes:
        changes.setdefault(scope.function.name, set()).update(_changed(scope, scope.function.body))
    for scope in scopes:
        for guard in _candidates(scope):
            stored = _changed(scope, guard.body)
            for node in nodes(guard.body):
                if isinstance(node, ast.Call):
                    stored |= changes.get(called_name(node), set())
            if stored & _tested(guard):
                yield guard


def _lines(node: ast.AST) -> range:
    first = getattr(node, "lineno", 0)
    return range(first, getattr(node, "end_lineno", first) + 1)


def _changed(scope: Scope, body: Sequence[ast.AST]) -> set[str]:
    return {named_end(chain)[0] for node in nodes(body) if (chain := scope.changed_by(node))}


def _tested(guard: Guard) -> set[str]:
    words = {named_end(chain)[0] for node in nodes(guard.test) if (chain := guard.scope.chain(node))}
    return words | {
        node.value for node in nodes(guard.test) if isinstance(node, ast.Constant) and type(node.value) is str
    }


def _candidates(scope: Scope) -> Iterator[Guard]:
    for block in _blocks(scope.function):
        for place, statement in enumerate(block):
            yield from _in_statement(scope, statement, block[place + 1 :])
    for node in nodes(scope.function.body):
        match node:
            case ast.Call(func=ast.Attribute(value=holder, attr="setdefault")):
                yield Guard(scope, [holder, *node.args[:1]], [node])
            case ast.Assign(value=ast.BoolOp(op=ast.Or(), values=[first, *_])):
                yield Guard(scope, [first], [node])


def _blocks(function: Function) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(function):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                yield block


def _in_statement(scope: Scope, statement: ast.stmt, following: list[ast.stmt]) -> Iterator[Guard]:
    if not isinstance(statement, ast.If | ast.Try):
        return
    rest = following if isinstance(statement.body[-1], ast.Return | ast.Continue) else []
    if isinstance(statement, ast.Try):
        handlers = [each for each in statement.handlers if each.type and _MISSING.search(ast.unparse(each.type))]
        if handlers:
            yield Guard(scope, statement.body, [*handlers, *rest])
        return
    tests = statement.test.values if isinstance(statement.test, ast.BoolOp) else [statement.test]
    if any(_asks_for(test) == "missing" for test in tests):
        yield Guard(scope, tests, statement.body)
    elif any(_asks_for(test) == "present" for test in tests):
        yield Guard(scope, tests, [*statement.orelse, *rest])


def _asks_for(test: ast.expr) -> str | None:
    """Whether the test is true when something is "missing" or when it is "present". None if it asks neither."""
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return {"missing": "present", "present": "missing", None: None}[_asks_for(operand)]
        case ast.Compare(ops=[ast.Is() | ast.NotIn()]):
            return "missing"
        case ast.Compare(ops=[ast.IsNot() | ast.In()]):
            return "present"
        case ast.Compare(ops=[ast.Eq() | ast.NotEq() as operator], comparators=[ast.Constant(value=value)]):
            if value:
                return None
            return "missing" if isinstance(operator, ast.Eq) else "present"
        case ast.Compare(ops=[ast.Eq() | ast.NotEq() as operator]):  # a cache of one value, with its key beside it
            return "present" if isinstance(operator, ast.Eq) else "missing"
        case ast.Compare():
            return None
    return "present"

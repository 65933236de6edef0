"""Chains: what an expression such as `config.SIZES["x"].append` leads to, as the words `config, SIZES, x, append`."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef

_CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem", "popleft", "remove"}
    | {"setdefault", "update"}
)


class Step(NamedTuple):
    """A name, an attribute or a key. The word of a key that is computed is empty."""

    word: str
    is_key: bool = False


Chain = tuple[Step, ...]


def functions(tree: ast.AST) -> Iterator[Function]:
    return (node for node in ast.walk(tree) if isinstance(node, Function))


def nodes(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def named_end(chain: Chain) -> tuple[str, int]:
    """The last name or attribute of a chain, and how many keys follow it."""
    keys = next(count for count, step in enumerate(reversed(chain)) if not step.is_key)
    return chain[-1 - keys].word, keys


def _key(node: ast.AST) -> Step:
    return Step(str(node.value) if isinstance(node, ast.Constant) else "", is_key=True)


class Scope:
    """One function's variables."""

    def __init__(self, function: Function) -> None:
        self.function = function
        inside = list(nodes(function.body))
        shared = {name for node in inside if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        self.parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        stored = {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        self.locals = (stored | self.parameters) - shared
        self._first_values: dict[str, ast.expr] = {}
        for node in sorted((each for each in inside if isinstance(each, ast.Assign | ast.NamedExpr)), key=_position):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name) and target.id in self.locals - self.parameters:
                    self._first_values.setdefault(target.id, node.value)

    def chain(self, node: ast.AST, seen: frozenset[str] = frozenset()) -> Chain:
        """Empty if the expression is no chain. A local variable stands for the chain that it was first given."""
        step: Step | None = None
        holder: ast.AST | None = None
        match node:
            case ast.Name(id=name):
                if name in self._first_values and name not in seen:
                    return self.chain(self._first_values[name], seen | {name}) or (Step(name),)
                return (Step(name),)
            case ast.Subscript(value=ast.Call(func=ast.Name(id="globals")), slice=ast.Constant(value=str(name))):
                return (Step(name),)
            case ast.Attribute(value=holder, attr=name):
                return (*self.chain(holder, seen), Step(name))
            case ast.Subscript(value=holder, slice=key):
                step = _key(key)
            case ast.Call(func=ast.Attribute(value=holder, attr="get" | "setdefault"), args=[key, *_]):
                step = _key(key)
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"), args=[holder, ast.Constant() as name, *_]
            ):
                step = Step(str(name.value))
        start = self.chain(holder, seen) if holder else ()
        return (*start, step) if start and step else ()

    def changed_by(self, node: ast.AST) -> Chain:
        """What this very node assigns, deletes or adds to. Empty for a local variable."""
        if isinstance(node, ast.Name) and node.id in self.locals:
            return ()
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return self.chain(node)
        if isinstance(node, ast.Call) and called_name(node) == "setattr":
            return self.chain(node)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _CHANGING_METHODS:
            holder = self.chain(node.func.value)
            return (*holder, Step("", is_key=True)) if holder else ()
        return ()

    def parameters_in(self, parts: Iterable[ast.AST], seen: frozenset[str] = frozenset()) -> set[str]:
        """Those that the parts use, directly or through local variables."""
        names = {node.id for node in nodes(parts) if isinstance(node, ast.Name)} - seen
        values = [self._first_values[name] for name in names if name in self._first_values]
        return (names & self.parameters) | (self.parameters_in(values, seen | names) if values else set())


def _position(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset

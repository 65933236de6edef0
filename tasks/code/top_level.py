"""What the text of a file says of its global names: which statements set them, and what those read."""

import ast
import copy
import functools
from collections.abc import Callable, Iterator

from sweepery.tasks.code import sources
from sweepery.tasks.code.sources import Source

Chain = tuple[str, ...]  # a name and its attributes, as in `params.mesh.N`

# What a decorator such as `@app.task(...)` says otherwise is how to run the function.
_SHAPING_OPTIONS = frozenset({"seed", "seed_by", "depends_on", "prepare", "before_point", "after_point", "prune"})
_CHANGING_METHODS = frozenset({"add", "append", "extend", "fill", "insert", "pop", "remove", "setdefault", "update"})
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class TopLevel:
    """What a file does to each of its names on import, or with `is_script` when it is run."""

    def __init__(self, source: Source, package: str, *, is_script: bool) -> None:
        self._source, self._package = source, package
        self.body: list[ast.stmt] = []
        for statement in source.tree.body:
            if sources.is_main_block(statement):
                self.body += statement.body if is_script else statement.orelse
            else:
                self.body.append(statement)
        self._statements: dict[str, list[ast.AST]] = {}
        self._imports: dict[str, list[Chain]] = {}  # what each name stands for
        for statement in self.body:
            names: set[str] = set()
            for node in steps(statement):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    for name, target in _bound(node, package):
                        self._imports.setdefault(name, []).append(target)
                else:
                    names |= names_given(node)
            for name in names:
                self._statements.setdefault(name, []).append(statement)

    def names(self) -> list[str]:
        return list(self._statements)

    def statements(self, name: str) -> list[ast.AST]:
        """As far as they concern this name."""
        found = self._statements.get(name, ())
        return [_without_options(narrowed(each, lambda node: name in names_given(node))) for each in found]

    def function(self, name: str) -> ast.FunctionDef | None:
        return next((each for each in self._statements.get(name, ()) if isinstance(each, ast.FunctionDef)), None)

    def outline(self, name: str) -> object:
        return sources.outline(self.statements(name)), self._imports.get(name)

    def imported(self, chain: Chain, *, anywhere: bool = False) -> list[Chain]:
        """What it may stand for in other modules. With `anywhere`, imports within functions count too."""
        imports = self._all_imports if anywhere else self._imports
        named = [(*target, *chain[1:]) for target in imports.get(chain[0], ())]
        return named + [(*module, *chain) for module in imports.get("*", ())]

    @functools.cached_property
    def _all_imports(self) -> dict[str, list[Chain]]:
        found: dict[str, list[Chain]] = {}
        for node in ast.walk(self._source.tree):
            for name, target in _bound(node, self._package) if isinstance(node, ast.Import | ast.ImportFrom) else ():
                found.setdefault(name, []).append(target)
        return found


def names_given(node: ast.AST) -> set[str]:
    """The names that one statement sets or changes."""
    return sources.names_set(node) | {chain[0] for chain in changed_by(node)}


def _bound(node: ast.Import | ast.ImportFrom, package: str) -> Iterator[tuple[str, Chain]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            words = tuple(alias.name.split("."))
            yield (alias.asname, words) if alias.asname else (words[0], words[:1])
        else:
            module = tuple((sources.absolute(node.module or "", node.level, package) or "").split("."))
            yield alias.asname or alias.name, module if alias.name == "*" else (*module, alias.name)


def changed_by(node: ast.AST) -> set[Chain]:
    """As by `N *= 2`, `TABLE["a"] = 1`, `model.SCALE = 3` or `TABLE.update(a=1)`."""
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = [each for target in node.targets for each in getattr(target, "elts", [target])]
    elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
        targets = [node.target]
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = node.value.func
        targets = [called.value] if isinstance(called, ast.Attribute) and called.attr in _CHANGING_METHODS else []
    return set(filter(None, map(spelt, targets)))


def spelt(node: ast.expr) -> Chain:
    """The name and the attributes that an expression begins with: `a.b` for `a.b[0].c`. Empty if it has none."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        attributes = [node.attr, *attributes] if isinstance(node, ast.Attribute) else []
        node = node.value
    return (node.id, *attributes) if isinstance(node, ast.Name) else ()


def steps(statement: ast.AST) -> Iterator[ast.AST]:
    """It and the statements within it, but not those of a function or a class."""
    return sources.run_on_import(ast.Module([statement], []), into_classes=False)  # type: ignore[list-item]


def narrowed(statement: ast.AST, counts: Callable[[ast.AST], bool]) -> ast.AST:
    """With only the statements in its blocks that count or that hold one, and those that leave a block."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return statement
    return with_blocks_narrowed(statement, counts)


def with_blocks_narrowed(node: ast.AST, counts: Callable[[ast.AST], bool]) -> ast.AST:
    def stays(statement: ast.AST) -> bool:
        return any(isinstance(each, ast.Break | ast.Continue) or counts(each) for each in steps(statement))

    result = copy.copy(node)
    for field in _BLOCKS:
        if block := getattr(node, field, None):
            setattr(result, field, [narrowed(each, counts) for each in block if stays(each)])
    return result


def _without_options(statement: ast.AST) -> ast.AST:
    """The statement as far as it is code: without a task's other options."""
    if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return statement
    decorators: list[ast.expr] = []
    for each in statement.decorator_list:
        if not sources.makes_task(each):
            decorators.append(each)
        elif isinstance(each, ast.Call):
            options = [option for option in each.keywords if option.arg in _SHAPING_OPTIONS]
            decorators += [ast.Call(ast.Constant("task"), [], options)] if options else []
    bare = copy.copy(statement)
    bare.decorator_list = decorators
    return bare


def chains(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[Chain]:
    """The globals that it names, with their attributes."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        if node.id not in local:
            yield node.id, *attributes
        return
    inner = local | local_names(node)
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from chains(child, local if field in ("args", "decorator_list") else inner)


def local_names(node: ast.AST) -> set[str]:
    if not isinstance(node, sources.Definition | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return set()
    found = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
    found |= {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and type(each.ctx) is ast.Store}
    return found - {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}

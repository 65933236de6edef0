"""Which stored files now define a batch's code otherwise. It goes by their text, so nothing of the user's is run."""

import ast
import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sweepery.tasks.code import sources
from sweepery.tasks.code.sources import Source

_Chain = tuple[str, ...]  # a name and its attributes, as in `params.mesh.N`

# What a decorator such as `@app.task(...)` says otherwise is how to run the function.
_SHAPING_OPTIONS = frozenset({"seed", "seed_by", "depends_on", "prepare", "before_point", "after_point", "prune"})
_CHANGING_METHODS = frozenset({"add", "append", "extend", "fill", "insert", "pop", "remove", "setdefault", "update"})


def edited(stored: Mapping[str, Any], parts: Iterable[str]) -> list[str]:
    """The files that define one of a fingerprint's parts otherwise, or anything that those are made from on import.

    `stored` is what `manifest.sources` gives.
    """
    texts: dict[str, str] = stored["files"]
    changed = {path: new for path, text in texts.items() if (new := sources.on_disk(path)) and new.text != text}
    if not changed:
        return []
    modules = {name: each["file"] for name, each in stored["modules"].items() if each["file"] in texts}
    packages = {path: _package(name, path) for name, path in modules.items()}
    then: dict[str, _TopLevel] = {}
    now = {path: _TopLevel(source, packages.get(path, "")) for path, source in changed.items()}
    waiting, seen, found = list(_named(texts, parts)), set(), set()
    while waiting:
        path, chain = wanted = waiting.pop()
        if wanted in seen:
            continue
        seen.add(wanted)
        if path not in then:
            then[path] = _TopLevel(sources.parse(texts[path]), packages.get(path, ""))
        if not chain:
            waiting += [(path, (name,)) for name in then[path].names()]
            continue
        if path in now and now[path].outline(chain[0]) != then[path].outline(chain[0]):
            found.add(path)
        waiting += [(path, each) for each in then[path].reads(chain[0])]
        waiting += filter(None, (_located(each, modules) for each in then[path].imported(chain)))
    return sorted(found)


def _package(module: str, path: str) -> str:
    return module if Path(path).stem == "__init__" else module.rpartition(".")[0]


def _named(paths: Iterable[str], parts: Iterable[str]) -> Iterator[tuple[str, _Chain]]:
    """The file and the name of each part, such as "function sim.step". No name stands for the whole module."""
    labels = [(part.split()[0], word.split(".")) for part in parts for word in part.split()[1:]]
    for path in paths:
        module = Path(path).parent.name if Path(path).stem == "__init__" else Path(path).stem
        for kind, words in labels:
            yield from ((path, (name,)) for before, name in itertools.pairwise(words) if before == module)
            if kind == "module" and words[-1] == module:
                yield path, ()


def _located(chain: _Chain, modules: Mapping[str, str]) -> tuple[str, _Chain] | None:
    """The file of the innermost stored module that an imported name leads into, and the rest of the name."""
    for count in reversed(range(1, len(chain))):
        if path := modules.get(".".join(chain[:count])):
            return path, chain[count:][:8]  # modules that import each other could lengthen it for ever
    return None


class _TopLevel:
    """What a file does to each of its names on import."""

    def __init__(self, source: Source, package: str) -> None:
        self._statements: dict[str, list[ast.AST]] = {}
        self._imports: dict[str, list[_Chain]] = {}  # what each name stands for
        for statement in source.tree.body:
            names: set[str] = set()
            for node in sources.run_on_import(ast.Module([statement], []), into_classes=False):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    for name, target in _bound(node, package):
                        self._imports.setdefault(name, []).append(target)
                else:
                    names |= sources.names_set(node) | _names_changed(node)
            for name in names:
                self._statements.setdefault(name, []).append(_without_options(statement))

    def names(self) -> list[str]:
        return list(self._statements)

    def outline(self, name: str) -> object:
        return sources.outline(self._statements.get(name, [])), self._imports.get(name)

    def reads(self, name: str) -> set[_Chain]:
        return {chain for statement in self._statements.get(name, ()) for chain in _chains(statement)}

    def imported(self, chain: _Chain) -> list[_Chain]:
        named = [(*target, *chain[1:]) for target in self._imports.get(chain[0], ())]
        return named + [(*module, *chain) for module in self._imports.get("*", ())]


def _bound(node: ast.Import | ast.ImportFrom, package: str) -> Iterator[tuple[str, _Chain]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            words = tuple(alias.name.split("."))
            yield (alias.asname, words) if alias.asname else (words[0], words[:1])
        else:
            module = tuple((sources.absolute(node.module or "", node.level, package) or "").split("."))
            yield alias.asname or alias.name, module if alias.name == "*" else (*module, alias.name)


def _names_changed(node: ast.AST) -> set[str]:
    """As by `N *= 2`, `TABLE["a"] = 1` or `TABLE.update(a=1)`."""
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AugAssign):
        targets = [node.target]
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = node.value.func
        targets = [called] if isinstance(called, ast.Attribute) and called.attr in _CHANGING_METHODS else []
    names = set()
    for target in targets:
        root = target
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if isinstance(root, ast.Name):
            names.add(root.id)
    return names


def _without_options(statement: ast.stmt) -> ast.AST:
    """The statement as far as it is code: without a block for the main script, or a task's other options."""
    if sources.is_main_block(statement):
        return ast.Module(statement.orelse, [])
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


def _chains(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[_Chain]:
    """The globals that it names, with their attributes."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        if node.id not in local:
            yield node.id, *attributes
        return
    inner = local | _locals(node)
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from _chains(child, local if field in ("args", "decorator_list") else inner)


def _locals(node: ast.AST) -> set[str]:
    if not isinstance(node, sources.Definition | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return set()
    found = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
    return found | {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and type(each.ctx) is ast.Store}

"""A snapshot's files as one text, in which a variable may be set from afar: by another module, or by a function."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sweepery.tasks.code import sources
from sweepery.tasks.code.top_level import (
    Chain,
    TopLevel,
    chains,
    changed_by,
    local_names,
    names_given,
    narrowed,
    spelt,
    steps,
    with_blocks_narrowed,
)

Name = tuple[str, Chain]  # a file, and a name in it with its attributes. No name stands for the whole module.
Piece = tuple[str, ast.AST]  # a file, and a statement in it
_Variable = tuple[str, str]

_LONGEST = 8  # modules that import each other could lengthen a chain, or pass it on, for ever


class StoredFiles:
    """`stored` is what `manifest.sources` gives, and `edited` has other texts for some of its files.

    A file is parsed only once it is asked about.
    """

    def __init__(self, stored: Mapping[str, Any], edited: Mapping[str, str] | None = None) -> None:
        self._texts: dict[str, str] = {**stored["files"], **(edited or {})}
        self._modules = {name: each["file"] for name, each in stored["modules"].items() if each["file"] in self._texts}
        self._packages = {path: _package(name, path) for name, path in self._modules.items()}
        self.script: str | None = self._modules.get("__main__")
        self._tops: dict[str, TopLevel] = {}
        self._effects: dict[ast.AST, set[_Variable]] = {}  # of calling a function
        self._setting: dict[str, dict[_Variable, list[ast.stmt]]] = {}  # by file

    def top(self, path: str) -> TopLevel:
        if path not in self._tops:
            source, package = sources.parse(self._texts[path]), self._packages.get(path, "")
            self._tops[path] = TopLevel(source, package, is_script=path == self.script)
        return self._tops[path]

    def imported(self, path: str, chain: Chain, *, anywhere: bool = False) -> Iterator[Name]:
        """What a name may stand for, each in the innermost stored module that it leads into."""
        for whole in self.top(path).imported(chain, anywhere=anywhere):
            for count in reversed(range(1, len(whole))):
                if found := self._modules.get(".".join(whole[:count])):
                    yield found, whole[count:][:_LONGEST]
                    break

    def _meanings(self, path: str, chain: Chain) -> set[Name]:
        """The name itself, and all that imports make it stand for."""
        found = latest = {(path, chain)}
        for _ in range(_LONGEST):
            latest = {each for name in latest for each in self.imported(*name, anywhere=True)} - found
            found = found | latest
        return found

    def _called(self, path: str, node: ast.AST, local: set[str]) -> Iterator[tuple[str, ast.FunctionDef]]:
        """The stored functions that a statement calls itself, and not in its blocks."""
        if isinstance(node, sources.Definition | ast.ClassDef):
            return
        parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr | ast.withitem)]
        for call in (each for part in parts for each in ast.walk(part) if isinstance(each, ast.Call)):
            if (chain := spelt(call.func)) and chain[0] not in local:
                for file, (name, *attributes) in sorted(self._meanings(path, chain)):
                    if not attributes and (function := self.top(file).function(name)):
                        yield file, function

    def _changed(self, path: str, node: ast.AST, local: set[str]) -> set[_Variable]:
        """The global variables, of any file, that one statement sets or changes, also through the calls in it."""
        found: set[_Variable] = set()
        for chain in changed_by(node):
            if chain[0] not in local:
                is_rebinding = len(chain) == 1 and chain[0] in sources.names_set(node)  # which no other module sees
                names = {(path, chain)} if is_rebinding else self._meanings(path, chain)
                found |= {(file, own[0]) for file, own in names}
        for file, function in self._called(path, node, local):
            if function not in self._effects:
                self._effects[function], inner = set(), local_names(function)  # it may call itself
                changes = (self._changed(file, each, inner) for statement in function.body for each in steps(statement))
                self._effects[function] = set().union(*changes)
            found |= self._effects[function]
        return found

    def setters(self, variable: _Variable, path: str) -> tuple[list[Piece], set[Name]]:
        """What running the file at `path` does to a variable, and the names that this reads.

        Each statement and function is cut to what concerns the variable, since a `main` also has the sweep's axes.
        """
        if path not in self._setting:
            self._setting[path] = {}
            for statement in self.top(path).body:
                for each in set().union(*(self._changed(path, node, set()) for node in steps(statement))):
                    self._setting[path].setdefault(each, []).append(statement)

        def counts(node: ast.AST) -> bool:
            return variable in self._changed(path, node, set())

        pieces = [(path, narrowed(each, counts)) for each in self._setting[path].get(variable, ())]
        functions: dict[ast.AST, Name] = {}
        for file, piece in pieces:  # which grows
            is_function = isinstance(piece, ast.FunctionDef)
            for node in steps(ast.Module(piece.body, [])) if isinstance(piece, ast.FunctionDef) else steps(piece):
                for home, function in self._called(file, node, local_names(piece) if is_function else set()):
                    if function not in functions and variable in self._effects.get(function, ()):
                        functions[function] = home, (function.name,)
                        pieces.append((home, self._cut(home, function, variable)))
        meanings = [self._meanings(file, chain) for file, piece in pieces for chain in chains(piece)]
        return pieces, set().union(*(each for each in meanings if each.isdisjoint(functions.values())))

    def _cut(self, path: str, function: ast.FunctionDef, variable: _Variable) -> ast.AST:
        """With the statements that set the variable, and those that set the local names which these read."""
        local, needed = local_names(function), set[str]()

        def counts(node: ast.AST) -> bool:
            if isinstance(node, ast.Global) or not needed.isdisjoint(names_given(node)):
                return True
            return variable in self._changed(path, node, local)

        while True:
            cut = with_blocks_narrowed(function, counts)
            read = {each.id for each in ast.walk(cut) if isinstance(each, ast.Name)} & local
            if read <= needed:
                return cut
            needed |= read


def _package(module: str, path: str) -> str:
    return module if Path(path).stem == "__init__" else module.rpartition(".")[0]

"""Source text, trusted only as far as it compiles to the code in memory."""

import __future__

import ast
import functools
import importlib.util
import linecache
import re
import warnings
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any, TypeGuard

from sweepery.tasks.code.bytecode import behaviour, checksum, nested

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_FAR_LINE = 10**7
_NOT_MEANING = frozenset({"kind", "type_comment", "type_ignores", "ctx"})

# Texts that a file once had, for code that was imported before an edit.
_seen: dict[str, list["Source"]] = {}
_located: dict[int, tuple["Source", Definition]] = {}  # by id: code objects of different files can be equal


def outline(node: Any) -> Any:
    """A syntax tree as plain data, without docstrings, and the same in every version of Python."""
    if isinstance(node, list):
        return [outline(item) for item in node if not _is_inert(item)]
    if isinstance(node, ast.Constant):
        return ("int", hex(node.value)) if type(node.value) is int else ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        pieces: list[Any] = [""]
        for piece in node.values:
            if isinstance(piece, ast.Constant):
                pieces[-1] += piece.value
            else:
                pieces += [outline(piece), ""]
        return ("text", pieces)
    if isinstance(node, ast.AST):
        fields = [(name, outline(value)) for name, value in ast.iter_fields(node) if name not in _NOT_MEANING]
        return (type(node).__name__, {name: value for name, value in sorted(fields) if value not in (None, [])})
    return node


def _is_inert(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def first_line(node: Definition) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


class Source:
    """The text of a file or a notebook cell. Text that is not valid Python defines and imports nothing."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._definitions: dict[int, dict[str, list[tuple[CodeType, Definition]]]] = {}

    def compile(self, tree: ast.Module | None = None, flags: int = 0) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has shown them already
            try:
                flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
                return compile(tree or self.text, "<source>", "exec", flags, dont_inherit=True)
            except (SyntaxError, ValueError, RecursionError):
                return None

    @functools.cached_property
    def tree(self) -> ast.Module:
        return self.compile(flags=ast.PyCF_ONLY_AST) or ast.Module([], [])

    @functools.cached_property
    def code(self) -> CodeType | None:
        code: CodeType | None = self.compile()
        return code

    @functools.cached_property
    def _codes(self) -> frozenset[CodeType]:
        return frozenset(nested(self.code) if self.code else ())

    @functools.cached_property
    def meaning(self) -> str:
        """A hash of the whole text, comments and formatting aside."""
        return checksum(outline(self.tree) if self.code else self.text)

    def defines(self, code: CodeType) -> bool:
        return code in self._codes or self.definition(code) is not None

    def has_in_place(self, code: CodeType) -> bool:
        """Whether the code's line numbers are right for this text."""
        if code in self._codes:
            return True
        node = self.definition(code)
        last = max(line or 0 for _, _, line in code.co_lines())
        return node is not None and first_line(node) == code.co_firstlineno and last <= (node.end_lineno or 0)

    def definition(self, code: CodeType) -> Definition | None:
        """The `def` or `lambda` that compiles to `code`, wherever in the text it has moved to."""
        flags = code.co_flags & __future__.annotations.compiler_flag
        if flags not in self._definitions:
            self._definitions[flags] = self._index(flags)
        alike = [
            (compiled.co_qualname != code.co_qualname, abs(first_line(node) - code.co_firstlineno), index, node)
            for index, (compiled, node) in enumerate(self._definitions[flags].get(code.co_name, []))
            if compiled == code or behaviour(compiled) == behaviour(code)
        ]
        return min(alike)[-1] if alike else None

    def _index(self, flags: int) -> dict[str, list[tuple[CodeType, Definition]]]:
        nodes = [node for node in ast.walk(self.tree) if isinstance(node, Definition)]
        by_line: dict[int, Definition] = {first_line(node): node for node in nodes if not isinstance(node, ast.Lambda)}
        lambdas = [(node, node.lineno, node.end_lineno) for node in nodes if isinstance(node, ast.Lambda)]
        for line, (node, _, _) in enumerate(lambdas, _FAR_LINE):  # tells apart lambdas that share a line
            node.lineno, node.end_lineno = line, line + 1
            by_line[line] = node
        module = self.compile(self.tree, flags)
        for node, start, end in lambdas:
            node.lineno, node.end_lineno = start, end
        index: dict[str, list[tuple[CodeType, Definition]]] = {}
        for code in nested(module) if module else ():
            found = by_line.get(code.co_firstlineno)
            if found and code.co_name == getattr(found, "name", "<lambda>"):
                index.setdefault(code.co_name, []).append((code, found))
        return index

    @functools.cached_property
    def top_level(self) -> list[ast.AST]:
        """The nodes that run on import."""
        return list(run_on_import(self.tree))

    def setting(self, name: str) -> list[ast.AST]:
        """The statements that give a variable its value on import."""
        return [node for node in self.top_level if name in names_set(node)]

    def assignments(self, name: str) -> list[ast.AST]:
        """The statements that set a variable of this name, in any scope."""
        return [node for node in ast.walk(self.tree) if name in names_set(node)]

    @functools.cached_property
    def _imports(self) -> list[ast.AST]:
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.Import | ast.ImportFrom)]

    def imports(self, package: str, *, on_import: bool = False) -> set[str]:
        """Every name that may be a module that the text imports, with the packages above it."""
        names: set[str] = set()
        for node in self.top_level if on_import else self._imports:
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (base := absolute(node.module or "", node.level, package)):
                names.update(f"{base}.{alias.name}" for alias in node.names)
        return {each for name in names for each in lineage(name)}


def run_on_import(parent: ast.AST, *, into_classes: bool = True) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.expr):
            continue
        yield node
        if is_main_block(node):
            yield from run_on_import(ast.Module(node.orelse, []), into_classes=into_classes)
        elif not isinstance(node, Definition) and (into_classes or not isinstance(node, ast.ClassDef)):
            yield from run_on_import(node, into_classes=into_classes)


def is_main_block(node: ast.AST) -> TypeGuard[ast.If]:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def makes_task(decorator: ast.AST) -> bool:
    return re.match(r"[\w.]*task\b", ast.unparse(decorator)) is not None


def names_set(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name for alias in node.names}
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
        return {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return set()


def lineage(module: str) -> list[str]:
    """For "a.b": "a" and "a.b"."""
    words = module.split(".")
    return [".".join(words[: count + 1]) for count in range(len(words))]


def absolute(module: str, level: int, package: str) -> str | None:
    try:
        return importlib.util.resolve_name("." * level + module, package)
    except ImportError:
        return None


@functools.lru_cache(maxsize=512)
def parse(text: str) -> Source:
    return Source(text)


def on_disk(path: str) -> Source | None:
    try:
        return parse(importlib.util.decode_source(Path(path).read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return None


def _versions(filename: str) -> Iterator[Source]:
    if source := on_disk(filename):
        yield source
    entry: tuple[Any, ...] = linecache.cache.get(filename, ())  # where notebooks keep their cells
    if len(entry) == 4:
        yield parse("".join(entry[2]))
    yield from reversed(_seen.get(filename, []))


def locate(code: CodeType) -> tuple[Source, Definition] | None:
    """The text that `code` was compiled from. Once found in place, later edits to the file make no difference."""
    if id(code) in _located:
        return _located[id(code)]
    moved = None
    for source in _versions(code.co_filename):
        if node := source.definition(code):
            if first_line(node) == code.co_firstlineno:
                if source not in (seen := _seen.setdefault(code.co_filename, [])):
                    seen.append(source)
                _located[id(code)] = source, node
                weakref.finalize(code, _located.pop, id(code), None)
                return source, node
            moved = moved or (source, node)
    return moved

"""What the user's source says about a change: that it fills a cache, or that each point overwrites it anyway."""

import ast
import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sweepery.workers.runner import guards, own_code
from sweepery.workers.runner.chains import Chain, Function, Scope, called_name, functions, named_end, nodes

Words = tuple[str, ...]

# After one of these, nothing of what the object held before is left.
_RESETTING_METHODS = frozenset(
    {"clear", "fill", "fill_", "zero_", "copy_", "seed", "manual_seed", "set_state", "setstate"}
    | {"fit", "fit_transform", "fit_predict", "load_state_dict", "reset", "reset_parameters"}
)
_SETTING_METHODS = ("update", "set_params")


class _Site(NamedTuple):
    """A place where a function changes a variable."""

    keys: int  # how many keys deep: 0 for `A = x`, 1 for `A[k] = x` and `A.append(x)`
    is_guarded: bool


class Intent:
    def __init__(self, files: Iterable[str], entries: Iterable[Any]) -> None:
        """`entries` are the functions that run for every point, in their order."""
        self._files = sorted(files)
        self._entries = list(entries)

    def fills_cache(self, chain: Chain) -> bool:
        """Whether setting what the chain leads to is plainly the filling of a cache."""
        word, keys = named_end(chain)
        if guards.CACHE_NAME.search(word) or (keys == 0 and word in self._cached_properties):
            return True
        sites = [site for site in self._sites.get(word, ()) if site.keys == keys]
        return bool(sites) and all(site.is_guarded for site in sites)

    def unkeyed_parameters(self, chain: Chain) -> set[str]:
        """The parameters from which a cache is filled, but which its test does not ask about."""
        found: set[str] = set()
        for guard in (guard for file in self._files for guard in guards.guards(own_code.tree(file))):
            for node in nodes(guard.body):
                targets = map(guard.scope.changed_by, node.targets if isinstance(node, ast.Assign) else ())
                if any(target and named_end(target) == named_end(chain) for target in targets):
                    found |= guard.scope.parameters_in([node]) - guard.scope.parameters_in(guard.test)
        return found

    def is_overwritten(self, chain: Chain) -> bool:
        """Whether every point sets this before it reads it, so that no point sees what another left."""
        words = _words(chain)
        return any(words[at : at + len(each)] == each for each in self._overwritten for at in range(len(words)))

    @functools.cached_property
    def _functions(self) -> list[tuple[str, Function]]:
        return [(file, function) for file in self._files for function in functions(own_code.tree(file))]

    @functools.cached_property
    def _cached_properties(self) -> set[str]:
        return {
            function.name
            for _, function in self._functions
            if any(guards.CACHE_NAME.search(ast.unparse(each)) for each in function.decorator_list)
        }

    @functools.cached_property
    def _sites(self) -> dict[str, list[_Site]]:
        sites: dict[str, list[_Site]] = {}
        for file, function in self._functions:
            if function.name in ("__init__", "__post_init__"):  # it sets up a new object
                continue
            scope = Scope(function)
            for node in nodes(function.body):
                if chain := scope.changed_by(node):
                    word, keys = named_end(chain)
                    guarded = getattr(node, "lineno", 0) in own_code.guarded_lines(file)
                    sites.setdefault(word, []).append(_Site(keys, guarded))
        return sites

    @functools.cached_property
    def _overwritten(self) -> set[Words]:
        opening = _Opening({function.name: function for _, function in self._functions})
        for entry in self._entries:
            if code := getattr(inspect.unwrap(entry), "__code__", None):
                for file, function in self._functions:
                    if (file, function.name) == (code.co_filename, code.co_name):
                        opening.follow(function)
        holders = {"self", "cls"} | {
            alias.asname or alias.name
            for file in self._files
            for node in ast.walk(own_code.tree(file))
            if isinstance(node, ast.Import)
            for alias in node.names
        }
        return {each[1:] if each[0] in holders and each[1:] else each for each in opening.overwritten}


class _Opening:
    """Follows the statements that always run, into the user's functions, and notes what is set before it is read."""

    def __init__(self, known: dict[str, Function]) -> None:
        self.overwritten: set[Words] = set()
        self._unvisited = known
        self._read: set[Words] = set()
        self._aliased: set[Words] = set()  # as by `s = SETTINGS`, after which its members may still be set unread

    def follow(self, function: Function, *, always: bool = True) -> None:
        self._unvisited.pop(function.name, None)
        self._follow_block(Scope(function), function.body, always)

    def _follow_block(self, scope: Scope, block: list[ast.stmt], always: bool) -> None:
        for statement in block:
            if isinstance(statement, ast.With | ast.Try):
                self._follow_block(scope, statement.body, always)
                continue
            certain = always and isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr | ast.Return)
            resets = dict(_resets(scope, statement)) if certain else {}
            self._note_reads(scope, statement, resets, certain)
            for words in (words for found in resets.values() for words in found):
                is_read = any(words[: len(read)] == read[: len(words)] for read in self._read)
                if not is_read and not any(each[: len(words)] == words for each in self._aliased):
                    self.overwritten.add(words)

    def _note_reads(self, scope: Scope, node: ast.AST, resets: dict[ast.AST, list[Words]], always: bool) -> None:
        if node in resets:
            return
        if isinstance(node, ast.Assign) and _sets_locals(scope, node) and (chain := scope.chain(node.value)):
            self._aliased.add(_words(chain))
            return
        if not isinstance(node, ast.Call) and (chain := scope.chain(node)):
            self._read.add(_words(chain))
            return
        for child in ast.iter_child_nodes(node):
            self._note_reads(scope, child, resets, always and not isinstance(node, ast.IfExp | ast.BoolOp))
        if isinstance(node, ast.Call) and (function := self._unvisited.get(called_name(node))):
            self.follow(function, always=always)


def _sets_locals(scope: Scope, assignment: ast.Assign) -> bool:
    return all(isinstance(each, ast.Name) and each.id in scope.locals for each in assignment.targets)


def _resets(scope: Scope, statement: ast.stmt) -> Iterator[tuple[ast.AST, list[Words]]]:
    """The parts of a statement that set something anew, each with what it sets."""
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store) and (chain := scope.changed_by(node)):
            if isinstance(node, ast.Subscript) and ast.unparse(node.slice).strip("(:,. )") == "":
                chain = chain[:-1]  # `A[:] = x`
            if all(step.word for step in chain):
                yield node, [_words(chain)]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            holder = _words(scope.chain(node.func.value))
            if holder and node.func.attr in _RESETTING_METHODS:
                yield node.func, [holder]
            elif holder and node.func.attr in _SETTING_METHODS:
                keys = [key for each in node.args if isinstance(each, ast.Dict) for key in each.keys]
                names = [str(key.value) for key in keys if isinstance(key, ast.Constant)]
                names += [each.arg for each in node.keywords if each.arg]
                yield node.func, [(*holder, name) for name in names]


def _words(chain: Chain) -> Words:
    """Up to its first computed key."""
    words = tuple(step.word for step in chain)
    return words[: words.index("")] if "" in words else words

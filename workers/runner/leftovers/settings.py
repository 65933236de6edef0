"""Settings of the process and of libraries, which are put back after a point that changed them."""

import ast
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from sweepery.workers.runner import hooks, own_code
from sweepery.workers.runner.chains import functions, nodes


class Environment:
    """The variables of `os.environ`. What an import or the filling of a cache sets is meant to last, and stays."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._before: dict[bytes, bytes | None] = {}
        self._restoring = False
        hooks.listen("os.putenv", self._note)
        hooks.listen("os.unsetenv", self._note)

    def _note(self, name: bytes, _value: bytes | None = None) -> None:
        if self._restoring:
            return
        if own_code.runs_once(sys._getframe(2)):
            self._before.pop(name, None)
        else:
            self._before.setdefault(name, os.environb.get(name))
            self._on_change()

    def keep(self) -> None:
        """Take them, as they are now, for what each point starts from."""
        self._before.clear()

    def restore(self) -> None:
        if not self._before:
            return
        self._restoring = True
        before, self._before = self._before, {}
        for name, value in before.items():
            with contextlib.suppress(OSError, ValueError):  # the point tried a name that is not valid
                if value is not None:
                    os.environb[name] = value
                else:
                    os.environb.pop(name, None)
                    os.unsetenv(name)
        self._restoring = False


class _Setting(NamedTuple):
    module: str
    words: str  # a pattern for the names by which code changes it
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]


def _umask(module: Any) -> int:
    module.umask(mask := module.umask(0o077))
    return int(mask)


def _set_context(decimal: Any, saved: tuple[int, str]) -> None:
    decimal.getcontext().prec, decimal.getcontext().rounding = saved


def _close_new_figures(pyplot: Any, numbers: list[int]) -> None:
    for number in set(pyplot.get_fignums()) - set(numbers):
        pyplot.close(number)


def _set_handlers(logging: Any, handlers: list[Any]) -> None:
    for handler in set(logging.root.handlers) - set(handlers):
        handler.close()
    logging.root.handlers[:] = handlers


def _set_filters(warnings: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters


def _torch(name: str, getter: str = "", words: str = "") -> _Setting:
    def read(torch: Any) -> Any:
        return getattr(torch, getter or name.replace("set_", "get_"))()

    return _Setting("torch", words or name, read, lambda torch, value: getattr(torch, name)(value))


def _style(matplotlib: Any) -> dict[str, object]:
    return {name: value for name, value in dict.items(matplotlib.rcParams) if name != "backend"}


# Most scripts read these, and looking at any setting after each point triples the cost of a brief one.
_OFTEN_READ = ("stdout", "stderr", "argv")
_SETTINGS = (
    _Setting("sys", "stdout", lambda module: module.stdout, lambda module, value: setattr(module, "stdout", value)),
    _Setting("sys", "stderr", lambda module: module.stderr, lambda module, value: setattr(module, "stderr", value)),
    _Setting("sys", "argv", lambda module: module.argv[:], lambda module, value: setattr(module, "argv", value[:])),
    _Setting("sys", "setrecursionlimit", lambda it: it.getrecursionlimit(), lambda it, old: it.setrecursionlimit(old)),
    _Setting("os", "umask", _umask, lambda module, value: module.umask(value)),
    _Setting("warnings", "simplefilter|filterwarnings", lambda module: module.filters[:], _set_filters),
    _Setting("logging", "basicConfig|addHandler", lambda module: module.root.handlers[:], _set_handlers),
    _Setting("decimal", "[gs]etcontext", lambda it: (it.getcontext().prec, it.getcontext().rounding), _set_context),
    _Setting("numpy", "seterr", lambda numpy: numpy.geterr(), lambda numpy, value: numpy.seterr(**value)),
    _Setting("numpy", "set_printoptions", lambda it: it.get_printoptions(), lambda it, old: it.set_printoptions(**old)),
    _Setting("sklearn", "set_config", lambda it: it.get_config(), lambda it, value: it.set_config(**value)),
    _Setting("mpmath", "dps|prec", lambda it: it.mp.prec, lambda it, value: setattr(it.mp, "prec", value)),
    _Setting("matplotlib", "rcParams|rc|style", _style, lambda it, value: dict.update(it.rcParams, value)),
    _Setting("matplotlib.pyplot", "plt|pyplot|pylab|savefig", lambda it: it.get_fignums(), _close_new_figures),
    _torch("set_default_dtype", words="set_default_dtype|set_default_tensor_type"),
    _torch("set_grad_enabled", getter="is_grad_enabled"),
    _torch("set_num_threads"),
    _torch("set_float32_matmul_precision"),
    _torch("use_deterministic_algorithms", getter="are_deterministic_algorithms_enabled"),
)


class Settings:
    """Only a setting that one of the user's functions names is looked at, so other sweeps pay nothing."""

    def __init__(self) -> None:
        self.watched: list[_Setting] = []
        self._saved: dict[_Setting, Any] = {}
        self._left_alone: set[_Setting] = set()
        self._files: set[str] = set()

    def keep(self) -> None:
        """Take them, as they are now or will be once their library is imported, for what each point starts from."""
        for number, setting in enumerate(_SETTINGS):
            hooks.when_imported(setting.module, f"setting {number}", partial(self._save, setting))

    def _save(self, setting: _Setting, module: Any) -> None:
        with contextlib.suppress(Exception):  # another version of the library, or another library of that name
            self._saved[setting] = setting.read(module)

    def consider(self, files: Iterable[str], *, imported_by_point: bool) -> None:
        """A setting that is made only once, by a late import or under a cache's guard, must last, and is left alone."""
        for file in set(files) - self._files:
            self._files.add(file)
            text = own_code.text(file)
            for setting in (each for each in _SETTINGS if re.search(rf"\b({each.words})\b", text)):
                tree = own_code.tree(file)
                inside = _lines_naming(setting, nodes(functions(tree)))
                outside = _lines_naming(setting, ast.walk(tree)) - inside
                if inside & own_code.guarded_lines(file) or (outside and imported_by_point):
                    self._left_alone.add(setting)
                elif inside:
                    self.watched.append(setting)
        self.watched = [each for each in dict.fromkeys(self.watched) if each not in self._left_alone]

    def restore(self) -> None:
        for setting in self.watched:
            with contextlib.suppress(Exception):
                module, saved = sys.modules[setting.module], self._saved[setting]
                if setting.read(module) != saved:
                    setting.write(module, saved)


def _changed_by(node: ast.AST) -> ast.AST | None:
    """The expression that this node assigns, or changes in place as one does a list."""
    match node:
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            return node.value
        case ast.Attribute(attr="append" | "clear" | "extend" | "insert" | "pop" | "remove"):
            return node.value
        case ast.Attribute(ctx=ast.Store()):
            return node
    return None


def _lines_naming(setting: _Setting, candidates: Iterable[ast.AST]) -> set[int]:
    if setting.words in _OFTEN_READ:
        candidates = filter(None, map(_changed_by, candidates))
    return {
        node.lineno
        for node in candidates
        if isinstance(node, ast.Name | ast.Attribute)
        and re.fullmatch(setting.words, node.id if isinstance(node, ast.Name) else node.attr)
    }

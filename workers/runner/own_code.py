"""The user's source files as a runner has them, and which of their lines run only to fill a cache."""

import ast
import functools
import linecache
import os
import sys
import warnings
from types import FrameType

from sweepery.tasks.code.ownership import Namespace, is_own, is_own_path, namespace_of
from sweepery.workers.runner import guards

# In a checkout, Sweepery's folders are links, and its files would pass for the user's.
_SWEEPERY = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


@functools.cache
def is_own_file(filename: str) -> bool:
    if filename.startswith("<"):
        return filename in linecache.cache  # a notebook's cell
    return is_own_folder(os.path.dirname(filename))


@functools.lru_cache(maxsize=4096)
def is_own_folder(folder: str) -> bool:
    return is_own_path(folder) and not os.path.join(folder, "").startswith(_SWEEPERY)


def is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")


def text(filename: str) -> str:
    """The stored text if there is one, as the snapshot has put that in `linecache`."""
    return "".join(linecache.getlines(filename))


@functools.cache
def tree(filename: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text(filename))
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


@functools.cache
def guarded_lines(filename: str) -> frozenset[int]:
    return guards.guarded_lines(tree(filename))


def runs_once(frame: FrameType | None) -> bool:
    """Whether this call is part of an import or of filling a cache, and so will not be repeated by later points."""
    while frame:
        filename = frame.f_code.co_filename
        if is_importing(frame) or (is_own_file(filename) and frame.f_lineno in guarded_lines(filename)):
            return True
        frame = frame.f_back
    return False


class Modules:
    """Follows `sys.modules` as it grows."""

    def __init__(self) -> None:
        self.own: dict[str, Namespace] = {}
        self._known = set(sys.modules) - {"__main__"}  # the snapshot brings its own
        self._count = 0

    def have_grown(self) -> bool:
        return len(sys.modules) != self._count

    def newly_imported(self) -> dict[str, Namespace]:
        """Since the last call, the user's or not."""
        if not self.have_grown():
            return {}
        modules = sys.modules.copy()
        new = {name: namespace_of(module) for name, module in modules.items() if name not in self._known}
        self._known.update(new)
        self._count = len(modules)
        for name, namespace in new.items():
            package = name.partition(".")[0]
            # Asking about each of a large library's modules would take long.
            may_be_own = package == name or package in self.own or package not in modules
            # Compiled code makes modules with no file for its bookkeeping, as Cython does.
            is_written = name == "__main__" or "__file__" in namespace or "__path__" in namespace
            if may_be_own and is_written and name != "__mp_main__" and is_own(namespace):
                self.own[name] = namespace
        return new

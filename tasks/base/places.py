"""Where work was submitted, and where that is now that its project may have been moved or copied.

A project is the folder that holds a home. Stored paths are absolute, beside the path that the home had then; so each
is known relative to its project.
"""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from sweepery.tasks.base.home import NAME, Home
from sweepery.tasks.errors import SweeperyError


@dataclass(frozen=True)
class Move:
    """Call it to map a path in a project's `old` folder to the `new` one. The default, no move, is false."""

    old: str = ""
    new: str = ""

    def __bool__(self) -> bool:
        return self.old != self.new

    def __call__(self, path: str) -> str:
        if not self or not path.startswith("/") or "\0" in path:
            return path
        if _is_in(path, self.new) and _is_in(self.new, self.old):  # a copy inside its original
            return path
        found = path
        if not _is_in(path, self.old):  # it may lead there through a link
            folder, name = os.path.split(path)
            found = os.path.realpath(path)
            if not _is_in(found, self.old):
                found = os.path.join(os.path.realpath(folder), name)
        return self.new + found[len(self.old) :] if _is_in(found, self.old) else path

    def back(self) -> "Move":
        return Move(self.new, self.old)


_pretended: ContextVar[Move] = ContextVar("the move that fingerprints apply to paths")


@contextlib.contextmanager
def pretending(move: Move) -> Iterator[None]:
    """Within it, code gets the fingerprint that it would have after this move."""
    token = _pretended.set(move)
    try:
        yield
    finally:
        _pretended.reset(token)


def pretended() -> Move:
    return _pretended.get(Move())


def _is_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


@dataclass(frozen=True)
class Place:
    """Where something was submitted, by the paths of that time."""

    folder: str  # the working folder
    home: str | None  # None in format 1, and if the ledger was not the home's own
    origin: str = ""  # the file that its code came from, if there is one

    @staticmethod
    def here(home: Home | None, origin: str = "") -> "Place":
        return Place(os.getcwd(), os.path.join(project_of(home), home.path.name) if home else None, origin)

    def move_to(self, home: Home | None) -> Move:
        """How its paths map to the project of `home`, which holds the ledger now. None if no home here does."""
        if home is None:
            return Move()
        new = project_of(home)
        former = Path(self.home) if self.home else self._infer_home(home, new)
        if former is None or (old := str(former.parent)) in (new, "/") or _is_same(former, home.path):
            return Move()
        move = Move(old, new)
        is_copy = former.name == NAME and _has_same_id(former, home)
        # Otherwise only the home was moved, or the batch was imported, and the files are where they were.
        return move if is_copy or not os.path.isdir(old) or self._is_found_after(move) else Move()

    def _is_found_after(self, move: Move) -> bool:
        """Whether its code, or else its folder, is where the move would have taken it."""
        if move(self.origin) != self.origin:
            return os.path.exists(move(self.origin))
        return move(self.folder) not in (self.folder, move.new) and os.path.isdir(move(self.folder))

    def _infer_home(self, home: Home, project: str) -> Path | None:
        """For format 1: the home that this one is a copy of, or else the one that explains the missing folder."""
        above = [Path(self.folder), *Path(self.folder).parents]
        for folder in above:
            if _has_same_id(folder / NAME, home):
                return folder / NAME
        if os.path.isdir(self.folder):
            return None
        for folder in reversed(above[:-1]):  # the longest match first
            move = Move(str(folder), project)
            if self._is_found_after(move) and os.path.isdir(move(self.folder)):
                return folder / NAME
        return None


def project_of(home: Home) -> str:
    return os.path.realpath(home.path.parent)


def _is_same(one: Path, other: Path) -> bool:
    with contextlib.suppress(OSError):
        return one.samefile(other)
    return False


def _has_same_id(path: Path, home: Home) -> bool:
    """Whether the home at `path` is this one, or one is a copy of the other."""
    with contextlib.suppress(SweeperyError):
        return (found := Home(path).known_id()) is not None and found == home.known_id()
    return False

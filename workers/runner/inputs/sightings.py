"""Seeing which files user code opens, in this process and in its forks."""

import fcntl
import functools
import glob
import importlib.util
import marshal
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from sweepery.tasks.base import linux
from sweepery.tasks.codec import File
from sweepery.tasks.recipes import observed
from sweepery.workers.runner import hooks, own_code
from sweepery.workers.runner.inputs import libraries

MOST_FILES = 1000  # of one point; further files count by their folders

# "named": its path was handed to compiled code or to a program, which may read it or write it.
# "import": a module that was loaded from its file. "by name": one that was asked for through `import_module`.
How = Literal["read", "named", "marked", "wrote", "import", "by name", "listing", "pattern", "folder", "package"]

_NOT_INPUTS = frozenset({"site-packages", "dist-packages", "__pycache__"})
_SHOWING_SOURCE = ("linecache", "tokenize")
_LEADING_WORDS = 8  # of a command, in which a launcher may name a program
_GENERAL_PATTERNS = ("*", "*.*", "**")


class Sighting(NamedTuple):
    how: How
    path: str  # absolute
    stamp: str  # at that moment
    is_once: bool  # it was part of an import, or of filling a cache


class Sightings:
    """`point` gives a number that differs from one point to the next. `on_sighting` is called in this process only."""

    def __init__(self, point: Callable[[], float], on_sighting: Callable[[], None]) -> None:
        self._point, self._on_sighting = point, on_sighting
        self._roots: tuple[str, ...] = ()
        self._home = ""
        # A stage's runner reads it to reach the server.
        self._ticket = os.path.abspath(os.path.expanduser(os.environ.get("SWEEPERY_TICKET", "")))
        self.is_paused = False  # while the runner reads files for itself
        self._seen: dict[tuple[How, str, bool], Sighting] = {}
        self._process, self._last_point = os.getpid(), 0.0
        self._from_forks: int | None = None
        self.has_forked = False  # so there may be sightings that `on_sighting` has not told of
        os.register_at_fork(before=self._before_fork)
        hooks.listen("open", self._on_open)
        hooks.listen("os.rename", lambda _old, new, *_: self._on_path("wrote", new))
        hooks.listen("os.listdir", self._on_listing)
        hooks.listen("os.scandir", self._on_listing)
        hooks.listen("sqlite3.connect", lambda path: self._on_path("named", _database(path)))
        hooks.listen("glob.glob", self._on_pattern)
        hooks.listen("pathlib.Path.glob", lambda folder, pattern: self._on_pattern(os.path.join(folder, pattern)))
        hooks.listen("ctypes.dlopen", lambda path: self._on_path("read", path))
        hooks.listen("import", self._on_import)
        libraries.wrap_readers(self._on_library)
        libraries.wrap_existence_tests(lambda path, frame: self._see("read", path, frame))
        self._wrap_import_module()

    def watch_below(self, folders: Iterable[str], home: str) -> None:
        self._roots, self._home = tuple(os.path.join(each, "") for each in folders), os.path.join(home, "")

    def take(self) -> list[Sighting]:
        """All since the last call."""
        if self._from_forks is not None and (size := os.fstat(self._from_forks).st_size):
            lines = os.pread(self._from_forks, size, 0).split()
            os.ftruncate(self._from_forks, 0)
            for line in lines:
                self._keep(Sighting(*marshal.loads(bytes.fromhex(line.decode()))))
        if not self._seen:
            return []
        seen, self._seen = self._seen, {}
        return list(seen.values())

    def peek(self) -> list[Sighting]:
        """What `take` would give now, and still will."""
        for each in (seen := self.take()):
            self._keep(each)
        return seen

    def note_names(self, values: Iterable[Any], frame: FrameType | None = None) -> None:
        """Note the files among a point's parameters or a program's arguments."""
        for value in values:
            if isinstance(value, str | os.PathLike) and os.path.isfile(path := os.fsdecode(value)):
                self._see("named", path, frame)

    def note_subprocess(self, arguments: Any, folder: Any, environment: Any, frame: FrameType) -> None:
        words = [arguments] if isinstance(arguments, str | bytes | os.PathLike) else list(arguments)
        text = " ".join(map(os.fsdecode, words))
        parts = [*map(os.fsdecode, words), *text.translate(str.maketrans("=<>;'\"", " " * 6)).split()]
        self.note_names((os.path.join(os.fsdecode(folder or ""), part) for part in parts[:MOST_FILES]), frame)
        search_path = os.pathsep.join(os.get_exec_path(environment))
        for program in filter(None, (_program(word, search_path) for word in text.split()[:_LEADING_WORDS])):
            self._see("marked", program, frame)

    def note_files(self, how: How, path: str, frame: FrameType | None = None) -> None:
        """Note a file, or the files in a folder."""
        for each in _files_in(path) if os.path.isdir(path) else [path]:
            self._see(how, each, frame)

    def note(self, sighting: Sighting) -> None:
        if os.getpid() == self._process:
            self._keep(sighting)
            self._on_sighting()
        elif self._from_forks is not None and self._keep(sighting):
            os.write(self._from_forks, marshal.dumps(tuple(sighting)).hex().encode() + b"\n")

    def _keep(self, sighting: Sighting) -> bool:
        """False if it is known already."""
        if os.getpid() != self._process and self._point() != self._last_point:  # a pool's process outlives a point
            self._seen, self._last_point = {}, self._point()
        if len(self._seen) >= MOST_FILES and sighting.how in ("read", "named", "marked", "wrote"):
            folder = os.path.dirname(sighting.path)
            if sighting.how == "wrote":
                sighting = sighting._replace(path=os.path.join(folder, "*"))
            else:
                sighting = Sighting("folder", folder, "", sighting.is_once)
        key = sighting.how, sighting.path, sighting.is_once
        return len(self._seen) < 2 * MOST_FILES and self._seen.setdefault(key, sighting) is sighting

    def _before_fork(self) -> None:
        if self._from_forks is None and os.getpid() == self._process:
            self._from_forks, self.has_forked = linux.memory_file(0), True
            fcntl.fcntl(self._from_forks, fcntl.F_SETFL, os.O_APPEND)

    def _is_in_project(self, path: str) -> bool:
        root = next((each for each in self._roots if path.startswith(each)), None)
        if root is None or path.startswith(self._home) or path == self._ticket:
            return False
        folders = path[len(root) :].split(os.sep)[:-1]
        return not any(name.startswith(".") or name in _NOT_INPUTS for name in folders) and own_code.is_own_folder(
            os.path.dirname(path)
        )

    def _see(self, how: How, given: str, frame: FrameType | None) -> None:
        if self.is_paused:
            return
        try:
            path = os.path.abspath(given)
        except OSError:  # the working folder is gone
            return
        if how in ("marked", "import", "by name") or type(given) is File or self._is_in_project(path):
            stamp = "" if how in ("wrote", "listing", "pattern") else observed.stamp(path)
            if stamp is not None:
                self.note(Sighting(how, path, stamp, how != "wrote" and own_code.runs_once(frame)))

    def _on_path(self, how: How, path: Any) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            self._see(how, os.fsdecode(path), sys._getframe(1))

    def _on_open(self, given: Any, _mode: Any, flags: int) -> None:
        if self.is_paused or not isinstance(given, str | bytes | os.PathLike):
            return
        path, frame = os.fsdecode(given), _caller()
        caller = frame.f_globals.get("__name__") if frame else None
        if flags & (os.O_WRONLY | os.O_RDWR) and flags & (os.O_CREAT | os.O_TRUNC):
            self._see("wrote", path, frame)
        elif frame and own_code.is_importing(frame):
            if "__pycache__" in path and path.endswith(".pyc"):
                path = importlib.util.source_from_cache(path)
            if own_code.is_own_folder(os.path.dirname(path)):
                self._see("import", path, None)
        elif caller not in _SHOWING_SOURCE:
            self._see("named" if flags & (os.O_WRONLY | os.O_RDWR) else "read", path, frame)

    def _on_import(self, _name: str, file: str | None, *_: object) -> None:
        if file and own_code.is_own_folder(os.path.dirname(file)):  # only a compiled module is given with its file
            self._see("import", file, None)

    def _on_listing(self, folder: Any) -> None:
        """The working folder is left out, as results and logs keep appearing there."""
        frame = _caller()
        if isinstance(folder, str | os.PathLike) and frame and not own_code.is_importing(frame):
            path = os.path.abspath(os.fsdecode(folder))
            if not self._is_special(path) and os.path.isdir(path):
                self._see("listing", path, frame)

    def _on_pattern(self, pattern: Any, _recursive: bool = False) -> None:
        """For the folders whose listings are left out."""
        if isinstance(pattern, str) and (frame := _caller()) and not own_code.is_importing(frame):
            folder, last = os.path.split(os.path.abspath(pattern))
            if self._is_special(folder) and glob.has_magic(last) and last not in _GENERAL_PATTERNS:
                self._see("pattern", pattern, frame)

    def _is_special(self, folder: str) -> bool:
        return os.path.join(folder, "") in self._roots or folder in sys.path or os.path.basename(folder)[:1] == "."

    def _on_library(self, path: str, writes: bool, frame: FrameType) -> None:
        self.note_files("wrote" if writes else "read", path, frame)

    def _wrap_import_module(self) -> None:
        """No audit event tells of a module that is loaded already, and a warm runner loads each only once."""
        original = importlib.import_module

        @functools.wraps(original)
        def import_module(name: str, package: str | None = None) -> Any:
            module, frame = original(name, package), sys._getframe(1)
            file = getattr(module, "__dict__", {}).get("__file__")
            is_ours = str(frame.f_globals.get("__name__")).startswith("sweepery.")
            if isinstance(file, str) and not is_ours and name != "__main__" and own_code.is_own_file(file):
                self._see("by name", file, frame)
            return module

        importlib.import_module = import_module


def _caller() -> FrameType | None:
    """Of the audited call. Compiled code in a thread of its own has none."""
    return sys._getframe(2).f_back


def _database(name: Any) -> Any:
    """SQLite also takes a URI."""
    return unquote(urlsplit(name).path) if isinstance(name, str) and name.startswith("file:") else name


@functools.lru_cache(maxsize=1024)
def _program(word: str, search_path: str) -> str | None:
    """The program on PATH that a word names, unless it is the system's or an interpreter, which differ by machine."""
    from sweepery.tasks.programs.launchers import is_system  # few runners need these
    from sweepery.tasks.programs.needs import INTERPRETER

    found = None if os.sep in word or INTERPRETER.fullmatch(word) else shutil.which(word, path=search_path)
    return None if not found or is_system(found) else found


def _files_in(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in names)

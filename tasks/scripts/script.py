"""A function in an Octave or R file, as a Python callable that carries its code."""

import copy
import hashlib
import inspect
import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from typing import Any

from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.sources import missing
from sweepery.tasks.scripts.m_function import MFunction, defined_names
from sweepery.tasks.scripts.plain import doubtful_names
from sweepery.tasks.scripts.reach import Reach
from sweepery.tasks.scripts.source_text import read_bytes
from sweepery.tasks.scripts.stored import ENTRY, StoredScript

TARGET = re.compile(r"(?P<path>.+\.[mRr])(?::(?P<name>[^:/]*))?")


class _Parameter(inspect.Parameter):
    """One whose name Python would not allow, such as `lambda` or `n.iter`."""

    def __init__(self, name: str, kind: Any, **more: Any) -> None:
        super().__init__("_", kind, **more)
        self._name = name


class ScriptFunction:
    """`target` is FILE:FUNCTION."""

    def __init__(self, target: str | os.PathLike[str], interpreter: str | None = None) -> None:
        if not isinstance(target, str | os.PathLike) or not (found := TARGET.fullmatch(os.fspath(target))):
            raise InputError(f"A script is FILE.m:FUNCTION or FILE.R:FUNCTION, not {target!r}.")
        if not os.path.isfile(given := os.path.expanduser(found["path"])):
            raise missing("script", found["path"], os.getcwd())
        self.origin = os.path.join(os.path.realpath(os.path.dirname(given)), os.path.basename(given))
        self.__name__ = found["name"] or os.path.basename(given)[:-2]
        self._interpreter = _interpreter(interpreter, is_r=not given.endswith(".m"))
        self._stored: StoredScript | None = None
        self._optional: dict[str, tuple[bool, object]] = {}  # by parameter: whether it is optional, and its default
        self._takes_any = False
        self._read()

    @property
    def stored(self) -> StoredScript:
        assert self._stored
        return self._stored

    def current(self) -> "ScriptFunction":
        """With its files as they are now."""
        self._read()
        return copy.copy(self)

    def _read(self) -> None:
        """Read the files. If they are new, have the interpreter load them, so that a slip is told before any point."""
        is_r, folder = not self.origin.endswith(".m"), os.path.dirname(self.origin)
        root = re.sub(r"(/\+\w+)+$", "", folder)
        reach = Reach(self.origin, root, is_r=is_r)
        function = None if is_r else MFunction.find(reach.texts[self.origin], self.origin, self.__name__)
        code = {path: text.content for path, text in reach.texts.items()} | reach.other_code
        if any(re.search(r"source\s*\(.*encoding", text.code) for text in reach.texts.values()):
            code |= {path: read_bytes(path) for path in reach.texts if path != self.origin}
        spelled = "\n".join(text.spelled(text.code) for text in reach.texts.values())
        own = [] if is_r else [name for text in reach.texts.values() for name in defined_names(text)]
        stored = StoredScript(
            name=self.__name__,
            file=os.path.relpath(self.origin),
            root=os.path.relpath(root),
            interpreter=self._interpreter,
            code={os.path.relpath(path): content for path, content in sorted(code.items())},
            in_place={path: hashlib.sha256(read_bytes(path)).hexdigest() for path in sorted(reach.in_place)},
            data=tuple(sorted(map(os.path.relpath, reach.data))),
            preload=tuple(sorted(reach.names - {ENTRY})),
            doubtful=None if reach.other_code else doubtful_names(spelled, own, is_r=is_r),
            function=function,
        )
        # Named from the script's own folder, so that neither moving the project nor `cd` changes the code.
        self._names = {os.path.relpath(path): os.path.relpath(path, folder) for path in code}
        if stored != self._stored:
            self._describe(stored)
            self._stored = stored

    def _describe(self, stored: StoredScript) -> None:
        from sweepery.tasks.scripts.session import describe

        try:
            formals = [] if stored.is_matlab else describe(stored)  # MATLAB is slow to start, and takes a licence
        except ProgramError as error:
            raise InputError(f"{stored.file} does not load. {error}") from None
        if function := stored.function:
            formals = [(name, name in function.optional, function.defaults.get(name)) for name in function.inputs]
            formals += [(name, True, None) for name in (["..."] if function.pairs is None else function.pairs)]
        self._takes_any = any(name == "..." for name, _, _ in formals)
        self._optional = {name: (may, _whole(default)) for name, may, default in formals if name not in ("...", "~")}

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter
        named = [
            _Parameter(name, kind.KEYWORD_ONLY, default=kind.empty if not may else object() if value is None else value)
            for name, (may, value) in self._optional.items()
        ]
        return inspect.Signature([*named, _Parameter("...", kind.VAR_KEYWORD)] if self._takes_any else named)

    def check(self, names: Collection[str], *, isolate: bool) -> None:
        """Refuse parameters that leave a gap among Octave's arguments, which go by position."""
        if isolate and self.stored.is_matlab:
            raise InputError("MATLAB cannot fork, so it cannot honour isolate. Leave that out.")
        if self.stored.function:
            self.stored.function.arguments(dict.fromkeys(names), self.__name__)

    def files(self) -> list[str]:
        return [os.path.abspath(name) for name in self.stored.code]

    def parts(self) -> Mapping[str, str]:
        """All that counts as its code, each as a readable name and a hash."""
        stored = self.stored
        contents = {f"script {self._names[name]}": content for name, content in stored.code.items()}
        contents["the choice of function"] = os.fsencode(f"{os.path.basename(stored.file)}:{stored.name}")
        contents["the interpreter"] = os.fsencode(shlex.join(stored.interpreter))
        return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}

    _sweepery_parts = parts

    def __call__(self, /, **params: Any) -> Any:
        from sweepery.tasks.scripts.session import run

        return run(self.stored, params)


def _whole(default: object) -> object:
    """R's default 10 is a double, and must be the same point as `n=10`."""
    return int(default) if isinstance(default, float) and default.is_integer() and abs(default) < 1e15 else default


def _interpreter(given: str | None, *, is_r: bool) -> tuple[str, ...]:
    try:
        words = shlex.split(os.fspath(given)) if given is not None else ["Rscript" if is_r else "octave"]
    except (TypeError, ValueError):
        words = []
    if not words:
        raise InputError(f"interpreter must be a program and its arguments, such as 'matlab', not {given!r}.")
    program = os.path.expanduser(words[0])
    if not shutil.which(program):
        raise InputError(
            f"The interpreter {program!r} is not on PATH. Install it, load its module, or name one with --interpreter."
        )
    return os.path.abspath(program) if "/" in program else program, *words[1:]

"""Running a stored script's points in a warm interpreter."""

import contextlib
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sweepery.tasks.base.reporting import REPORT_VARIABLE
from sweepery.tasks.context import current
from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.report_file import ReportFile, path_in
from sweepery.tasks.programs.sources import Signature, Source, signature
from sweepery.tasks.scripts.interpreter import Interpreter
from sweepery.tasks.scripts.mirror import Mirror
from sweepery.tasks.scripts.reach import M_ENDINGS, R_ENDINGS
from sweepery.tasks.scripts.receiving import Receiver
from sweepery.tasks.scripts.sending import Sender
from sweepery.tasks.scripts.stored import ENTRY, StoredScript
from sweepery.tasks.scripts.wire import Cells

_MOST_FRAMES = 8
_SIGNED = 2**32 - 1  # R's seeds are the 32-bit integers but one


@dataclass(frozen=True)
class Setting:
    """What a batch's options ask of the interpreter."""

    seed: int = 0  # for loading the code, alike in every runner
    seeds_points: bool = False
    isolate: bool = False
    shown: Collection[str] = ()  # code that `depends_on` names


class Session:
    def __init__(self, script: StoredScript, setting: Setting) -> None:
        self.script, self.setting = script, setting
        self._environment = dict(os.environ)
        self._interpreter = Interpreter(script.name)
        self._verified: dict[str, Signature | None] = {}
        self._data = {name: signature(name) for name in script.data if script.is_sourced}
        self._mentions = set(re.findall(rb"SWEEPERY_[A-Z]+", b" ".join(script.code.values())))
        hidden = R_ENDINGS if script.is_r else M_ENDINGS
        self._mirror = Mirror(f"{self._interpreter.folder}/mirror", script.placed, hidden, setting.shown)
        self.close = self._interpreter.close

    def load(self, *, for_points: bool) -> Receiver:
        """Start the interpreter. Returns the rest of its reply."""
        script, function, place = self.script, self.script.function, self._mirror.place
        sender = Sender(for_r=script.is_r)
        sender.add(
            {
                "name": script.called,
                "script": place(script.file) if script.is_sourced else "",
                "folder": place(script.root),
                "is_local": script.is_local,
                "outputs": list(function.outputs) if function else [],
                "preload": list(script.preload) if for_points and not script.is_matlab else [],
                "may_stay": for_points and script.doubtful is not None and not self.setting.isolate,
                "doubtful": Cells(script.doubtful or ()),
                "seed": self._seed(self.setting.seed),
                "forks": for_points and not script.is_matlab,
            }
        )
        try:
            self._verify()
            reply = self._interpreter.start(script.argv, self._mirror.folder, sender.parts, 1 if for_points else 2)
            self._mirror.keep()
            return self._checked(reply)
        except BaseException:
            self.close()
            raise

    def is_usable(self) -> bool:
        """Whether a new interpreter would do the same. Loading may have read the data that the code names."""
        if not (self._interpreter.is_alive and self._mirror.is_intact() and self._mirror.real == os.getcwd()):
            return False
        return all(signature(name) == known for name, known in self._data.items())

    def suits(self, script: StoredScript, setting: Setting) -> bool:
        return self.script is script and self.setting == setting and self._environment == os.environ

    def run(self, params: dict[str, Any]) -> Any:
        script, point = self.script, current()
        seed = point.seed if self.setting.seeds_points else int.from_bytes(os.urandom(4))
        try:
            given = script.function.arguments(params, script.name) if script.function else [("", params)]
        except InputError as error:
            raise ProgramError(str(error)) from None
        sender = Sender(for_r=script.is_r)
        sender.cells([("", self._seed(seed)), ("", self._variables(point)), *given])
        self._mirror.refresh()
        self._note_data()
        reports = ReportFile(self._interpreter.folder)
        try:
            with reports.to_the_end():
                reply = self._interpreter.run(sender.parts, reports.pass_on)
        finally:
            reports.remove()
            with contextlib.suppress(FileNotFoundError):  # it was never read
                os.unlink(path_in(self._interpreter.folder))
            for path in self._mirror.new_files():
                self._mirror.move(path, str(point.dir))
        self._verify()
        return self._result(self._checked(reply))

    def _seed(self, seed: int) -> int:
        return seed % _SIGNED - _SIGNED // 2 if self.script.is_r else seed % 2**32

    def _variables(self, point: Any) -> dict[str, str]:
        """Those that a program gets. A folder is made only if the code mentions it."""
        variables = {
            REPORT_VARIABLE: path_in(self._interpreter.folder),
            "SWEEPERY_SEED": str(point.seed),
            "SWEEPERY_INDEX": str(point.index),
            "SWEEPERY_ATTEMPT": str(point.attempt),
            "SWEEPERY_DEADLINE": "" if point.deadline is None else str(int(point.deadline)),
        }
        if b"SWEEPERY_DIR" in self._mentions:
            variables["SWEEPERY_DIR"] = os.path.abspath(point.dir)
        if b"SWEEPERY_CHECKPOINT" in self._mentions:
            variables["SWEEPERY_CHECKPOINT"] = os.path.abspath(point.checkpoint)
        return variables

    def _note_data(self) -> None:
        """Open the files that the code names, since the runner notes what is opened here and cannot see there."""
        for name in self.script.data:
            with contextlib.suppress(OSError):
                os.close(os.open(name, os.O_RDONLY))

    def _verify(self) -> None:
        for path, digest in self.script.in_place.items():
            if (now := signature(path)) and now != self._verified.get(path) and Source.read(path).digest != digest:
                raise ProgramError(
                    f"{path} has changed since the batch was submitted, and the code reads it by an absolute path. "
                    "Restore it, or submit again to use the new one."
                )
            self._verified[path] = now

    def _result(self, receiver: Receiver) -> Any:
        if not self.script.function:
            return receiver.value(is_whole=True)
        outputs = {name: receiver.value() for name in self.script.function.outputs}
        if len(outputs) != 1:
            return outputs or None
        ((name, value),) = outputs.items()
        are_rows = isinstance(value, list) and value and all(isinstance(item, dict) for item in value)
        return value if isinstance(value, dict) or are_rows or name == "varargout" else outputs

    def _checked(self, reply: bytes) -> Receiver:
        """Raises the error that the reply holds, if any."""
        receiver = Receiver(reply, from_r=self.script.is_r)
        if receiver.value():
            return receiver
        message, frames = receiver.value(), receiver.value()
        # R evaluates an argument within the function that uses it, so a line's own function is the outermost.
        functions = {self._place(file, line): function.rpartition(">")[2] for file, line, function in frames}
        places = [f"{place}, in {function}" if function else place for place, function in functions.items() if place]
        message = re.sub(rf"(\d+)( of file \S*?){ENTRY}\.m", self._renumbered, str(message).strip())
        message = message.replace(f"{self._mirror.folder}/", "").replace(self._mirror.top, "")
        lines = [f"{message} ({places[0]})" if places else message]
        lines += [f"  called from {place}" for place in places[1:_MOST_FRAMES]]
        raise ProgramError("\n".join([*lines, *self._advice(message)]))

    def _renumbered(self, found: re.Match[str]) -> str:
        return f"{int(found[1]) - 1}{found[2]}{os.path.basename(self.script.file)}"

    def _place(self, file: str, line: float) -> str | None:
        """None for a frame that is not in the user's code."""
        path = os.path.normpath(os.path.join(self._mirror.folder, file))
        if not file or line < 1 or not (path.startswith(self._mirror.top) or path in self.script.in_place):
            return None
        name = os.path.relpath(path.removeprefix(self._mirror.top), self._mirror.real)
        if os.path.basename(name) == f"{ENTRY}.m":
            name, line = self.script.file, line - 1
        return f"{name}:{int(line)}"

    def _advice(self, message: str) -> list[str]:
        names = [f"{name}.m" for name in re.findall(r"\w+", message)] if self.script.function else []
        paths = [os.path.normpath(os.path.join(self.script.root, name)) for name in names]
        return [
            f"The code does not name {path}, so it does not count as code and was left out. Add --depends-on {path}."
            for path in paths
            if path not in self.script.code and os.path.isfile(path) and re.search("undefined|function", message, re.I)
        ]


_warm: list[Session] = []  # this process's, if it has one


def describe(script: StoredScript) -> list[Any]:
    """Load the code once. For R, returns each argument's name, whether it is optional, and its plain default."""
    with contextlib.closing(Session(script, Setting())) as session:
        reply = session.load(for_points=False)
        return list(reply.value()) if script.is_r else []


def start(script: StoredScript, setting: Setting) -> None:
    """Have an interpreter ready, so that no point's time includes its start."""
    if not (_warm and _warm[0].suits(script, setting) and _warm[0].is_usable()):
        if _warm:
            _warm[0].close()
        _warm[:] = [Session(script, setting)]
        _warm[0].load(for_points=True)


def run(script: StoredScript, params: Mapping[str, Any]) -> Any:
    if not (_warm and _warm[0].script is script and _warm[0].is_usable()):
        start(script, _warm[0].setting if _warm else Setting())
    return _warm[0].run(dict(params))

"""A command as a worker runs it, one point at a time."""

import contextlib
import errno
import os
import shutil
import signal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, Protocol

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.base.folders import make_checkpoint
from sweepery.tasks.base.reporting import REPORT_VARIABLE
from sweepery.tasks.codec import File
from sweepery.tasks.programs.code import Code, Locator
from sweepery.tasks.programs.diagnosis import evidence, mentions
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.folder import Contents
from sweepery.tasks.programs.mpi.placement import Placement
from sweepery.tasks.programs.output import result_of
from sweepery.tasks.programs.placeholders import Text, as_text
from sweepery.tasks.programs.process import Process
from sweepery.tasks.programs.report_file import ReportFile, path_in
from sweepery.tasks.programs.shell import Script

_MAX_VARIABLE_BYTES = 32 * 1024


class Context(Protocol):
    """What the runner knows about the attempt."""

    @property
    def folder(self) -> str: ...
    @property
    def checkpoint_path(self) -> str: ...
    @property
    def seed(self) -> int | None: ...
    @property
    def attempt(self) -> int: ...
    @property
    def index(self) -> int: ...
    @property
    def deadline(self) -> float | None: ...
    @property
    def blobs(self) -> BlobSource: ...
    @property
    def stopping(self) -> bool: ...
    @property
    def on_terminal(self) -> bool: ...
    @property
    def placement(self) -> Placement | None: ...
    def on_stop(self, callback: Callable[[], None] | None, /) -> None: ...
    def note_memory(self, size: int, /) -> None: ...


@dataclass
class Staged:
    name: str
    folder: str  # the submitter's
    argv: tuple[Text, ...]
    script: Script | None
    code: Code
    contents: Contents
    checkpoints: bool  # whether anything mentions the checkpoint folder; if not, it is made only on a stop
    signals_children: bool
    published: bool = False  # its errors go to submitters, who must not learn which files the folder has
    working_folder: str | None = None  # of the points that it runs now, where marked files are; by default `folder`
    has_launcher: bool = False  # it calls mpirun itself, so with `ranks` it is started only once
    is_parsed: bool = False  # a parser gives the result, from a folder with `stdout.txt` and the filled templates
    _locator: Locator | None = field(default=None, repr=False, compare=False)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_locator": None}

    def run(self, params: dict[str, object], context: Context) -> dict[str, object]:
        """Run one point and return its result columns. Raises ProgramError."""
        if self._locator is None:
            self._locator = Locator(self.code, context.blobs, shell=self.script is not None)
        locator = self._locator
        folder = os.path.abspath(context.folder)
        params = with_absolute_files(params, self.working_folder or self.folder)
        values = params | locator.locate()
        values.update(_seed=context.seed, _index=context.index, _attempt=context.attempt, _dir=folder)
        values["_checkpoint"] = checkpoint = os.path.abspath(context.checkpoint_path)
        if self.checkpoints:
            make_checkpoint(checkpoint, folder)
        argv = self.script.argv if self.script else [word.fill(values) for word in self.argv]
        failed = True
        try:
            self.contents.place(folder, values, context.blobs)
            with _output_file(folder) if self.is_parsed else contextlib.nullcontext() as copy:
                process = self._start(argv, folder, self._environment(params, values, context), context)
                process.stdout.copy = copy
                self._attend(process, context, checkpoint)
            locator.rescue(folder)
            if process.status or process.stopped:
                raise self._failure(process, argv, params, folder)
            locator.confirm(argv[0])
            result = {} if self.is_parsed else self._result(process)
            failed = False
        finally:
            self.contents.clear(folder, values, failed=failed or self.is_parsed)
        self.contents.require_outputs(folder, values, self.name)
        return result

    def _result(self, process: Process) -> dict[str, object]:
        return result_of(process.stdout, self.name)

    def _environment(self, params: dict[str, object], values: dict[str, Any], context: Context) -> dict[bytes, bytes]:
        added = {
            "PWD": values["_dir"],
            "SWEEPERY_DIR": values["_dir"],
            "SWEEPERY_CHECKPOINT": values["_checkpoint"],
            REPORT_VARIABLE: path_in(values["_dir"]),
            "SWEEPERY_SEED": as_text(context.seed),
            "SWEEPERY_INDEX": str(context.index),
            "SWEEPERY_ATTEMPT": str(context.attempt),
            "SWEEPERY_DEADLINE": "" if context.deadline is None else str(int(context.deadline)),
        }
        for name, value in params.items():
            with contextlib.suppress(TypeError, ValueError):  # only a placeholder insists on a form as text
                text = as_text(value)
                if len(os.fsencode(text)) <= _MAX_VARIABLE_BYTES and "\0" not in text + name and "=" not in name:
                    added[f"SWEEPERY_PARAM_{name}"] = text
        if root := self.code.module_root:
            added["PYTHONPATH"] = os.pathsep.join(filter(None, [values[root], os.environ.get("PYTHONPATH")]))
        if self.script:
            added |= self.script.environment(values)
        inherited = getattr(os.environb, "_data", os.environb)  # the plain dict is ten times quicker to copy
        return {**inherited, **{os.fsencode(name): os.fsencode(text) for name, text in added.items()}}

    def _start(self, argv: list[str], folder: str, environment: Mapping[bytes, bytes], context: Context) -> Process:
        executable = argv[0]
        if not executable.startswith("/"):
            if "/" not in executable:
                executable = shutil.which(executable) or shutil.which(executable, path=os.defpath) or executable
            elif not os.path.exists(os.path.join(folder, executable)):
                executable = os.path.join(self.folder, executable)
        try:
            if not context.placement:
                return Process(argv, executable, folder, environment, context.on_terminal)
            from sweepery.tasks.programs.mpi.launch import Launch

            how = {"on_terminal": context.on_terminal, "has_launcher": self.has_launcher}
            return Launch(context.placement, [executable, *argv[1:]], folder, environment, **how)
        except ValueError:
            raise ProgramError("A value holds a NUL character, which no program can receive as an argument.") from None
        except OSError as error:
            advice = ""
            if error.errno == errno.E2BIG:
                advice = " Pass long values through a template."
            elif error.errno == errno.ENOENT and os.path.exists(executable):
                advice = " The interpreter that its #! line names, or its loader, is not on this machine."
            elif error.errno == errno.EACCES and "sweepery-code-" in executable:
                advice = " Set TMPDIR to a folder from which programs may run."
            raise ProgramError(f"{argv[0]} could not start: {error.strerror}.{advice}") from None

    def _attend(self, process: Process, context: Context, checkpoint: str) -> None:
        def stop() -> None:
            with contextlib.suppress(OSError):
                make_checkpoint(checkpoint, context.folder)
            process.stop(children=self.signals_children)

        reports = ReportFile(context.folder)
        context.on_stop(stop)
        try:
            if context.stopping:
                stop()
            with reports.to_the_end():
                process.wait(reports.pass_on, may_redirect=self.signals_children)
        finally:
            if self.is_parsed:  # parsing again may need the program's reports
                reports.close()
            else:
                reports.remove()
            context.on_stop(None)
        context.note_memory(process.peak_bytes)

    def _failure(self, process: Process, argv: list[str], params: dict[str, object], folder: str) -> ProgramError:
        status = process.status or 0
        number = None
        if process.stopped:  # even with status 0: a program that saves and exits has not finished
            number, message = int(signal.SIGTERM), f"{self.name} was stopped because its worker is ending."
        elif status < 0:
            number, message = -status, f"{self.name} was killed by {_describe(-status)}."
        elif self.script and status - 128 in signal.valid_signals() and status < 160:
            number, message = status - 128, f"{self.name} exited with status {status}: {_describe(status - 128)}."
        else:
            message = f"{self.name} exited with status {status}."
        stderr = process.stderr.content()
        shown = evidence(stderr, process.stdout.content())
        lines = [message, shown]
        if not self.published:
            lines.append(self._missing_file(argv, params, f"{shown} {mentions(stderr)}", folder))
        return ProgramError("\n".join(filter(None, lines)), number)

    def _missing_file(self, argv: list[str], params: dict[str, object], output: str, folder: str) -> str:
        words = [word.rpartition("=")[2] for word in argv[1:]] + [v for v in params.values() if isinstance(v, str)]
        for word in [*words, *(word.strip("'\"‘’`:,") for word in output.split())]:  # noqa: RUF001
            placed = word == self.name or word in self.contents.named or word in self.contents.inputs
            here, there = os.path.join(self.folder, word), os.path.join(folder, word)
            if not placed and os.path.isfile(here) and not os.path.exists(there):
                return (
                    f"Each point runs in a folder of its own, which lacks {word}. If the program reads it, "
                    f"add --input {word}, or give the value as file({word})."
                )
        return ""


def with_absolute_files(value: Any, folder: str) -> Any:
    """The value with each marked file as its absolute path."""
    if isinstance(value, File):
        return os.path.join(folder, value)
    if type(value) in (list, tuple):
        return [with_absolute_files(item, folder) for item in value]
    if type(value) is dict:
        return {key: with_absolute_files(item, folder) for key, item in value.items()}
    return value


@contextlib.contextmanager
def _output_file(folder: str) -> Iterator[IO[bytes]]:
    """A file that becomes `stdout.txt`, unless the program has written one of its own."""
    draft, target = os.path.join(folder, ".stdout"), os.path.join(folder, "stdout.txt")
    try:
        with open(draft, "wb") as file:
            yield file
    finally:
        if os.path.lexists(target):
            os.unlink(draft)
        else:
            os.rename(draft, target)


def _describe(number: int) -> str:
    name = signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
    return f"{name} ({signal.strsignal(number)})"

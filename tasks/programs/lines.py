"""The command of a sweep whose points are themselves shell commands."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from sweepery.tasks.base.blobs import BlobSink
from sweepery.tasks.programs.command import Command
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.output import text_of
from sweepery.tasks.programs.process import Process
from sweepery.tasks.programs.staged import Context, Staged

LINE = "command"  # the parameter


class Lines(Command):
    """Has bash run the parameter `command` in the working folder. `path` is the file of the lines, or `-`."""

    def __init__(self, path: str) -> None:
        super().__init__(["bash", "--norc", "-c", "--", f"{{{LINE}}}"])
        is_piped = not os.path.isfile(path) or path.startswith("/dev/")
        self.name = "commands" if is_piped else Path(path).stem.lstrip(".- ") or "commands"
        self.origin = os.path.abspath("-" if is_piped else path)

    def check(self, names: Sequence[str], offered: Collection[str] = ()) -> list[str]:
        return []

    def parts(self, *_: Any) -> dict[str, str]:
        """Bash is left out, as an update of the system must not make every line run again."""
        return {"the command": "lines"}

    def filled(self, values: Mapping[str, Any]) -> str:
        return str(values[LINE])

    def stage(self, sink: BlobSink) -> Staged:
        staged = super().stage(sink)
        staged = replace(
            staged,
            name="the command",
            argv=tuple(self._words),
            code=replace(staged.code, installed={}),
            signals_children=True,
        )
        return StagedLines(**{each.name: getattr(staged, each.name) for each in fields(staged)})


@dataclass
class StagedLines(Staged):
    """`Lines` as workers run it. Batches store it by this module's and class's name, so keep both."""

    def run(self, params: dict[str, object], context: Context) -> dict[str, object]:
        sys.audit("os.system", params[LINE])  # so the runner observes the files that it names, as for a function
        return super().run(params, context)

    def _start(self, argv: list[str], folder: str, environment: Mapping[bytes, bytes], context: Context) -> Process:
        if not os.path.isdir(folder := self.working_folder or self.folder):
            raise ProgramError(f"The commands run in {folder}, which this machine does not have.")
        return super()._start(argv, folder, {**environment, b"PWD": os.fsencode(folder)}, context)

    def _result(self, process: Process) -> dict[str, object]:
        try:
            return super()._result(process)
        except ProgramError:  # these were not written for Sweepery, so what only looks like JSON is text
            return {"stdout": text_of(process.stdout)}

    def _missing_file(self, argv: list[str], params: dict[str, object], output: str, folder: str) -> str:
        return ""

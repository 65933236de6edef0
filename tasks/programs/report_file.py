"""The file `$SWEEPERY_REPORT`, to which a program appends a line of JSON for each step."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from sweepery.tasks.base import reporting
from sweepery.tasks.errors import InputError

_LONGEST_LINE = 2**20
# How C, Fortran, Octave and R print what JSON has no word for. Text in quotes is matched too, so that it stays.
_LOOSE = re.compile(r'"(?:\\.|[^"\\])*"|(?P<nan>[-+]?\b(?:nan|NA)\b)|(?P<inf>[-+]?\binf(?:inity)?\b)', re.IGNORECASE)


def path_in(folder: str) -> str:
    return f"{folder}/.sweepery-report"


class ReportFile:
    """It exists only once the program has made it."""

    def __init__(self, folder: str) -> None:
        self._path = path_in(folder)
        self._file: BinaryIO | None = None
        self._unfinished = b""

    def pass_on(self, *, has_ended: bool = False) -> None:
        """Report the new lines. Raises Pruned, unless the program has ended: its result is paid for by then."""
        if self._file is None:
            try:
                self._file = open(self._path, "rb", buffering=0)  # noqa: SIM115
            except OSError:
                return
        left = os.fstat(self._file.fileno()).st_size - self._file.tell()
        while left > 0 and (data := self._file.read(min(left, _LONGEST_LINE))):
            left -= len(data)
            *lines, rest = (self._unfinished + data).split(b"\n")
            self._unfinished = rest[:_LONGEST_LINE]
            for line in lines:
                _report(line, may_prune=not has_ended)
        if has_ended and self._unfinished.rstrip().endswith(b"}"):  # else the program was ended while it wrote
            _report(self._unfinished, may_prune=False)

    @contextlib.contextmanager
    def to_the_end(self) -> Iterator[None]:
        """Report the last lines once the program has ended, also by a crash or a time limit, but not by pruning."""
        try:
            yield
        except Exception:
            self.pass_on(has_ended=True)
            raise
        self.pass_on(has_ended=True)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def remove(self) -> None:
        self.close()
        if self._file:
            with contextlib.suppress(OSError):
                os.unlink(self._path)


def _report(line: bytes, *, may_prune: bool) -> None:
    listener = reporting.listener()
    if not listener or not line.strip():
        return
    text = line.decode(errors="backslashreplace")
    try:
        fields = json.loads(_LOOSE.sub(_as_python_reads, text))
        if type(fields) is not dict or "step" not in fields:
            raise InputError('It has no "step".')
        step, numbers = reporting.checked(fields.pop("step"), fields)
    except (ValueError, RecursionError, OverflowError, InputError) as error:
        with contextlib.suppress(OSError):
            os.write(2, f"Left out of the curve: {text:.200}\n  {error}\n".encode(errors="backslashreplace"))
        listener.warn(
            f'Lines of ${reporting.REPORT_VARIABLE} that are not like {{"step": 1, "loss": 0.5}} were left out of '
            "the curves. The points' logs show them."
        )
    else:
        listener.add(step, numbers, may_prune=may_prune)


def _as_python_reads(match: re.Match[str]) -> str:
    if match["inf"]:
        return "-Infinity" if match["inf"].startswith("-") else "Infinity"
    return "NaN" if match["nan"] else match[0]

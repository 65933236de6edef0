"""The option `parse`: a function reads a program's folder, and a later attempt reads it again without the program.

When the program has ended well, a receipt in its folder says what ran. An attempt whose point has an earlier one with
the right receipt takes over that one's files. A point that starts over has no earlier attempts, so its program runs.
"""

import contextlib
import functools
import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from sweepery.tasks.base import folders, reporting
from sweepery.tasks.base.reporting import Number
from sweepery.tasks.codec import File
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.programs.placeholders import as_text
from sweepery.tasks.programs.report_file import ReportFile
from sweepery.tasks.recipes import observed
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.runner.attempt import RunningAttempt

_RECEIPT = ".sweepery-run"
_REPORTED = ".sweepery-parser-reported"  # an empty file


def parsed(
    run: Callable[..., Any], parse: Callable[[Path], Any], spec: Spec, now: Callable[[], RunningAttempt]
) -> Callable[..., Any]:
    """A call that runs the program, unless an earlier attempt has, and returns what `parse` makes of its folder."""

    def call(**params: Any) -> Any:
        attempt = now()
        if not spec.program:
            run(**params)
            return parse(attempt.dir)
        what = _identity(spec.program, attempt, dict(params))
        # `retries` is for programs that fail by chance, and one may do so by writing what cannot be parsed.
        earlier = None if attempt.tries.get("errors") else _take_over(attempt, what)
        if not earlier:
            run(**params)
        is_first = earlier.is_first if earlier else attempt.attempt == 1
        receipt = {"run": what, "first": is_first, **_listing(attempt.folder)}
        (attempt.dir / _RECEIPT).write_text(json.dumps(receipt))
        if not (listener := reporting.listener()):
            return parse(attempt.dir)
        reports = _ParserReports(listener, attempt.dir, earlier)
        if earlier and earlier.parser_reported:
            reports.restore()
        with reporting.listening(reports):
            return parse(attempt.dir)

    return call


class _Run(NamedTuple):
    """A run of the program in an earlier attempt."""

    is_first: bool  # it was the point's first attempt, so its report file has all of the program's curve
    parser_reported: bool


class _ParserReports:
    """A `Listener`. Reports replace the curve from their first step on, so the program's are sent again."""

    def __init__(self, listener: reporting.Listener, folder: Path, earlier: _Run | None) -> None:
        self._listener, self._folder, self._earlier = listener, folder, earlier
        self._has_reported = False

    def restore(self) -> None:
        """Make the curve what it was when the program ended."""
        earlier, self._earlier = self._earlier, None
        if not earlier:
            return
        if earlier.is_first:
            self._listener.add(-math.inf, {}, may_prune=False)
        with contextlib.closing(ReportFile(str(self._folder))) as file, reporting.listening(self._listener):
            file.pass_on(has_ended=True)

    def add(self, step: Number, numbers: dict[str, Number], *, may_prune: bool = True) -> None:
        if not self._has_reported:
            self._has_reported = True
            (self._folder / _REPORTED).touch()
            self.restore()
        self._listener.add(step, numbers, may_prune=may_prune)

    def warn(self, text: str) -> None:
        self._listener.warn(text)


def _listing(folder: str) -> dict[str, Any]:
    """For a receipt: the names in the folder, and by path those in each folder below it."""
    found = {os.path.relpath(path, folder): sorted(inner + files) for path, inner, files in os.walk(folder)}
    return {"files": found.pop("."), "below": found}


def _identity(program: str, attempt: RunningAttempt, params: dict[str, object]) -> str:
    # The table that a stage draws on is written anew for each attempt.
    tables = f"{attempt.batch_folder}/tables/"
    params |= {name: File(each) for name, each in params.items() if type(each) is str and each.startswith(tables)}
    described = [(name, _described(params[name])) for name in sorted(params)]
    return hashlib.sha256(ascii([program, attempt.seed, described]).encode()).hexdigest()


def _described(value: Any) -> Any:
    """What the program got: a marked file's content, and otherwise text."""
    if isinstance(value, File) and (stamp := observed.stamp(value)):
        return _version(os.path.abspath(value), stamp)
    if type(value) in (list, tuple):
        return [_described(item) for item in value]
    if type(value) is dict:
        return [(str(key), _described(item)) for key, item in value.items()]
    with contextlib.suppress(TypeError, ValueError):
        return as_text(value)
    return None


@functools.lru_cache(maxsize=1024)
def _version(path: str, stamp: str) -> str | None:
    return observed.version("file", path)


def _take_over(attempt: RunningAttempt, what: str) -> _Run | None:
    """Give the attempt the files of the latest run of the same program on the same values, if there is one."""
    for name in attempt.earlier_folders:
        try:
            earlier = folders.fetch_folder(attempt.batch_folder, name, attempt.blobs)
            receipt = json.loads((earlier / _RECEIPT).read_bytes())
        except (OSError, ValueError, SweeperyError):  # its program did not finish, or its files are gone
            continue
        if receipt["run"] == what:
            shutil.copytree(
                earlier,
                attempt.folder,
                symlinks=True,
                ignore=functools.partial(_added, earlier, {".": receipt["files"], **receipt["below"]}),
                copy_function=_link,
                dirs_exist_ok=True,
            )
            print("The program did not run again: the files of its earlier run are parsed.", flush=True)
            return _Run(receipt["first"], (earlier / _REPORTED).exists())
    return None


def _added(top: Path, listed: dict[str, list[str]], folder: str, names: list[str]) -> set[str]:
    """The receipt, and what a parser wrote."""
    return set(names).difference(listed.get(os.path.relpath(folder, top), names))


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, target)

"""The option `parse`: a function reads a program's folder, and a later attempt reads it again without the program.

When the program has ended well, a receipt in its folder says what ran. An attempt whose point has an earlier one with
the right receipt takes over that one's files. A point that starts over has no earlier attempts, so its program runs.
"""

import contextlib
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweepery.tasks.base import folders
from sweepery.tasks.codec import File
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.programs.placeholders import as_text
from sweepery.tasks.recipes import observed
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.runner.attempt import RunningAttempt

_RECEIPT = ".sweepery-run"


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
        if attempt.tries.get("errors") or not _take_over(attempt, what):
            run(**params)
        receipt = {"run": what, "files": sorted(os.listdir(attempt.folder))}
        (attempt.dir / _RECEIPT).write_text(json.dumps(receipt))
        return parse(attempt.dir)

    return call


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


def _take_over(attempt: RunningAttempt, what: str) -> bool:
    """Give the attempt the files of the latest run of the same program on the same values, if there is one."""
    for name in attempt.earlier_folders:
        try:
            earlier = folders.fetch_folder(attempt.batch_folder, name, attempt.blobs)
            receipt = json.loads((earlier / _RECEIPT).read_bytes())
        except (OSError, ValueError, SweeperyError):  # its program did not finish, or its files are gone
            continue
        if receipt["run"] == what:
            others = set(os.listdir(earlier)) - set(receipt["files"])  # the receipt, and what a parser wrote
            shutil.copytree(
                earlier,
                attempt.folder,
                symlinks=True,
                ignore=lambda folder, _: others if folder == str(earlier) else (),  # noqa: B023
                copy_function=_link,
                dirs_exist_ok=True,
            )
            print("The program did not run again: the files of its earlier run are parsed.", flush=True)
            return True
    return False


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, target)

"""Running one point in this process, as a runner would, without a word to the ledger."""

import contextlib
import faulthandler
import os
import pdb
import re
import shlex
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from types import TracebackType
from typing import Any

import sweepery
from sweepery.cli.running import INTERRUPTED, SOME_POINT_FAILED
from sweepery.cli.shared import name_of, short_path, show
from sweepery.tasks import context, stand_ins
from sweepery.tasks.base import folders
from sweepery.tasks.base.messages import say
from sweepery.tasks.batches import waits
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.working_folders import WorkingFolders
from sweepery.tasks.client.client import OpenBatch
from sweepery.tasks.code import manifest, package, provenance
from sweepery.tasks.code.importer import Importer
from sweepery.tasks.code.loading import load_function
from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.tries import Tries
from sweepery.tasks.programs.errors import SCRATCH_PREFIX
from sweepery.tasks.programs.folder import Contents
from sweepery.tasks.programs.mpi.placement import Placement, Rank
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.scripts.script import TARGET, ScriptFunction
from sweepery.tasks.stand_ins import describe_params
from sweepery.workers.base.resources import THREAD_VARIABLES
from sweepery.workers.runner import calling
from sweepery.workers.runner.failures import describe

_MACHINERY = (os.path.dirname(sweepery.__file__) + os.sep, "<frozen ")


class _Attempt:
    """`current()` for a point whose folders are scratch ones, and that no limit or worker will stop."""

    deadline = None
    stopping = False
    on_terminal = True
    placement: Placement | None = None
    prepared: Any = None

    def __init__(self, batch: OpenBatch, index: int, scratch: Path) -> None:
        import numpy as np

        stored = batch.stored
        self.index = index
        self.params: dict[str, object] = {}
        self.seed = int(stored.layout().seeds(np.array([index]), *stored.seeding(None))[0])
        self.attempt = max(1, batch.point(index).attempts)
        self.tries: Tries = {}
        self.blobs, self.batch_folder = stored.store, stored.store.folder
        history = batch.point(index).history  # a parser is debugged on the files that the program has written
        self.earlier_folders = [each.folder for each in reversed(history) if each.folder]
        self.dir = scratch / "point"
        self.checkpoint = scratch / "checkpoint"
        self.folder, self.checkpoint_path = str(self.dir), str(self.checkpoint)
        self.dir.mkdir()
        self.checkpoint.mkdir()
        if (saved := folders.checkpoint_folder(stored.store.checkpoints, stored.spec().checkpoints, index)).is_dir():
            shutil.copytree(saved, self.checkpoint, symlinks=True, dirs_exist_ok=True)

    def on_stop(self, callback: Callable[[], None] | None, /) -> None:
        """Does nothing, since Ctrl-C reaches a program by itself."""

    def note_memory(self, size: int, /) -> None:
        """Does nothing, since a debugged point leaves no record."""


def debug_point(batch: OpenBatch, index: int, *, current: bool, function: str | None) -> int:
    """Run one point in this process. Returns the exit status."""
    stored, spec = batch.stored, WorkingFolders(batch.stored).spec_of(index)
    spec.require_known()
    if (current or function) and spec.kind == "command":
        raise InputError(
            "A program is debugged as it was stored. Leave the flag out: the command that is printed names your files "
            "as they are now, and can be run by hand."
        )
    if stored.header.references and (chain := waits.chain(stored, index)):
        raise InputError(f"Its inputs are not there: {waits.describe(stored, index, chain)}.")
    if function and (path := function.rpartition(":")[0]) and os.path.isfile(path):
        function = os.path.abspath(path) + function[len(path) :]
    function = function or (_locate(stored, spec) if current else None)
    size = stored.ledger.sizes.of_point(stored.header, index)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(size.cores)))  # before NumPy is imported
    faulthandler.enable()
    scratch = Path(tempfile.mkdtemp(prefix="sweepery-debug-"))
    try:
        attempt = _Attempt(batch, index, scratch)
        _introduce(batch, attempt, function)
        if size.ranks and spec.kind == "command":
            ranks = [Rank(node=os.uname().nodename, cpus=[], variables={})] * size.ranks
            attempt.placement = Placement(token=scratch.name, ranks=ranks, cores=size.cores, crowded=True, shared=None)
        elif (size.ranks or 1) > 1:
            say(f"It ran on {size.ranks} ranks. Here it is the only one, so that the debugger can follow it.")
        with contextlib.suppress(OSError):  # as on a worker that lacks the submitter's folder
            os.chdir(spec.folder)
        return _run(stored, spec, attempt, function)
    finally:
        for folder in (scratch / "point", scratch / "checkpoint", scratch):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if scratch.exists():
            say(f"Its files are in {scratch}.")


def _locate(stored: StoredBatch, spec: Spec) -> str:
    if TARGET.fullmatch(spec.origin):
        return f"{spec.origin}:{spec.task}"
    script = manifest.sources(spec.manifest, stored.store)["modules"].get("__main__", {}).get("file")
    if spec.origin == "interactive" or not spec.task.isidentifier() or spec.task == "lambda":
        raise InputError(f"{spec.task} is in no file that can be imported. Name one with --function FILE.py:FUNCTION.")
    if script and os.path.realpath(script) == spec.origin:
        raise InputError(
            f"{short_path(spec.origin)} submitted this batch, and importing it might submit again. If it sweeps only "
            f"under `if __name__ == '__main__':`, say --function {short_path(spec.origin)}:{spec.task}"
        )
    return f"{spec.origin}:{spec.task}"


def _introduce(batch: OpenBatch, attempt: _Attempt, function: str | None) -> None:
    stored, point = batch.stored, batch.point(attempt.index)
    params = describe_params(stored.layout().previews(point.index))
    code = f"{short_path(function)} as it is now" if function else "its stored code"
    say(f"Running point {point.index} of {name_of(batch)} ({params}) with seed {attempt.seed} and {code}.")
    if not function and (changed := provenance.files_differ(stored.spec_here().manifest, stored.store)):
        say(f"Changed since: {', '.join(changed)}. --current uses the files as they are now.")
    if (history := point.history) and history[-1].code != stored.header.code:
        say(f"Its last attempt ran the earlier code {history[-1].code}.")


def _run(stored: StoredBatch, spec: Spec, attempt: Any, function: str | None) -> int:
    context.provide(lambda: attempt)
    if function:
        spec, objects = _as_it_is_now(stored, spec, function)
    try:
        if not function:
            objects = package.unpack(spec.manifest, stored.store)
        if spec.kind == "command":
            objects = objects | {"function": _announced(objects["function"], attempt.dir)}
        attempt.prepared = calling.prepare(spec, objects)
        params = stored.decoding(lambda: stored.layout().params(attempt.index, safe=False))
        attempt.params = {name: value for name, value in params.items() if name != "_repeat"}
        draw = _drawing(stored, spec, attempt) if spec.references else None
        value = calling.build(spec, objects, lambda: attempt, stored.id, os.uname().nodename, draw)(**attempt.params)
    except BaseException as error:
        failure = error.cause if isinstance(error, context.RetryRequest) else error
    else:
        say("It did not fail here. It returned:")
        show(stand_ins.preview(value))
        return 0
    _post_mortem(failure)
    return INTERRUPTED if isinstance(failure, KeyboardInterrupt) else SOME_POINT_FAILED


def _drawing(stored: StoredBatch, spec: Spec, attempt: _Attempt) -> Callable[[calling.Call], calling.Call]:
    """A program's tables stay beside its folder, so that its command can be run by hand."""
    import numpy as np

    from sweepery.tasks.batches.drawing import Drawing

    index, is_program = attempt.index, spec.kind == "command"
    drawing = Drawing(
        stored, spec.references, np.array([index]), for_program=is_program, warn=say, tables=attempt.dir.parent
    )
    return lambda call: drawing.around(lambda: index, call)


def _as_it_is_now(stored: StoredBatch, spec: Spec, function: str) -> tuple[Spec, dict[str, Any]]:
    """The spec with today's function. Hooks stay as stored, unless the function is a task with its own."""
    hooks: dict[str, Any] = {}
    try:
        with contextlib.redirect_stdout(None):  # what its modules print, they print again below
            hooks = dict(package.unpack(spec.manifest, stored.store))
    except Exception as error:
        say(f"The stored code does not load, so its hooks, if any, are left out: {describe(error)['error']}")
    if Importer.current:
        Importer.current.uninstall()
        Importer.current = None
    target: Any
    if TARGET.fullmatch(function):
        former = hooks.get("function")
        target = ScriptFunction(
            function, shlex.join(former.stored.interpreter) if isinstance(former, ScriptFunction) else None
        )
    else:
        target = load_function(function)
    recipe: Recipe = target.recipe() if hasattr(target, "sweepery_client") else Recipe(target, spec.options)
    if not callable(recipe.work):
        raise InputError(f"{function} is a program, and this batch runs a function. Name a function.")
    positional = [each.name for each in recipe.parameters() or () if each.kind is each.POSITIONAL_ONLY]
    spec = replace(
        spec, kind="celery" if recipe.celery_task else "function", positional=positional, origin=recipe.origin
    )
    spec = replace(spec, withheld=replace(recipe, offered=frozenset(spec.withheld)).withheld)
    return spec, hooks | recipe._hooks() | {"function": recipe.celery_task or recipe.work}


def _post_mortem(error: BaseException) -> None:
    sys.stdout.flush()
    if (frames := _users_frames(error.__traceback__)) is None or "traceback" not in describe(error):
        say(describe(error)["error"])
        return
    say("".join(traceback.format_exception(type(error), error, frames)).rstrip())
    say("Entering pdb: `p NAME` prints, `l` lists, `u` goes up a frame, `q` quits.")
    debugger = pdb.Pdb(nosigint=True)
    debugger.reset()
    debugger.interaction(None, frames)


def _users_frames(frames: TracebackType | None) -> TracebackType | None:
    """The traceback from the user's first frame on. None if it has no such frame."""
    while frames:
        name = frames.tb_frame.f_code.co_filename
        if not name.startswith(_MACHINERY) and f"{os.sep}celery{os.sep}app{os.sep}" not in name:
            break
        frames = frames.tb_next
    return frames


class _KeptContents(Contents):
    def clear(self, folder: str, values: Mapping[str, Any], *, failed: bool) -> None:
        """Leaves the inputs in the folder, so that the command can be run there by hand."""


def _announced(program: Any, folder: Path) -> Any:
    """Have the command printed as it starts, from the very arguments that start it."""

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if event == "os.posix_spawn" and folder.samefile("."):
            _print_command(args[1], folder, args[2])

    sys.addaudithook(on_event)
    contents = _KeptContents(*(getattr(program.contents, each.name) for each in fields(Contents)))
    return replace(program, contents=contents)


def _print_command(argv: list[str], folder: Path, environment: Mapping[bytes, bytes]) -> None:
    added = {
        os.fsdecode(name): os.fsdecode(value) for name, value in environment.items() if os.environb.get(name) != value
    }
    # A script's stored copy lies in a mirror of its folder, which ends with this process.
    mirror = re.compile(re.escape(os.path.join(tempfile.gettempdir(), SCRATCH_PREFIX)) + "[^/]*")
    variables = [shlex.quote(mirror.sub("", f"{name}={value}")) for name, value in added.items() if name != "PWD"]
    command = shlex.join(mirror.sub("", word) for word in argv)
    say(" \\\n    ".join([f"  cd {shlex.quote(str(folder))} && env", *variables, command]))
    if any(map(mirror.search, [*argv, *added.values()])):
        say("Your scripts run from their stored copies.")

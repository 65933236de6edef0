"""The watch that a runner keeps over its points: what each used, and what it left behind."""

import contextlib
import copy
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sweepery.tasks.recipes import dependencies, observed
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base.job import Job
from sweepery.workers.base.journal import Journal
from sweepery.workers.base.notes import Observation
from sweepery.workers.runner import hooks, own_code
from sweepery.workers.runner.inputs.inputs import Inputs, Used, package_sightings
from sweepery.workers.runner.inputs.sightings import Sighting, Sightings
from sweepery.workers.runner.leftovers.leaks import Leaks
from sweepery.workers.runner.leftovers.settings import Environment, Settings
from sweepery.workers.runner.leftovers.threads import Threads

_MOST_FINDINGS = 10
BRIEF_SECONDS = 20e-6  # a shorter point that raised no event is not looked at, unless a check is due


class _Allowance:
    """Spaces out a check so that, after its first few, it takes at most a hundredth of the runner's time."""

    _SHARE, _FREE_CHECKS, _FREE_SECONDS, _LEAST_SECONDS = 0.01, 200, 0.3, 5e-6

    def __init__(self) -> None:
        self.due = 0.0  # a time.monotonic()
        self._checks, self._seconds = 0, 0.0

    def spend(self, began: float, processor_began: float) -> None:
        """Count a check by its processor time, since one that a busy node held up must not put off the next."""
        seconds = max(time.thread_time() - processor_began, self._LEAST_SECONDS)
        self._checks, self._seconds = self._checks + 1, self._seconds + seconds
        if self._checks > self._FREE_CHECKS or self._seconds > self._FREE_SECONDS:
            self.due = max(self.due, began) + seconds / self._SHARE


def _working_folder() -> bytes | None:
    try:
        return os.getcwdb()
    except OSError:  # it was removed
        return None


def _places(job: Job) -> tuple[str, str | None]:
    """The home; and the project, if this worker shares the home and the points work in the folder that holds it."""
    home = Path(job.checkpoints).parents[2]
    is_in_project = Path(job.batch_folder).is_relative_to(home) and Path.cwd().is_relative_to(home.parent.resolve())
    return str(home.resolve()), str(home.parent.resolve()) if is_in_project else None


class Watch:
    """Made before the user's code is loaded. `after_point` must be called for a point that ends after `due`."""

    _LAST_CHECK_SECONDS = 2  # the check at a stack's end is made if it would be due within this

    def __init__(self, journal: Journal, job: Job, spec: Spec) -> None:
        self.due = 0.0
        self.must_retire = False  # a thread of the user's is still running
        self.findings: list[str] = []
        self._journal, self._spec = journal, spec
        self._told = 0  # of the findings, in this stack
        self._began = time.monotonic()
        self._folder = b""  # in which this stack's points work
        self._modules = own_code.Modules()
        self._environment, self._settings, self._threads = Environment(self._stir), Settings(), Threads(self._stir)
        self._sightings = Sightings(lambda: journal.clock[0], self._stir)
        home, project = _places(job)
        self._sightings.watch_below(filter(None, [project, os.getcwd()]), home)
        self._inputs = Inputs(project, spec.libraries)
        self._leaks: Leaks
        self._variables, self._data = _Allowance(), _Allowance()
        self._not_files: set[str] = set()
        self._sighted: set[tuple[str, str]] = set()
        self._mention_missing_folder(job)
        hooks.listen("os.chdir", lambda _: self._stir())
        hooks.listen("subprocess.Popen", self._on_subprocess)
        hooks.listen("os.system", lambda line: self._sightings.note_subprocess(line, None, None, sys._getframe(2)))

    def find(self, finding: str) -> None:
        """Have the user told this once. It is stored with the running point and the runner's later ones."""
        finding = finding.encode(errors="backslashreplace").decode()
        if finding not in self.findings and len(self.findings) < _MOST_FINDINGS:
            self.findings.append(finding)
            self._stir()

    def _mention_missing_folder(self, job: Job) -> None:
        """Only on a worker that shares the home. Any other is not expected to have the submitter's files."""
        shares_home = os.path.dirname(job.checkpoints) == job.batch_folder
        if shares_home and not os.path.isdir(self._spec.folder):
            self.find(
                f"{self._spec.folder}, where some points were submitted, is gone, so they ran in their worker's own "
                "folder. If they use files there, submit them from where those are now, and retry them."
            )

    def _stir(self) -> None:
        self.due = 0.0

    def _on_subprocess(self, _program: Any, arguments: Any, folder: Any, environment: Any) -> None:
        self._threads.note_subprocess(sys._getframe(2))
        self._sightings.note_subprocess(arguments, folder, environment, sys._getframe(2))

    def loaded(self, objects: Mapping[str, Any]) -> None:
        """The code is loaded and prepared. All that was done and read until now is the same for every point."""
        options = self._spec.options
        self.note_marked(path for pattern in options.depends_on or () for path in dependencies.files(pattern))
        if self._spec.kind == "command":  # the fingerprint of a batch of format 1 lacks these
            self.note_marked(source.path for source in objects["function"].code.launched)
        self._environment.keep()
        self._settings.keep()
        self._threads.keep()
        with self._unobserved():
            self._leaks = Leaks(self.find, objects, isolated=options.isolate)
            self._follow_imports(by_point=False)
            self._inputs.sort(self._sightings.take(), time.monotonic() - self._began, all_last=True)
        if options.isolate:
            self._inputs.forget_modules_after_each_point()

    @property
    def is_seeded_on_import(self) -> bool:
        return self._leaks.is_seeded_on_import

    def flush_files(self) -> None:
        """Those that the user's variables hold open. A fork would lose, or write twice, what waits in them."""
        for file in (sys.stdout, sys.stderr, *self._leaks.variables.open_files):
            with contextlib.suppress(Exception):
                file.flush()

    def is_stale(self) -> bool:
        with self._unobserved():
            return self._inputs.is_stale()

    def begin_stack(self) -> None:
        self._told, self.due, self._folder = 0, 0.0, _working_folder() or b""
        self._not_files.clear()
        if not self._spec.options.seeds_generators:
            self._leaks.check_global_seed()
        self._tell(0, Used(lasting=set(self._inputs.lasting.values())))

    def note_marked(self, paths: Iterable[str]) -> None:
        """Count these files and folders as used, wherever they are and whether or not they are seen to be read."""
        for path in paths:
            self._sightings.note_files("marked", path)

    def is_quiet_after(self, params: Mapping[str, Any], now: float) -> bool:
        """Look for what raises no event, at a fraction of the cost of `after_point`. False if that is needed."""
        if self._modules.have_grown() or self._threads.any() or self._sightings.has_forked:
            return False
        if _working_folder() != self._folder:  # compiled code has left it
            return False
        self._note_named_files(params)
        return now < self.due

    def after_point(self, position: int, params: Mapping[str, Any], began: float, folder: int) -> None:
        """`folder` is the descriptor of the working folder, which is restored."""
        if not self._spec.options.isolate:
            self._end_threads()
        os.fchdir(folder)
        self._note_named_files(params)
        self._sightings.is_paused = True  # not `_unobserved`, which would double the cost of a short point's check
        try:
            self._follow_imports(by_point=True)
            self._environment.restore()
            self._settings.restore()
            sightings = self._sightings.take()
            changes = self._check(params, now=any(self._is_new(each) for each in sightings))
            if sightings:
                recognised = any(each.is_once for each in sightings if each.how != "package")
                all_last = "leak" in changes or ("cache" in changes and not recognised)
                self._tell(position, self._inputs.sort(sightings, time.monotonic() - began, all_last=all_last))
            elif self._told < len(self.findings):
                self._tell(position, Used())
        finally:
            self._sightings.is_paused = False
        data_due = self._data.due if self._leaks.variables.has_data else math.inf
        self.due = 0.0 if self._settings.watched else min(self._variables.due, data_due)

    def inputs_so_far(self, params: Mapping[str, Any]) -> Observation:
        """Of a point that may be killed and yet be done. All of it is still told if the point ends."""
        self._note_named_files(params)
        with self._unobserved():
            sightings, inputs = self._sightings.peek(), copy.deepcopy(self._inputs)
            used = inputs.sort(sightings, time.monotonic() - self._journal.clock[0], all_last=False)
        return {
            "alone": observed.encode({*inputs.lasting.values(), *used.alone}),
            "written": sorted(map(observed.encode_name, used.written)),
        }

    def end_stack(self, last: int, params: Mapping[str, Any]) -> None:
        """Catch up with the checks that were skipped. `last` is the position of the last point."""
        with self._unobserved():
            self._check(params, slack=self._LAST_CHECK_SECONDS)
            self._tell(last, Used())

    def before_fork_ends(self, params: Mapping[str, Any]) -> list[str]:
        """In an isolated point's process. Returns the findings, since this process's memory is about to go."""
        self._end_threads()
        with self._unobserved():
            for sighting in package_sightings(self._modules.newly_imported()):
                self._sightings.note(sighting)
            if self._leaks.variables.has_generators:
                self._leaks.check(params)
        self.flush_files()
        return self.findings

    @contextlib.contextmanager
    def _unobserved(self) -> Iterator[None]:
        self._sightings.is_paused = True
        try:
            yield
        finally:
            self._sightings.is_paused = False

    def _hold_clock(self) -> None:
        """Waiting for a thread does not count against a time limit."""
        self._journal.clock[0] = time.monotonic()

    def _end_threads(self) -> None:
        if name := self._threads.await_threads(self._hold_clock):
            self.must_retire = True
            self.find(
                f"a point returned while its thread {name} was still running. The thread was ended with its process, "
                "or it would write into later points' folders and logs. Join it before the function returns."
            )
        if name := self._threads.running_subprocess():
            self.find(
                f"a point returned while its subprocess {name} was still running, so its files may be unfinished and "
                "its output may be in other points' logs. Wait for it before the function returns."
            )

    def _note_named_files(self, params: Mapping[str, Any]) -> None:
        """Compiled code opens files unseen, but mostly those that parameters name."""
        for value in params.values():
            if type(value) is not str:
                if type(value) not in (int, float) and isinstance(value, os.PathLike):
                    self._sightings.note_names([value])
            elif value not in self._not_files:
                if len(value) < 4096 and os.path.isfile(value):
                    self._sightings.note_names([value])
                else:
                    self._not_files.add(value)

    def _follow_imports(self, *, by_point: bool) -> None:
        own = len(self._modules.own)
        if new := self._modules.newly_imported():
            for sighting in package_sightings(new):
                self._sightings.note(sighting)
        if len(self._modules.own) > own or not by_point:
            if by_point:
                self._leaks.check({})
            self._leaks.watch(self._modules.own)
            self._settings.consider(self._leaks.files, imported_by_point=by_point)

    def _is_new(self, sighting: Sighting) -> bool:
        """A file is cached, if at all, when it is first read."""
        if len(self._sighted) > 100_000:
            self._sighted.clear()
        count = len(self._sighted)
        self._sighted.add((sighting.path, sighting.stamp))
        return len(self._sighted) > count and sighting.how != "wrote"

    def _check(self, params: Mapping[str, Any], *, now: bool = False, slack: float = 0) -> set[str]:
        changes: set[str] = set()
        if self._spec.options.isolate:  # no point has run in this process
            self._variables.due = self._data.due = math.inf
        if (began := time.monotonic()) + slack >= self._variables.due or (now and not self._spec.options.isolate):
            processor_began = time.thread_time()
            changes = self._leaks.check(params)
            self._variables.spend(began, processor_began)
        if self._leaks.variables.has_data and (began := time.monotonic()) + slack >= self._data.due:
            processor_began = time.thread_time()
            self._leaks.check_data()
            self._data.spend(began, processor_began)
        return changes

    def _tell(self, position: int, used: Used) -> None:
        told: Observation = {}
        if self._told < len(self.findings):
            told["findings"], self._told = self.findings[self._told :], len(self.findings)
        if used.lasting:
            told["lasting"] = observed.encode(used.lasting)
        if used.alone:
            told["alone"] = observed.encode(used.alone)
        if used.written:
            told["written"] = sorted(map(observed.encode_name, used.written))
        if told:
            self._journal.add_observation(position, told)

"""Running a stack's points, each outcome into the journal. A point's overhead here is a few microseconds."""

import contextlib
import fcntl
import os
import resource
import termios
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from sweepery.tasks import context
from sweepery.tasks.base.blobs import BlobSource, Bytes
from sweepery.tasks.base.reporting import listening
from sweepery.tasks.code import package
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base.job import Job
from sweepery.workers.base.journal import (
    ENDED,
    FULL_BYTES,
    LIMIT,
    NOTES_END,
    PROGRAM_PEAK,
    READS,
    STOPPING,
    Journal,
)
from sweepery.workers.base.notes import Failure, Note, over_memory
from sweepery.workers.runner import calling, seeding
from sweepery.workers.runner.attempt import RunningAttempt, RunningStack
from sweepery.workers.runner.failures import describe, left_in_scratch, unfit, unstorable
from sweepery.workers.runner.isolation import FailedInFork, ForkEnding, Isolation
from sweepery.workers.runner.output import Output
from sweepery.workers.runner.reporter import Ask, Reporter
from sweepery.workers.runner.rows import Rows
from sweepery.workers.runner.signals import LONG_SECONDS, Signals
from sweepery.workers.runner.watch import BRIEF_SECONDS, Watch

_NOTHING = b"\xc0"
_HOOKS = {"parser", "before_point", "after_point", "validate"}  # without these, a program is isolated as it is
_FAILURES_A_STACK = 256  # each is a record of its own in the commit


def _dumps(value: Any, **how: Any) -> bytes:
    from sweepery.tasks.code.pickling import dumps

    return dumps(value, **how)


class Execution:
    """A runner's work on the stacks that it is sent."""

    def __init__(self, journal: Journal, blobs: BlobSource, ask: Ask) -> None:
        self.journal = journal
        self.blobs = blobs
        self.job: Job
        self._spec_data = b""
        self.spec: Spec
        self.spent = False  # this runner must run nothing more
        self.watch: Watch  # made when the code is loaded
        self._objects: dict[str, Any] = {}
        self._stack: RunningStack | None = None
        self._isolation: Isolation | None = None
        self._folder = -1  # the working folder's descriptor
        self._rows = Rows(blobs)
        self._params: dict[str, Any] = {}
        self._attempt: RunningAttempt | None = None
        self._output = Output(journal)
        self.signals = Signals(journal, self._stop)
        self.reporter = Reporter(journal, self.signals, ask)
        context.provide(self.attempt)

    def attempt(self) -> RunningAttempt:
        if self._attempt is None:
            if not self._stack:
                raise SweeperyError("sweepery.current() has no answer while the code is loaded or prepared.")
            index, reader, offset = self._rows.locate(self.journal.head[ENDED])
            self._attempt = RunningAttempt(self._stack, index, reader, offset, dict(self._params))
        return self._attempt

    def _index(self) -> int:
        """The running point's, at less cost than its `attempt`."""
        return self._rows.locate(self.journal.head[ENDED])[0]

    def put(self, parts: Iterable[Bytes]) -> str:
        return self.attempt().put(parts)

    def _stop(self) -> None:
        self.journal.head[STOPPING], self.journal.head[LIMIT], self.spent = 1, 0, True
        if self._isolation:
            self._isolation.pass_on_stop()
        if (attempt := self._attempt) and attempt.stop_callback:
            attempt.saw_stop = True
            attempt.stop_callback()

    def run(self, job: Job) -> None:
        if job.spec != self._spec_data:
            self.spec, self._spec_data = Spec.decode(job.spec), job.spec
        self.job, self._failures = job, 0
        if self.signals.struck:  # while it was idle
            self._stop()
            return
        if self._objects and self.watch.is_stale():  # the stack is handed back, and a new runner gets it
            self.spent = True
            return
        with contextlib.suppress(OSError):  # a worker that lacks the submitter's folder stays in its own
            os.chdir(self.spec.folder)
        self._folder = os.open(".", os.O_PATH)
        try:
            if call := self._load():
                self.watch.begin_stack()
                with listening(self.reporter):
                    self._run_points(call)
                if ended := self.journal.head[ENDED]:
                    os.fchdir(self._folder)
                    self.watch.end_stack(ended - 1, self._params)
        finally:
            self._params = {}
            os.close(self._folder)

    def _load(self) -> calling.Call | None:
        """None if that fails, and with it the stack's points."""
        job, spec, step = self.job, self.spec, "loading the code"
        try:
            spec.require_known()
            if not self._objects:
                self.watch = Watch(self.journal, job, spec)
                objects = package.unpack(spec.manifest, self.blobs)
                step = "running prepare"
                self._objects = objects | {"prepared": calling.prepare(spec, objects)}
                step = "loading the code"
                self.watch.loaded(self._objects)
                os.fchdir(self._folder)
            self._stack = RunningStack(job, spec, self.journal, self.blobs, self._objects["prepared"])
            draw = None
            if spec.references:
                from sweepery.workers.runner.stages import drawing_for

                step = "reading what it draws on"
                draw = partial(drawing_for(job, spec, self.watch.find).around, self._index)
            call = calling.build(spec, self._objects, self.attempt, job.batch, job.host, draw)
            return self.reporter.wrap(call, spec, job.batch, self._objects.get("prune"), lambda: self.attempt().index)
        except BaseException as error:
            self._fail_all(unfit(error, step))
            return None

    def _fail_all(self, failure: Failure) -> None:
        head, self.spent = self.journal.head, True
        for position in range(min(head[LIMIT], _FAILURES_A_STACK)):
            self.journal.values[position : position + 1] = _NOTHING
            self.journal.offsets[position + 1], self.journal.seconds[position] = position + 1, 0
            self.journal.add_note(position, {"failure": failure})
            self._output.mark(position)
            head[ENDED] = position + 1
            if head[NOTES_END] > FULL_BYTES:
                break

    def _run_points(self, call: calling.Call) -> None:
        """The hot loop. All that it can leave to `_inspect` and `_fails`, it does."""
        journal = self.journal
        head, clock, seconds, offsets, values = (
            journal.head,
            journal.clock,
            journal.seconds,
            journal.offsets,
            journal.values,
        )
        pack: Callable[[Any], bytes] = Encoder(self, _dumps).pack
        if self.spec.options.isolate and (self.spec.kind != "command" or _HOOKS & self._objects.keys()):
            call, pack = self._isolated(call, pack), bytes
        plain_call, now, watch = call, time.monotonic, self.watch
        ioctl, output, unread, reads = fcntl.ioctl, self._output.descriptor, self._output.unread, -1
        signals, received = self.signals, self.signals.received
        careful = self.job.memory or self.job.scratch or self.job.candidates is not None
        position = end = 0
        began = clock[0] = now()
        late = began + self.job.budget_seconds
        try:
            for reader, rows in self._rows.parts(self.job):
                call = self._noting_marked_files(plain_call) if reader.has_files else plain_call
                for self._params in rows:
                    if position >= head[LIMIT] or began > late or end > FULL_BYTES:
                        return
                    failure, data = None, _NOTHING
                    try:
                        value = call(**self._params)
                    except BaseException as error:
                        failure = self._describe(error)
                    else:
                        if signals.forked:
                            os._exit(0)
                        try:
                            data = pack(value)
                        except BaseException as error:
                            failure = unstorable(value, error)
                        del value
                    is_seen = (ended := now()) - began <= BRIEF_SECONDS and began < watch.due
                    if not is_seen and ended - began <= LONG_SECONDS:
                        is_seen = watch.is_quiet_after(self._params, ended)
                    if received[0] or not is_seen:
                        began += self._inspect(position, began)
                    if (failure or self._attempt or careful or head[STOPPING]) and self._fails(position, failure, data):
                        data = _NOTHING
                    values[end : (end := end + len(data))] = data
                    ioctl(output, termios.FIONREAD, unread)
                    if unread[0] or head[READS] != reads:
                        reads = self._output.mark(position)
                    seconds[position] = -began + (began := now())
                    position += 1
                    offsets[position], clock[0] = end, began
                    head[ENDED] = position
        except Exception as error:  # only loading a point's arguments is left to raise
            if position < head[LIMIT]:
                journal.add_note(position, {"failure": unfit(error, "loading the point's arguments")})
                values[end : end + 1], offsets[position + 1], seconds[position] = _NOTHING, end + 1, 0
                head[ENDED] = position + 1

    def _inspect(self, position: int, began: float) -> float:
        """Undo what a point left, and note what it used. Returns the seconds that this took, which are not its own."""
        ended = time.monotonic()
        if self.signals.received[0] or (ended - began > LONG_SECONDS and not self._isolation):
            self.signals.settle(0 if self._isolation else ended - began)
        self.watch.after_point(position, self._params, began, self._folder)
        if self.watch.must_retire:
            self.spent = True
        if self.spent or self.journal.head[NOTES_END] > FULL_BYTES:
            self.journal.head[LIMIT] = 0
        return time.monotonic() - ended

    def _noting_marked_files(self, call: calling.Call) -> calling.Call:
        def noting(**params: Any) -> Any:
            _, reader, offset = self._rows.locate(self.journal.head[ENDED])
            self.watch.note_marked(reader.files(offset))
            return call(**params)

        return noting

    def _isolated(self, call: calling.Call, pack: Callable[[Any], bytes]) -> calling.Call:
        """A call that runs the point in a fork, and returns its packed value."""
        isolation = self._isolation = self._isolation or Isolation(self.signals)

        def isolated(**params: Any) -> bytes:
            self.watch.flush_files()
            ending = isolation.call(lambda: self._run_in_fork(call, pack, params))
            self.journal.head[PROGRAM_PEAK] = max(self.journal.head[PROGRAM_PEAK], isolation.peak_bytes)
            for finding in ending.findings:
                self.watch.find(finding)
            if ending.traces:
                self.attempt().traces = ending.traces
            if ending.is_cut_short:
                self.signals.struck = True
                self._stop()
            if ending.failure:
                raise FailedInFork(ending.failure)
            return ending.data

        return isolated

    def _run_in_fork(
        self, call: calling.Call, pack: Callable[[Any], bytes], params: Mapping[str, object]
    ) -> ForkEnding:
        failure, data, began = None, _NOTHING, time.monotonic()
        if not (self.spec.options.seeds_generators or self.watch.is_seeded_on_import):
            seeding.seed_libraries_at_random()  # or every fork would draw the same numbers
        try:
            value = call(**params)
        except BaseException as error:
            failure = self._describe(error)
        else:
            if self.signals.forked:
                os._exit(0)
            try:
                data = pack(value)
            except BaseException as error:
                failure = unstorable(value, error)
        self.signals.settle(time.monotonic() - began)
        traces = self._attempt.traces if self._attempt else None
        return ForkEnding(data, failure, traces, self._is_cut_short(), self.watch.before_fork_ends(params))

    def _describe(self, error: BaseException) -> Failure:
        if isinstance(error, FailedInFork):
            return error.failure
        if self.signals.forked:  # a fork of the user's must not go on as a second runner
            os._exit(error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1)
        return describe(error)

    def _fails(self, position: int, failure: Failure | None, data: bytes) -> bool:
        """Close a point that failed, used `current()` or must be checked, and write its note. True if it failed."""
        head, attempt, limit = self.journal.head, self._attempt, self.job.memory
        if limit and (peak := self._peak_bytes()) > limit:
            failure = over_memory(peak, limit)
        if self.job.scratch and not (failure or self._is_cut_short()):
            failure, attempt = self._leave_scratch(), self._attempt
        note: Note = {}
        if not (failure or self._is_cut_short()) and self.job.candidates is not None:
            try:
                note = (attempt := self.attempt()).compare(data, self._objects.get("compare"))
            except Exception as error:
                failure = describe(error)
                failure["error"] += " (while comparing results)"
        if self._is_cut_short() or (failure and head[STOPPING]):
            failure, note = {"ending": "lost"}, {}
        if attempt:
            note |= attempt.close(done=not failure)
        self._attempt = None
        if failure:
            note["failure"] = failure
            self._failures += 1
            self.spent = self.spent or failure["ending"] == "memory"
        if note:
            self.journal.add_note(position, note)
        most = min(_FAILURES_A_STACK, self.spec.options.max_failures or _FAILURES_A_STACK)
        if self.spent or self._failures >= most or head[NOTES_END] > FULL_BYTES:
            head[LIMIT] = 0
        return bool(failure)

    def _leave_scratch(self) -> Failure | None:
        """The foreman brings back the folder of a point that fails, since its runner may not live to do so."""
        try:
            self.attempt().leave_scratch(self._objects["function"], is_parsed="parser" in self._objects)
        except (OSError, SweeperyError) as error:
            return left_in_scratch(error)
        return None

    def _peak_bytes(self) -> int:
        if self._isolation:
            return self._isolation.peak_bytes
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def _is_cut_short(self) -> bool:
        """Whether the point may have returned unfinished: a stop reached it, or it knew of one, or could have."""
        if self.signals.struck or (self._attempt and self._attempt.saw_stop):
            return True
        return bool(self.journal.head[STOPPING]) and self.signals.taken_by_user

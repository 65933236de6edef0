"""A lease on points: sending its Celery message, attending the runner, and committing what comes out."""

import math
import shutil
import signal
import threading
import time
from array import array
from typing import Any

from sweepery.tasks import files
from sweepery.tasks.errors import ServerError, SweeperyError
from sweepery.tasks.layout import Layout, Segment
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.pages import LIVE_LOG_HEAD
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.messages import describe_params
from sweepery.tasks.spec import Spec
from sweepery.tasks.units import format_seconds, plural
from sweepery.workers import celery_tasks, processes
from sweepery.workers.lease import Lease, LeaseEndedError, Shift
from sweepery.workers.resources import Share
from sweepery.workers.runner.execution import over_memory
from sweepery.workers.runner.journal import ENDED, LIMIT, PROGRAM_PEAK, RESUMABLE, STOPPING
from sweepery.workers.runners import Runner, RunnerDiedError
from sweepery.workers.verdicts import Commit, Ended, Stamp, judge

BUDGET_SECONDS = 1.0  # a stack that was sized from measurements hands back what it has not started by then
REPORT_SECONDS = 1.0  # how often outcomes so far, and the live log, go to the ledger
RESEND_SECONDS = (2, 3, 5)
_GLANCE_SECONDS = 0.2
_FROM_OUTSIDE = (signal.SIGKILL, *processes.STOP_SIGNALS)


def cut_runs(runs: list[int], first: int, end: int) -> list[int]:
    """The runs that hold the positions from `first` to before `end`."""
    part, position = [], 0
    for start, count in zip(runs[::2], runs[1::2], strict=True):
        low, high = max(first, position), min(end, position + count)
        if low < high:
            part += [start + low - position, high - low]
        position += count
    return part


class Stack(Lease):
    def __init__(self, shift: Shift, claim: dict[str, Any], share: Share) -> None:
        super().__init__(shift, claim, share)
        lease = claim["lease"]
        self._base: int = lease["page"] * PAGE
        self._runs: list[int] = lease["runs"]
        self._size: int = lease["size"]
        self._tries = dict(claim.get("tries") or ())
        self._store = Store(shift.ledger, self.batch, shift.scratch)
        self._spec: Spec
        self._committed = 0  # positions before this are the ledger's
        self._leased = self._size  # and those from this on have been handed back
        self._peak = 0
        self._log_sent = 0, 0
        self._done = 0
        self._error: str | None = None
        self._called = False
        self._finished = threading.Event()

    def answer(self, request: list[Any]) -> dict[str, Any]:
        if self._called:
            return {"value": "a repeated message; nothing was run"}
        self._called = True
        self.nudged.set()
        self._finished.wait()
        if self._error and self._committed == 1:
            return {"error": self._error}
        return {"value": f"{self._done:,} of {plural(self._size, 'point')} done"}

    def work(self) -> None:
        try:
            job = self.insist(self._prepare)
            if self._await_message(job):
                self._run(job)
        finally:
            self._finished.set()

    def _prepare(self) -> dict[str, Any]:
        shift, ledger, version = self.shift, self.shift.ledger, (self.batch, self.claim["layout"])
        data = shift.cached(
            (self.batch, self.claim["spec"]), lambda: ledger.data(self.batch, f"spec:{self.claim['spec']}")
        )
        if data is None:
            raise LeaseEndedError
        self._spec = shift.cached(data, lambda: Spec.decode(data))
        backfill = shift.cached(("backfill", version), lambda: ledger.data(self.batch, "backfill") or b"") or None
        first, last = self._index(0), self._index(self._size - 1)
        known = shift.cache.get(version)
        if not known or not known[0][0][0] <= first <= last < known[1].total:
            if not (segments := ledger.segments(self.batch, first, last)):
                raise LeaseEndedError
            decoded = [(start, Segment.decode(each)) for start, each in segments]
            known = shift.cache[version] = segments, Layout(decoded, backfill, self._store)
        self._layout: Layout = known[1]
        return {
            "spec": data,
            "batch": self.batch,
            "batch_folder": str(self._store.folder),
            "token": self.token,
            "host": shift.host,
            "segments": known[0],
            "backfill": backfill,
            "runs": [number + self._base * (at % 2 == 0) for at, number in enumerate(self._runs)],
            "tries": {self._base + offset: tries for offset, tries in self._tries.items()},
            "memory": self.share.memory,
            "deadline": shift.settings.deadline,
            "budget_seconds": math.inf if self._spec.options.stack else BUDGET_SECONDS,
        }

    def _index(self, position: int) -> int:
        return self._base + cut_runs(self._runs, position, position + 1)[0]

    def _await_message(self, job: dict[str, Any]) -> bool:
        """Nothing runs until a Celery task asks for it. A message may vanish, and a second one does no harm."""
        first, last = self._index(0), self._index(self._size - 1)
        span = f"point {first}" if self._size == 1 else f"{self._size} points, {first} to {last}"
        try:
            params = " ... ".join(
                describe_params(self._layout.params(index, safe=True)) for index in dict.fromkeys((first, last))
            )
        except SweeperyError:  # the runner will meet the same, and fail the point with it
            params = ""
        for patience in RESEND_SECONDS:
            if self._called or self.is_void or self.shift.stop_reason:
                break
            self.send(
                lambda: celery_tasks.send_stack(
                    self.shift.app, self.shift.inbox, self.token, self._spec.task, span, params
                )
            )
            self.nudged.wait(patience)
        else:
            self.unheard = not self._called
        return self._called and not self.is_void and not self.shift.stop_reason

    def stop(self) -> None:
        super().stop()
        for runner in list(self.active):
            runner.journal.head[STOPPING], runner.journal.head[LIMIT] = 1, 0
            if self._spec.kind == "command":
                runner.signal(signal.SIGTERM)

    def _run(self, job: dict[str, Any]) -> None:
        shift, spec = self.shift, self._spec
        runner = shift.runners.take((spec.manifest, spec.folder), self.share, shift.resources.environment(self.share))
        reusable = False
        try:
            runner.output.begin(self._size)
            self.active.add(runner)
            processes.reset_peak(runner.pid)
            if shift.stop_reason or self.is_void:
                return
            runner.send("stack", job)
            culprit, failure, retire = self._attend(runner)
            self._peak = max(self._peak, processes.peak_bytes(runner.pid), runner.journal.head[PROGRAM_PEAK])
            if failure:
                seconds = time.monotonic() - (runner.journal.clock[0] or self.claimed)
                shift.runners.discard(runner)
                self.active.clear()
                self._commit(runner, 0, (failure, seconds) if runner.journal.head[ENDED] == culprit else None)
            else:
                self._commit(runner, 0)
                reusable = not (retire or shift.stop_reason or self.is_void or self._has_grown(runner))
        finally:
            if self.active:
                self.active.clear()
                shift.runners.keep(runner) if reusable else shift.runners.discard(runner, gently=self.settled)
            if self.is_void:
                self._tidy_after_loss()

    def _has_grown(self, runner: Runner) -> bool:
        """What earlier points leaked must not be held against a later one."""
        if not self.share.memory:
            return False
        resident = processes.resident_bytes(runner.pid)
        runner.first_resident = runner.first_resident or resident
        return resident > (runner.first_resident + self.share.memory) / 2

    def _attend(self, runner: Runner) -> tuple[int, dict[str, Any] | None, bool]:
        """Until the stack ends: the position it ended at, the failure to blame on that, and whether the runner is spent."""
        head, reported, wait = runner.journal.head, time.monotonic(), _GLANCE_SECONDS
        while True:
            try:
                message = runner.receive(min(wait, self._spec.options.time_limit or wait))
            except RunnerDiedError as death:
                if self.is_void:
                    raise LeaseEndedError from None
                return head[ENDED], self._death(runner, death), True
            if message and message[0] == "finished":
                return head[ENDED], None, message[1]["retire"]
            if message:
                runner.send(self._fetch(message[1]))
                continue
            position, now = head[ENDED], time.monotonic()
            running = now - (runner.journal.clock[0] or now)
            if failure := self._breach(runner, running, now):
                return position, failure, True
            self.resumable = bool(head[RESUMABLE])
            if now - reported >= REPORT_SECONDS and runner.journal.clock[0]:
                self._report(runner)
                reported = time.monotonic()
            wait = min(_GLANCE_SECONDS, (self._spec.options.time_limit or math.inf) - running)

    def _fetch(self, blob: str) -> str | None:
        try:
            self.insist(lambda: self._store.path(blob))
        except (SweeperyError, OSError) as error:
            return str(error)
        return None

    def _breach(self, runner: Runner, running: float, now: float) -> dict[str, Any] | None:
        limit, memory = self._spec.options.time_limit, self.share.memory
        if now >= self.shift.kill_at:
            return {"ending": "lost"}
        if limit and running > limit:
            return {"ending": "timeout", "error": f"Timeout: it ran past its time_limit of {format_seconds(limit)}"}
        used = runner.memory(exact_above=min(memory or math.inf, 1.2 * self._peak))  # type: ignore[arg-type]
        self._peak = max(self._peak, used)
        return {"ending": "memory", "error": over_memory(used, memory)} if memory and used > memory else None

    def _death(self, runner: Runner, death: RunnerDiedError) -> dict[str, Any]:
        if self.shift.stop_reason:
            return {"ending": "lost"}
        if death.signal == signal.SIGKILL and processes.out_of_memory_kills() > runner.out_of_memory_kills:
            return {
                "ending": "memory",
                "error": "Out of memory: the system killed it. Say what a point needs with memory=.",
            }
        loading = "" if runner.journal.clock[0] else " while loading the code"
        return {
            "ending": "crash",
            "error": f"Crash: {death}{loading}",
            "killed": death.signal in _FROM_OUTSIDE,
            "unfit": bool(loading),
        }

    def _report(self, runner: Runner) -> None:
        """Commit what has ended, and show the running point's output. If Redis is away, there is a next time."""
        head = runner.journal.head
        if not self._spec.options.stack:
            head[LIMIT] = 0
        time.sleep(0)  # a system call, so that the runner has seen the limit before we look at where it is
        if self._size > 1 and (
            head[ENDED] > self._committed or (not head[LIMIT] and self._leased > self._committed + 1)
        ):
            self._commit(runner, self._size if head[LIMIT] else 1)
        position, (size, tail) = head[ENDED], runner.output.live()
        if (
            size
            and (position, size) != self._log_sent
            and position < self._leased
            and self._spec.options.diary != "never"
        ):
            try:
                self.shift.ledger.run(
                    "live_log", LIVE_LOG_HEAD.pack(self._index(position) - self._base, size) + tail, token=self.token
                )
                self._log_sent = position, size
            except ServerError:
                pass

    def _commit(self, runner: Runner, keep: int, blame: tuple[dict[str, Any], float] | None = None) -> None:
        if self._committed >= self._leased:
            return
        ended = self._ended(runner, blame)
        size, lease = len(ended.seconds), self.claim["lease"]
        stamp = Stamp(
            *(self.shift.settings.id, self.shift.host, self._spec.code, lease["generation"], self.share.memory),
            conditions=lease.get("conditions") or {},
            cut_by_walltime=self.shift.stop_reason == "walltime",
        )
        commit = judge(ended, self._tries, self._spec.options, stamp)
        failures = [note["failure"] for note in ended.notes.values() if "failure" in note]
        # An attempt that was cut short, or never began, says nothing of how long a point takes.
        timed = size and not any(each["ending"] == "lost" or each.get("unfit") for each in failures)
        uploaded = self._upload(ended, commit)
        request = {
            **{name: getattr(commit, name) for name in ("states", "attempts", "later", "blobs")},
            "token": self.token,
            "taken": self._committed,
            "keep": keep,
            "uploaded": uploaded,
            "seconds": sum(ended.seconds),
            "longest": max(ended.seconds, default=0),
            "measured": size if timed else 0,
            "peak": ended.memory,
            "resumable": bool(runner.journal.head[RESUMABLE])
            or any("checkpoint" in note for note in ended.notes.values()),
            "unfit": any(each.get("unfit") for each in failures),
        }
        self.committing = True
        if not self.insist(lambda: self.shift.ledger.run("commit", *commit.attachments, **request)).get("accepted"):
            self.void()
            raise LeaseEndedError
        first, self._committed = self._committed, self._committed + size
        self._leased = min(self._leased, self._committed + keep)
        self.committing = self.settled = self._leased == self._committed
        self._done += commit.done
        self.shift.points += size
        self._error = failures[-1].get("error") if failures else self._error
        self._tidy_after_commit(ended, first, uploaded)

    def _ended(self, runner: Runner, blame: tuple[dict[str, Any], float] | None) -> Ended:
        journal, first = runner.journal, self._committed
        end = min(journal.head[ENDED], self._leased)
        seconds = array("f", journal.seconds[first:end].tobytes())
        values = bytes(journal.values[journal.offsets[first] : journal.offsets[end]])
        notes = {position - first: note for position, note in journal.notes(first, end)}
        logs = {position - first: text for position, text in runner.output.take(end).items() if position >= first}
        if blame and end < self._leased:
            name = files.attempt_name(self._index(end), self.token)
            note = notes[end - first] = {"failure": blame[0]}
            if files.attempt_folder(self._store.folder, name).exists():
                note["folder"] = name
            if any(files.checkpoint_folder(self._store.folder, self._spec.code, self._index(end)).glob("*")):
                note["checkpoint"] = True
            logs[end - first] = runner.output.take_rest()
            seconds.append(blame[1])
            values, end = values + b"\xc0", end + 1
        if self.shift.stop_reason:  # a scheduler's signal may reach a point's children before it reaches the runner
            for note in notes.values():
                if note.get("failure", {}).get("ending") in ("error", "crash"):
                    note["failure"] = {"ending": "lost"}
        return Ended(cut_runs(self._runs, first, end), memoryview(seconds), values, notes, logs, self._peak)

    def _upload(self, ended: Ended, commit: Commit) -> list[str]:
        """Send to Redis what this worker cannot leave in the home."""
        if self._store.shared:
            return []
        names = []
        for note in ended.notes.values():
            names += note.get("blobs", ())
            if folder := note.get("folder"):
                names.append(archive := files.archive_name(folder))
                files.pack_folder(files.attempt_folder(self._store.folder, folder), self._store.local(archive))
                commit.blobs += [archive] * ("failure" not in note)
        for name in names:
            self.insist(lambda name=name: self._store.upload(name))  # type: ignore[misc]
        return names

    def _tidy_after_commit(self, ended: Ended, first: int, uploaded: list[str]) -> None:
        self._store.forget(uploaded)
        for position, note in ended.notes.items():
            if "folder" in note and not self._store.shared:
                shutil.rmtree(files.attempt_folder(self._store.folder, note["folder"]), ignore_errors=True)
            if "failure" in note:
                continue
            index = self._index(first + position)
            if "checkpoint" in note:
                shutil.rmtree(files.checkpoint_folder(self._store.folder, self._spec.code, index), ignore_errors=True)
            if "folder" in note and self._store.shared:
                links = files.results_folder(
                    self.shift.ledger.endpoint.home.path, self.claim["shape"]["owner"], self.claim["name"]
                )
                files.link(links / str(index), files.attempt_folder(self._store.folder, note["folder"]))

    def _tidy_after_loss(self) -> None:
        """A commit whose reply was lost may have been accepted, so files go only when the whole batch has."""
        if self._store.folder.exists() and not self.insist(lambda: self.shift.ledger.header(self.batch)):
            self._store.remove()

"""`hpc-spawn --auto`: a detached process that keeps as many pilots as the backlog needs, and ends with the work."""

import contextlib
import os
import pickle
import re
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sweepery.hpc import cancelling
from sweepery.hpc.backlog import Backlog, Need
from sweepery.hpc.launcher import Launcher
from sweepery.hpc.orders import IDLE_SECONDS
from sweepery.hpc.pilots import Pilot, describe, live_workers
from sweepery.hpc.polling import STEADY_SECONDS, poll
from sweepery.hpc.records import AUTOS, PILOTS, Record
from sweepery.hpc.schedulers.jobs import Job, SubmitError, SubmitLimitError
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import format_seconds, plural
from sweepery.tasks.errors import InputError, ServerError, SweeperyError
from sweepery.tasks.ledger.ledger import Ledger, new_id
from sweepery.tasks.server.endpoint import SECRET_VARIABLES, Endpoint
from sweepery.tasks.server.processes import Process, pid_space

_IDLE_SECONDS = 30.0  # its pilots need not wait long for work, since others can follow them
_FIRST_PAUSE, _LONGEST_PAUSE = 10, 900
_SERVER_SECONDS = 900
_BAD_NODE_SECONDS = 3600
_LOG_BYTES = 2**20


class Scaler:
    """All that it knows comes from the ledger, so another can take its place at any moment."""

    def __init__(self, launcher: Launcher, most: int, since: float) -> None:
        self._launcher, self._ledger, self._most = launcher, launcher.ledger, most
        self.key = f"{launcher.site.key} {launcher.options.name or ''}"
        self.backlog = Backlog(launcher)
        self._since = since  # what happened earlier says nothing of these options
        self._judged: set[str] = set()
        self._setbacks = 0
        self._proven = False  # one of its pilots has got to work
        self._resume = 0.0
        self._full: tuple[int, float] | None = None  # the pilots that the site allowed, and when to try for more
        self._bad_nodes: dict[str, float] = {}
        self.note = ""

    def pilots(self) -> dict[str, tuple[Pilot, Record]]:
        ledger, workers = self._ledger, live_workers(self._ledger)
        found, now = poll(ledger, ledger.records(PILOTS), workers, eager=not self._proven), ledger.now()
        own = {name: record for name, record in found.items() if record.get("auto") == self.key}
        return {name: (describe(name, record, workers.get(name), now), record) for name, record in own.items()}

    def step(self) -> tuple[Need, list[Job], SubmitError | None]:
        own = self.pilots()
        self._judge(own)
        live = [pilot for pilot, _ in own.values() if not pilot.over]
        need = self.backlog.need(live)
        if need.spare:
            cancelling.cancel(self._ledger, [pilot.name for pilot in need.spare])
        now = time.monotonic()
        if not self._setbacks and not self._full:
            self.note = "; ".join(need.misfits[:3] or _stuck(live))
        if self._full and now >= self._full[1]:
            self._full = None
        room = (self._full[0] if self._full else self._most) - len(live)
        if self._setbacks:  # one at a time, until one gets to work
            room = min(room, 1 - sum(not _has_worked(pilot) for pilot in live))
        jobs: list[Job] = []
        failure = None
        for place, (size, lacking) in enumerate(need.lacking if now >= self._resume else ()):
            left = len(need.lacking) - place - 1  # each later size gets at least one
            if (count := min(lacking, max(1, room - left), room)) > 0 and not failure:
                avoid = [node for node, at in self._bad_nodes.items() if now - at < _BAD_NODE_SECONDS]
                new, failure = self._launcher.submit(count, size, self.key, avoid if self._proven else ())
                jobs, room = jobs + new, room - len(new)
        if isinstance(failure, SubmitLimitError):
            self._full = len(live) + len(jobs), now + 2 * STEADY_SECONDS
            self.note = f"it has {plural(self._full[0], 'pilot')}, and adds more as jobs end. {failure}"
        elif failure:
            self._bad_nodes.clear()  # they may have been all that there are
            self.back_off(str(failure).split("\n\n")[0])
        return need, jobs, failure

    def _judge(self, own: dict[str, tuple[Pilot, Record]]) -> None:
        """Only pilots that never got to work count against the site: preemption and walltime are no fault."""
        recent = {name: pair for name, pair in own.items() if (pair[0].submitted or 0) >= self._since}
        for name, (pilot, record) in recent.items():
            if name in self._judged:
                continue
            if _has_worked(pilot):
                self._setbacks, self._resume, self._proven = 0, 0, True
            elif not pilot.over:
                continue
            elif pilot.state == "failed":
                self.back_off(f"pilot {pilot.id} failed at start: {pilot.reason}")
            elif pilot.reason in ("idle", "walltime") and not any(each.busy for each, _ in own.values()):
                self.back_off(f"pilot {pilot.id} could take none of the waiting points; `sweepery status` says why")
            if pilot.over and record.get("unfit") and pilot.node:
                self._bad_nodes[pilot.node] = time.monotonic()
            self._judged.add(name)
        self._judged &= set(recent)

    def back_off(self, why: str) -> None:
        """Pilots that fail together are one setback."""
        now = time.monotonic()
        if now >= self._resume:
            self._setbacks += 1
            self._resume = now + min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(self._setbacks - 1, 10))
            self.note = f"backing off for {format_seconds(self._resume - now)}, because {why}"


def _has_worked(pilot: Pilot) -> bool:
    """A long point may take several pilots, and count for the last alone."""
    return bool(pilot.points or pilot.busy or pilot.used_core_seconds)


def _stuck(live: Sequence[Pilot]) -> list[str]:
    return [f"pilot {each.id} is {each.state}: {each.reason}" for each in live if each.state in ("held", "unknown")][:1]


def begin(launcher: Launcher, most: int) -> list[Job]:
    """Submit the first pilots here, so that a refusal reaches the user, and leave the rest to a detached process."""
    ledger = launcher.ledger
    launcher.options = options = replace(launcher.options, idle_seconds=launcher.options.idle_seconds or _IDLE_SECONDS)
    launcher.open_the_way()
    since, token = ledger.now(), new_id()
    scaler = Scaler(launcher, most, since)
    title = launcher.title + (f" (profile {options.name})" if options.name not in (None, "default") else "")
    log = ledger.endpoint.home.folder("logs") / f"auto-{re.sub(r'[^A-Za-z0-9]+', '-', title).strip('-')}.log"
    try:
        scaler.backlog.need([])
    except SweeperyError:
        raise
    except Exception as error:  # whatever importing the user's app, or its broker, raises
        raise InputError(f"--auto must read the queues of {options.app} from here, and cannot: {error!r}") from None
    record = {"token": token, "home": launcher.site.home, "backend": launcher.backend, "title": title, "most": most}
    record |= {"host": socket.gethostname(), "log": str(log), "seen": since, "pid_space": pid_space()}
    record |= {"plain": not scaler.backlog.takes_points}
    earlier = ledger.record(AUTOS, scaler.key)
    ledger.set_record(AUTOS, scaler.key, record | {"process": Process.of(os.getpid())})
    try:
        need, jobs, failure = scaler.step()
        if failure and not jobs and not isinstance(failure, SubmitLimitError):
            raise failure
    except BaseException:
        ledger.set_record(AUTOS, scaler.key, earlier)
        raise
    if log.exists() and log.stat().st_size > _LOG_BYTES:
        log.replace(log.with_suffix(".log.old"))
    inherited = {name: value for name, value in os.environ.items() if name not in SECRET_VARIABLES}
    with log.open("ab") as file:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps((replace(options, backend=launcher.backend), most, since, token, need.work)),
            stdout=file,
            stderr=file,
            env=inherited | ledger.endpoint.environment(),
            start_new_session=True,
        )
    if child.returncode:
        raise SweeperyError(f"--auto did not start; see {log}. `hpc-spawn cancel` ends the pilots that it submitted.")
    first = f"submitted {plural(len(jobs), 'pilot')}" if jobs else "needs no new pilot yet"
    rest = "ends with the work" if need.work else f"ends unless work comes within {format_seconds(IDLE_SECONDS)}"
    say(f"--auto on {title} {first}. It keeps up to {most}, and {rest}. `hpc-spawn cancel` stops it.")
    if failure:
        say(f"Warning: {failure}")
    return jobs


class _Daemon:
    def __init__(self, ledger: Ledger, scaler: Scaler, token: str) -> None:
        self._ledger, self._scaler, self._token = ledger, scaler, token
        self._told = ""
        self._terminated = False
        self._woken, wake_end = os.pipe()
        os.set_blocking(wake_end, False)
        signal.set_wakeup_fd(wake_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCONT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

    def update(self, **facts: Any) -> Record | None:
        """Its record, unless another has taken over."""

        def change(old: Record | None) -> Record | None:
            return old | facts | {"seen": now} if old and old["token"] == self._token else old

        now = self._ledger.now()
        record = self._ledger.update_record(AUTOS, self._scaler.key, change)
        return record if record and record["token"] == self._token else None

    def _tell(self, message: str) -> None:
        if message and message != self._told:
            self._told = message
            with contextlib.suppress(OSError):
                say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}")

    def run(self, had_work: bool) -> None:
        begun = heard = time.monotonic()
        noted = ""
        quiet_until = begun + (0 if had_work else IDLE_SECONDS)
        while self._ledger.endpoint.home.exists:
            try:
                if not (record := self.update(note=self._scaler.note)):
                    return self._tell("Another `hpc-spawn --auto` has taken over.")
                if record.get("stop"):
                    return self._end("it was cancelled")
                if self._terminated:  # perhaps by a site that ends users' processes, so the pilots carry on
                    return self._end("it was told to stop; its pilots go on", cancel=False)
                heard = time.monotonic()
                need, jobs, _ = self._scaler.step()
                if jobs:
                    self._tell(f"Submitted {plural(len(jobs), 'pilot')}: {', '.join(job.id for job in jobs[:20])}")
                if self._scaler.note != noted:
                    self._tell(noted := self._scaler.note)
                if need.work:
                    # A script may be about to submit its next batch.
                    quiet_until = heard + 3
                elif heard >= quiet_until:
                    return self._end("; ".join(need.misfits[:3]) or "the work is done")
            except ServerError as error:
                self._tell(str(error))
                if self._terminated or time.monotonic() - heard > _SERVER_SECONDS:
                    return None
            except Exception as error:
                if not isinstance(error, SweeperyError):
                    self._tell(traceback.format_exc())
                self._scaler.back_off(str(error) or repr(error))
            if select.select([self._woken], [], [], min(5, 1 + (time.monotonic() - begun) / 200))[0]:
                os.read(self._woken, 4096)
        return None

    def _end(self, why: str, *, cancel: bool = True) -> None:
        if cancel:
            own = self._scaler.pilots()
            try:
                cancelling.cancel(self._ledger, [name for name, (_, record) in own.items() if not record.get("gone")])
            except SweeperyError as error:
                why += f". {error}"
        self.update(note=why, ended=True)
        self._tell(f"Ended: {why}.")


def _main() -> None:
    options, most, since, token, had_work = pickle.load(sys.stdin.buffer)
    ledger = Ledger(Endpoint(may_start=False), patience=5)
    scaler = Scaler(Launcher(ledger, options), most, since)
    told, tell = os.pipe()
    if os.fork():  # the starter reaps this one, once the other is in the record
        os.close(tell)
        os._exit(0 if os.read(told, 1) else 1)
    daemon = _Daemon(ledger, scaler, token)
    daemon.update(process=Process.of(os.getpid()))
    os.write(tell, b"\0")
    daemon.run(had_work)


if __name__ == "__main__":
    _main()

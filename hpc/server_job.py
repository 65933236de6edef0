"""The home's server inside a scheduler's job, for sites that end login-node processes or block connections to them.

Each job submits its successor in good time. The successor takes the server over when it starts, and that ends the job
before it. `server/job.json` holds the request and the jobs; removing it ends the chain.
"""

import contextlib
import json
import math
import os
import select
import signal
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NoReturn, TypedDict, Unpack, cast

from sweepery.hpc import schedulers
from sweepery.hpc.base.orders import Orders, walltime_reserve
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.base.records import SiteRecord
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.launching.options import combine
from sweepery.hpc.launching.sizing import Size
from sweepery.hpc.schedulers.allocation import STOP_SIGNALS, allocation
from sweepery.hpc.schedulers.base.jobs import JobState, Request
from sweepery.hpc.tracking.polling import STEADY_SECONDS
from sweepery.hpc.tracking.sites import Site
from sweepery.tasks.base.home import Home, write_private
from sweepery.tasks.base.linux import signal_on_parent_death
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import format_seconds
from sweepery.tasks.errors import InputError, SchedulerError, ServerError, SweeperyError
from sweepery.tasks.ledger.ledger import Ledger, new_id
from sweepery.tasks.server import control, keeper, network
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.tasks.server.files import server_path
from sweepery.tasks.server.program import find_program

_MODULE = "sweepery.hpc.server_job"
_MEMORY_BYTES = 2 * 2**30
_LONGEST_LEAD_SECONDS = 4 * 3600
UNUSED_SECONDS = 6 * 3600  # after which a job has no successor
_RESTARTS = 5


class ChainState(TypedDict, total=False):
    """The part of a chain that changes as its jobs come and go."""

    latest: str | None  # the id of the last job submitted
    serving: str  # the id of the last job that took the server
    claim: int | None  # the number of that job's tenure
    note: str  # on its successor
    progress: int  # a sum over all batches, which changes whenever any of them does
    used: float  # when the ledger was last seen to change or to have workers


class Chain(ChainState):
    """What `server/job.json` holds."""

    token: str
    site: SiteRecord
    request: dict[str, Any]  # the fields of a `Request`
    profile: dict[str, Any]  # the fields of a `Profile`


class ServingJob(TypedDict):
    backend: str
    id: str
    note: str  # on its successor


def read(home: Home) -> Chain | None:
    with contextlib.suppress(OSError, ValueError):
        return cast(Chain, json.loads(server_path(home, "job.json").read_bytes()))
    return None


def _write(home: Home, chain: Chain) -> None:
    write_private(home.folder("server") / "job.json", json.dumps(chain, default=str).encode())


def current(home: Home) -> ServingJob | None:
    """The job in which the server runs at this moment, if it runs in one."""
    chain, now = read(home), control.status(home)
    if not (chain and now.state == "running" and now.holder and now.holder.number == chain.get("claim")):
        return None
    return {"backend": chain["site"]["backend"], "id": chain["serving"], "note": chain.get("note", "")}


def withdraw(home: Home) -> None:
    """End the chain, and take a waiting successor out of the queue. A job that is serving ends with its server."""
    if chain := read(home):
        server_path(home, "job.json").unlink(missing_ok=True)
        if chain["latest"] and chain["latest"] != chain.get("serving"):
            Site.decode(chain["site"]).scheduler.cancel([chain["latest"]])


def start(endpoint: Endpoint, **written: Any) -> None:
    """Submit the job, and return once the server runs in it. One that runs elsewhere serves until then."""
    home = endpoint.home
    options = combine(home, **written)
    launcher = Launcher(Ledger(endpoint), replace(options, app=None, after_job=None))
    if launcher.backend in ("local", "ssh") or options.via:
        raise InputError(
            "A server in a job needs a batch scheduler whose nodes share this folder, without --via. "
            "Run `sweepery server start` on that machine instead."
        )
    if job := current(home):
        say(f"The server already runs in {job['backend']} job {job['id']}. To change that, stop it first.")
        return
    # A profile's sizes are those of its pilots.
    size = Size(
        written.get("cores"), options.memory_bytes if written.get("memory") else _MEMORY_BYTES, 0, options.seconds
    )
    launcher.scheduler.render(launcher.request(1, size))
    find_program()  # nodes may have no way to fetch it
    withdraw(home)
    home.ensure()
    request, token = launcher.request(1, size, _MODULE, "server"), new_id()
    request = replace(request, argv=[*request.argv, token])
    site = launcher.site.encode()
    _write(home, Chain(token=token, request=asdict(request), profile=asdict(options), site=site, latest=None))
    try:
        (submitted,) = launcher.scheduler.submit(request)
    except BaseException:
        withdraw(home)
        raise
    _amend(home, token, latest=submitted.id)
    say(f"Submitted the server to {launcher.backend} as job {submitted.id}. Waiting for it; Ctrl-C leaves it queued.")
    poll_at, absences, told = 2.0, 0, ""
    for waited in control.polls(math.inf):
        if current(home):
            return
        if waited >= poll_at:
            poll_at = waited + min(STEADY_SECONDS, 1 + waited / 2)
            status = launcher.scheduler.query([submitted.id])[submitted.id]
            absences = absences + 1 if status.state is JobState.ENDED else 0
            if absences > 1 or status.state is JobState.HELD:
                withdraw(home)
                log = launcher.site.log_end(submitted.id, submitted.log, 8).text or "It wrote no log.\n"
                raise SchedulerError(
                    f"The server's job {submitted.id} is {status.state}: {status.reason or 'no reason given'}.\n{log}"
                    "`hpc-spawn doctor` checks what jobs need."
                )
            if status.state is JobState.PENDING and status.reason not in ("", told):
                say(f"The job is pending: {(told := status.reason)}")


def _amend(home: Home, token: str, **facts: Unpack[ChainState]) -> Chain | None:
    """Add these facts to the chain, and return it. None if it has ended or another has replaced it."""
    if not (chain := read(home)) or chain["token"] != token:
        return None
    if facts:
        _write(home, chain := cast(Chain, {**chain, **facts}))
    return chain


def _log(message: str) -> None:
    with contextlib.suppress(OSError):
        say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}")


class _Job:
    """Runs the keeper as a child, in a process group of its own so that the scheduler's warnings come here."""

    def __init__(self, orders: Orders, token: str) -> None:
        self._home, self._token = Home.find(), token
        self._job = job = allocation(orders.backend)
        walltime = (job.ends or math.inf) - job.started
        self._hand_over_at = job.started + max(walltime / 2, walltime - _LONGEST_LEAD_SECONDS)
        self._stop_at = job.ends - sum(walltime_reserve(walltime)) if job.ends else math.inf
        self._woken, wake_end = os.pipe()
        os.set_blocking(wake_end, False)
        signal.set_wakeup_fd(wake_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "_stop_at", 0))

    def run(self) -> int:
        if not _amend(self._home, self._token):
            _log("The server has been stopped since this job was submitted.")
            return 0
        control.wish_for_network(self._home, network.wanted_bind())
        for _ in range(_RESTARTS):
            parent = os.getpid()
            if not (status := self._attend(os.fork() or self._keep(parent))) or time.time() >= self._stop_at:
                break
            _log("The server has died. Starting it again.")
        return 1 if status else 0

    def _keep(self, parent: int) -> NoReturn:
        def ready() -> None:
            holder = control.status(self._home).holder
            _amend(self._home, self._token, serving=self._job.id, claim=holder.number if holder else None, note="")
            _log(f"Job {self._job.id} has the server, on {self._job.node}.")

        served = False
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal_on_parent_death(signal.SIGTERM, parent)
            served = keeper.serve(self._home, find_program(), tell=_log, ready=ready, take_over=True)
        except Exception as error:
            _log(str(error))
        finally:
            os._exit(0 if served else 1)

    def _attend(self, child: int) -> int:
        stopping = False
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            now = time.time()
            if now >= self._stop_at and not stopping:
                _log("This job must end, so the server stops. A successor, or any command, starts it again.")
                os.kill(child, signal.SIGTERM)
                stopping = True
            elif now >= self._hand_over_at and not stopping:
                self._hand_over_at = math.inf if self._find_successor() else now + max(10, (self._stop_at - now) / 8)
            due = math.inf if stopping else min(self._stop_at, self._hand_over_at)
            if select.select([self._woken], [], [], max(0, min(60, due - time.time())))[0]:
                os.read(self._woken, 4096)
        return ended[1]

    def _find_successor(self) -> bool:
        """Submit the next job of the chain. False if that is worth another try later."""
        if not (chain := _amend(self._home, self._token)):
            return True
        try:
            use = self._use(chain)
            if time.time() - use["used"] > UNUSED_SECONDS:
                self._note(f"It has been unused for {format_seconds(UNUSED_SECONDS)}, so it ends with this job.")
                return False
            template = chain["profile"]["template"]
            profile = replace(Profile(**chain["profile"]), template=template and Path(template), hosts=None)
            scheduler = schedulers.get(chain["site"]["backend"], profile)
            (job,) = scheduler.submit(replace(Request(**chain["request"]), tag=new_id()[:8]))
        except SweeperyError as error:
            self._note(
                f"It cannot submit its successor: {str(error).splitlines()[0]} "
                "Before the job ends, stop the server and start it again from a login node."
            )
            return False
        _log(f"Submitted its successor, {job.id}.")
        use |= {"latest": job.id, "note": f"Job {job.id} is to take over."}
        if not _amend(self._home, self._token, **use):
            scheduler.cancel([job.id])
        return True

    def _note(self, note: str) -> None:
        _log(note)
        _amend(self._home, self._token, note=note)

    def _use(self, chain: Chain) -> ChainState:
        """When the ledger was last seen to change or to have workers."""
        with contextlib.suppress(ServerError):
            ledger = Ledger(Endpoint(may_start=False), patience=5)
            progress = sum(each.total + each.done + each.failed for each in ledger.headers())
            if progress == chain.get("progress") and not ledger.workers():
                return {"used": chain["used"]}
            return {"used": time.time(), "progress": progress}
        return {"used": time.time()}


if __name__ == "__main__":
    os.environ.pop("SWEEPERY_URL", None)
    sys.exit(_Job(Orders.decode(sys.argv[1]), sys.argv[2]).run())

"""Starting `--auto`: its first step, its record, and the detached process that takes the later steps."""

import os
import pickle
import re
import socket
import subprocess
import sys
from dataclasses import replace

from sweepery.hpc.base.orders import IDLE_SECONDS
from sweepery.hpc.base.records import AUTOS, AutoRecord
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.scaling.scaler import Scaler
from sweepery.hpc.schedulers.base.jobs import Job, SubmitLimitError
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import format_seconds, plural
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.server.endpoint import SECRET_VARIABLES
from sweepery.tasks.server.processes import Process, pid_space

_DAEMON = "sweepery.hpc.scaling"
_IDLE_SECONDS = 30.0  # its pilots need not wait long for work, since others can follow them
_LOG_BYTES = 2**20


def begin(launcher: Launcher, most: int) -> list[Job]:
    """Submit the first pilots here, so that a refusal reaches the user, and leave the rest to a detached process."""
    ledger = launcher.ledger
    launcher.options = options = replace(launcher.options, idle_seconds=launcher.options.idle_seconds or _IDLE_SECONDS)
    launcher.open_server()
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
    record = AutoRecord(
        token=token,
        home=launcher.site.home,
        backend=launcher.backend,
        title=title,
        most=most,
        plain=not scaler.backlog.takes_points,
        host=socket.gethostname(),
        pid_space=pid_space(),
        process=Process.of(os.getpid()),
        log=str(log),
        seen=since,
    )
    earlier = ledger.record(AUTOS, scaler.key)
    ledger.set_record(AUTOS, scaler.key, record)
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
            [sys.executable, "-P", "-m", _DAEMON],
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

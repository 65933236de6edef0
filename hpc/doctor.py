"""`hpc-spawn doctor`: one probe job, and what it shows of the way from here to a working pilot."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from sweepery.hpc.launching import sizing
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.launching.options import combine
from sweepery.hpc.launching.sizing import Size
from sweepery.hpc.pilot import probe
from sweepery.hpc.schedulers.allocation import Allocation
from sweepery.hpc.schedulers.base.jobs import Job, JobState, JobStatus
from sweepery.hpc.tracking.polling import STEADY_SECONDS
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.errors import SchedulerError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.server.endpoint import Endpoint

_PROBE_SECONDS = 300
_NEEDED = ("celery", "kombu", "redis", "cloudpickle", "msgpack", "numpy", "pandas", "pyarrow")


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warn", "FAIL"]
    check: str
    text: str
    fix: str = ""

    def __str__(self) -> str:
        lines = [*self.text.splitlines(), *([f"Fix: {self.fix}"] if self.fix else [])]
        return f"{self.verdict:<5} {self.check:<10} " + f"\n{'':17}".join(lines)


def examine(wait_seconds: float, **written: Any) -> list[Finding]:
    ledger = Ledger(Endpoint())
    options = combine(ledger.endpoint.home, **written)
    launcher = Launcher(ledger, options)
    size = sizing.size_for(replace(options, nodes=None), launcher.backend, [])
    size = replace(size, seconds=size.seconds or _PROBE_SECONDS)
    launcher.scheduler.render(launcher.request(1, size))
    launcher.open_server()
    try:
        (job,) = launcher.scheduler.submit(launcher.request(1, size, probe.__name__, "doctor"))
    except SchedulerError as error:
        words = str(error).split("\n\n")[0]
        return [
            Finding("FAIL", "scheduler", words, "Correct the options. `hpc-spawn -n 1 --dry-run` shows the script.")
        ]
    say(f"Submitted the probe to {launcher.title} as {job.id}. Waiting for it.")
    begun = time.monotonic()
    try:
        status, log = _await(launcher, job, wait_seconds)
    finally:
        launcher.scheduler.cancel([job.id])
    if not (found := re.search(rf"^{probe.MARK}(\{{.*\}})$", log, re.MULTILINE)):
        return [_no_report(launcher, job, status, log)]
    facts = probe.Report.decode(found[1])
    ran = f"{launcher.title} ran {job.id} on {facts.job.node} within {format_seconds(time.monotonic() - begun)}."
    return [Finding("ok", "scheduler", ran), *judge(facts, size, launcher.backend)]


def _await(launcher: Launcher, job: Job, seconds: float) -> tuple[JobStatus, str]:
    begun, poll_at, status = time.monotonic(), 1.0, JobStatus(JobState.PENDING)
    absences = 0
    while True:
        waited = time.monotonic() - begun
        if waited >= min(poll_at, seconds):
            status = launcher.scheduler.query([job.id])[job.id]
            absences = absences + 1 if status.state is JobState.ENDED else 0
            poll_at = waited + min(STEADY_SECONDS, 1 + waited / 2)
        log = launcher.site.log_end(job.id, job.log, 40).text
        over = absences > (0 if log or status.reason else 1) or status.state is JobState.HELD or waited >= seconds
        if over or re.search(rf"^{probe.MARK}.*\}}\n", log, re.MULTILINE):
            return status, log
        time.sleep(min(5, 0.2 + waited / 10))


def _no_report(launcher: Launcher, job: Job, status: JobStatus, log: str) -> Finding:
    text = f"The probe {job.id} is {status.state}" + (f" ({status.reason})" if status.reason else "")
    text += f". From {job.log}:\n" + "\n".join(log.splitlines()[-8:]) if log.strip() else ", and wrote no log."
    if status.state is not JobState.ENDED:
        return Finding(
            "FAIL", "scheduler", text, "Ask for less, or for another --partition; or give it longer to --wait."
        )
    if "set-up line failed" in log:
        return Finding("FAIL", "set-up", text, "Correct that --setup line. It runs in bash, on the node.")
    if not log.strip() or "cannot enter the job's folder" in log:
        fix = f"Work in a folder that nodes share, not {launcher.folder}; or set `folder` and `home` in a profile."
        return Finding("FAIL", "folder", text, fix)
    fix = "Install Sweepery where nodes can run it, and name that interpreter as `python` in a profile."
    return Finding("FAIL", "python", text, fix)


def judge(facts: probe.Report, asked: Size, backend: str) -> Iterator[Finding]:
    """Turn the probe's report into a finding for each check."""
    if facts.versions:
        yield Finding("FAIL", "python", *_with_fix(facts.versions))
    else:
        yield Finding("ok", "python", f"{facts.executable}: Python {facts.python}, Sweepery {facts.version}.")
    yield _packages(facts.packages)
    yield _folder(facts)
    yield _server(facts, backend)
    if facts.node:
        yield Finding("FAIL", "node", *_with_fix(facts.node))
    yield _resources(facts.job, asked)


def _with_fix(message: str) -> tuple[str, str]:
    """Split a pilot's complaint into the problem and the remedy, which is its last sentence."""
    problem, _, fix = message.rpartition(". ")
    return f"{problem}.", fix


def _packages(theirs: dict[str, str]) -> Finding:
    ours = probe.packages()
    differing = sorted((name for name in ours if theirs.get(name) != ours[name]), key=lambda name: name not in _NEEDED)
    if not differing:
        return Finding("ok", "packages", f"All {len(ours)} have the versions that they have here.")
    text = "; ".join(f"{name} is {theirs.get(name, 'missing')} there, {ours[name]} here" for name in differing[:8])
    text += f"; and {len(differing) - 8} more differ." if len(differing) > 8 else "."
    fix = "Use one environment on both sides, or install there what `pip freeze` lists here."
    return Finding("FAIL" if any(name not in theirs for name in _NEEDED) else "warn", "packages", text, fix)


def _folder(facts: probe.Report) -> Finding:
    if not facts.sees_home:
        text = "The node does not see the home. Results travel through Redis, and pilots cannot follow a moved server."
        return Finding("warn", "folder", text, "If it is mounted there, give its path as `home` in a profile.")
    if not facts.writable:
        return Finding("warn", "folder", f"The node cannot write in {facts.folder}.", "Work on a scratch file system.")
    return Finding("ok", "folder", f"The node shares {facts.folder} and the home.")


def _server(facts: probe.Report, backend: str) -> Finding:
    open_ = [address for address, problem in facts.addresses.items() if not problem]
    closed = "".join(f"\n{problem}" for problem in facts.addresses.values() if problem)
    fix = "Set SWEEPERY_BIND to an address of this machine that nodes can reach"
    fix += "." if backend in ("local", "ssh") else f", or run it in a job: `sweepery server start --backend {backend}`."
    if facts.server:
        return Finding("FAIL", "server", f"The node cannot use the server. {facts.server}", fix)
    if closed and not open_:
        return Finding("warn", "server", f"The probe ran beside the server, but no address answered:{closed}", fix)
    return Finding("ok", "server", f"Reached at {', '.join(open_) or 'its Unix socket'}.{closed}")


def _resources(job: Allocation, asked: Size) -> Finding:
    seconds = job.ends and job.ends - job.started
    memory = format_bytes(job.memory_bytes) if job.memory_bytes else "no memory limit"
    walltime = format_seconds(seconds) if seconds else "no time limit"
    text = f"Granted {plural(job.cores, 'core')}, {memory}, {plural(len(job.gpus), 'GPU')}, {walltime}."
    short = list(job.warnings)
    if asked.memory and (job.memory_bytes or asked.memory) < asked.memory:
        short.append(f"The job asked for {format_bytes(asked.memory)}.")
    if len(job.gpus) < asked.gpus:
        short.append(f"The job asked for {plural(asked.gpus, 'GPU')}.")
    if short:
        fix = "Look for a --option or a site default that overrides the request, or binds the job to fewer cores."
        return Finding("warn", "resources", "\n".join([text, *short]), fix)
    return Finding("ok", "resources", text)

"""What a running job was granted. Pilots import this at start, so it needs only the standard library."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sweepery.tasks.errors import InputError

STOP_SIGNALS = frozenset(
    {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU}
)
"""Each means "stop soon" on some scheduler, and most schedulers send it to every process of the job."""

_NO_LIMIT_SECONDS = 364 * 86400  # Slurm gives a job without a limit one that is a year away
_CORES = {
    "slurm": ("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK"),
    "sge": ("NSLOTS",),
    "lsf": ("LSB_DJOB_NUMPROC",),
    "pbs": ("NCPUS",),
    "torque": ("PBS_NUM_PPN",),
}


@dataclass(frozen=True)
class Allocation:
    """`id` and `name` are those of the `Job` that `submit` returned. `None` means that no limit is known."""

    id: str
    name: str
    node: str
    cores: int
    memory_bytes: int | None
    gpus: tuple[str, ...]
    started: float
    ends: float | None
    """Like `started`, in seconds since the epoch by this node's clock."""
    warnings: tuple[str, ...]
    """Where the grant falls short of the request."""


def allocation(backend: str, environ: Mapping[str, str] = os.environ) -> Allocation:
    """Read the scheduler's variables, falling back on the request. It may ask the scheduler once for the time limit."""
    if not environ.get("SWEEPERY_JOB_ID"):
        raise InputError("This process was not started by a pilot's job script. Use `hpc-spawn` or `sweepery worker`.")
    machine = _class_ad(environ.get("_CONDOR_MACHINE_AD")) if backend == "condor" else {}
    usable = len(os.sched_getaffinity(0))
    asked_cores, asked_gpus = _number(environ, "SWEEPERY_JOB_CORES"), _number(environ, "SWEEPERY_JOB_GPUS") or 0
    default_cores = usable if backend in ("local", "ssh") else 1
    cores = _number(environ, *_CORES.get(backend, ())) or _number(machine, "Cpus") or asked_cores or default_cores
    node = (backend == "slurm" and environ.get("SLURMD_NODENAME")) or socket.gethostname()
    gpus = _devices(backend, environ) if asked_gpus or backend not in ("local", "ssh") else ()
    warnings = []
    if asked_cores and cores < asked_cores:
        warnings.append(f"The job asked for {asked_cores} cores and was granted {cores}.")
    if usable < cores:
        warnings.append(f"The job was granted {cores} cores, but its processes can run on only {usable}.")
    if asked_gpus and not gpus:
        gpus = tuple(map(str, range(asked_gpus)))
        warnings.append(
            f"{backend} did not say which GPUs are this job's, so it takes {','.join(gpus)}. "
            "If jobs share nodes here, set CUDA_VISIBLE_DEVICES in a set-up line."
        )
    started = float(_number(environ, "SWEEPERY_JOB_STARTED") or time.time())
    return Allocation(
        id=environ["SWEEPERY_JOB_ID"],
        name=environ.get("SWEEPERY_JOB_NAME", ""),
        node=node,
        cores=cores,
        memory_bytes=_memory(backend, environ, machine, cores),
        gpus=gpus,
        started=started,
        ends=_end(backend, environ, started),
        warnings=tuple(warnings),
    )


def _number(values: Mapping[str, str], *names: str) -> int | None:
    return next((int(values[name]) for name in names if values.get(name, "").isdecimal()), None)


def _read(path: str | None) -> str:
    try:
        return Path(path).read_text(errors="replace") if path else ""
    except OSError:
        return ""


def _class_ad(path: str | None) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) = (.*)$", _read(path), re.MULTILINE))


def _memory(backend: str, environ: Mapping[str, str], machine: Mapping[str, str], cores: int) -> int | None:
    megabytes = _number(machine, "Memory")
    if backend == "slurm":
        megabytes = _number(environ, "SLURM_MEM_PER_NODE") or (_number(environ, "SLURM_MEM_PER_CPU") or 0) * cores
    return megabytes * 2**20 if megabytes else _number(environ, "SWEEPERY_JOB_MEMORY")


def _devices(backend: str, environ: Mapping[str, str]) -> tuple[str, ...]:
    listed = environ.get("CUDA_VISIBLE_DEVICES") or environ.get("ROCR_VISIBLE_DEVICES") or ""
    if not listed and backend == "sge":
        listed = ",".join(re.findall(r"\d+", environ.get("SGE_HGR_gpu", "")))
    if not listed and backend == "torque":
        listed = ",".join(re.findall(r"-gpu(\d+)$", _read(environ.get("PBS_GPUFILE")), re.MULTILINE))
    # HTCondor and Slurm each have a way of saying "none".
    return tuple(device for device in re.split(r"[,\s]+", listed) if device not in ("", "-1", "10000", "NoDevFiles"))


def _end(backend: str, environ: Mapping[str, str], started: float) -> float | None:
    asked = _number(environ, "SWEEPERY_JOB_SECONDS")
    limit: float | None = None
    if backend == "slurm":
        if end := _number(environ, "SLURM_JOB_END_TIME"):
            return float(end) if end - started < _NO_LIMIT_SECONDS else None
        now = time.time()
        left = _ask(environ, r"^([\d:-]+)$", "squeue", "-h", "-j", environ.get("SLURM_JOB_ID", ""), "-o", "%L")
        if left:
            return now + _seconds(left) if _seconds(left) < _NO_LIMIT_SECONDS else None
    elif backend == "torque":
        limit = _number(environ, "PBS_WALLTIME")
    # A queue may have a limit of its own, and a raw option may have set one.
    elif backend == "pbs":
        limit = _seconds(_ask(environ, r"List\.walltime = ([\d:]+)", "qstat", "-f", environ["SWEEPERY_JOB_ID"]))
    elif backend == "lsf":
        minutes = _ask(environ, r"RUNLIMIT.*\n.*?([\d.]+) min", "bjobs", "-l", environ["SWEEPERY_JOB_ID"])
        limit = float(minutes or 0) * 60
    elif backend == "sge":
        spool = environ.get("SGE_JOB_SPOOL_DIR")
        limits = re.findall(r"^[hs]_rt=([\d:]+)$", _read(spool and f"{spool}/config"), re.MULTILINE)
        limit = min(map(_seconds, limits), default=None)
    limit = limit or asked
    return started + limit if limit else None


def _ask(environ: Mapping[str, str], pattern: str, *command: str) -> str:
    """Part of a command's answer, or nothing: many sites have no scheduler commands on their nodes."""
    unfiltered = {name: value for name, value in environ.items() if not name.startswith("SQUEUE_")}
    try:
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=10, env=unfiltered)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    found = re.search(pattern, answer.stdout, re.MULTILINE)
    return found[1] if found else ""


def _seconds(clock: str) -> int:
    """From `[[[D-]H:]M:]S`."""
    parts = reversed(re.findall(r"\d+", clock))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))

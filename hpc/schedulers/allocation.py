"""What a running job was granted. Pilots import this at start, so it imports nothing heavy."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sweepery.hpc.schedulers.base.nodes import GrantedNode
from sweepery.tasks.base import linux
from sweepery.tasks.base.units import format_bytes, plural
from sweepery.tasks.errors import InputError
from sweepery.workers.base import devices

STOP_SIGNALS = frozenset(
    {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU}
)
"""Each means "stop soon" on some scheduler, and most schedulers send it to every process of the job."""

_NO_LIMIT_SECONDS = 364 * 86400  # Slurm gives a job without a limit one that is a year away
_LEAST_SLOT_BYTES = 256 * 2**20  # a pool process, and a runner that has imported a few libraries
_CORES = {
    "slurm": ("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK"),
    "sge": ("NSLOTS",),
    "lsf": ("LSB_DJOB_NUMPROC",),
    "pbs": ("NCPUS",),
    "torque": ("PBS_NUM_PPN",),
}


@dataclass(frozen=True)
class Allocation:
    """What a job was granted.

    `id` and `name` are those of the `Job` that `submit` returned. `None` means that no limit is known.
    """

    id: str
    name: str
    node: str
    cores: int
    slots: int
    """The points that it can run at once: one for each core, unless it got more cores than it has memory for."""
    memory_bytes: int | None
    gpus: tuple[str, ...]
    started: float
    ends: float | None
    """Like `started`, in seconds since the epoch by this node's clock."""
    warnings: tuple[str, ...]
    """Where the grant falls short of the request."""


def allocation(backend: str, environ: Mapping[str, str] = os.environ, node: GrantedNode | None = None) -> Allocation:
    """Read the scheduler's variables, falling back on the request. It may ask the scheduler once for the time limit.

    Of a job that has several nodes, it gives what this `node` has.
    """
    if not environ.get("SWEEPERY_JOB_ID"):
        raise InputError("This process was not started by a pilot's job script. Use `hpc-spawn` or `sweepery worker`.")
    machine = _class_ad(environ.get("_CONDOR_MACHINE_AD")) if backend == "condor" else {}
    usable = linux.allowed_cores()
    asked_cores, asked_gpus = _number(environ, "SWEEPERY_JOB_CORES"), _number(environ, "SWEEPERY_JOB_GPUS") or 0
    default_cores = usable if backend in ("local", "ssh") else 1
    cores = _number(environ, *_CORES.get(backend, ())) or _number(machine, "Cpus") or asked_cores or default_cores
    cores = node.cores if node else cores
    name = node.host if node else (backend == "slurm" and environ.get("SLURMD_NODENAME")) or socket.gethostname()
    memory = _memory(backend, environ, machine, cores)
    slots = _slots(environ, cores, memory, asked_cores or default_cores)
    gpus, warnings = _gpus(backend, environ, asked_gpus)
    if memory and slots < cores:
        warnings.append(
            f"The job was granted {cores} cores but only {format_bytes(memory)} of memory, so it runs at most "
            f"{plural(slots, 'point')} at once. To use them all, give --cores {cores} and the --memory for that many."
        )
    if asked_cores and cores < asked_cores:
        warnings.append(f"The job asked for {asked_cores} cores and was granted {cores}.")
    if usable < cores:
        warnings.append(f"The job was granted {cores} cores, but its processes can run on only {usable}.")
    started = float(_number(environ, "SWEEPERY_JOB_STARTED") or time.time())
    return Allocation(
        id=environ["SWEEPERY_JOB_ID"],
        name=environ.get("SWEEPERY_JOB_NAME", ""),
        node=name,
        cores=cores,
        slots=slots,
        memory_bytes=memory,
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
        per_core = (_number(environ, "SLURM_MEM_PER_CPU") or 0) * cores
        per_gpu = (_number(environ, "SLURM_MEM_PER_GPU") or 0) * len(devices.named(environ) or ())
        megabytes = _number(environ, "SLURM_MEM_PER_NODE") or per_gpu or per_core
    asked = _number(environ, "SWEEPERY_JOB_MEMORY")
    if asked and backend == "sge" and "SWEEPERY_JOB_NODES" in environ:  # it is by the slot, and hosts may be unequal
        asked = asked * cores // (_number(environ, "SWEEPERY_JOB_CORES") or 1)
    return megabytes * 2**20 if megabytes else asked


def _slots(environ: Mapping[str, str], cores: int, memory: int | None, asked_cores: int) -> int:
    """How many points the job can run at once.

    A job on a whole node, or on cores with two threads, gets more CPUs than it asked for, but no more memory.
    """
    if cores <= asked_cores or not memory:
        return cores
    slot_bytes = _LEAST_SLOT_BYTES
    if _number(environ, "SWEEPERY_JOB_CORES"):  # then the memory was meant for that many
        slot_bytes = max(slot_bytes, (_number(environ, "SWEEPERY_JOB_MEMORY") or 0) // asked_cores)
    return min(cores, max(asked_cores, memory // slot_bytes))


def _gpus(backend: str, environ: Mapping[str, str], asked: int) -> tuple[tuple[str, ...], list[str]]:
    """The job's devices, and a warning if the scheduler left them in doubt."""
    if not asked and backend in ("local", "ssh"):
        return (), []
    if named := devices.named(environ):
        return tuple(named), []
    names = list(dict.fromkeys(_gpu_names(backend, environ)))
    # If it can open no others then these are its own, and CUDA counts them from 0 whatever their names.
    if (count := len(names) or asked) and len(reachable := devices.reachable()) == count:
        return tuple(reachable), []
    if names:
        found = tuple(dict.fromkeys(filter(None, map(_device, names))))
        if len(found) == len(names):
            return found, []
        return (), [
            f"{backend} calls this job's GPUs {' '.join(names)}, which does not say which devices they are, so it "
            "takes none. Set CUDA_VISIBLE_DEVICES in a set-up line."
        ]
    if not (guessed := tuple(map(str, range(asked)))):
        return (), []
    return guessed, [
        f"{backend} did not say which GPUs are this job's, so it takes {','.join(guessed)}. "
        "If jobs share nodes here, set CUDA_VISIBLE_DEVICES in a set-up line."
    ]


def _gpu_names(backend: str, environ: Mapping[str, str]) -> list[str]:
    """What a scheduler that sets no maker's variable calls the job's devices."""
    if backend == "torque":
        return re.findall(r"-gpu(\d+)$", _read(environ.get("PBS_GPUFILE")), re.MULTILINE)
    if backend != "sge":
        return []
    # The variable has the resource's full name, though the job may have asked by its shortcut.
    own = f"SGE_HGR_{environ.get('SWEEPERY_JOB_GPU_RESOURCE', 'gpu')}"
    alike = sorted(name for name in environ if re.fullmatch(r"SGE_HGR_(?!TASK_)(?i:(?!.*mem).*(gpu|cuda).*)", name))
    return next((environ[name].split() for name in (own, *alike) if name in environ), [])


def _device(name: str) -> str | None:
    """The UUID or number in a name that an administrator chose, such as `gpu1` or `A100_0`. `A100` holds neither."""
    if re.fullmatch(r"(GPU|MIG)-[0-9a-fA-F]{8}\S*", name):
        return name
    if re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", name):
        return f"GPU-{name}"
    number = re.fullmatch(r"(?:.*(?:[_:.-]|gpu|cuda|nvidia|card|device|dev))?(\d{1,2})", name, re.IGNORECASE)
    return str(int(number[1])) if number else None


def _end(backend: str, environ: Mapping[str, str], started: float) -> float | None:
    if "SWEEPERY_JOB_ENDS" in environ:  # as the job's first node has found
        return _number(environ, "SWEEPERY_JOB_ENDS")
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
    """The seconds in `[[[D-]H:]M:]S`."""
    parts = reversed(re.findall(r"\d+", clock))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))

"""The nodes of a running job, and how one of them runs a command on another."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

from sweepery.tasks.errors import SchedulerError

# Bash that runs the script "$file" on the node "$node". Some of these hand their words to a shell, which reads them
# again, so they get "$quoted".
REACH = {
    "slurm": (
        'unset "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_PER_@}" "${!SLURM_NTASKS@}" "${!PMIX_@}" "${!PMI_@}" '
        "SLURM_{HOSTFILE,DISTRIBUTION,CPUS_PER_TASK,TRES_PER_TASK} SRUN_CPUS_PER_TASK\n"
        # As variables, which a Slurm that is too old for them ignores.
        'SLURM_OVERLAP=1 SLURM_WHOLE=1 exec srun --nodes=1 --ntasks=1 --nodelist="$node" --mem=0 --mpi=none '
        '--cpu-bind=none --export=ALL --quiet /bin/bash "$file"'
    ),
    "sge": (  # a host refuses a task until it has noticed that the last one has left its slot
        'for pause in 1 2 4 8 0; do qrsh -inherit -nostdin -noshell "$node" /bin/bash "$file" && exit\n'
        'status=$?; [ -e "$file" ] || break; sleep $pause; done; exit $status'
    ),
    "lsf": 'exec blaunch "$node" /bin/bash "$quoted"',
    "pbs": 'exec pbs_tmrsh "$node" /bin/bash "$file"',
    "torque": 'exec pbsdsh -h "$node" /bin/bash "$file"',
    "ssh": 'exec ssh -T -o BatchMode=yes -o ConnectTimeout=20 "$node" /bin/bash "$quoted"',
}


class GrantedNode(NamedTuple):
    name: str  # as the scheduler's commands take it; over ssh, perhaps USER@HOST
    cores: int
    devices: str = ""  # over ssh, the GPUs that were picked for it, with commas

    @property
    def host(self) -> str:
        return self.name.rpartition("@")[2]


def encode(nodes: list[GrantedNode]) -> str:
    """For SWEEPERY_JOB_HOSTS, in which the ssh back end names the hosts that it has picked."""
    return shlex.join(f"{node.name} {node.cores} {node.devices}" for node in nodes)


def granted(backend: str, environ: Mapping[str, str]) -> list[GrantedNode]:
    """The job's nodes, from the one that runs its script on. Raises SchedulerError."""
    try:
        nodes = _read(backend, environ)
    except (KeyError, OSError, ValueError) as error:
        raise SchedulerError(f"{backend} did not say which nodes the job has: {error!r}") from None
    own = environ.get("SLURMD_NODENAME") if backend == "slurm" else None
    return sorted(nodes, key=lambda node: node.name != own)


def _read(backend: str, environ: Mapping[str, str]) -> list[GrantedNode]:
    if backend == "ssh":
        rows = (entry.split(" ") for entry in shlex.split(environ["SWEEPERY_JOB_HOSTS"]))
        return [GrantedNode(name, int(cores), devices) for name, cores, devices in rows]
    if backend == "slurm":  # such as 72(x2),36
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environ["SLURM_JOB_CPUS_PER_NODE"])
        counts = [cores for cores, times in runs for _ in range(int(times or 1))]
        slots = list(zip(expand(environ["SLURM_JOB_NODELIST"]), counts, strict=True))
    elif backend == "sge":  # a line for each queue of each host
        lines = Path(environ["PE_HOSTFILE"]).read_text().splitlines()
        slots = [(name, count) for name, count, *_ in map(str.split, filter(None, lines))]
    elif backend == "lsf":
        words = environ["LSB_MCPU_HOSTS"].split()
        slots = list(zip(words[::2], words[1::2], strict=True))
    else:  # a line for each core
        slots = [(name, "1") for name in Path(environ["PBS_NODEFILE"]).read_text().split()]
    cores: Counter[str] = Counter()
    for name, count in slots:
        cores[name] += int(count)
    return [GrantedNode(name, count) for name, count in cores.items()]


def expand(names: str) -> list[str]:
    """The names in one of Slurm's lists, such as `n[08-10,12],rack[1-2]-gpu[1-4]`."""
    found: list[str] = []
    for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", names):
        pieces = re.split(r"\[([^\]]*)\]", entry)
        found += map("".join, product(*(_numbers(piece) if at % 2 else [piece] for at, piece in enumerate(pieces))))
    return found


def _numbers(ranges: str) -> list[str]:
    ends = (each.split("-") for each in ranges.split(","))
    return [str(number).zfill(len(each[0])) for each in ends for number in range(int(each[0]), int(each[-1]) + 1)]

"""Which batch scheduler a machine has. Importing this costs nothing beyond the standard library."""

import shutil
from collections.abc import Callable
from typing import TYPE_CHECKING

from sweepery.tasks.errors import InputError

if TYPE_CHECKING:
    from sweepery.hpc.schedulers.base.shell import Shell

# Three schedulers have a qsub, and Slurm ships an imitation, so each is known by a command that only it has.
_COMMANDS = {
    "slurm": ("sbatch", "squeue"),
    "sge": ("qsub", "qconf"),
    "lsf": ("bsub", "bjobs"),
    "pbs": ("qsub", "pbs_rstat"),
    "torque": ("qsub", "momctl"),
    "condor": ("condor_submit", "condor_q"),
}
_PROBES = {
    "slurm": ("squeue", "--me", "--noheader"),
    "sge": ("qconf", "-sql"),
    "lsf": ("lsid",),
    "pbs": ("qstat", "-B"),
    "torque": ("qstat", "-B"),
    "condor": ("condor_q", "-totals"),
}


def installed() -> list[str]:
    """The batch schedulers whose commands are on PATH. No command is run, so PBS and Torque may be confused."""
    return _present(lambda command: shutil.which(command) is not None)


def _present(has: Callable[[str], bool]) -> list[str]:
    found = [name for name, commands in _COMMANDS.items() if all(map(has, commands))]
    if not {"slurm", "pbs", "torque"}.intersection(found) and has("qsub") and has("pbsnodes"):
        found.append("pbs")
    return found


def choose(shell: "Shell") -> str:
    """The only scheduler installed, or else the only one that answers."""
    commands = {command for commands in _COMMANDS.values() for command in commands} | {"pbsnodes"}
    lookups = f"for name in {' '.join(sorted(commands))}; do if type $name &>/dev/null; then echo $name; fi; done"
    on_path = set(shell.script(lookups).checked().out.split())
    found = [name for name in _present(on_path.__contains__) if name not in ("pbs", "torque")]
    if {"qsub", "pbsnodes"} <= on_path:
        version = shell.run(["qsub", "--version"]).words
        found += [name for name, mark in (("pbs", "pbs_version"), ("torque", "Version:")) if mark in version]
    where = shell.host or "this machine"
    if not found:
        raise InputError(
            f"No batch scheduler was found on {where}. Use --via HOST to submit through a cluster's login node, "
            "--backend ssh with --hosts FILE for other machines, or --backend local for this one."
        )
    if len(found) > 1:
        found = [name for name in found if shell.run(_PROBES[name]).status == 0] or found
    if len(found) > 1:
        raise InputError(
            f"There is more than one scheduler on {where}: {', '.join(found)}. "
            f"Choose with --backend {found[0]}, or set `backend` in a profile."
        )
    return found[0]

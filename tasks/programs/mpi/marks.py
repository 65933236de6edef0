"""Finding an MPI job's processes on this node by a variable that they carry.

A launcher may have them started by a daemon, so they need not descend from any process of ours.
"""

import contextlib
import glob
import os
import shutil
import signal

from sweepery.tasks.base import linux
from sweepery.tasks.programs.errors import MEMORY_FOLDER, SCRATCH_PREFIX

MARK, RANK = "SWEEPERY_MPI_JOB", "SWEEPERY_RANK"  # a launcher's daemons have only the first
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh")
_ROUNDS = 20


def mark(token: str, node: str) -> str:
    return f"{token}@{node}"


def _marked(token: str, node: str) -> dict[int, bool]:
    """Each process, and whether it is a rank or below one."""
    wanted, rank = os.fsencode(f"\0{MARK}={mark(token, node)}\0"), os.fsencode(f"\0{RANK}=")
    environments = ((pid, b"\0" + linux.environment(pid)) for pid in linux.own_processes())
    return {pid: rank in environment for pid, environment in environments if wanted in environment}


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)


def stop(token: str, node: str) -> bool:
    """Send SIGTERM to the ranks, and to what shells among them have started. False if there is no rank.

    The launcher is left alone, since it would kill them within a second, while they are still saving.
    """
    below = [pid for pid, is_rank in _marked(token, node).items() if is_rank]
    helpers = {child for pid in below if linux.program_name(pid) not in _SHELLS for child in linux.children(pid)}
    for pid in below:
        if pid not in helpers:
            _send(pid, signal.SIGTERM)
    return bool(below)


def kill(token: str, node: str) -> None:
    for _ in range(_ROUNDS):  # they may be forking
        if not (found := _marked(token, node)):
            return
        for pid in found:
            _send(pid, signal.SIGKILL)


def remove_session(token: str) -> None:
    """Remove the folder that Open MPI's daemon has made for the job on a node other than its first."""
    for folder in glob.glob(f"{MEMORY_FOLDER}/{SCRATCH_PREFIX}*-{glob.escape(token)}"):
        shutil.rmtree(folder, ignore_errors=True)


def memory(token: str, node: str) -> int:
    """What the ranks use together, with shared pages counted once."""
    return sum(linux.proportional_bytes(pid) for pid, is_rank in _marked(token, node).items() if is_rank)

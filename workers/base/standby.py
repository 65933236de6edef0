"""A worker's process that is started early, so that it imports Celery while its starter submits the sweep."""

import atexit
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping

WORKER = (sys.executable, "-P", "-m", "sweepery.workers.main")
FLAG = "--standby"
_waiting: list["subprocess.Popen[bytes]"] = []


def start() -> None:
    """One that is never taken ends with this process."""
    with contextlib.suppress(OSError):
        quiet, environment = subprocess.DEVNULL, os.environ.copy()
        environment.pop("SWEEPERY_URL", None)  # it may hold a password
        process = subprocess.Popen(
            (*WORKER, FLAG), stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env=environment, process_group=0
        )
        _waiting.append(process)


def take(environment: Mapping[str, str], log: str) -> "subprocess.Popen[bytes] | None":
    """Have it go on as if it had been started now. None if there is none."""
    if not _waiting or _waiting[0].poll() is not None:
        return None
    process = _waiting.pop(0)
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # whoever takes it sees that it has ended
        orders = json.dumps([dict(environment), os.getcwd(), log]).encode() + b"\n"
        while orders:
            orders = orders[os.write(process.stdin.fileno(), orders) :]
    return process


def await_orders() -> None:
    """The worker's side."""
    data = b""
    while not data.endswith(b"\n"):
        if not (part := os.read(0, 65_536)):
            raise SystemExit
        data += part
    environment, folder, log = json.loads(data)
    with open(log, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)


def _forget() -> None:
    """A fork must not keep it alive."""
    while _waiting:
        if pipe := _waiting.pop().stdin:
            pipe.close()


@atexit.register
def _dismiss() -> None:
    while _waiting:
        with _waiting.pop() as process:
            process.kill()


os.register_at_fork(after_in_child=_forget)

"""Running one subject in a process of its own, in a network namespace that has only loopback.

Some engines probe the network when they start, and none of the servers here should be seen from outside.
"""

import fcntl
import json
import os
import platform
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import psutil

from harness import catalogue
from harness.plan import Figures, NotInstalledError, Plan

_UNSHARE = ("unshare", "--map-root-user", "--net")
_UNUSUAL = re.compile("SWEEPERY_(?!TEST)|PYTHONDONTWRITEBYTECODE")  # settings that are not the default
_MOST_SECONDS, _ENDING_SECONDS, _LOOK_SECONDS = 3600, 60, 0.2


def obstacle() -> str | None:
    """Why nothing can be measured here."""
    if not shutil.which(_UNSHARE[0]):
        return "the benchmarks need Linux, and `unshare` from util-linux"
    done = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    return f"the benchmarks need user and network namespaces: {done.stderr.strip()}" if done.returncode else None


def measure(subject: str, parts: list[str], plan: Plan) -> dict[str, Figures]:
    """The figures by measure. One that has none says why, under `missing` or `failed`."""
    busy = psutil.cpu_percent(_LOOK_SECONDS) / 100
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as scratch:
        log, answers = Path(scratch, "log"), Path(scratch, "answers")
        answers.touch()
        environment = {name: value for name, value in os.environ.items() if not _UNUSUAL.match(name)} | {
            "SWEEPERY_BIND": "127.0.0.1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).resolve().parent.parent),
        }
        python = plan.beside if subject == "beside" and plan.beside else sys.executable
        argv = [*_UNSHARE, python, "-m", __name__, json.dumps([subject, parts, asdict(plan), str(answers)])]
        with log.open("w") as output:
            child = subprocess.Popen(
                argv,
                cwd=scratch,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        _attend(child)
        found = dict(map(json.loads, answers.read_text().splitlines()))
        lines = log.read_text(errors="replace").splitlines() or [f"exit status {child.returncode}"]
    if child.returncode:
        print("", *lines[-40:], sep="\n", file=sys.stderr)
    stamp = {"machine": _machine(), "date": time.strftime("%Y-%m-%d"), "busy": busy, "quick": plan.quick}
    stamp["repeats"] = plan.repeats
    return {catalogue.key(part, subject): stamp | found.get(part, {"failed": lines[-1]}) for part in parts}


def _attend(child: subprocess.Popen[bytes]) -> None:
    try:
        child.wait(_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        pass
    finally:
        if child.poll() is None:
            child.terminate()  # it stops its servers and workers on the way out
            try:
                child.wait(_ENDING_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()


def _machine() -> str:
    model = re.search(r"^model name\s*:\s*(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory / 1e9:.0f} GB, "
        f"Python {platform.python_version()}"
    )


def _inside() -> None:
    subject, parts, plan, answers = json.loads(sys.argv[1])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("It was stopped."))
    set_flags, up_loopback_running = 0x8914, 0x49
    with socket.socket() as s:
        fcntl.ioctl(s, set_flags, struct.pack("16sH22x", b"lo", up_loopback_running))
    with open(answers, "w", buffering=1) as file:
        try:
            for answer in catalogue.run(subject, parts, Plan(**plan), Path.cwd()):
                print(json.dumps(answer), file=file)
        except NotInstalledError as error:
            file.writelines(json.dumps([part, {"missing": str(error)}]) + "\n" for part in parts)


if __name__ == "__main__":
    _inside()

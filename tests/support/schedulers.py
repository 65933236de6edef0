"""A place to submit to, for each back end.

    with open_site("slurm") as site:
        site.run(["hpc-spawn", *site.spawn_options, "-n", "2"])     # a command, as the site's user, in its folder
        site.scheduler().submit(...)                                # or in this process, with site.env applied

Leaving the block ends every job submitted inside it, and no other. Slurm, Grid Engine and HTCondor are real (see
tests/clusters); so is sshd. LSF, PBS and Torque are stand-ins, unless SWEEPERY_TEST_REAL names them, as in `lsf,pbs`.
"""

import contextlib
import functools
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.files import of_each_file
from support.needs import need
from support.sshd import sshd
from support.waiting import until
from sweepery.hpc import schedulers
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.schedulers.base.shell import Shell

COMMANDS = {
    "slurm": ("sbatch", "squeue", "scancel"),
    "sge": ("qsub", "qstat", "qdel"),
    "lsf": ("bsub", "bjobs", "bkill"),
    "pbs": ("qsub", "qstat", "qdel"),
    "torque": ("qsub", "qstat", "qdel"),
    "condor": ("condor_submit", "condor_q", "condor_rm"),
}
"""Submit, query and cancel."""
_REACH = {"lsf": "blaunch", "pbs": "pbs_tmrsh", "torque": "pbsdsh"}
SSH_HOSTS = {"node1": 8, "node2": 8}
_PROBES = {"slurm": ("sinfo",), "sge": ("qconf", "-sql"), "condor": ("condor_q",)}
_QUEUES = {"slurm": ("squeue", "-l"), "sge": ("qstat", "-f", "-explain", "aE"), "condor": ("condor_q", "-nobatch")}
_CONDOR_USER = "hpctest"


def is_stand_in(backend):
    return backend in ("lsf", "pbs", "torque") and backend not in os.environ.get("SWEEPERY_TEST_REAL", "").split(",")


@functools.cache
def _is_up(backend):
    probe = _PROBES[backend]
    return bool(shutil.which(probe[0])) and subprocess.run(probe, capture_output=True).returncode == 0


def _as_user(user):
    return ["setpriv", "--reuid", user, "--regid", user, "--init-groups"] if user else []


def _pid_file(path):
    return path.read_text() if path.match("sweepery-*.pid") else ""


@dataclass(frozen=True)
class _ShellOfUser(Shell):
    user: str = ""

    def run(self, argv, stdin="", **options):
        return super().run([*_as_user(self.user), *argv], stdin, **options)


class Site:
    """`folder` is an empty folder that jobs can use. `env` must be added to the environment of whatever submits."""

    def __init__(self, backend, root, user):
        self.backend, self.root, self.user = backend, root, user
        self.folder, self.bin = root / "project", root / "bin"
        self.env = {"PATH": f"{self.bin}:{os.environ['PATH']}", "XDG_CONFIG_HOME": str(root / "config")}
        if user:
            self.env |= {"HOME": str(root), "USER": user, "LOGNAME": user}
        self.spawn_options = [
            "--backend",
            backend,
            *(["--hosts", str(root / "hosts.toml")] if backend == "ssh" else []),
        ]
        for folder in (self.folder, self.bin, root / "state"):
            self.make_folder(folder)

    def make_folder(self, path):
        path.mkdir()
        if self.user:
            shutil.chown(path, self.user, self.user)
        return path

    def command(self, argv):
        """`argv` as the site's user. HTCondor runs no job as root, so there root hands over to the pool's owner."""
        return [*_as_user(self.user), *map(str, argv)]

    def run(self, argv, env=None, **options):
        options = {"cwd": self.folder, "capture_output": True, "text": True} | options
        return subprocess.run(self.command(argv), env=os.environ | self.env | (env or {}), **options)

    def scheduler(self, via=None, **settings):
        scheduler = schedulers.get(self.backend, Profile(**settings), via, SSH_HOSTS if self.backend == "ssh" else None)
        if self.user:
            scheduler.shell = _ShellOfUser(scheduler.shell.timeout_seconds, user=self.user)
        return scheduler

    def wrap(self, command, real):
        """Put `command` on the site's PATH, so that its calls are recorded and `fault` can change it."""
        stem = self.root / "state" / command
        (self.bin / command).write_text(
            f'#!/bin/bash\nprintf "%s\\n" "${{*//$\'\\n\'/ }}" >>{stem}.calls\n'
            f'real() {{ {shlex.join(map(str, real))} "$@" | tee -a {stem}.replies; return "${{PIPESTATUS[0]}}"; }}\n'
            f'calls=$(wc -l <{stem}.calls)\nif [ -e {stem}.fault ]; then . {stem}.fault; else real "$@"; fi\n'
        )
        (self.bin / command).chmod(0o755)

    def fault(self, command, lines):
        """Run this bash instead of `command`, or with None stop doing so. It can use `real "$@"` and `$calls`."""
        path = self.root / "state" / f"{command}.fault"
        path.unlink() if lines is None else path.write_text(lines + "\n")

    def calls(self, command):
        return self._lines(f"{command}.calls")

    def submitted(self):
        """The id of every job or array that the scheduler accepted, whatever the submitter was told."""
        pattern = r"(\d\S*)" if self.backend in ("pbs", "torque") else r"(?:Job <)?(\d+)"
        replies = self._lines(f"{COMMANDS[self.backend][0]}.replies")
        return [found[1] for line in replies if (found := re.match(pattern, line))]

    def live_jobs(self):
        """Those of this site's jobs that are still in the queue, by the scheduler's own account."""
        if self.backend not in COMMANDS:
            ids = [text.split()[0] for text in of_each_file(_pid_file, self.root) if text]
            return [id for id, status in schedulers.get("local").query(ids).items() if status.state != "ended"]
        listing, pattern = {
            "slurm": (["--me", "-h", "-t", "PD,R,S,ST,CG,CF", "-o", "%F"], r"^(\d+)"),
            "sge": ([], r"^ *(\d+) "),
            "lsf": (["-w"], r"^(\d+) "),
            "condor": (["-af", "ClusterId"], r"^(\d+)"),
        }.get(self.backend, (["-t"], r"^(\d+)\S* .* [QRHEBWS] \S+ *$"))
        unfiltered = ["env", *(f"-u{name}" for name in os.environ if name.startswith("SQUEUE_"))]
        listed = re.findall(pattern, self.run([*unfiltered, COMMANDS[self.backend][1], *listing]).stdout, re.MULTILINE)
        return [id for id in self.submitted() if re.match(r"\d+", id)[0] in listed]

    def print_queue(self):
        """Say why jobs wait, as far as a real scheduler tells."""
        if self.backend in _QUEUES:
            print(f"==> the queue, with this site's jobs {self.submitted()}\n{self.run(_QUEUES[self.backend]).stdout}")

    def _lines(self, name):
        path = self.root / "state" / name
        return path.read_text().splitlines() if path.exists() else []

    def _end_jobs(self):
        for path in self.root.glob("state/*.fault"):
            path.unlink()
        if not (live := self.live_jobs()):
            return
        if self.backend in COMMANDS:
            self.run([COMMANDS[self.backend][2], *live], cwd="/")
        else:
            schedulers.get("local", Profile(grace_seconds=2)).cancel(live)
        until(lambda: not self.live_jobs(), "the test's jobs to leave the queue")


@contextlib.contextmanager
def open_site(backend, login_node=False):
    """With `login_node`, and for the ssh back end, the hosts `login`, `node1` and `node2` lead to this machine."""
    if backend in _PROBES:
        need(_is_up(backend), f"{backend} is not running: see tests/clusters/{backend}-up")
    user = _CONDOR_USER if backend == "condor" and os.getuid() == 0 else None
    if backend == "condor":
        need(
            user or pwd.getpwuid(os.getuid()).pw_name == _CONDOR_USER, f"only root and {_CONDOR_USER} may use the pool"
        )
    # Not pytest's folder, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="sweepery-site-") as root, contextlib.ExitStack() as stack:
        site = Site(backend, Path(root), user)
        if user:
            shutil.chown(root, user, user)
        for command in COMMANDS.get(backend, ()):
            site.wrap(command, _stand_in(site, command) if is_stand_in(backend) else [shutil.which(command)])
        if is_stand_in(backend):
            site.wrap(_REACH[backend], _stand_in(site, _REACH[backend]))
        if backend == "ssh" or login_node:
            config = stack.enter_context(sshd(site.root / "sshd", site.env["PATH"]))
            site.wrap("ssh", [shutil.which("ssh"), "-F", config])
            nodes = (f'[[node]]\nname = "{name}"\ncpus = {cpus}\n' for name, cpus in SSH_HOSTS.items())
            (site.root / "hosts.toml").write_text("\n".join(nodes))
        stack.callback(site._end_jobs)
        yield site


def _stand_in(site, command):
    return [sys.executable, "-BSE", Path(__file__).with_name("standin.py"), site.backend, site.root / "state", command]

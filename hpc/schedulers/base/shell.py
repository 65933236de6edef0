"""The one place where schedulers' commands are run, on this machine or through ssh."""

import contextlib
import os
import re
import secrets
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sweepery.hpc.base.profiles import Profile
from sweepery.tasks.errors import InputError, SchedulerError

_OF_A_JOB = re.compile(
    r"SLURM_(?!(CONF|CONF_SERVER|CLUSTERS|JWT)$).*|SLURMD_.*|SRUN_DEBUG|PMIX?_.*"
    r"|PBS_(O_.*|JOB.*|ARRAY.*|NUM_.*|NODE.*|GPUFILE|NP|QUEUE|WALLTIME|TASKNUM|MOMPORT|ENVIRONMENT)|NCPUS"
    r"|LSB_(JOB.*|BATCH_JID|DJOB_.*|HOSTS|MCPU_HOSTS|QUEUE|BIND_.*|AFFINITY_HOSTFILE|MAX_NUM_PROCESSORS)|LS_SUBCWD"
    r"|SGE_(O_.*|TASK_.*|HGR_.*|BINDING|JOB_SPOOL_DIR)|JOB_(ID|NAME|SCRIPT)|NSLOTS|PE_HOSTFILE"
    r"|_CONDOR_(JOB_.*|MACHINE_AD|SCRATCH_DIR|SLOT|CHIRP_CONFIG|ANCESTOR_.*|Assigned.*)"
    r"|SWEEPERY_JOB_.*|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "_CONDOR_JOB_AD")
_SIZED_FOR_A_JOB = re.compile(r"TMP|TEMP|TMPDIR|\w+_NUM_THREADS|OMP_THREAD_LIMIT")


def parent_job_variables() -> list[str]:
    """Variables that describe this process's own job or devices. A new job that inherited them would obey them."""
    inside = any(name in os.environ for name in _JOB_IDS)
    return [name for name in os.environ if _OF_A_JOB.fullmatch(name) or (inside and _SIZED_FOR_A_JOB.fullmatch(name))]


def quote(text: object) -> str:
    """One word of bash on one line. Grid Engine would obey a line that starts with `#$` even inside quotes."""
    word = str(text)
    if "\0" in word:
        raise InputError(f"{word!r} holds a NUL character, which no command can be given.")
    if word.isprintable() and not re.search(r"#(\$|BSUB)", word):
        return shlex.quote(word)
    plain = frozenset(range(32, 127)) - set(b"'\\#")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


@dataclass(frozen=True)
class Reply:
    """What a command answered.

    `status` is None when the command was cut off, so that it may or may not have taken effect.
    """

    command: str
    status: int | None
    out: str = ""
    err: str = ""

    @property
    def words(self) -> str:
        return "\n".join(text.strip() for text in (self.err, self.out) if text.strip())

    def __str__(self) -> str:
        ending = "did not finish" if self.status is None else f"exited with status {self.status}"
        return f"`{self.command}` {ending}" + (f": {self.words}" if self.words else " and said nothing")

    def checked(self) -> Self:
        if self.status != 0:
            raise SchedulerError(str(self))
        return self


@dataclass(frozen=True)
class Shell:
    """This machine, or `host` as reached from `origin`."""

    timeout_seconds: float
    host: str | None = None
    origin: "Shell | None" = None
    ssh_options: Sequence[str] = ()
    login: bool = False
    setup: Sequence[str] = ()

    @classmethod
    def for_site(cls, profile: Profile, via: str | None) -> "Shell":
        here = cls(profile.timeout_seconds, ssh_options=profile.ssh_options)
        host = via or profile.via
        # Sites put their scheduler on PATH in login scripts, which plain `ssh HOST COMMAND` skips.
        return replace(here.to(host), login=True, setup=profile.via_setup) if host else here

    def to(self, host: str) -> "Shell":
        if not re.fullmatch(r"\w[\w@.:%-]*", host):
            raise InputError(f"{host!r} is not a host. Write HOST or USER@HOST; ports belong in ~/.ssh/config.")
        # The profile's ssh options name files on this machine, so they apply to the first hop alone.
        return Shell(self.timeout_seconds, host, self, () if self.host else self.ssh_options)

    def run(self, argv: Sequence[str], stdin: str = "", *, folder: str = "/", unset: Iterable[str] = ()) -> Reply:
        """Run a command without the variables in `unset`. A failure is a reply like any other."""
        if self.origin is None:
            return self._run_here(argv, stdin, folder, set(unset))
        # All travels on standard input: the account's shell may be csh, and arguments show in `ps`.
        # The marks cut off login banners, and tell the command's status 255 from ssh's own.
        mark = secrets.token_hex(8)
        lines = [
            *(f"eval {quote(line)} </dev/null || exit" for line in self.setup),
            f"unset {' '.join(unset)}; echo {mark}; echo {mark} >&2",
            f"cd {quote(folder)} && printf %s {quote(stdin)} | {' '.join(map(quote, argv))}",
            f'echo "{mark} $?"',
        ]
        ssh = ["ssh", *self.ssh_options, "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", str(self.host)]
        reply = self.origin.run([*ssh, "bash -ls" if self.login else "bash -s"], "{\n" + "\n".join(lines) + "\n}\n")
        command = f"ssh {self.host} {shlex.join(argv)}"
        if found := re.search(rf"{mark}\n(.*){mark} (\d+)", reply.out, re.DOTALL):
            return Reply(command, int(found[2]), found[1], reply.err.split(f"{mark}\n")[-1])
        # If the connection broke after the login, the command may have run although no mark came back.
        broke = reply.status is None or re.search(r"Connection to \S+ closed|client_loop|not responding", reply.err)
        if mark not in reply.out and not broke:
            raise SchedulerError(
                f"Cannot run commands on {self.host}: {reply.words or f'ssh exited with status {reply.status}'}\n"
                f"`ssh {self.host} true` must work without a prompt: use a key, or an open ControlMaster connection."
            )
        return Reply(command, None, err=reply.err.replace(f"{mark}\n", ""))

    def _run_here(self, argv: Sequence[str], stdin: str, folder: str, unset: set[str]) -> Reply:
        command = shlex.join(argv)
        environment = {name: value for name, value in os.environ.items() if name not in unset}
        # Files, not pipes: PBS's qsub and ssh's ControlPersist leave a daemon that would hold a pipe open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                process = subprocess.Popen(
                    argv,
                    stdin=subprocess.PIPE,
                    stdout=out,
                    stderr=err,
                    cwd=folder,
                    env=environment | {"PWD": folder},
                    start_new_session=True,
                )
            except OSError as error:
                return Reply(command, 127, err=f"{error.filename or argv[0]}: {error.strerror}")
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.communicate(os.fsencode(stdin), self.timeout_seconds)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            out.seek(0)
            err.seek(0)
            status = process.returncode if process.returncode >= 0 else None
            return Reply(command, status, out.read().decode(errors="replace"), err.read().decode(errors="replace"))

    def script(self, text: str, unset: Iterable[str] = ()) -> Reply:
        """Run lines of bash."""
        return self.run(["bash", "-s"], f"{{\n{text}\n}} </dev/null\n", unset=unset)

    def write(self, path: str, text: str, mode: int = 0o600) -> None:
        """Replace a file atomically. Only its owner can ever read it, and the text is in no argument list."""
        if not path.startswith("/"):
            raise InputError(f"{path!r} must be an absolute path.")
        lines = (
            'umask 077; mkdir -p "${1%/*}/" && new=$(mktemp "$1.XXXXXX") || exit\n'
            f'cat >"$new" && chmod {mode:o} "$new" && mv -fT "$new" "$1" || {{ rm -f "$new"; exit 1; }}'
        )
        reply = self.run(["sh", "-c", lines, "write", path], text)
        if reply.status != 0:
            raise SchedulerError(f"Cannot write {path} on {self.host or 'this machine'}: {reply.words or 'no answer'}")

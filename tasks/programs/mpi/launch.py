"""One MPI job: its launcher's process, and the script with which each rank starts."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence

from sweepery.tasks.programs.errors import MEMORY_FOLDER, SCRATCH_PREFIX, SCRATCH_VARIABLE
from sweepery.tasks.programs.mpi import lines, marks, variables
from sweepery.tasks.programs.mpi.placement import LAUNCHER_VARIABLE, Placement, Rank, nodes_of
from sweepery.tasks.programs.process import Process

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE", "SLURM_PROCID")
# What a launcher takes for rsh. Open MPI's daemons are shielded from SIGTERM like their launcher, where `env` can.
_AGENT = """#!/bin/bash
node=$1 shield=
shift
if [[ $* =~ (orted|prted)\\  ]] && env --block-signal=TERM true 2>/dev/null; then shield=--block-signal=TERM; fi
exec /bin/bash {reach} "$node" "exec env $shield {mark} /bin/bash -c $(printf %q "$*")"
"""
_SIGNALLED = re.compile(rb"exited on signal (\d+) \(|EXIT STRING: .*\(signal (\d+)\)")


def private_folder(parent: str | None, suffix: str = "") -> str:
    """A new folder, which the runner's warden removes if nobody else does."""
    return tempfile.mkdtemp(suffix, prefix=SCRATCH_PREFIX + os.environ.get(SCRATCH_VARIABLE, ""), dir=parent)


class Launch(Process):
    """A program on each rank of `placement`. One that `has_launcher` is started once, and its launcher finds them."""

    def __init__(
        self,
        placement: Placement,
        argv: Sequence[str],
        folder: str,
        environment: Mapping[bytes, bytes],
        *,
        on_terminal: bool = False,
        has_launcher: bool = False,
    ) -> None:
        self._placement, self._has_launcher = placement, has_launcher
        self._node = placement["ranks"][0]["node"]
        self._folders = contextlib.ExitStack()
        own = variables.without_the_pilots({os.fsdecode(key): os.fsdecode(text) for key, text in environment.items()})
        if any("\0" in word for word in argv):
            raise ValueError("embedded null byte")
        try:
            files = self._folder(None)
            placing = self._place(files)
            if on_terminal:  # the command is shown, to be run by hand, so it names no file of ours if it can
                told = variables.CROWDED | own
                argv = argv if has_launcher else [*self._line(argv[0], files, own), *argv]
            else:
                told = variables.UNBOUND | self._session_variables() | own | placing
                if not has_launcher:
                    argv = [*self._line(argv[0], files, own), "/bin/bash", self._script(argv, folder, files, own)]
            encoded = {os.fsencode(name): os.fsencode(text) for name, text in told.items()}
            # Slurm and PBS send SIGTERM to all of a job's processes. Open MPI's launcher would then kill the ranks
            # within a second, while they are still saving. It does not pass the mask on to them.
            self._is_shielded = not (on_terminal or has_launcher) and lines.maker(argv[0]) == "Open MPI"
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if self._is_shielded else [])
            try:
                super().__init__(argv, argv[0], folder, encoded, on_terminal)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        except BaseException:
            self._folders.close()
            raise

    def _folder(self, parent: str | None, suffix: str = "") -> str:
        folder = private_folder(parent, suffix)
        self._folders.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _session_variables(self) -> dict[str, str]:
        """Open MPI's launchers race to make one folder, and leave shared memory behind when they are killed."""
        if not os.access(MEMORY_FOLDER, os.W_OK):
            return {}
        names = ["orte_tmpdir_base"]
        if not self._placement["shared"]:  # these must exist, and on other nodes nothing need have made them
            names += ["btl_vader_backing_directory", "btl_sm_backing_directory"]
        folder = self._folder(MEMORY_FOLDER, f"-{self._placement['token']}")  # see `marks.remove_session`
        return dict.fromkeys((f"OMPI_MCA_{name}" for name in names), folder)

    def _hosts(self, *, of_slurm: bool) -> list[str]:
        """The node of each rank. Only Slurm knows this one by the scheduler's name."""
        here = self._node if of_slurm else socket.gethostname()
        return [here if rank["node"] == self._node else rank["node"] for rank in self._placement["ranks"]]

    def _place(self, files: str) -> dict[str, str]:
        """Write the files that tell a launcher of the nodes, and return the variables that name them."""
        token, reach = self._placement["token"], shlex.quote(f"{self._placement['shared']}/reach")
        agent = _AGENT.format(reach=reach, mark=f"{marks.MARK}={marks.mark(token, '$node')}")
        return {marks.MARK: marks.mark(token, self._node)} | variables.for_launcher(
            self._placement,
            _write(f"{files}/hosts", "".join(f"{host}\n" for host in self._hosts(of_slurm=False))),
            _write(f"{files}/slurm-hosts", "".join(f"{host}\n" for host in self._hosts(of_slurm=True))),
            _write(f"{files}/agent", agent),
        )

    def _line(self, executable: str, files: str, environment: Mapping[str, str]) -> list[str]:
        placement = self._placement
        words = lines.choose(executable, environment.get(LAUNCHER_VARIABLE))
        is_srun = os.path.basename(words[0]) == "srun"
        values = {
            "ranks": len(placement["ranks"]),
            "cores": placement["cores"],
            "nodes": len(nodes_of(placement)),
            "hosts": ",".join(self._hosts(of_slurm=is_srun)),
            "hostfile": f"{files}/{'slurm-hosts' if is_srun else 'hosts'}",
        }
        return lines.fill(words, values)

    def _script(self, argv: Sequence[str], folder: str, files: str, environment: Mapping[str, str]) -> str:
        """The arguments stand in it, since a launcher would read a `:` or an `--mca` among them as its own."""
        shared = self._placement["shared"]
        path = f"{self._folder(shared) if shared else files}/rank"
        return _write(path, _rank_script(self._placement, argv, folder, environment))

    def stop(self, *, children: bool) -> None:
        """Ask the ranks on this node to end. Those on others are asked by their nodes' workers."""
        if self.status is not None or self.stopped:
            return
        if marks.stop(self._placement["token"], self._node):
            self.stopped = True
        elif self._is_shielded:  # no rank has started, so there is nothing to save
            self.stopped = True
            self._send(signal.SIGKILL)
        else:
            super().stop(children=children)

    def wait(self, look: Callable[[], None] = lambda: None, *, may_redirect: bool = False) -> None:
        with self._folders:
            try:
                super().wait(look, may_redirect=may_redirect)
            except BaseException:
                marks.kill(self._placement["token"], self._node)
                raise
        # A launcher turns the signal that ended a rank into an exit status.
        if self.status and self.status > 0 and not self._has_launcher:
            said = _SIGNALLED.search(self.stderr.content()) or _SIGNALLED.search(self.stdout.content()[-4096:])
            number = int(said[1] or said[2]) if said else self.status - 128
            if number in signal.valid_signals() and number < signal.SIGRTMIN:
                self.status = -number


def _write(path: str, text: str) -> str:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
        file.write(os.fsencode(text))
    return path


def _rank_script(placement: Placement, argv: Sequence[str], folder: str, environment: Mapping[str, str]) -> str:
    """Bash that finds its rank, takes that rank's cores and devices, and becomes the program."""
    number = "".join(f"${{{name}:-" for name in _RANK_VARIABLES) + "}" * len(_RANK_VARIABLES)
    cases = "".join(f"{at})\n{_own_lines(placement, rank)};;\n" for at, rank in enumerate(placement["ranks"]))
    # Open MPI puts its own folder first on PATH. That may be /usr/bin, whose python would hide the user's.
    kept = (
        variables.for_other_nodes(environment) if placement["shared"] else {"PATH": environment.get("PATH", os.defpath)}
    )
    return (
        variables.exports(kept) + f"export {marks.RANK}={number} {marks.RANK}S={len(placement['ranks'])}\n"
        f"case ${marks.RANK} in\n{cases}"
        f'*) echo "sweepery: the launcher gave this process no rank that was booked: ${marks.RANK}" >&2; exit 1;;\n'
        "esac\n"
        # The result is what rank 0 prints, whenever the others' lines arrive. The log has them all.
        f'[ "${marks.RANK}" = 0 ] || exec >&2\n'
        f"cd {shlex.quote(folder)} && exec {shlex.join(argv)}\n"
    )


def _own_lines(placement: Placement, rank: Rank) -> str:
    own = rank["variables"] | {marks.MARK: marks.mark(placement["token"], rank["node"])}
    cpus = ",".join(map(str, rank["cpus"]))
    return variables.exports(own) + (f"taskset -pc {cpus} $$ >/dev/null 2>&1\n" if cpus else "")

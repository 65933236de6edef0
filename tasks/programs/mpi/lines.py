"""The line that launches an MPI job: a site's own, or one for the launcher that suits the program."""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Mapping

from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.programs.errors import ProgramError

PLACEHOLDERS = ("ranks", "cores", "nodes", "hosts", "hostfile")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_NAMES = ("mpirun", "mpiexec", "mpirun.openmpi", "mpirun.mpich", "mpiexec.hydra")
_LIBRARIES = {
    "Open MPI": rb"\0libmpi(?:_mpifh)?\.so\.[24]0\0",
    "MPICH": rb"\0lib(?:mpich\w*\.so|mpi(?:fort)?\.so\.12\0)",
}
_LAUNCHERS = {"Open MPI": r"orterun|prterun|prte", "MPICH": r"mpiexec\.hydra"}
_HEAD_BYTES = 4 * 2**20  # a program names its libraries near its start


def parse(line: str) -> list[str]:
    """The words of a site's line. One that has no `{ranks}` gets `-n {ranks}`. Raises InputError."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"The launcher {line!r} cannot be read: {error}. Quote it as you would in a shell.") from None
    for name in _PLACEHOLDER.findall(line):
        if name not in PLACEHOLDERS:
            raise InputError(
                f"{{{name}}} in the launcher {line!r} is not a placeholder.{suggest(name, PLACEHOLDERS)} "
                f"There are: {', '.join(PLACEHOLDERS)}. The program is put after the line."
            )
    return words if "{ranks}" in line else [*words, "-n", "{ranks}"]


def fill(words: list[str], values: Mapping[str, object]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in words]


def choose(executable: str, site_line: str | None) -> list[str]:
    """The words that launch this program, with placeholders. Raises ProgramError."""
    if site_line:
        try:
            name, *words = parse(site_line)
        except InputError as error:
            raise ProgramError(str(error)) from None
        if not (path := shutil.which(name)):
            raise ProgramError(f"The launcher {name} is not on this machine's PATH. Load it with hpc-spawn --setup.")
        return [path, *words]
    # An environment such as conda's has a launcher beside the programs that it suits.
    folder = os.path.dirname(executable)
    beside = None if folder in ("/bin", "/usr/bin") else shutil.which("mpirun", path=folder)
    library, unsuited = _library(executable), None
    for path in filter(None, [beside, *map(shutil.which, _NAMES)]):
        if not library or maker(path) in (None, library):
            return [path, "-n", "{ranks}"]
        unsuited = unsuited or path
    if unsuited:  # each rank would run the whole problem alone, and report success
        raise ProgramError(
            f"{os.path.basename(executable)} is built with {library}, and {unsuited} is {maker(unsuited)}'s. "
            "Put the matching mpirun on PATH, or name it as `launcher` in a profile."
        )
    if "SLURM_JOB_ID" in os.environ and (path := shutil.which("srun")):
        return [path, "-n", "{ranks}"]
    raise ProgramError(
        "ranks= needs MPI, and there is no mpirun or mpiexec on this machine's PATH. Load it, as with "
        "hpc-spawn --setup 'module load openmpi', or name a `launcher` in a profile."
    )


def maker(launcher: str) -> str | None:
    """Which MPI a launcher belongs to, if that shows."""
    name = os.path.basename(os.path.realpath(launcher))
    return next((mpi for mpi, pattern in _LAUNCHERS.items() if re.fullmatch(pattern, name)), None)


@functools.lru_cache(64)
def _library(executable: str) -> str | None:
    """Which MPI a compiled program is linked with, if that shows."""
    try:
        with open(executable, "rb") as file:
            head = file.read(_HEAD_BYTES) if file.read(4) == b"\x7fELF" else b""
    except OSError:
        return None
    found = [mpi for mpi, pattern in _LIBRARIES.items() if re.search(pattern, head)]
    return found[0] if len(found) == 1 else None

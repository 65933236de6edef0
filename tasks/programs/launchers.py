"""Launchers, such as `nice` and `mpirun`: finding the programs on PATH that they start."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence

from sweepery.tasks.programs.syntax import HOLE, Word

_LAUNCHER = re.compile(
    r"(nice|ionice|chrt|env|time|timeout|nohup|setsid|stdbuf|unbuffer|command|exec|flock|prlimit|setarch|xargs"
    r"|taskset|numactl|hwloc-bind|likwid-(pin|mpirun|perfctr)|perf|strace|ltrace|valgrind|nsys|ncu|xvfb-run"
    r"|mpirun|mpiexec|mpiexec_mpt|orterun|prterun|oshrun|cafrun|charmrun|srun|aprun|jsrun|lrun|ibrun|blaunch|flux)"
    r"([._-](openmpi|mpich|hydra|rsh|gforker))?"
)


def is_system(path: str) -> bool:
    """Whether a program belongs to the operating system, and so may rightly differ from one machine to the next."""
    return path.startswith(("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"))


def launched(words: Sequence[Word]) -> Iterator[str]:
    """Their absolute paths. Launchers' options are too many to know, so the word after one may be its value."""
    is_looking, behind_launcher, previous, search_path = False, False, "", None
    for word in words:
        text, may_be_value = word.text, previous.startswith("-") and "=" not in previous and previous != "--"
        previous = text
        if word.first:
            is_looking = behind_launcher = bool(_LAUNCHER.fullmatch(os.path.basename(text)))
        elif text == ":":  # as in `mpirun -n 1 ocean : -n 4 air`
            is_looking = behind_launcher
        elif not is_looking or HOLE in text or _LAUNCHER.fullmatch(os.path.basename(text)):
            continue
        elif text.startswith("PATH="):
            search_path = os.path.expandvars(text.removeprefix("PATH="))
        elif found := shutil.which(text, path=search_path):
            is_looking = may_be_value
            if "/" not in text and not (may_be_value and is_system(found)):  # one with a path counts as any argument
                yield os.path.abspath(found)

"""Commands that start MPI themselves, in their own words or in a shell script."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sweepery.tasks.base.units import plural

_CALL = re.compile(
    r"(?:^|[;&|(`])[ \t]*(?:(?:exec|time|nice|env|nohup|then|do|else|if|timeout \S+|\w+=\S*)[ \t]+)*(?:[^\s;&|]*/)?"
    r"((?:mpirun|mpiexec|orterun|prterun|srun)(?:\.\w+)?)(?=[ \t])([^;&|\n]*)",
    re.MULTILINE,
)
_COUNT = re.compile(r"[ \t](--?np?[ \t=]*|--ntasks[ \t=]+)['\"]?([\d{$][^\s'\"]*)")


class OwnLaunch(NamedTuple):
    words: str  # such as `mpirun -n 8`
    ranks: str | None  # as it is written


def find(texts: Iterable[str]) -> OwnLaunch | None:
    """The first call of a launcher in these lines of shell."""
    for text in texts:
        if call := _CALL.search(re.sub(r"(^|\s)#.*", r"\1", text).replace("\\\n", " ")):
            count = _COUNT.search(call[2])
            return OwnLaunch(f"{call[1]} {count[1]}{count[2]}", count[2]) if count else OwnLaunch(call[1], None)
    return None


def warning(launch: OwnLaunch | None, cores: int | None) -> str | None:
    """If it starts more ranks than a point has `cores`, which is None if that depends on the point."""
    if not (launch and cores):
        return None
    count = launch.ranks or ""
    if int(count) <= cores if count.isdecimal() else cores > 1:
        return None
    ranks = count if count.isdecimal() else f"'{count}'" if re.fullmatch(r"\{\w+\}", count) else "N"
    return (
        f"The command runs `{launch.words}`, but a point books only {plural(cores, 'core')}, so points "
        f"will fight over the machine. Give --ranks {ranks}; Sweepery then starts the launcher, if you leave it out."
    )

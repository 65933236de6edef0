"""What a point that does nothing costs in a warm Octave or R."""

import contextlib
import shutil
from typing import Any

from harness.plan import SLOTS, Figures, NotInstalledError, Plan, check, timed
from harness.site import Site

# Naming a global keeps code from being plain, so that each of its points gets a fork.
_SOURCES = {
    "octave": {"plain.m": "function y = f(x)\ny = x;\nend\n", "forked.m": "function y = f(x)\nglobal g\ny = x;\nend\n"},
    "Rscript": {"plain.R": "f <- function(x) c(y = x)\n", "forked.R": "f <- function(x) c(y = (g <<- x))\n"},
}


def scripts(site: Site, plan: Plan) -> Figures:
    """A slot's seconds for a point, by file."""
    figures, points = {}, plan.size(2000, 20)

    def seconds_a_point(task: Any) -> float:
        seconds, batch = timed(lambda: task.options(name=site.name()).sweep(x=range(points)).wait())
        check(list(batch.to_pandas().y) == list(range(points)), "a script's results are wrong")
        site.await_table(batch)
        return seconds * SLOTS / points

    site.need_worker()
    with contextlib.chdir(site.folder):
        for program, sources in _SOURCES.items():
            if not shutil.which(program):
                raise NotInstalledError(program)
            for name, text in sources.items():
                (site.folder / name).write_text(text)
                task = site.app.script(f"{name}:f")
                seconds_a_point(task)  # starts the interpreters
                figures[name] = plan.median(lambda task=task: seconds_a_point(task))
    return figures

"""What an MPI point costs, beside a bare mpirun of the same program or of a Python that starts MPI."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness.plan import SLOTS, Figures, NotInstalledError, Plan, check, timed
from harness.site import Site
from harness.workloads import world

_SOURCE = Path(__file__).parents[2] / "examples" / "scaling" / "heat.c"
_SIZE, _STEPS = 8, 1  # so small that nearly all the time is that of starting and ending
VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",  # the two slots may be threads of one core
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def mpi(site: Site, plan: Plan) -> Figures:
    """The seconds of one job with a rank on each slot, when they run one after the other."""
    if not (shutil.which("mpirun") and shutil.which("mpicc") and importlib.util.find_spec("mpi4py")):
        raise NotInstalledError("Open MPI and mpi4py")
    os.environ.update(VARIABLES)
    points = plan.size(20, 2)

    def bare(*program: str) -> float:
        argv = ["mpirun", "-n", str(SLOTS), *program]
        how: dict[str, Any] = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": True}
        return timed(lambda: [subprocess.run(argv, **how) for _ in range(points)])[0] / points

    def ours(task: Any, count: int = points) -> float:
        seconds, batch = timed(lambda: task.options(name=site.name()).sweep(size=_SIZE, x=range(count)).wait())
        check(list(batch.to_pandas().world) == [SLOTS] * count, "an MPI point had the wrong number of ranks")
        site.await_table(batch)
        return seconds / count

    def in_turn() -> Figures:
        return {
            "seconds": ours(program),
            "bare_seconds": bare("./heat", str(_SIZE), str(_STEPS)),
            "function_seconds": ours(function),
            "bare_function_seconds": bare(sys.executable, "-c", "from mpi4py import MPI"),
        }

    site.need_worker()
    with contextlib.chdir(site.folder):
        subprocess.run(["mpicc", "-O2", "-o", "heat", _SOURCE], check=True)
        program, function = site.app.command(f"./heat {{size}} {_STEPS}", ranks=SLOTS), site.task(world, ranks=SLOTS)
        for task in (program, function):
            ours(task, 1)  # starts its runner
        return plan.medians(in_turn)

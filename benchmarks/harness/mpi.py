"""What an MPI point costs, beside a bare mpirun of the same program."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from harness.plan import SLOTS, Figures, NotInstalledError, Plan, check, timed
from harness.site import Site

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
    if not (shutil.which("mpirun") and shutil.which("mpicc")):
        raise NotInstalledError("Open MPI")
    os.environ.update(VARIABLES)
    points = plan.size(40, 3)

    def bare() -> None:
        for _ in range(points):
            argv = ["mpirun", "-n", str(SLOTS), "./heat", str(_SIZE), str(_STEPS)]
            subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    def both() -> Figures:
        seconds, batch = timed(lambda: task.options(name=site.name(), repeat=points).sweep(size=_SIZE).wait())
        check(list(batch.to_pandas().world) == [SLOTS] * points, "an MPI point had the wrong number of ranks")
        site.await_table(batch)
        return {"seconds": seconds / points, "bare_seconds": timed(bare)[0] / points}

    site.need_worker()
    with contextlib.chdir(site.folder):
        subprocess.run(["mpicc", "-O2", "-o", "heat", _SOURCE], check=True)
        task = site.app.command(f"./heat {{size}} {_STEPS}", ranks=SLOTS)
        site.await_table(task.options(name=site.name()).sweep(size=_SIZE).wait())  # starts the runner
        return plan.medians(both)

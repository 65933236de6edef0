"""What tests of MPI points share."""

import shutil
import subprocess
from pathlib import Path

import psutil

from support.needs import need

EXAMPLE = Path(__file__).parents[2] / "examples" / "scaling"
# Tests may run as root, and stay on loopback. Their nodes are one host, on which shared memory between nodes crashes.
VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
# The nodes also have one host name, by which a rank looks up its neighbours. Those on the second node would find the
# first's, and fail in MPI_Init if they are more. Only daemons on other nodes inherit this name.
SETUP = "export PMIX_HOSTNAME=second " + " ".join(f"{name}={value}" for name, value in VARIABLES.items())

FUNCTIONS = '''
import os, pathlib, signal, time
import sweepery
from mpi4py import MPI

world = MPI.COMM_WORLD

def survey(n):
    print("hello from rank", world.rank)
    here = {
        "node": os.environ.get("SLURMD_NODENAME") or os.environ.get("HOSTNAME"),
        "cpus": sorted(os.sched_getaffinity(0)),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "threads": os.environ["OMP_NUM_THREADS"],
    }
    (sweepery.current().dir / f"from-{world.rank}").touch()
    return {"rank": world.rank, "sum": world.allreduce(world.rank + 1), "ranks": world.gather(here)}

def neighbours(n):
    near = world.Split_type(MPI.COMM_TYPE_SHARED).allgather(world.rank)
    return {"near": world.gather(near), "sessions": world.gather(os.environ["OMPI_MCA_orte_top_session_dir"])}

def trouble(how, tag):
    """The last rank has it, once all have said who they are."""
    pathlib.Path(f"pid-{tag}-{os.getpid()}").touch()
    world.Barrier()
    if world.rank == world.size - 1:
        if how == "raise":
            raise ValueError("the mesh is tangled")
        if how == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if how == "grow":
            held = b"x" * 500 * 2**20
    time.sleep(200)

def resume(tag):
    point = sweepery.current()
    saved = point.checkpoint / f"saved-{world.rank}"
    if saved.exists():
        return world.allreduce(1)
    pathlib.Path(f"pid-{tag}-{os.getpid()}").touch()
    while not point.stopping:
        time.sleep(0.05)
    time.sleep(2.5)  # longer than mpirun waits for ranks that it has signalled itself
    saved.touch()
'''


def need_mpi():
    need(shutil.which("mpirun") and shutil.which("mpicc"), "Open MPI is not installed")


def build_heat(folder):
    need_mpi()
    subprocess.run(["mpicc", "-O1", "-o", folder / "heat", EXAMPLE / "heat.c"], check=True)


def started(folder, tag):
    """The processes that `trouble` or `resume` has had."""
    return [int(path.name.rpartition("-")[2]) for path in folder.glob(f"pid-{tag}-*")]


def living(folder, tag):
    def lives(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in started(folder, tag) if lives(pid)]

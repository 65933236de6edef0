"""Record how real programs fail: `python tests/tasks/programs/failing/record.py KIND...`, with their tools on PATH.

Each way to fail runs twice, with different numbers. KIND.json gets the statuses and outputs, without this machine's
folders and name.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
FORTRAN = "read index other-index open segv other-segv fpe error-stop stop said"
RUST = "panic index unwrap other-unwrap assert diverged singular"
MPI = "abort said exit segv assert rank count"
# kind: how to build it, how to run it, and its ways to fail
KINDS = {
    "gfortran": ("gfortran -g -fcheck=bounds -ffpe-trap=zero fail.f90", "./a.out", FORTRAN),
    "c": ("gcc -w fail.c", "./a.out", "assert other-assert free segv perror"),
    "c-sanitized": ("gcc -w -g -fsanitize=address fail.c", "./a.out", "overflow freed"),
    "c++": ("g++ fail.cpp", "./a.out", "throw other-type lines at struct"),
    "rust": ("rustc --edition 2021 fail.rs", "env RUST_BACKTRACE=0 ./fail", RUST),
    "rust-backtrace": ("rustc --edition 2021 -g fail.rs", "env RUST_BACKTRACE=1 ./fail", "panic unwrap"),
    "julia": ("true", "julia fail.jl", "error index domain method task other-task segv"),
    "r": ("true", "Rscript fail.R", "stop singular missing open library bare"),
    "octave": ("true", "octave --no-gui --quiet failing.m", "error index shape missing syntax"),
    "java": ("javac Fail.java", "java Fail", "throw index parse other-parse overflow underflow"),
    "python": ("true", "python3 fail.py", "raise lines library other-library chained group syntax exit"),
    "openmpi": ("mpicc -w fail_mpi.c", "mpirun --oversubscribe -n 2 ./a.out", MPI),
    "openmpi-gfortran": ("gfortran -g -fcheck=bounds fail.f90", "mpirun --oversubscribe -n 2 ./a.out", "read index"),
    "mpich": ("MPICH_CC=gcc mpicc -w fail_mpi.c", "mpiexec -n 2 ./a.out", MPI),
    "srun": ("gcc -w fail.c", "srun --overcommit -n 2 ./a.out", "assert free segv perror"),
}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def record(kind, folder):
    build, command, ways = KINDS[kind]
    subprocess.run(build, shell=True, cwd=folder, check=True)
    tool = Path(shutil.which(command.split()[0]) or shutil.which(re.sub(r"\w+=\w+ ", "", build).split()[0]))

    def lines(text):
        text = re.sub(rf"\b{socket.gethostname()}\b", "node1", text.replace(folder, "/project"))
        if tool.parents[1] not in (Path("/"), Path("/usr")):
            text = text.replace(str(tool.parents[1]), "/usr")
        return text.splitlines()

    def run(how, n):
        argv = [*command.split(), how, n]
        done = subprocess.run(argv, cwd=folder, env=os.environ | AS_ROOT, capture_output=True, text=True)
        return {"status": done.returncode, "stdout": lines(done.stdout), "stderr": lines(done.stderr)}

    return {how: [run(how, "1"), run(how, "40")] for how in ways.split()}


if __name__ == "__main__":
    for kind in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(HERE, folder, dirs_exist_ok=True)
            (HERE / f"{kind}.json").write_text(json.dumps(record(kind, folder), indent=1, ensure_ascii=False) + "\n")

"""Choosing a launcher, and noticing a command's own."""

import pytest

from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.command import Command
from sweepery.tasks.programs.diagnosis import evidence
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.mpi import lines, own
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe


@pytest.fixture
def install(lab, monkeypatch):
    """Put a program on an otherwise empty PATH, as a link to the file that its maker names `real`."""
    monkeypatch.setenv("PATH", str(lab.folder / "bin"))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    (lab.folder / "bin").mkdir()

    def installed(name, real):
        (link := lab.folder / "bin" / name).symlink_to(lab.write(f"lib/{real}", "#!/bin/sh\n"))
        return str(link)

    return installed


def linked_with(lab, library):
    return str(lab.write("solver", f"\x7fELF\0libc.so.6\0{library}\0"))


@pytest.mark.parametrize(("library", "chosen"), [("libmpi.so.40", 0), ("libmpich.so.12", 1), ("libmpi.so.12", 1)])
def test_of_two_launchers_the_one_of_the_programs_own_mpi_is_chosen(lab, install, library, chosen):
    launchers = [install("mpirun", "orterun"), install("mpirun.mpich", "mpiexec.hydra")]
    assert lines.choose(linked_with(lab, library), None) == [launchers[chosen], "-n", "{ranks}"]


def test_another_mpis_launcher_is_refused(lab, install):
    install("mpirun", "orterun")
    with pytest.raises(ProgramError, match=r"solver is built with MPICH, and .*mpirun is Open MPI's"):
        lines.choose(linked_with(lab, "libmpich.so.12"), None)


def test_srun_serves_where_there_is_no_mpirun_but_only_inside_a_job(install, monkeypatch):
    srun = install("srun", "srun")
    with pytest.raises(ProgramError, match="module load"):
        lines.choose("solver", None)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert lines.choose("solver", None)[0] == srun


@pytest.mark.parametrize(
    ("line", "words"),
    [("aprun --quiet", ["--quiet", "-n", "6"]), ("aprun -d {cores} '-n {ranks}'", ["-d", "2", "-n 6"])],
)
def test_a_sites_line_is_filled_in(install, line, words):
    aprun = install("aprun", "aprun")
    assert lines.fill(lines.choose("solver", line), {"ranks": 6, "cores": 2}) == [aprun, *words]


def test_a_misspelt_placeholder_in_a_sites_line_is_refused():
    with pytest.raises(InputError, match=r"\{rank\} in the launcher .*ranks"):
        lines.parse("srun -n {rank}")


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ("mpirun -n 8 ./solver", "mpirun -n 8"),
        ("mesh && OMP_NUM_THREADS=1 /opt/bin/mpiexec --bind-to core \\\n -np $N solver | tee log", "mpiexec -np $N"),
        ("time srun --ntasks=4 solver", "srun --ntasks=4"),
        ("mpirun solver", "mpirun"),
        ("# mpirun -n 8 $0\necho usage: mpirun -n 4 solver\nsolver --launcher mpirun -n 2", None),
    ],
)
def test_only_a_launcher_that_is_called_counts(script, found):
    launch = own.find([script])
    assert (launch and launch.words) == found


@pytest.mark.parametrize(
    ("command", "options", "advice"),
    [
        ("./mpirun -n 8 ./solver", {}, "--ranks 8"),
        ("./mpirun -n 8 ./solver", {"cores": 4}, "--ranks 8"),
        ("./mpirun -n {n} ./solver", {}, "--ranks '{n}'"),
        ("./run.sh", {}, "--ranks 8"),
        ("./mpirun -n 8 ./solver", {"cores": 8}, None),
        ("./run.sh", {"ranks": 8}, None),
        ("./mpirun -n {n} ./solver", {"cores": "{n}"}, None),
    ],
)
def test_a_command_that_starts_more_ranks_than_it_books_gets_a_warning(lab, capsys, command, options, advice):
    for name, text in {"mpirun": "", "solver": "", "run.sh": "mpirun -n 8 solver"}.items():
        lab.write(name, f"#!/bin/sh\n{text}\n")
    Recipe(Command(command), Options.parse(options)).check(["n"])
    said = capsys.readouterr().err
    assert f"Give {advice};" in said if advice else "books only" not in said


@pytest.mark.parametrize(
    ("before", "page", "cause"),
    [
        (
            "",
            "mpirun has detected an attempt to run as root.\n\nRunning as root is *strongly* discouraged",
            "mpirun has detected an attempt to run as root.",
        ),
        (
            "Permission denied (publickey).\n",
            "ORTE was unable to reliably start one or more daemons.\nThis usually is caused by:",
            "Permission denied (publickey).",
        ),
    ],
)
def test_a_launcher_that_starts_nothing_has_its_reason_as_the_cause(before, page, cause):
    rule = "-" * 74
    assert evidence(f"{before}{rule}\n{page}\n{rule}\n".encode(), b"") == cause

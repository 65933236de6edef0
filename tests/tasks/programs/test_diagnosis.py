"""Failures of real programs, as `failing/record.py` recorded them."""

import json
from pathlib import Path

import pytest

from sweepery.tasks.batches.causes import classify
from sweepery.tasks.programs.diagnosis import evidence
from sweepery.tasks.programs.errors import ProgramError

RECORDED = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("failing/*.json"))}


def shown(stderr, stdout=()):
    return evidence("\n".join(stderr).encode(), "\n".join(stdout).encode())


def cause(stderr, stdout=(), **_):
    """The status is left out, so that the output alone has to tell failures apart."""
    return classify("error", f"ProgramError: solver exited with status 1.\n{shown(stderr, stdout)}", None)[1]


@pytest.mark.parametrize("kind", RECORDED)
def test_one_failure_with_other_numbers_is_one_cause(kind):
    assert [how for how, (one, other) in RECORDED[kind].items() if cause(**one) != cause(**other)] == []


@pytest.mark.parametrize("kind", RECORDED)
def test_different_failures_are_different_causes(kind):
    assert len({cause(**runs[0]) for runs in RECORDED[kind].values()}) == len(RECORDED[kind]) > 1


@pytest.mark.parametrize(
    ("kind", "how", "line"),
    [
        ("gfortran", "read", "Fortran runtime error: Bad real number in item 1 of list input [at fail.f90:11]"),
        ("gfortran", "error-stop", "ERROR STOP the matrix is singular [at fail.f90:18]"),
        ("gfortran", "stop", " no convergence"),
        ("gfortran", "said", "step 40 / residual too large: 11057332.0"),
        ("c", "assert", "Assertion `n < 0' failed [at fail.c:9]"),
        ("c-sanitized", "freed", "AddressSanitizer: heap-use-after-free [at fail.c:14]"),
        ("c++", "lines", "std::runtime_error: bad mesh"),
        ("rust", "panic", "diverged at step 40 [at fail.rs:5]"),
        ("rust-backtrace", "panic", "diverged at step 40 [at fail.rs:5]"),
        ("julia", "error", "diverged at step 40 [at fail.jl:2]"),
        ("julia", "task", "no root in step 40 [at fail.jl:7]"),
        ("julia", "segv", "Segmentation fault [at fail.jl:9]"),
        ("r", "open", 'Error in file(file, "rt") : cannot open the connection'),
        ("octave", "error", "error: diverged at step 40 [at fit:2]"),
        ("java", "parse", 'java.lang.NumberFormatException: For input string: "x40" [at Fail.java:7]'),
        ("java", "overflow", "java.lang.ArithmeticException: overflow"),
        ("python", "lines", "ValueError: bad mesh 40 / See the manual. [at fail.py:8]"),
        ("python", "chained", "RuntimeError: no such setting [at fail.py:17]"),
        ("python", "group", "OSError: disk 40"),
        ("openmpi", "abort", "rank 0 diverged"),
        ("openmpi", "said", "the mesh has 40 holes"),
        ("openmpi", "segv", "Segmentation fault"),
        ("openmpi", "rank", "MPI_Send: MPI_ERR_RANK: invalid rank"),
        ("mpich", "abort", "rank 0 diverged"),
        ("mpich", "count", "Fatal error in internal_Send: Invalid count"),
        ("srun", "free", "free(): double free detected in tcache 2 / Aborted"),
    ],
)
def test_the_telling_line_ends_the_error(kind, how, line):
    run = RECORDED[kind][how][1]
    assert shown(run["stderr"], run["stdout"]).splitlines()[-1] == line


def test_intel_fortran_is_placed_by_its_table_and_not_by_the_ranks_that_were_ended():
    table = "Image              PC                Routine            Line        Source"
    row = "solver             00000000004052F4  {}".format
    report = ["forrtl: severe (174): SIGSEGV, segmentation fault occurred", table, row("Unknown  Unknown  Unknown")]
    ended = ["forrtl: error (78): process killed (SIGTERM)", table, row("wait  7  halo.f90")]
    assert shown([*report, row("smooth  18  grid.f90"), *ended]) == f"{report[0]} [at grid.f90:18]"


def test_a_report_on_standard_output_counts():
    report = RECORDED["gfortran"]["index"][0]["stderr"]
    assert shown([], report) == shown(report)


def test_a_report_outweighs_the_words_of_the_script_around_it():
    report = RECORDED["gfortran"]["index"][0]["stderr"]
    assert shown([*report, "the solver failed"]) == shown(report)


def test_a_traceback_that_the_program_survived_does_not_hide_its_failure():
    logged = RECORDED["python"]["raise"][0]["stderr"]
    assert cause([*logged, "singular"]) != cause([*logged, "no mesh"])
    assert cause([*logged, *["step"] * 20, "singular"]) == cause(["singular"])


def test_a_traceback_while_python_exits_is_not_the_failure():
    first, second = (RECORDED["python"][how][0]["stderr"] for how in ("raise", "library"))
    assert shown([*first, "Exception ignored in: <function Pool.__del__ at 0x7f>", *second]) == shown(first)


@pytest.mark.parametrize(
    ("stderr", "stdout", "line"),
    [
        (["no mesh", "*******", "Aborting..."], [], "no mesh"),
        (["ERROR: lost atoms", "Last command: run"], [], "ERROR: lost atoms / Last command: run"),
        (["Warning: old input"], ["Error in routine solve:", "no root", "stopping ..."], "no root"),
        (["\x1b[31mno mesh\x1b[0m"], [], "no mesh"),
        (["[grid.cpp:12] no mesh"], [], "[grid.cpp:12] no mesh"),
        (["./run.sh: line 2:  4394 Segmentation fault      (core dumped) ./solver 3"], [], "Segmentation fault"),
    ],
)
def test_a_programs_own_reason_is_found_among_its_last_lines(stderr, stdout, line):
    assert shown(stderr, stdout).endswith(line)


def test_numbers_as_fortran_writes_them_are_details():
    assert len({cause([f"residual {text} is too large"]) for text in ("  1.5    ", "1.0E+30", "-0.1D-03")}) == 1


def test_a_long_report_is_read_from_its_start(lab):
    frames = "\tat org.example.Tree.walk(Tree.java:41)\n" * 1024
    lab.write("report", f'Exception in thread "main" java.lang.StackOverflowError\n{frames}')
    with pytest.raises(ProgramError, match=r"status 1\.\njava.lang.StackOverflowError \[at Tree.java:41\]$"):
        lab.run("cat report >&2; exit 1", shell=True, inputs=["report"])


def test_a_file_that_r_names_only_in_a_warning_gets_the_advice(lab):
    lab.write("report", "\n".join(RECORDED["r"]["open"][0]["stderr"]))
    lab.write("mesh1.csv", "")
    with pytest.raises(ProgramError, match=r"--input mesh1\.csv"):
        lab.run("cat report >&2; exit 1", shell=True, inputs=["report"])


def test_a_source_file_that_a_report_names_gets_no_advice(lab):
    lab.write("report", "\n".join(RECORDED["gfortran"]["read"][0]["stderr"][:3]))
    lab.write("fail.f90", "")
    with pytest.raises(ProgramError, match=r"\[at fail.f90:11\]$"):
        lab.run("cat report >&2; exit 1", shell=True, inputs=["report"])

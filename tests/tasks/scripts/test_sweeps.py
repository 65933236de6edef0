"""Sweeps of Octave and R functions, on real workers."""

import json

import psutil
import pytest

import sweepery
from support.waiting import until
from sweepery.tasks.errors import InputError, SweeperyError

FILES = {
    "m": {
        "f.m": """
            function [y, draw] = f(a, how)
            if nargin < 2, how = ''; end
            fprintf('point %d\\n', a);
            if a == 2
              switch how
                case 'error', helper({});
                case 'exit', exit(3);
                case 'crash', kill(getpid(), 11);
                case 'hang', fprintf('waits %d\\n', getpid()); pause(600);
                case 'write', dlmwrite('out.txt', 5);
              end
            end
            y = helper(a); draw = rand();
            end
        """,
        "helper.m": "function y = helper(x)\ny = x + 1;\nend\n",
    },
    "R": {
        "f.R": """
            source("helper.R")
            f <- function(a, how = "") {
              cat("point ", a, "\\n", sep = "")
              if (a == 2) switch(how,
                error = helper("a"),
                exit = quit(status = 3),
                crash = tools::pskill(Sys.getpid(), 11),
                hang = { message("waits ", Sys.getpid()); Sys.sleep(600) },
                write = write(5, "out.txt"))
              list(y = helper(a), draw = runif(1))
            }
        """,
        "helper.R": "helper <- function(x)\n{ x + 1 }\n",
    },
}


@pytest.fixture(params=FILES, scope="module")
def ending(request):
    return request.param


@pytest.fixture
def task(pool, ending, request, monkeypatch):
    monkeypatch.chdir(pool.folder)
    for name, text in FILES[ending].items():
        pool.write(name, text)
    return pool.app.script(f"f.{ending}:f", name=request.node.name[-90:])


def settled(batch):
    until(lambda: not (batch.counts()["pending"] or batch.counts()["running"]), timeout=120)
    return [point.state for point in batch]


def test_the_command_line_prints_a_column_for_each_output(pool, task, ending):
    done = pool.run("sweepery", "run", f"f.{ending}:f", "a=1..3", "-j0", "--name", ending, "--format", "json")
    assert [(row["a"], row["y"]) for row in json.loads(done.stdout)] == [(1, 2), (2, 3), (3, 4)]


def test_a_wrong_name_is_refused_before_submitting(task):
    with pytest.raises(InputError, match="f has no parameter 'hw'"):
        task.sweep(a=1, hw="x")


def test_each_point_has_its_own_log(task):
    batch = task.options(stack=3).sweep(a=[1, 2, 3]).wait()
    assert [point.log for point in batch] == ["point 1\n", "point 2\n", "point 3\n"]


@pytest.mark.parametrize(
    ("how", "options", "error"),
    [
        ("error", {}, ":2, in helper)"),
        ("exit", {}, "exited with status 3"),
        ("crash", {}, "Segmentation fault"),
        ("hang", {"time_limit": 2}, "time_limit"),
        ("hang", {"soft_time_limit": 1}, "soft_time_limit"),
    ],
)
def test_a_point_fails_alone(task, how, options, error):
    batch = task.options(stack=3, **options).sweep(a=[1, 2, 3], how=how)
    assert settled(batch) == ["done", "failed", "done"]
    assert error in batch[1].error


def test_a_seed_follows_from_the_parameters(task, ending):
    one = task.options(seed=1).sweep(a=[1, 2]).wait().to_pandas()
    other = task.options(seed=1, name=f"isolated-{ending}", isolate=True).sweep(a=[2, 1]).wait().to_pandas()
    assert one.draw[0] != one.draw[1]
    assert list(one.draw) == list(other.draw)[::-1]


def test_what_a_point_writes_goes_to_its_folder(pool, task):
    batch = task.sweep(a=2, how="write").wait()
    assert (batch[0].dir / "out.txt").read_text() == "5\n"
    assert not (pool.folder / "out.txt").exists()


def test_an_edit_of_a_helper_is_a_change_of_code(pool, task, ending):
    task.sweep(a=1).wait()
    pool.write(f"helper.{ending}", FILES[ending][f"helper.{ending}"].replace("+ 1", "+ 10"))
    with pytest.raises(SweeperyError, match=f"script helper.{ending} changed"):
        task.sweep(a=1)
    assert task.options(if_changed="rerun").sweep(a=1).wait().to_pandas().y[0] == 11


def test_an_unrelated_file_is_no_change_of_code(pool, task, ending):
    draw = task.sweep(a=1).wait().to_pandas().draw[0]
    pool.write(f"unrelated.{ending}", "1;")
    assert task.sweep(a=1).wait().to_pandas().draw[0] == draw


def test_cancelling_ends_the_running_point(task):
    batch = task.sweep(a=2, how="hang")
    until(lambda: "waits" in batch[0].log)
    process = psutil.Process(int(batch[0].log.split()[-1]))
    batch.cancel()
    until(lambda: not process.is_running())


def test_stages_pass_results_and_tables_between_the_languages(pool, monkeypatch):
    monkeypatch.chdir(pool.folder)
    pool.write("solve.m", "function [M, v] = solve(n, k)\nM = [1 2; 3 n]; v = [k; 0];\nend")
    pool.write("post.R", "post <- function(run) list(s = sum(run$M %*% run$v))")
    pool.write("total.m", "function total = total(rows)\ntotal = rows.k' * rows.s;\nend")
    solved = pool.app.script("solve.m").sweep(n=[1, 2], k=[1, 10])
    scored = pool.app.script("post.R").sweep(run=sweepery.result_of(solved))
    totals = pool.app.script("total.m").sweep(rows=sweepery.table_of(scored, by=["n"]))
    assert list(totals.wait().to_pandas().total) == [404, 404]


def test_reported_steps_make_each_points_curve(pool, monkeypatch):
    monkeypatch.chdir(pool.folder)
    line = """sprintf('{"step": 1, "loss": %g}', a)"""
    pool.write("train.R", f"train <- function(a) write({line}, Sys.getenv('SWEEPERY_REPORT'), append = TRUE)")
    curves = pool.app.script("train.R", stack=2).sweep(a=[3, 4]).wait().curves()
    assert list(zip(curves.a, curves.loss, strict=True)) == [(3, 3), (4, 4)]


def test_a_point_that_quits_keeps_its_last_reports(pool, monkeypatch):
    monkeypatch.chdir(pool.folder)
    lines = """sprintf('{"step": %d, "loss": %g}', 1:2, a)"""
    pool.write("quits.R", f"quits <- function(a) {{ write({lines}, Sys.getenv('SWEEPERY_REPORT')); quit(status = 3) }}")
    batch = pool.app.script("quits.R").sweep(a=[3]).wait()
    assert (batch[0].state, list(batch.curves().step)) == ("failed", [1, 2])

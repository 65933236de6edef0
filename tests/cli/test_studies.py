"""`status`, `errors` and `debug` on stages."""

import json
import re
import shutil

import pytest

from support.waiting import until

CODE = """
import os, time

def mesh(nx):
    while nx == 4 and not os.path.exists("open"):
        time.sleep(0.01)
    if nx == 2:
        raise ValueError("the mesh is tangled")
    return {"cells": nx * nx}

def solve(grid, scheme):
    return {"work": grid["cells"] * scheme}

def fit(rows):
    return int(rows.work.sum())
"""


@pytest.fixture(scope="module")
def sweepery(pool):
    """Of three meshes, one is done, one has failed and one is running."""

    def run(*words, **how):
        return pool.run("sweepery", *words, **how)

    pool.write("stages.py", CODE)
    run("run", "stages.py:mesh", "nx=1,2,4", "--stack", 1, "--detach")
    run("run", "stages.py:solve", "--result-of", "grid=mesh", "scheme=3,5", "--detach")
    run("run", "--name", "count", "--command", "grep -c done {rows}", "--table-of", "rows=solve:nx", "--detach")
    run("run", "stages.py:fit", "--table-of", "rows=solve:nx", "--detach")
    for name in ("count", "fit"):
        until(lambda: [each.state for each in pool.app.batch(name)] == ["done", "cancelled", "pending"])  # noqa: B023
    yield run
    (pool.folder / "open").touch()


def test_the_list_of_batches_shows_stages_as_a_tree(sweepery):
    lines = sweepery("status").stdout.splitlines()[1:5]
    assert [re.match(r"\W*\w+", line)[0] for line in lines] == ["mesh", "`- solve", "   |- count", "   `- fit"]


def test_status_follows_a_waiting_point_to_the_one_that_runs(sweepery):
    shown = sweepery("status", "fit").stdout
    assert re.search(r"`- fit +1/3 done.*rows=table_of\(solve, by=nx\)", shown)
    assert (
        "point 2 (nx=4) waits for 2 points of solve, such as point 4 (nx=4, scheme=3), "
        "which waits for point 2 of mesh (nx=4), which is running"
    ) in shown


def test_status_as_json_has_the_study_and_the_waits(sweepery):
    found = json.loads(sweepery("status", "solve", "--json").stdout)
    assert found["draws_on"] == [{"argument": "grid", "kind": "result", "batch": "mesh", "by": []}]
    assert (found["feeds"], found["waiting"]) == (["count", "fit"], 2)
    assert [(each["name"], each["done"]) for each in found["study"]] == [
        ("mesh", 1),
        ("solve", 2),
        ("count", 1),
        ("fit", 1),
    ]
    source = {"argument": "grid", "batch": "mesh", "count": 1, "index": 2, "params": "nx=4", "state": "running"}
    assert [(each["index"], each["for"]) for each in found["waits"]] == [(4, [source]), (5, [source])]


def test_errors_leads_through_two_stages_to_the_traceback(sweepery):
    shown = sweepery("errors", "fit").stdout
    assert "fit: 1 point cancelled by 1 failed point of mesh. `sweepery retry mesh`" in shown
    assert "which draws on point 1 of mesh (nx=2), which failed" in shown
    assert "ValueError: the mesh is tangled" in shown
    assert "`sweepery debug mesh 1`" in shown


def test_a_retry_of_a_later_stage_names_the_point_to_retry(sweepery):
    assert "point 1 of mesh (nx=2), which failed. So it is cancelled" in sweepery("retry", "fit").stderr


def test_errors_as_json_names_the_batch_of_an_earlier_cause(sweepery):
    (cause,) = json.loads(sweepery("errors", "fit", "--json").stdout)
    assert (cause["batch"], cause["indices"], cause["message"]) == ("mesh", [1], "ValueError: the mesh is tangled")


def test_errors_leads_to_points_that_were_cancelled_by_hand(project):
    project.write("stages.py", CODE)
    project.run("sweepery", "run", "stages.py:mesh", "nx=1,3", "--detach")
    project.run("sweepery", "run", "stages.py:solve", "--result-of", "grid=mesh", "scheme=3,5", "--detach")
    project.app.batch("mesh").cancel(where="nx == 3")
    assert "2 points cancelled by 1 cancelled point of mesh" in project.run("sweepery", "errors", "solve").stdout


@pytest.mark.parametrize("flags", [[], ["--current"]])
def test_debug_gives_a_function_its_real_inputs(sweepery, flags):
    assert sweepery("debug", "fit", 0, *flags).stdout.strip() == "8"


def test_debug_keeps_a_programs_table_for_the_printed_command(sweepery):
    done = sweepery("debug", "count", 0)
    table = re.search(r"grep -c done (\S+)/rows.csv", done.stderr)[1]
    with open(f"{table}/rows.csv") as file:
        assert len(file.readlines()) == 3
    shutil.rmtree(table)


def test_debug_says_which_input_is_not_there(sweepery):
    assert "draws on point 1 of mesh (nx=2), which failed" in sweepery("debug", "solve", 2, status=2).stderr

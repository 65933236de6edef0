"""What format 2 added reads as it was stored, and what waited in it goes on."""

import shutil
import sys
from pathlib import Path

import pytest
from formats.opening import import_all, unpack_home

from support.needs import need_the_fixtures_python
from support.projects import Project

HERE = Path(__file__).resolve().parent
STORED = sorted(folder.name for folder in HERE.glob("stages-*"))
OPENINGS = {f"{stored} {how.__name__}": (how, stored) for stored in STORED for how in (unpack_home, import_all)}

# Without the mesh that failed, which submitting would retry.
AGAIN = """
    import stages, sweepery

    stages.sweeps_and_check(sweepery.App(), meshes=[1, 3, 4])
"""


def open_in(project, opening):
    how, stored = OPENINGS[opening]
    how(project, stored)
    for name in ("scale.txt", "mesh.sh"):
        shutil.copy(HERE / "stages" / name, project.folder)
    project.is_imported = how is import_all


@pytest.fixture(scope="module", params=OPENINGS)
def opened(request, tmp_path_factory):
    """For reading only."""
    with Project(tmp_path_factory.mktemp("stages")) as project:
        open_in(project, request.param)
        yield project


@pytest.fixture(params=OPENINGS)
def changeable(request, project):
    open_in(project, request.param)
    return project


def rows(project, name, *columns):
    return [tuple(row.values()) for row in project.app.batch(name).to_arrow().select(columns).to_pylist()]


def unfinished(project):
    return "cancelled" if project.is_imported else "pending"


def test_a_parsed_program_has_its_results_folders_and_failure(opened):
    assert rows(opened, "mesh", "n", "cells", "_state") == [
        (1, 1, "done"),
        (2, None, "failed"),
        (3, 9, "done"),
        (4, None, unfinished(opened)),
    ]
    mesh = opened.app.batch("mesh")
    assert {path.name: path.read_text() for path in mesh[2].dir.glob("*.txt")} == {
        "grid.txt": "grid 3\n",
        "stdout.txt": "cells 9\n",
    }
    assert mesh[1].log == "two is refused\n" and "status 3" in mesh[1].error


def test_stages_have_their_results_and_their_stranded_and_blocked_points(opened):
    waiting = unfinished(opened)
    assert rows(opened, "solve", "n", "order", "work", "grid", "_state") == [
        (1, 2, 2, "grid 1\n", "done"),
        (1, 3, 3, "grid 1\n", "done"),
        (2, 2, None, None, "cancelled"),
        (2, 3, None, None, "cancelled"),
        (3, 2, 18, "grid 3\n", "done"),
        (3, 3, 27, "grid 3\n", "done"),
        (4, 2, None, None, waiting),
        (4, 3, None, None, waiting),
    ]
    assert [(each.params["n"], each.value, each.state) for each in opened.app.batch("total")] == [
        (1, 5, "done"),
        (2, None, "cancelled"),
        (3, 45, "done"),
        (4, None, waiting),
    ]
    assert rows(opened, "solve", "_error")[2] == ("Cancelled: it draws on point 1 of mesh (n=2), which failed",)
    blocked = [opened.app.batch(name)._stored.header.blocked for name in ("solve", "total")]
    assert blocked == ([0, 0] if opened.is_imported else [2, 1])


def test_each_point_has_its_size_and_the_batch_its_limit(opened):
    header = opened.app.batch("solve")._stored.header
    assert [(size.memory / 2**20, size.time_limit) for size in opened.ledger.sizes.page(header, 0)] == [
        (megabytes, seconds) for seconds in (600, 1200, 1800, 2400) for megabytes in (200, 300)
    ]
    assert header.max_running == 1


def test_a_varied_config_has_its_columns(opened):
    assert rows(opened, "fit", "cfg.opt.lr", "score") == [(0.5, 5.0), (0.25, 2.5)]


def test_a_config_loads_from_the_stored_code(opened):
    need_the_fixtures_python()
    configs = [each.params["cfg"] for each in opened.app.batch("fit")]
    assert [(type(each).__name__, each.opt.lr, each.depth) for each in configs] == [
        ("Config", 0.5, 3),
        ("Config", 0.25, 3),
    ]


def test_dicts_are_read_by_column_and_from_a_pack(opened):
    batch = opened.app.batch("fit")
    assert [(each["score"], each["weights"].tolist()) for each in batch.values()] == [
        (5.0, [3] * 10_000),
        (2.5, [3, 3]),
    ]
    assert batch.to_arrow(columns="score").to_pydict() == {"score": [5.0, 2.5]}
    assert len(list((batch._stored.store.folder / "blobs").glob("*.pack"))) == 1
    assert opened.ledger.endpoint.client().keys(f"*{batch._stored.id}:0:columns")


def test_curves_end_where_a_point_was_pruned(opened):
    batch = opened.app.batch("train")
    assert rows(opened, "train", "start", "loss", "_pruned") == [(5, 1.5, None), (9, 8, 1), (4, 0.5, None)]
    curves = batch.curves()[["start", "step", "loss"]].to_numpy().tolist()
    assert curves == [[5, 1, 4], [5, 2, 3], [5, 3, 2], [9, 1, 8], [4, 1, 3], [4, 2, 2], [4, 3, 1]]
    assert batch.best().params == {"start": 4}


def test_a_search_has_its_trials_and_a_stage_that_waits_for_the_rest(opened):
    assert rows(opened, "tune", "x", "loss") == [(1, 4), (3, 0)]
    assert len(opened.app.batch("check")) == 0
    pending = [opened.app.batch(name).counts()["pending"] for name in ("tune", "check")]
    assert pending == ([0, 0] if opened.is_imported else [3, 5])


def test_an_observed_input_is_named_once_it_changes(changeable):
    assert "scale.txt" not in (same := changeable.run("sweepery", "status", "fit")).stdout + same.stderr
    changeable.write("scale.txt", "11\n")
    assert "scale.txt" in (changed := changeable.run("sweepery", "status", "fit")).stdout + changed.stderr


def test_the_same_sweeps_find_nothing_new(changeable):
    def summary():
        return {
            each.name: (len(each), each.counts()["done"], each._stored.header.code) for each in changeable.app.batches()
        }

    before = summary()
    shutil.copy(HERE / "stages/stages.py", changeable.folder)
    changeable.run(sys.executable, changeable.write("again.py", AGAIN))
    assert summary() == before and sorted(before) == ["check", "fit", "mesh", "solve", "total", "train", "tune"]


def test_a_worker_finishes_what_waits_from_the_stored_code(changeable, monkeypatch):
    need_the_fixtures_python()
    monkeypatch.chdir(changeable.folder)
    app = changeable.app
    if changeable.is_imported:
        for name in ("mesh", "solve", "total", "tune", "check"):
            app.batch(name).retry()
    changeable.worker(1)
    assert [each.value for each in app.batch("total").wait(timeout=60)] == [5, None, 45, 80]
    checked = app.batch("check").wait(timeout=60)
    assert {each.params["x"]: each.value for each in checked} == {1: 104, 2: 101, 3: 100, 4: 101, 5: 104}
    assert [each.attempts for each in app.batch("solve")] == [1, 1, 0, 0, 1, 1, 1, 1]

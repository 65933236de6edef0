"""What earlier versions stored stays readable, and what later ones store is refused."""

import json
import os
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import pyarrow.parquet
import pytest
from formats.opening import import_all, unpack_home

import sweepery
from support.needs import need_the_fixtures_python
from support.projects import Project
from sweepery.tasks import ledger
from sweepery.tasks.base import home
from sweepery.tasks.transfer import records

HERE = Path(__file__).resolve().parent
STORED = sorted(folder.name for folder in HERE.glob("format-*"))
OPENINGS = {f"{stored} {how.__name__}": (how, stored) for stored in STORED for how in (unpack_home, import_all)}


@pytest.fixture(scope="module", params=OPENINGS)
def opened(request, tmp_path_factory):
    """For reading only."""
    how, stored = OPENINGS[request.param]
    with Project(tmp_path_factory.mktemp("opened")) as project:
        how(project, stored)
        yield project


@pytest.fixture(params=OPENINGS)
def changeable(request, project):
    how, stored = OPENINGS[request.param]
    how(project, stored)
    return project


def test_the_current_format_has_a_fixture_which_is_not_replaced_unasked(project):
    assert home.FORMAT == ledger.FORMAT == records.FORMAT and f"format-{ledger.FORMAT}" in STORED
    done = project.run(sys.executable, HERE / "make_fixtures.py", status=2)
    assert "--force replaces it" in done.stderr


def test_points_outcomes_and_logs_read_as_they_were_stored(opened):
    assert sorted(batch.name for batch in opened.app.batches()) == ["draw", "program", "sim", "unfinished"]
    batch = opened.app.batch("sim")
    assert [(each.params["x"], each.params["label"], each.state, each.attempts, each.log) for each in batch] == [
        (1, "a", "done", 1, "point 1 a\n"),
        (2, "a", "failed", 1, "point 2 a\n"),
        (3, "a", "done", 1, "point 3 a\n"),
        (4, "b", "done", 1, "point 4 b\n"),
        (5, "c", "cancelled", 0, ""),
    ]
    for point, length in ((batch[0], 10_000), (batch[2], 2), (batch[3], 2)):
        x, label, value = point.params["x"], point.params["label"], dict(point.value)
        assert point.params["shape"] == (2, 0.5)
        assert value.pop("array").tolist() == [x] * length
        plain = {"square": x * x, "third": x / 3, "huge": 2**70 + x, "odd": x % 2 == 1}
        assert value == plain | {"pair": (x, label), "fraction": Fraction(x, 7)}
    assert batch[1].error == "ValueError: two is refused"
    with pytest.raises(ValueError, match="two is refused") as caught:
        batch.values()
    assert 'raise ValueError("two is refused")' in str(caught.value.__cause__)
    assert batch._stored.header.priority == 3  # in the home, this alone comes from the log that follows the snapshot


def test_tables_collated_values_and_files_are_there(opened):
    batch, program = opened.app.batch("sim"), opened.app.batch("program")
    table = batch.to_arrow()
    assert table["square"].to_pylist() == [1, None, 9, 16, None]
    assert set(table["_host"].to_pylist()) == {"fixture", None}
    assert pyarrow.parquet.read_table(opened.home / "results/sim/table.parquet").to_pylist() == table.to_pylist()
    (collator,) = opened.ledger._connection.hash(opened.ledger._connection.key(batch._stored.id, "collators"))
    assert opened.app.AsyncResult(f"{batch[0].id.removesuffix('0')}{collator}").get(timeout=1) == 3
    assert program.to_arrow()["stdout"].to_pylist() == ["4", "9"]
    assert [(each.dir / "out.txt").read_text() for each in program] == ["2 squared\n", "3 squared\n"]
    assert (opened.home / "results/program/1/out.txt").read_text() == "3 squared\n"


AGAIN = """
    import json, sim, sweepery

    app = sweepery.App()
    counts = [batch.counts() for batch in sim.sweeps(app)]
    fresh = app.task(sim.draw).options(name="fresh", repeat=2).sweep(value=sim.VALUES)
    print(json.dumps([counts, fresh.values(), sim.unfinished(app).values()[1]["square"]]))
"""


def test_the_same_sweeps_find_their_points_done_and_new_points_get_the_same_seeds(changeable):
    before = {batch.name: (len(batch), batch._stored.header.code) for batch in changeable.app.batches()}
    drawn = changeable.app.batch("draw").to_arrow()
    for name in ("sim.py", "square.sh"):
        shutil.copy(HERE / name, changeable.folder)
    changeable.worker(1)
    done = changeable.run(sys.executable, changeable.write("again.py", AGAIN))
    counts, fresh, square = json.loads(done.stdout)

    assert [each["done"] for each in counts] == [2, 1, 24, 2]
    assert "compute again" not in done.stderr
    for name, known in before.items():
        assert (len(batch := changeable.app.batch(name)), batch._stored.header.code) == known
    assert fresh == drawn.select(["seed", "drawn"]).to_pylist()
    assert drawn["seed"].to_pylist() == drawn["_seed"].to_pylist() and len({each["seed"] for each in fresh}) == 24
    assert square == 16


def test_stored_code_runs_without_its_files_and_deleting_frees_everything(changeable):
    batch = changeable.app.batch("unfinished")
    need_the_fixtures_python()
    worker = changeable.worker(1)
    assert [each["square"] for each in batch.retry().wait().values()] == [9, 16]
    worker.end()

    for each in changeable.app.batches():
        each.delete()
    keys = {
        key.decode()
        for key in changeable.ledger.endpoint.client().scan_iter(f"{changeable.ledger._connection.prefix}*")
    }
    assert {key.removeprefix(changeable.ledger._connection.prefix) for key in keys if "_kombu.binding" not in key} <= {
        "meta",
        "shares",
    }
    assert [*changeable.home.glob("batches/*"), *changeable.home.glob("results/*")] == []


@pytest.mark.parametrize("how", [unpack_home, import_all])
def test_old_batches_keep_their_format_in_a_home_that_gets_the_current_one(project, how):
    how(project, "format-1")
    new = project.app.task(lambda x: x).options(name="new").sweep(x=[1])
    assert new._stored.header.format == ledger.FORMAT
    assert project.app.batch("sim")._stored.header.format == 1
    assert json.loads((project.home / "home.json").read_text())["format"] == home.FORMAT
    assert (
        int(project.ledger.endpoint.client().hget(f"{project.ledger._connection.prefix}meta", "format"))
        == ledger.FORMAT
    )


def test_a_value_keeps_its_look_in_a_batch_of_format_1_that_has_grown(project):
    unpack_home(project, "format-1")
    shutil.copy(HERE / "sim.py", project.folder)
    more = "import sim, sweepery; sweepery.App().task(sim.draw).options(name='draw', repeat=9).sweep(value=sim.VALUES)"
    project.run(sys.executable, "-c", more)
    values = project.app.batch("draw").to_arrow()["value"].to_pylist()
    assert values.count('"1/3"') == 9


CHECKED = """
import scipy.stats, sim, sweepery
from sweepery.tasks.code.fingerprint import callable_digest
from sweepery.tasks.submitting import applying

PRIOR = scipy.stats.norm(0, 1)
def likely(value):
    return PRIOR.pdf(0) > 0

made, record = [], applying.code_record
applying.code_record = lambda *given: made.append(record(*given)) or made[-1]
sweepery.App().task(sim.draw).options(name="draw", validate=likely).sweep(value=sim.VALUES)
assert made[-1].validate == callable_digest(likely, 1) != callable_digest(likely, 2)
"""


def test_a_batch_of_format_1_knows_a_validate_function_by_its_own_rules(project):
    unpack_home(project, "format-1")
    shutil.copy(HERE / "sim.py", project.folder)
    (project.folder / "checked.py").write_text(CHECKED)
    project.run(sys.executable, "checked.py")


def test_a_result_of_format_1_that_is_cut_short_is_named_and_not_exported(project):
    unpack_home(project, "format-1")
    (array,) = (path for path in project.home.glob("batches/*/blobs/*") if path.stat().st_size == 80_000)
    os.truncate(array, 8000)
    assert "cut short" in project.run("sweepery", "export", "sim", "sim.sweepery", status=2).stderr
    with pytest.raises(sweepery.SweeperyError, match="EXPR is '_index == 0"):
        project.app.batch("sim").to_pandas()


def test_an_older_home_keeps_its_id(project):
    unpack_home(project, "format-1")
    before = json.loads((project.home / "home.json").read_text())
    assert (before["format"], before["id"]) == (1, home.Home(project.home).id)


def test_a_newer_home_is_refused_and_left_as_it_is(project):
    unpack_home(project, STORED[0])
    (project.home / "home.json").write_text(json.dumps({"format": home.FORMAT + 1}))
    before = {path: path.lstat().st_mtime_ns for path in project.home.rglob("*")}
    try:
        for command in (["status"], ["import", HERE / STORED[0] / "sim.sweepery", "--name", "new"]):
            assert "from a newer Sweepery" in project.run("sweepery", *command, status=2).stderr
        assert {path: path.lstat().st_mtime_ns for path in project.home.rglob("*")} == before
    finally:
        shutil.rmtree(project.home)


def test_a_newer_ledger_is_refused_by_clients_and_workers_and_left_as_it_is(project):
    unpack_home(project, STORED[0])
    project.ledger.open()
    redis = project.ledger.endpoint.client()
    redis.hset(f"{project.ledger._connection.prefix}meta", "format", ledger.FORMAT + 1)
    before = {key: redis.dump(key) for key in redis.scan_iter()}
    words = f"has format {ledger.FORMAT + 1}, and this Sweepery knows formats up to {ledger.FORMAT}"
    for command in (["delete", "sim"], ["worker", "-j", "1"]):
        assert words in project.run("sweepery", *command, status=2).stderr
    with sweepery.App(home=project.home) as app, pytest.raises(sweepery.SweeperyError, match=words):
        app.task(lambda x: x).sweep(x=[1])
    assert {key: redis.dump(key) for key in redis.scan_iter()} == before

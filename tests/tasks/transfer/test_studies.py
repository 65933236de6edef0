"""Exports of several stages."""

import gzip
import time

import msgpack
import pytest

import sweepery
from support.projects import Project
from support.waiting import until
from sweepery import InputError, folder_of, result_of, table_of
from sweepery.tasks.batches import changes
from sweepery.tasks.transfer import exporting
from sweepery.tasks.transfer.exporting import export_batch
from sweepery.tasks.transfer.importing import import_batch


def mesh(n, trouble):
    while (trouble / f"wait-{n}").exists():
        time.sleep(0.01)
    if (trouble / f"fail-{n}").exists():
        raise ValueError("tangled")
    (sweepery.current().dir / "grid").write_text(str(stamp := time.time_ns()))
    return stamp


def solve(made, grid):
    return {"made": made, "read": int((grid / "grid").read_text()), "stamp": time.time_ns()}


def gather(rows):
    return rows.made.tolist()


def submit(app, trouble, prefix=""):
    def task(function):
        return app.task(function).options(name=prefix + function.__name__, stack=1)

    meshes = task(mesh).sweep(n=[1, 2, 3], trouble=trouble)
    solved = task(solve).sweep(made=result_of(meshes), grid=folder_of(meshes))
    return meshes, solved, task(gather).sweep(rows=table_of(solved))


def names(project):
    return sorted(each.name for each in project.app.sweepery_client.headers())


def states(app, prefix):
    return ["".join(point.state[0] for point in app.batch(prefix + name)) for name in ("mesh", "solve", "gather")]


@pytest.fixture(scope="module")
def exported(pool):
    submit(pool.app, pool.folder)[-1].wait()
    assert "3 batches" in pool.run("sweepery", "export", "solve", "study.sweepery").stderr
    return pool.folder / "study.sweepery"


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("other")) as project:
        yield project


def test_a_retry_upstream_in_the_new_home_reruns_what_drew_on_it(exported, project):
    project.run("sweepery", "import", exported)
    app = project.app
    before = app.batch("solve").values()
    app.batch("mesh").retry(where="n == 2")
    assert states(app, "") == ["dpd", "dpd", "p"]
    (gathered,) = app.batch("gather").wait(workers=1).values()
    after = app.batch("solve").values()
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, True]
    assert gathered == app.batch("mesh").values() == [row["read"] for row in after]


def test_an_imported_stage_reads_the_folders_that_came_with_it(exported, pool):
    import_batch(pool.app.sweepery_client, exported, prefix="read-")
    rows = pool.app.batch("read-solve").retry(where="n > 0").values()
    assert [row["read"] for row in rows] == pool.app.batch("mesh").values()
    assert states(pool.app, "") == ["ddd", "ddd", "d"]


def test_the_same_study_finds_its_imported_points_done(exported, pool):
    import_batch(pool.app.sweepery_client, exported, prefix="same-")
    assert submit(pool.app, pool.folder, "same-")[1].values() == pool.app.batch("solve").values()


def test_one_taken_name_keeps_the_whole_study_out(exported, project):
    project.app.task(lambda x: x).options(name="gather").sweep(x=1)
    assert "--prefix" in project.run("sweepery", "import", exported, status=2).stderr
    assert names(project) == ["gather"]
    project.run("sweepery", "import", exported, "--prefix", "old-", "--name", "solved")
    assert names(project) == ["gather", "old-gather", "old-mesh", "solved"]


def test_a_name_that_is_taken_at_the_last_moment_keeps_the_whole_study_out(exported, project, monkeypatch):
    copies = project.ledger.copies
    finish = copies.finish

    def late(batches):
        project.app.task(lambda x: x).options(name="mesh").sweep(x=1)
        return finish(batches)

    monkeypatch.setattr(copies, "finish", late)
    with pytest.raises(InputError, match="already a batch 'mesh'"):
        import_batch(project.app.sweepery_client, exported)
    assert names(project) == ["mesh"]
    assert not project.ledger.batches.in_trash()


def test_points_that_a_failure_had_cancelled_come_back_with_it(pool, tmp_path):
    (tmp_path / "fail-2").touch()
    submit(pool.app, tmp_path, "failed-")
    until(lambda: states(pool.app, "failed-") == ["dfd", "dcd", "c"])
    export_batch(pool.app.sweepery_client, "failed-mesh", tmp_path / "file")
    import_batch(pool.app.sweepery_client, tmp_path / "file", prefix="2-")
    (tmp_path / "fail-2").unlink()
    meshes = pool.app.batch("2-failed-mesh").retry()
    assert pool.app.batch("2-failed-gather").values() == [meshes.values()]


def test_a_running_study_is_resumed_as_the_import_says(pool, tmp_path):
    (gate := tmp_path / "wait-2").touch()
    try:
        submit(pool.app, tmp_path, "on-")
        until(lambda: states(pool.app, "on-") == ["drd", "dpd", "p"])
        export_batch(pool.app.sweepery_client, "on-gather", tmp_path / "file")
    finally:
        gate.unlink()
    said = pool.run("sweepery", "import", tmp_path / "file", "--prefix", "2-").stderr
    assert "`sweepery retry 2-on-mesh`, `sweepery retry 2-on-solve`, `sweepery retry 2-on-gather`" in said
    assert states(pool.app, "2-on-") == ["dcd", "dcd", "c"]
    meshes, _, gathered = (pool.app.batch(f"2-on-{name}").retry() for name in ("mesh", "solve", "gather"))
    assert gathered.values() == [meshes.values()]


def test_an_upstream_point_that_runs_again_during_the_export_leaves_no_stale_row(pool, tmp_path, monkeypatch):
    meshes, _, gathered = submit(pool.app, tmp_path, "race-")
    gathered.wait()
    run, retried = exporting._Export.run, []

    def racing(export, header, study):
        if header.name == "race-mesh" and not retried:
            retried.append(changes.reopen(meshes._stored, meshes._opened.parts(), afresh=True))
            gathered.wait()
        return run(export, header, study)

    monkeypatch.setattr(exporting._Export, "run", racing)
    export_batch(pool.app.sweepery_client, "race-mesh", tmp_path / "file")
    import_batch(pool.app.sweepery_client, tmp_path / "file", prefix="2-")
    assert retried == [3]
    assert pool.app.batch("2-race-gather").values() == [pool.app.batch("2-race-mesh").values()]


def with_references(**fields):
    return lambda all: [
        ["references", [each | fields for each in record[1]]] if record[0] == "references" else record for record in all
    ]


BAD = {
    "no upstream": (lambda all: [*all[: max(at for at, r in enumerate(all) if r[0] == "batch")], ["end"]], "missing"),
    "no references": (lambda all: [each for each in all if each[0] != "references"], "lacks its references"),
    "a cycle": (with_references(batch="0"), "does not hold"),
    "other sizes": (with_references(users=1), "does not fit"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_study_that_does_not_hold_together_is_refused_whole(exported, other, tmp_path, case):
    change, message = BAD[case]
    first, _, rest = exported.read_bytes().partition(b"\n")
    (records := msgpack.Unpacker()).feed(gzip.decompress(rest))
    (tmp_path / "bad").write_bytes(first + b"\n" + gzip.compress(b"".join(map(msgpack.packb, change(list(records))))))
    with pytest.raises(InputError, match=message):
        import_batch(other.app.sweepery_client, tmp_path / "bad")
    assert not names(other)
    assert not list(other.home.glob("batches/*"))

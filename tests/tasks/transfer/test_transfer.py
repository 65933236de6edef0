import gzip
import io
import os
import tarfile
import zlib
from fractions import Fraction

import msgpack
import numpy as np
import pytest

import sweepery
from support.files import paths_under
from support.projects import Project
from support.servers import users_redis
from support.waiting import until
from sweepery.tasks.transfer.exporting import export_batch
from sweepery.tasks.transfer.importing import import_batch


def model(x):
    print("at", x)
    here = sweepery.current()
    (here.dir / "deep").mkdir()
    (here.dir / "deep" / "out.txt").write_text(f"{x}")
    os.link(here.dir / "deep" / "out.txt", here.dir / "twin")
    (here.dir / "same").symlink_to("deep/out.txt")
    if x == 2 and not (here.checkpoint / "tried").exists():
        (here.checkpoint / "tried").touch()
        raise ValueError("first try")
    return {"part": Fraction(x, 3), "array": np.full(20_000, x)}


def described(batch):
    table = batch.to_arrow().to_pylist()
    return table, [(each.log, each.history, (each.dir / "same").read_text()) for each in batch]


def contents(project):
    """All that batches have in Redis and in the home."""
    ledger = project.ledger
    keys = {
        key
        for part in ("b*", "names", "trash")
        for key in ledger._connection.read(lambda r, p=part: r.keys(ledger._connection.prefix + p))
    }
    return keys, set(paths_under(project.home / "batches", project.home / "results"))


@pytest.fixture(scope="module")
def exported(pool):
    task = pool.app.task(model)
    task.sweep(x=[0, 1]).wait()
    task.sweep(x=[0, 1, 2, 3]).wait()
    batch = pool.app.batch("model")
    collated = batch.collate(len)
    assert collated.get(timeout=90) == 4
    until(lambda: batch.table_path)
    done = pool.run("sweepery", "export", "model", "model.sweepery")
    assert "4 points (3 done, 1 failed)" in done.stderr
    return pool.folder / "model.sweepery", collated.id.rpartition("-")[2]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("other")) as project:
        yield project


def test_a_batch_reads_the_same_in_another_home_and_can_be_retried_extended_and_deleted(pool, exported, project):
    path, collator = exported
    assert "only if you trust" in project.run("sweepery", "import", path).stderr
    batch = project.app.batch("model")
    assert described(batch) == described(pool.app.batch("model"))
    assert batch[3].value["part"] == 1
    assert batch.table_path.read_bytes() == pool.app.batch("model").table_path.read_bytes()
    assert (project.home / "results/model/table.parquet").resolve() == batch.table_path
    assert (project.home / "results/model/1/deep/out.txt").read_text() == "1"
    assert project.app.AsyncResult(f"{batch[0].id[:-2]}-{collator}").get(timeout=1) == 4

    extended = project.app.task(model).sweep(x=range(5))
    assert extended.counts()["done"] == 3
    extended.wait(workers=1)
    assert [each["part"] for each in extended.values()] == [Fraction(x, 3) for x in range(5)]  # 2 has its checkpoint
    assert [each.attempts for each in extended] == [1, 1, 2, 1, 1]
    batch.delete()
    assert contents(project) == (set(), set())


def test_it_goes_to_a_redis_by_url_and_back_with_no_file_needed_there(pool, exported, other, tmp_path):
    password = os.urandom(12).hex()
    with users_redis(tmp_path, password=password) as port:
        url = f"redis://:{password}@127.0.0.1:{port}"
        import_batch(sweepery.App(url=url, home=tmp_path / "first").sweepery_client, exported[0])
        export_batch(sweepery.App(url=url, home=tmp_path / "second").sweepery_client, "model", tmp_path / "again")
        assert described(sweepery.App(url=url, home=tmp_path / "third").batch("model")) == described(
            pool.app.batch("model")
        )
    assert password.encode() not in plain(tmp_path / "again")
    import_batch(other.app.sweepery_client, tmp_path / "again", "back")
    assert described(other.app.batch("back")) == described(pool.app.batch("model"))
    assert (other.home / "results/back/3/same").read_text() == "3"


def test_a_batch_whose_folders_came_through_redis_can_be_exported_from_a_home(other, tmp_path):
    password = os.urandom(12).hex()
    with users_redis(tmp_path, password=password) as port:
        app = sweepery.App(url=f"redis://:{password}@127.0.0.1:{port}", home=tmp_path / "first")
        app.task(model).sweep(x=[0, 1]).wait(workers=1)
        export_batch(app.sweepery_client, "model", tmp_path / "first.sweepery")
    client = other.app.sweepery_client
    import_batch(client, tmp_path / "first.sweepery", "moved")
    export_batch(client, "moved", tmp_path / "second.sweepery")
    import_batch(client, tmp_path / "second.sweepery", "moved-on")
    assert [(each.dir / "same").read_text() for each in other.app.batch("moved-on")] == ["0", "1"]


def test_a_running_batch_is_exported_with_running_points_pending_and_waits_to_be_resumed(pool, tmp_path):
    gate = tmp_path / "gate"

    def gated(x):
        import time

        while x == 1 and not gate.exists():
            time.sleep(0.01)
        return x

    batch = pool.app.task(gated, stack=1).sweep(x=[0, 1, 2])
    batch.collate(len)
    client = pool.app.sweepery_client
    try:
        until(lambda: batch.counts()["done"] == 2)
        export_batch(client, "gated", tmp_path / "running")
    finally:
        gate.touch()
    assert [each[2] for each in read(tmp_path / "running") if each[0] == "page"] == [b"dpd"]

    assert "`sweepery retry copy`" in pool.run("sweepery", "import", tmp_path / "running", "--name", "copy").stderr
    batch.delete()
    pool.app.task(lambda x: x).sweep(x=[1]).wait()  # the worker has been looking for work
    copy = pool.app.batch("copy")
    assert [(each.state, each.attempts) for each in copy] == [("done", 1), ("cancelled", 0), ("done", 1)]
    assert not pool.ledger._connection.hash(pool.ledger._connection.key(copy._stored.id, "collated"))
    assert copy.retry().values() == [0, 1, 2]
    until(lambda: copy.table_path)


def test_importing_unpickles_nothing(pool, other, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    pool.app.task(lambda x: Trap(), name="trap").sweep(x=[1]).wait()
    export_batch(pool.app.sweepery_client, "trap", tmp_path / "trap")
    import_batch(other.app.sweepery_client, tmp_path / "trap")
    assert not (tmp_path / "sprung").exists()
    assert other.app.batch("trap").values() == [None]
    assert (tmp_path / "sprung").exists()


def test_the_file_holds_no_secret(pool, exported):
    assert (pool.home / "server/password").read_bytes().strip() not in plain(exported[0])


def plain(path):
    return gzip.decompress(path.read_bytes().partition(b"\n")[2])


def read(path):
    records = msgpack.Unpacker()
    records.feed(plain(path))
    return list(records)


def rewritten(change):
    def rewrite(path):
        *records, end = read(path)
        return b"Sweepery export, format 1\n" + gzip.compress(b"".join(map(msgpack.packb, [*change(records), end])), 1)

    return rewrite


def adding(*more):
    return rewritten(lambda records: [*records, *more])


def flipped(path):
    """Some bits of a gzip stream change nothing, as when they choose between two copies of the same text."""
    whole = path.read_bytes()
    for at in range(len(whole) // 2, len(whole)):
        data = bytearray(whole)
        data[at] ^= 1
        try:
            gzip.decompress(data.partition(b"\n")[2])
        except (gzip.BadGzipFile, zlib.error, EOFError):
            return data
    raise AssertionError("no bit matters")


def archived(*members):
    """A point's folder as a worker without the home sends it. A member is a name, a type and a link's target."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, kind, target in [(".", tarfile.DIRTYPE, ""), *members]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return adding(["blob", "9-x.tar"], ["piece", file.getvalue()])


OWN = ["folder", b"points/9-x", 0o700]
BAD = {
    "empty": (lambda path: b"", "not a Sweepery export"),
    "foreign": (lambda path: b"x,result\n1,2\n", "not a Sweepery export"),
    "newer": (lambda path: path.read_bytes().replace(b"format 2", b"format 3", 1), "format 3, from a newer Sweepery"),
    "half": (lambda path: path.read_bytes()[: path.stat().st_size // 2], "cut short"),
    "last byte": (lambda path: path.read_bytes()[:-1], "cut short"),
    "one bit": (flipped, "is damaged"),
    "upward": (adding(OWN, ["file", b"points/9-x/../../../../x", 0o600, 0]), "lead out of its folder"),
    "absolute": (adding(["file", b"/points/9-x/x", 0o600, 0]), "lead out of its folder"),
    "through a link": (
        adding(OWN, ["link", b"points/9-x/up", b"../../../.."], ["file", b"points/9-x/up/x", 0o600, 0]),
        "lead out of its folder",
    ),
    "over a link": (
        adding(OWN, ["link", b"points/9-x/up", b"../../../../x"], ["file", b"points/9-x/up", 0o600, 0]),
        "holds 'up' twice",
    ),
    "archive, upward": (archived(("../../../../x", tarfile.REGTYPE, "")), "lead out of its folder"),
    "archive, through a link": (
        archived(("./up", tarfile.SYMTYPE, "../../../.."), ("./up/x", tarfile.REGTYPE, "")),
        "lead out of its folder",
    ),
    "archive, hard link": (archived(("./x", tarfile.LNKTYPE, "../../../../home.json")), "lead out of its folder"),
    "archive, corrupt": (adding(["blob", "9-x.tar"], ["piece", b"text"]), "9-x.tar is corrupt"),
    "blob's name": (adding(["blob", "../../../x"]), "lead out of its folder"),
    "blob's content": (adding(["blob", "0" * 64], ["piece", b"other"]), "not what its name says"),
    "no outcomes": (rewritten(lambda all: [each for each in all if each[:2] != ["entry", "blocks"]]), "lacks some"),
    "no points": (rewritten(lambda all: [each for each in all if each[0] != "segment"]), "points are missing"),
    "header": (rewritten(lambda all: [["batch", all[0][1] | {"priority": "x"}, []], *all[1:]]), "priority is 'x'"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_refused_and_changes_nothing(exported, other, tmp_path, case):
    make, message = BAD[case]
    (tmp_path / "bad").write_bytes(make(exported[0]))
    before = contents(other)
    with pytest.raises(sweepery.InputError, match=message):
        import_batch(other.app.sweepery_client, tmp_path / "bad", "bad")
    assert contents(other) == before
    assert not (other.home / "x").exists()


def test_names_and_files_that_exist_are_left_alone(pool, exported):
    path, before = exported[0], exported[0].read_bytes()
    assert "another name with --name" in pool.run("sweepery", "import", path, status=2).stderr
    assert "sweepery results model -o" in pool.run("sweepery", "export", "model", "table.csv", status=2).stderr
    with pytest.raises(sweepery.InputError, match="--force"):
        export_batch(pool.app.sweepery_client, "model", path)
    with pytest.raises(sweepery.SweeperyError, match="Cannot write"):
        export_batch(pool.app.sweepery_client, "model", pool.folder / "absent" / "file")
    assert path.read_bytes() == before


def test_a_refused_file_makes_no_home(project):
    project.write("notes", "text")
    project.run("sweepery", "import", "notes", status=2)
    assert not project.home.exists()

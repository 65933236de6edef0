"""Results that would fill Redis lie in packs in the home."""

import json
import os
import re
import types

import numpy as np
import pyarrow.parquet as pq
import pytest

import sweepery
from support.damage import cut, zero
from support.waiting import until
from sweepery.tasks.batches import reading
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.block_values import REDIS_BYTES
from sweepery.tasks.tables import cells
from sweepery.tasks.transfer.exporting import export_batch
from sweepery.tasks.transfer.importing import import_batch


def field(x, numbers=6250):
    return {"x2": 2 * x, "field": np.random.default_rng(x).random(numbers)}


def fields(pool, name, points, **options):
    return pool.app.task(field, name=name, **options).sweep(x=range(points)).wait()


def is_right(batch, numbers=6250):
    values = batch.values()
    return len(values) and all(
        np.array_equal(each["field"], field(x, numbers)["field"]) for x, each in enumerate(values)
    )


def packs_of(batch):
    return list((batch._stored.store.folder / "blobs").glob("*.pack"))


def on_disk(batch):
    return sum(512 * path.stat().st_blocks for path in packs_of(batch))


def test_results_that_are_committed_one_by_one_share_a_few_files(pool):
    batch = fields(pool, "one-by-one", 40, stack=1)
    assert is_right(batch) and np.array_equal(batch[7].value["field"], field(7)["field"])
    assert 0 < len(packs_of(batch)) <= 4
    header = batch._stored.refresh()
    assert header.bytes_in_home == sum(path.stat().st_size for path in packs_of(batch))
    assert 40 * 50_000 < header.bytes_in_home < 41 * 50_000 and 0 < header.bytes_in_redis < 40 * 300


def test_an_isolated_point_has_its_result_packed_too(pool):
    batch = fields(pool, "isolated", 3, isolate=True)
    assert is_right(batch) and packs_of(batch)


def test_small_results_go_to_the_home_once_they_are_many(pool):
    batch = pool.app.task(field, name="many").sweep(x=range(4000), numbers=1000).wait()
    header = batch._stored.refresh()
    assert header.bytes_in_redis < REDIS_BYTES + 4 * 2**20 and header.bytes_in_home > 10**7
    assert is_right(batch, 1000) and batch[3999].value["x2"] == 7998


def test_the_keys_of_dicts_are_stored_once(pool):
    batch = pool.app.task(lambda x: {"a rather long name": x}, name="keys", stack=1).sweep(x=range(10)).wait()
    client = pool.ledger.endpoint.client()
    hashes = client.scan_iter(f"*{batch._stored.id}:0:*", _type="hash")
    assert b"".join(value for key in hashes for value in client.hvals(key)).count(b"a rather long name") == 1
    assert batch.values() == [{"a rather long name": x} for x in range(10)]


def test_points_that_start_over_give_their_room_back(pool):
    batch = fields(pool, "again", 20, stack=1)
    before = on_disk(batch)
    assert is_right(batch.retry(where="x >= 4").wait())
    assert 20 * 50_000 < batch._stored.refresh().bytes_in_home < 21 * 50_000
    assert on_disk(batch) < 1.2 * before


def test_a_worker_goes_on_when_its_pack_was_freed(pool):
    batch = fields(pool, "freed", 6, stack=1)
    earlier = set(packs_of(batch))
    assert is_right(batch.retry(where="x >= 0").wait())
    assert earlier and not earlier & set(packs_of(batch))


def test_no_result_is_committed_to_a_pack_that_the_ledger_has_freed_and_whose_file_is_yet_to_go(pool, monkeypatch):
    batch, doomed = fields(pool, "doomed", 6, stack=1), []
    monkeypatch.setattr(batch._stored.store, "forget", doomed.extend)
    batch.retry(where="x >= 0").wait()
    for name in doomed:
        batch._stored.store.local(name).unlink()
    assert doomed and is_right(batch)


def test_a_damaged_pack_gives_an_error_and_the_other_columns(pool):
    batch = fields(pool, "damaged", 1)
    until(lambda: batch.table_path)
    zero(packs_of(batch)[0])
    with pytest.raises(SweeperyError, match="is damaged"):
        batch.values()
    assert batch.to_pandas(columns=["x2"], where="x2 == 0").x2.tolist() == [0]
    assert "&lt;array 6250 float64&gt;" in batch._repr_html_()


def test_a_result_that_cannot_be_written_fails_its_point(pool):
    def obstruct(x):
        blobs = sweepery.current().dir.parents[1] / "blobs"
        if x:
            blobs.rename(blobs.with_name("aside"))
            blobs.touch()
        return field(x, 6250 if x else 1)

    batch = pool.app.task(obstruct, stack=2).sweep(x=[0, 1])
    until(lambda: batch._stored.refresh().settled)
    assert batch[0].value["x2"] == 0
    assert batch[1].state == "failed" and "Its result could not be stored" in batch[1].error
    batch.delete()


def test_a_stage_draws_on_packed_results(pool):
    first = fields(pool, "first", 5)
    sums = pool.app.task(lambda got: float(got["field"].sum()), name="second").sweep(got=sweepery.result_of(first))
    assert sums.values() == [field(x)["field"].sum() for x in range(5)]


def test_an_imported_batch_has_its_packs_and_frees_them(pool, tmp_path):
    batch, client = fields(pool, "original", 6, stack=1), pool.app.sweepery_client
    until(lambda: batch.table_path)
    export_batch(client, "original", tmp_path / "export")
    batch.delete()
    assert not packs_of(batch) and not pool.ledger.endpoint.client().keys(f"*{batch._stored.id}*")
    import_batch(client, tmp_path / "export", "copy")
    copy = pool.app.batch("copy")
    imported = set(packs_of(copy))
    assert is_right(copy) and is_right(copy.retry(where="x < 3").wait())
    assert is_right(copy.retry(where="x >= 3").wait()) and not imported & set(packs_of(copy))


def test_the_linked_table_of_a_large_batch_holds_every_value(pool):
    numbers = 2**19

    def zeros(x):
        return {"x2": 2 * x, "field": np.zeros(numbers)}

    batch = pool.app.task(zeros, name="vast").sweep(x=range(17)).wait()
    until(lambda: batch._stored.refresh().is_collated)
    status = json.loads(pool.run("sweepery", "status", "vast", "--json").stdout)
    assert status["bytes_in_home"] == 17 * 8 * numbers
    table = pq.read_table(status["table"])
    assert table["x2"][3].as_py() == 6
    assert [len(field) for field in table["field"]] == [numbers] * 17
    batch.delete()


@pytest.mark.parametrize("numbers", [6250, 2**19], ids=["in a pack", "in a file of its own"])
@pytest.mark.parametrize("harm", ["cut", "zeroed", "removed"])
def test_the_points_that_a_lost_file_held_are_named_for_retry(pool, tmp_path, numbers, harm):
    name = f"{harm}-{numbers}"
    batch = pool.app.task(field, name=name, stack=1).sweep(x=range(4), numbers=numbers).wait()
    until(lambda: batch.table_path)
    files = [path for path in batch.table_path.parent.iterdir() if path != batch.table_path]
    path = max(packs_of(batch) if numbers == 6250 else files, key=lambda path: path.stat().st_size)
    {"cut": cut, "zeroed": zero, "removed": os.unlink}[harm](path)

    with pytest.raises(SweeperyError, match="cannot be exported whole"):
        export_batch(pool.app.sweepery_client, name, tmp_path / "export")
    with pytest.raises(SweeperyError, match="EXPR is") as caught:
        batch.values()
    condition = str(caught.value).split("'")[-2]
    assert harm == "removed" or re.fullmatch(r"_index == \d", condition)
    assert is_right(batch.retry(where=condition).wait(), numbers)
    batch.delete()


def test_an_outdated_table_gives_its_room_back(pool, tmp_path):
    batch = fields(pool, "outdated", 4)
    table = until(lambda: batch.table_path)
    pool.app.task(field, name="outdated", queue="unserved").sweep(x=range(5))
    assert not table.exists()
    export_batch(pool.app.sweepery_client, "outdated", tmp_path / "export")
    import_batch(pool.app.sweepery_client, tmp_path / "export", "outdated-copy")
    assert pool.app.batch("outdated-copy").counts()["done"] == 4
    batch.delete()


def test_a_retry_that_is_cut_short_leaves_no_link_to_the_outdated_table(pool, monkeypatch):
    def interrupt(names):
        raise KeyboardInterrupt

    batch = fields(pool, "interrupted", 4)
    table = until(lambda: batch.table_path)
    monkeypatch.setattr(batch._stored.store, "forget", interrupt)
    with pytest.raises(KeyboardInterrupt):
        batch.retry(where="x < 2")
    assert (batch._stored.links / "table.parquet").resolve() != table.resolve()


def nested(shape):
    """Values that are too large to stay inline, and hold parts that are stored apart in their turn."""
    array, numbers = np.arange(9000.0), [x / 7 for x in range(10_000)]
    return {
        "list": [array, numbers],
        "wide dict": {f"key {x}": x / 7 for x in range(5000)} | {"array": array},
        "dict": {"array": array, "numbers": numbers, "deeper": {"both": (array + 1, numbers)}},
        "object": types.SimpleNamespace(both=[array, numbers]),
        "file": [array, [array + 1, numbers], [x / 7 for x in range(300_000)]],
    }[shape]


@pytest.mark.parametrize("shape", ["list", "wide dict", "dict", "object", "file"])
def test_a_large_value_inside_another_is_kept(pool, tmp_path, shape):
    name, client = f"nested-{shape.replace(' ', '-')}", pool.app.sweepery_client
    batch = pool.app.task(nested, name=name).sweep(shape=[shape]).wait()
    until(lambda: batch._stored.refresh().is_collated)
    assert batch.table_path
    export_batch(client, name, tmp_path / "export")
    import_batch(client, tmp_path / "export", f"{name}-copy")
    for each in (batch, pool.app.batch(f"{name}-copy")):
        assert cells.to_json(cells.plain(each.values()[0])) == cells.to_json(cells.plain(nested(shape)))


def test_the_parts_of_a_value_in_a_file_are_freed_with_it(pool):
    batch = pool.app.task(nested, name="nested-freed").sweep(shape=["file"]).wait()
    earlier = set(batch._stored.store.folder.glob("blobs/part-*"))
    batch.retry(where="_index == 0").wait()
    assert earlier and not any(path.exists() for path in earlier)


def test_a_damaged_part_of_a_value_in_a_file_is_named(pool):
    batch = pool.app.task(nested, name="nested-damaged").sweep(shape=["file"]).wait()
    zero(next(batch._stored.store.folder.glob("blobs/part-*")))
    with pytest.raises(SweeperyError, match="is damaged"):
        batch.values()


def test_a_result_that_is_too_large_for_the_collated_table_has_its_score(pool, monkeypatch):
    def fit(x):
        weights = {f"layer {at}": np.zeros(4000) for at in range(10)}
        return {"loss": x} | (weights | {"head": np.zeros(300_000)} if x == 1 else {})

    monkeypatch.setattr(reading, "BOUNDED_VALUE_BYTES", 2**20)
    batch = pool.app.task(fit, name="scored", minimize="loss").sweep(x=[2, 1]).wait()
    assert batch.best().params == {"x": 1}

"""Results that would fill Redis lie in packs in the home."""

import numpy as np

NUMBERS = 6250  # 50 kB


def field(x):
    return {"x2": 2 * x, "field": np.random.default_rng(x).random(NUMBERS)}


def is_right(batch):
    return all(np.array_equal(each["field"], field(each["x2"] // 2)["field"]) for each in batch.values())


def packs_of(batch):
    return list((batch._stored.store.folder / "blobs").glob("*.pack"))


def on_disk(batch):
    return sum(512 * path.stat().st_blocks for path in packs_of(batch))


def test_results_that_are_committed_one_by_one_share_a_few_files(pool):
    batch = pool.app.task(field, name="one-by-one", stack=1).sweep(x=range(40)).wait()
    assert [each["x2"] for each in batch.values()] == list(range(0, 80, 2)) and is_right(batch)
    assert np.array_equal(batch[7].value["field"], field(7)["field"])
    others = {path.suffix for path in (batch._stored.store.folder / "blobs").iterdir()}
    assert len(packs_of(batch)) <= 4 and others <= {".pack", ".parquet", ""}
    header = batch._stored.refresh()
    assert header.bytes_in_home == sum(path.stat().st_size for path in packs_of(batch))
    assert 40 * 50_000 < header.bytes_in_home < 41 * 50_000 and header.bytes_in_redis < 40 * 300

"""A block gives the same values however it is laid out, and loads only the columns that are wanted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from sweepery.tasks import codec, stand_ins
from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.base.outcomes import Wanted
from sweepery.tasks.base.packs import Addition, new_name
from sweepery.tasks.batches import reading
from sweepery.tasks.batches.projection import UNREAD, Projection
from sweepery.tasks.ledger.block_values import BlockValues, arranged
from sweepery.tasks.ledger.blocks import Block
from sweepery.tasks.tables.frames import to_arrow

LARGE = np.arange(10_000.0)


@dataclass
class Fit:
    loss: float
    weights: np.ndarray


class Anything:
    pass


@pytest.fixture(params=["in Redis", "in a pack"])
def stored(request, tmp_path):
    blobs = BlobFolder(tmp_path / "blobs")
    blobs.put([b""])

    def store(values):
        packed = [codec.Encoder(blobs).pack(each) for each in values]
        notes = {0: {"blob_bytes": 1}}
        block = Block([0, len(values)], "w", "h", "c", 0, 0.0, 0, bytes(4 * len(values)), b"".join(packed), notes)
        pack = Addition(new_name(), 0) if request.param == "in a pack" else None
        block = arranged(block, pack)
        if pack:
            (blobs.folder / pack.name).write_bytes(pack.content)
        block = Block.decode(block.encode(), {block.keys_id: block.keys}.get)
        assert BlockValues(block, blobs).each == packed
        return block, blobs

    return store


def read(block, blobs, wanted=None, positions=None):
    """The values, and the bytes that were loaded."""
    sizes = []
    projection = Projection(blobs, wanted, sizes.append, trusting=False)
    return projection.values(BlockValues(block, blobs, sizes.append), positions), sum(sizes)


@pytest.mark.parametrize("positions", [None, [0], [1], [1, 3], [0, 2, 3]])
@pytest.mark.parametrize(
    "values",
    [
        [{"a": at, "b": (at, "x")} for at in range(4)],
        [None, {"a": 1, "b": None}, {"b": 2, "a": 3}, {"a": 4.0, "b": [5]}],
        [{"a": 1}, {}, 7, {"a": True}],
        [{1: "a"}, {1.0: "b"}, {True: "c"}, {1: "d"}],
        [1.5, None, "text", b""],
    ],
)
def test_values_come_back_as_they_were(stored, values, positions):
    expected = [values[at] for at in positions or range(4)]
    assert repr(read(*stored(values), positions=positions)[0]) == repr(expected)


def test_keys_that_differ_only_as_objects_stay_apart(stored):
    inner = {Anything(): 1, Anything(): 2}
    block, blobs = stored([{"a": inner}])
    assert sorted(codec.decode(BlockValues(block, blobs).each[0], blobs)["a"].values()) == [1, 2]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"loss": 1, "weights": LARGE}, {"loss": 1, "weights": UNREAD}),
        ({"loss": 1, 2: 3, "weights": "x" * 10**5}, {"loss": 1, 2: 3, "weights": UNREAD}),
        ([{"loss": 1, "weights": LARGE}] * 2, [{"loss": 1, "weights": UNREAD}] * 2),
        (Fit(1, LARGE), {"loss": 1, "weights": UNREAD}),
        (LARGE, UNREAD),
        ([LARGE, LARGE], UNREAD),
    ],
)
def test_a_large_value_that_is_not_wanted_is_not_loaded(stored, value, expected):
    values, size = read(*stored([value]), Wanted(frozenset({"loss"})))
    assert values == [expected] and size < 2000


def test_a_column_of_middling_arrays_is_passed_over(stored):
    values, size = read(*stored([{"loss": 1, "weights": LARGE[:2000]}] * 8), Wanted(frozenset({"loss"})))
    assert [each["loss"] for each in values] == [1] * 8 and size < 100


@pytest.mark.parametrize("name", ["weights", "weights.3", "result.weights", "result.result.weights.3"])
def test_a_column_is_loaded_by_any_name_that_leads_to_it(stored, name):
    (value,), _ = read(*stored([{"loss": 1, "weights": LARGE}]), Wanted(frozenset({name})))
    assert np.array_equal(value["weights"], LARGE)


def test_labels_stand_for_what_is_large_and_leave_the_rows_as_they_are(stored):
    rows = [{"step": step, "note": "x" * 100} for step in range(1000)]
    values, _ = read(*stored([rows, {"weights": LARGE, "few": LARGE[:2]}]), Wanted(labels=True))
    assert values[0] == rows
    assert values[1]["weights"] == stand_ins.Opaque("<array 10000 float64>") and values[1]["few"].tolist() == [0, 1]


def large(kind):
    weights = np.zeros(2**21)  # too large for a pack
    if kind == "dict":
        return {"t": 0.5, "weights": weights}
    return pd.DataFrame({"t": LARGE, "weights": [weights] + [None] * (len(LARGE) - 1)})


def test_a_result_too_large_to_collate_whole_keeps_its_rows(pool, monkeypatch):
    monkeypatch.setattr(reading, "BOUNDED_VALUE_BYTES", 1000)
    batch = pool.app.task(large).sweep(kind=["frame", "dict"]).wait()
    table = to_arrow(batch._opened.source("bounded"))
    assert table["t"].to_pylist() == [*LARGE, 0.5]
    assert table["weights"].drop_null().to_pylist() == ["<array 2097152 float64>"] * 2

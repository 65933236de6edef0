"""Tables are handled in pieces bounded by bytes, however their rows differ."""

import numpy as np
import pytest

from sweepery.tasks.batches import reading
from sweepery.tasks.errors import InputError
from sweepery.tasks.stand_ins import Measure
from sweepery.tasks.tables import selection, sorting, spool
from sweepery.tasks.tables.cells import to_json
from sweepery.tasks.tables.query import Query, select
from sweepery.tasks.tables.weights import row_weights


@pytest.mark.parametrize("window", [{}, {"limit": 30}, {"offset": 45, "limit": 100}, {"offset": 60}])
@pytest.mark.parametrize("order", ["a,-b", "-name"])
def test_sorting_through_files_gives_the_same_table(source_of, monkeypatch, order, window):
    draw = np.random.default_rng(0)
    values = [
        {"a": int(draw.integers(5)), "b": draw.random(), "name": str(at % 7), "field": draw.random(at)}
        for at in range(50)
    ]
    source, query = source_of(values, pending=[3, 20], size=7), Query(sort=order, **window)
    expected = select(source, query)
    monkeypatch.setattr(sorting, "SORTED_BYTES", 2000)
    monkeypatch.setattr(spool, "HELD_BYTES", 0)
    found = select(source, query)
    assert found.to_arrow().to_pylist() == expected.to_arrow().to_pylist() and found.matched == 50
    assert found.names == expected.names


_KEYS = {
    "equal": lambda at: 1,
    "periodic": lambda at: at % 8,
    "gaps": lambda at: [None, float("nan"), at % 13, -at / 7][at % 4],
    "types change": lambda at: [at % 9, at / 50, str(at % 11), at % 2 == 0][at // 100],
    "one-element arrays": lambda at: np.array([at * 37 % 101]) if at < 200 else at % 90,
    "arrays that grow": lambda at: np.full(1 + at // 300, at * 37 % 101),
}


@pytest.mark.parametrize("order", ["key", "-key"])
@pytest.mark.parametrize("keys", _KEYS)
def test_sorting_through_files_orders_any_keys_in_bounded_bins(source_of, monkeypatch, keys, order):
    source = source_of([{"key": _KEYS[keys](at), "at": at} for at in range(400)], size=25)
    expected = select(source, Query(sort=order)).to_arrow()["at"].to_pylist()
    monkeypatch.setattr(sorting, "SORTED_BYTES", 10_000)
    found = select(source, Query(sort=order))
    assert found.to_arrow()["at"].to_pylist() == expected
    assert max(row_weights(rows).sum() for rows in found.parts()) < 20_000


@pytest.mark.parametrize("odd", [Measure.of(3.0, "s"), object()])
def test_sorting_through_files_refuses_one_cell_that_has_no_order(source_of, monkeypatch, odd):
    monkeypatch.setattr(sorting, "SORTED_BYTES", 2000)
    source = source_of([{"key": Measure.of(at, "m")} for at in range(200)] + [{"key": odd}], size=25)
    with pytest.raises(InputError, match="--sort names 'key'"):
        select(source, Query(sort="key"))


def test_a_selection_cuts_its_rows_by_what_they_take_when_written(source_of, monkeypatch):
    monkeypatch.setattr(selection, "PART_BYTES", 80_000)
    chosen = select(source_of([np.zeros(10_000, bool)] * 6 + [np.zeros(1, bool)] * 6, size=12))
    assert [rows.length for rows in chosen.parts()] == [1] * 6 + [6]


def test_large_results_that_follow_small_ones_are_read_few_at_a_time(pool, monkeypatch):
    batch = pool.app.task(lambda x: np.full(10_000 if x >= 300 else 1, x)).sweep(x=range(400)).wait()
    monkeypatch.setattr(reading, "CHUNK_BYTES", 100_000)
    parts = [chunk.values for chunk in batch._opened.source("safe")()]
    assert [value[0] for part in parts for value in part] == list(range(400))
    assert max(sum(value.nbytes for value in part) for part in parts) <= 300_000


@pytest.mark.parametrize("shape", [(300_001,), (3, 150_000)])
def test_a_long_array_is_written_as_its_list_would_be(shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    assert to_json(array) == str(array.tolist())

"""No two keys of results share a column."""

import datetime
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from support.waiting import until
from sweepery.tasks.errors import InputError
from sweepery.tasks.tables.frames import to_arrow
from sweepery.tasks.tables.shards import merge_shards, write_shard

ACROSS_POINTS = [
    ([{1: 10}, {"1": 20}, {1: 30}], {"1": [10, None, 30], "1 (str)": [None, 20, None]}),
    ([{"1": 10}, {1: 20}, {"1": 30}], {"1": [10, None, 30], "1 (int)": [None, 20, None]}),
    ([{1: 10, "1": 20}, {1: 30}], {"1 (int)": [10, 30], "1": [20, None]}),
    ([{1: 10}, {1: 20, "1": 30}], {"1": [10, 20], "1 (str)": [None, 30]}),
    ([{None: 10}, {"None": 20}], {"None": [10, None], "None (str)": [None, 20]}),
    ([{1: 10}, {True: 20}, {np.int64(1): 30}], {"1": [10, None, 30], "true": [None, 20, None]}),
    ([{"a\udc80": 10, "a\\udc80": 20}], {"a\\udc80": [10], "a\\udc80 (str)": [20]}),
]


def results(table):
    return {name: cells for name, cells in table.to_pydict().items() if name != "x" and name[0] != "_"}


@pytest.mark.parametrize("size", [1, 2, 9])
@pytest.mark.parametrize(("values", "expected"), ACROSS_POINTS)
def test_a_key_has_one_column_of_its_own_throughout(source_of, size, values, expected):
    assert results(to_arrow(source_of(values, size=size))) == expected


@pytest.mark.parametrize(("values", "expected"), ACROSS_POINTS)
def test_shards_are_merged_by_key(source_of, tmp_path, values, expected):
    paths = [tmp_path / str(at) for at in range(len(values))]
    for path, value in zip(paths, values, strict=True):
        write_shard(source_of([value]), path)
    merge_shards(paths, tmp_path / "all")
    assert results(pq.read_table(tmp_path / "all")) == expected


@dataclass(frozen=True)
class Setting:
    n: int


class Alike:
    def __init__(self, n):
        self.n = n

    def __repr__(self):
        return "Alike"


def keyed_by_objects(x):
    keys = [Alike(1), Alike(2), Path("a"), "a", Setting(1), datetime.date(2020, 1, 2), "2020-01-02"]
    return {key: [at] for at, key in enumerate(keys)}


def test_objects_as_keys_get_the_same_columns_with_and_without_unpickling(pool):
    names = ["Alike", "Alike (object)", "a", "a (str)", '{"n": 1}', "2020-01-02 (object)", "2020-01-02"]
    expected = {name: [[at]] for at, name in enumerate(names)}
    batch = pool.app.task(keyed_by_objects).sweep(x=[0]).wait()
    assert results(batch.to_arrow()) == results(pq.read_table(until(lambda: batch.table_path))) == expected
    assert batch.to_pandas()[names].to_dict("list") == expected
    for name in names:
        assert batch.to_arrow(columns=[name])[name].to_pylist() == expected[name]


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (pd.DataFrame([[1, 2, 3]], columns=["a", "a", "a.1"]), {"a": [1], "a.2": [2], "a.1": [3]}),
        (pd.DataFrame({"index": [5]}, index=["r"]), {"index.1": ["r"], "index": [5]}),
    ],
)
def test_a_name_that_is_made_up_is_not_that_of_a_column_of_the_frame(source_of, frame, expected):
    assert results(to_arrow(source_of([frame]))) == expected


def test_a_parameter_that_moves_takes_no_name_from_another(source_of):
    table = to_arrow(source_of([0], {"_seed": [1], "param._seed": [2]}))
    assert (table["param.param._seed"].to_pylist(), table["param._seed"].to_pylist()) == ([1], [2])


@pytest.mark.parametrize("size", [1, 2])
def test_a_column_is_not_filled_from_a_nested_field_of_its_name(source_of, size):
    source = source_of([{"a.b": 1}, {"a": {"b": 2}}], size=size)
    assert to_arrow(source, ["a.b"])["a.b"].to_pylist() == [1, None]


def test_a_name_that_was_read_as_a_field_is_refused_if_it_is_also_a_column(source_of):
    with pytest.raises(InputError, match="field of 'a' for some points"):
        to_arrow(source_of([{"a": {"b": 2}}, {"a.b": 1}], size=1), ["a.b"])


def test_a_parameter_whose_keys_are_objects_runs_and_is_shown(pool):
    @dataclass(frozen=True)
    class Species:
        name: str

    rates = {Species("fox"): 1, Species("hare"): 2}
    batch = pool.app.task(lambda rates: sum(rates.values()), name="keyed").sweep(rates=[rates])
    assert batch.values() == [3]
    (row,) = json.loads(pool.run("sweepery", "results", "keyed", "--format", "json").stdout)
    assert list(row["rates"].values()) == [1, 2]
    assert "fox" in batch._repr_html_()

import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sweepery.tasks.errors import InputError
from sweepery.tasks.stand_ins import Opaque
from sweepery.tasks.tables import arrow
from sweepery.tasks.tables.frames import to_arrow, to_pandas
from sweepery.tasks.tables.labelled import to_xarray

META = ["_index", "_state", "_error", "_attempts", "_seconds", "_memory", "_host", "_code", "_seed"]
any_size = pytest.mark.parametrize("size", [1, 2, 1000])


@dataclass
class Fit:
    slope: float
    steps: int


@any_size
def test_parameters_come_first_then_results_then_ours(source_of, size):
    source = source_of([None, {"a": 1}, None, {"late": "z", "a": 2}], failed=[0], pending=[2], size=size)
    frame, table = to_pandas(source), to_arrow(source)
    assert list(frame) == table.column_names == ["x", "a", "late", *META]
    assert table["a"].to_pylist() == [None, 1, None, 2]
    assert table["_error"].to_pylist() == ["ValueError: boom", None, None, None]
    assert table["_memory"].to_pylist() == [2**20, 2**20, None, 2**20]
    assert frame["_state"].tolist() == ["failed", "done", "pending", "done"]
    assert frame["a"].dtype == "Int64"


@any_size
@pytest.mark.parametrize(
    ("values", "type_", "dtype"),
    [
        ([2**53 + 1, None, -(2**63)], pa.int64(), "Int64"),
        ([2**64 - 1, None, 0], pa.uint64(), "UInt64"),
        ([2**63, None, -1], pa.decimal128(38, 0), "object"),
        ([True, None, False], pa.bool_(), "boolean"),
        ([1, None, 0.5], pa.float64(), "float64"),
        ([np.float32(0.5), None, 0.1], pa.float64(), "float64"),
        ([np.uint64(2**63), None, np.int8(1)], pa.uint64(), "UInt64"),
        ([b"\xff", None, b""], pa.binary(), "object"),
        ([[], None, [1, None]], pa.list_(pa.int64()), "object"),
    ],
)
def test_a_column_gets_the_type_that_holds_every_cell(source_of, size, values, type_, dtype):
    source = source_of(values, size=size)
    column, series = to_arrow(source)["result"], to_pandas(source)["result"]
    assert (column.type, column.to_pylist()) == (type_, values)
    assert (series.dtype, series.isna().tolist()) == (dtype, [False, True, False])
    assert [series[0], series[2]] == [values[0], values[2]]


@any_size
@pytest.mark.parametrize(("top", "other"), [(255, [-1]), (255, [0.5]), (2**64 - 1, [1]), (2**64 - 1, [-1])])
def test_arrays_of_unsigned_integers_keep_their_values_beside_others(source_of, size, top, other):
    source = source_of([np.array([0, top], np.min_scalar_type(top)), np.array(other)], size=size)
    assert to_arrow(source)["result"].to_pylist() == [[0, top], other]


@any_size
def test_a_column_of_mixed_types_loses_nothing(source_of, size):
    values = [2**53 + 1, 0.5, "1", 1, True, {"k": (1,)}, 10**40]
    source = source_of([{"v": value} for value in values], size=size)
    assert [(type(v), v) for v in to_pandas(source)["v"]] == [(type(v), v) for v in values]
    texts = ["9007199254740993", "0.5", '"1"', "1", "true", '{"k": [1]}', str(10**40)]
    assert to_arrow(source)["v"].to_pylist() == texts


def test_one_and_one_point_zero_stay_two_parameter_values(source_of):
    source = source_of([0, 0, 0], {"p": [1, 1.0, 2], "q": [0, 0.5, 1]})
    assert [type(value) for value in to_pandas(source)["p"]] == [int, float, int]
    assert to_arrow(source)["p"].to_pylist() == ["1", "1.0", "2"]
    assert to_pandas(source)["q"].dtype == float


def test_nan_is_not_missing_in_arrow(source_of):
    nan, missing = to_arrow(source_of([math.nan, None], failed=[1]))["result"].to_pylist()
    assert math.isnan(nan)
    assert missing is None


@any_size
def test_several_records_give_several_rows(source_of, size):
    frame = pd.DataFrame({"slope": [3.0, 4.0], "steps": [5, 6]})
    values = [[Fit(1.0, 1), {"slope": 2.0}], [], None, frame, frame[:0], Fit(5.0, 7), None]
    table = to_pandas(source_of(values, failed=[2], size=size))
    assert list(table)[:4] == ["x", "slope", "steps", "_index"]
    assert table["_index"].tolist() == table["x"].tolist() == [0, 0, 1, 2, 3, 3, 4, 5, 6]
    assert table["slope"].fillna(0).tolist() == [1, 2, 0, 0, 3, 4, 0, 5, 0]


@any_size
def test_keys_that_clash_or_are_not_text_get_columns_of_their_own(source_of, size):
    values = [{"x": 1, "_state": 2}, {"result.x": 3}, {0: 4, "0": 5, (1, 2): 6, None: 7}, 8]
    table = to_arrow(source_of(values, {"x": [0, 1, 2, 3], "_seed": [9] * 4, "result": ["r"] * 4}, size=size))
    found = {name: table[name].drop_null().to_pylist() for name in table.column_names[1 : -len(META)]}
    assert found == {
        "param._seed": [9] * 4,
        "result": ["r"] * 4,
        "result.x": [1],
        "result._state": [2],
        "result.result.x": [3],
        "0 (int)": [4],
        "0": [5],
        "[1, 2]": [6],
        "None": [7],
        "result.result": [8],
    }


@pytest.mark.parametrize("dtype", [object, "category", None])
def test_missing_text_in_a_dataframe_is_a_missing_cell(source_of, dtype):
    frame = pd.DataFrame({"label": pd.Series(["b", math.nan], dtype=dtype), "loss": [1.0, math.nan]})
    table = to_arrow(source_of([frame]))
    assert table["label"].to_pylist() == ["b", None]
    assert table["loss"].null_count == 0


def test_pandas_keeps_objects_as_they_are(source_of):
    values = [np.eye(2), (1, 2), Path("a"), [1, {"a": 1}], "\udcff"]
    column = to_pandas(source_of(values, {"shape": [(1, 2)] * 5}, size=2))
    assert all(cell is value for cell, value in zip(column["result"], values, strict=True))
    assert column["shape"].tolist() == [(1, 2)] * 5


def test_arrow_holds_arrays_as_lists_and_other_objects_as_text(source_of):
    loop = []
    loop.append(loop)
    table = to_arrow(source_of([{"m": np.eye(2, dtype="f4"), "o": Opaque("<Model>"), "z": 1j, "loop": loop}]))
    assert table.select(["m", "o", "z", "loop"]).to_pylist() == [
        {"m": [[1, 0], [0, 1]], "o": "<Model>", "z": "1j", "loop": ["[[...]]"]}
    ]


def test_text_beyond_arrows_offsets_is_split_among_batches(source_of, monkeypatch):
    monkeypatch.setattr(arrow, "LARGEST_OFFSET", 100)
    column = to_arrow(source_of(["a" * 60] * 3))["result"]
    assert (column.num_chunks, column.to_pylist()) == (3, ["a" * 60] * 3)


def test_an_empty_or_unstarted_batch_has_typed_columns_and_no_result(source_of):
    finished = to_arrow(source_of([1])).select(META).schema.types
    for source in (source_of([]), source_of([None], pending=[0])):
        assert list(to_pandas(source)) == ["x", *META]
        assert to_pandas(source)["_seconds"].dtype == float
        assert to_arrow(source).select(META).schema.types == finished
    assert to_arrow(source_of([None])).column_names == ["x", "result", *META]


def test_only_to_pandas_imports_pandas(tmp_path):
    script = """
import runpy, sys
from pathlib import Path
from sweepery.tasks.tables import plots, writers
writers.check_target(Path("a.csv"))
plots.check_plot(Path("a.png"))
assert "numpy" not in sys.modules
from sweepery.tasks.tables.query import Query
source = runpy.run_path(sys.argv[1])["_source_of"]
for format in writers.TEXT_FORMATS:
    writers.write(source([{"a": 1}, {"a": 2}]), Query(where="a > 1", sort="a"), sys.stdout, format)
assert "pyarrow" not in sys.modules
from sweepery.tasks.tables import frames, shards
frames.to_arrow(source([{"a": 1, "b": [1.5], "c": "c"}]))
shards.write_shard(source([1]), Path("1.parquet"))
shards.write_shard(source(["one"]), Path("2.parquet"))
shards.merge_shards([Path("1.parquet"), Path("2.parquet")], Path("all.parquet"))
assert not {"pandas", "pyarrow.compute"} & set(sys.modules)
"""
    command = [sys.executable, "-c", script, Path(__file__).with_name("conftest.py")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


GRID = {"lr": [0.1, 0.1, 0.01, 0.01], "data": ["cifar"] * 4, "net": ["z", (1, 2), "z", (1, 2)]}


@any_size
def test_a_grid_becomes_a_dataset_with_gaps_for_unfinished_points(source_of, size):
    values = [{"steps": i, "id": 2**60 + i, "curve": np.full((2, 3), i + 0.5), "z": i * 1j} for i in range(4)]
    dataset = to_xarray(source_of(values, GRID, failed=[1], size=size))
    assert dict(dataset.sizes) == {"lr": 2, "net": 2, "curve_dim_0": 2, "curve_dim_1": 3}
    assert (dataset["lr"].values.tolist(), dataset["net"].values.tolist()) == ([0.1, 0.01], ["z", (1, 2)])
    assert dataset["data"].item() == "cifar"
    np.testing.assert_equal(dataset["steps"].values, [[0, np.nan], [2, 3]])
    np.testing.assert_equal(dataset["curve"].values[:, :, 1, 2], [[0.5, np.nan], [2.5, 3.5]])
    assert dataset["id"].values.tolist() == [[2**60, None], [2**60 + 2, 2**60 + 3]]
    assert dataset.sel(lr=0.01, net="z")["z"].item() == 2j
    assert dataset["_state"].values.tolist() == [["done", "failed"], ["done", "done"]]


def test_an_extended_grid_is_placed_by_value(source_of):
    dataset = to_xarray(source_of([11, 21, 12, 22], {"a": [1, 2, 1, 2], "b": [1, 1, 2, 2]}))
    assert dataset["result"].dtype == np.int64
    assert dataset["result"].values.tolist() == [[11, 12], [21, 22]]


def test_several_rows_and_short_arrays_are_padded(source_of):
    dataset = to_xarray(source_of([[{"v": 1}, {"v": 2}], [{"v": 3}]]))
    np.testing.assert_equal(dataset["v"].transpose("x", "row").values, [[1, 2], [3, np.nan]])
    np.testing.assert_equal(to_xarray(source_of([[1, 2], [3]]))["result"].values, [[1, 2], [3, np.nan]])
    assert to_xarray(source_of([7]))["result"].item() == 7


def test_points_that_are_no_grid_are_refused(source_of):
    with pytest.raises(InputError, match=r"these 3 points.*a 3 x b 3 = 9.*to_pandas"):
        to_xarray(source_of([0, 0, 0], {"a": [1, 2, 3], "b": [4, 5, 6]}))


def test_a_file_name_that_is_not_utf8_breaks_no_table(source_of):
    source = source_of([{"\udcff": "\udcff"}, {"\udcff": "b"}], {"file": ["\udcff", "b"]})
    assert to_pandas(source)["\\udcff"].tolist() == ["\udcff", "b"]
    assert to_arrow(source)["\\udcff"].to_pylist() == ["\\udcff", "b"]
    assert to_xarray(source)["\\udcff"].sel(file="\\udcff").item() == "\\udcff"

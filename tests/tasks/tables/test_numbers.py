"""Any single number is a number, and an object that is none has no order."""

import datetime
import io
import json
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pint
import pyarrow.parquet as pq
import pytest
import xarray as xr

from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.codec import Encoder, decode_safely
from sweepery.tasks.errors import InputError
from sweepery.tasks.stand_ins import Measure, Opaque
from sweepery.tasks.tables import sorting
from sweepery.tasks.tables.frames import to_arrow, to_pandas
from sweepery.tasks.tables.labelled import to_xarray
from sweepery.tasks.tables.plots import plot
from sweepery.tasks.tables.query import Query, json_rows, select
from sweepery.tasks.tables.shards import merge_shards, write_shard
from sweepery.tasks.tables.writers import write

Quantity = pint.get_application_registry().Quantity
LOSSES = [10.5, 9.125, 250.0]
WRAPPERS = {
    "tensor": xr.DataArray,
    "0-d array": np.array,
    "Decimal": Decimal,
    "Fraction": Fraction,
    "longdouble": np.longdouble,
    "quantity": lambda x: Quantity(x, "m"),
}


class Model:
    def __init__(self, size):
        self.size = size

    def __repr__(self):
        return f"Model({self.size})"


@pytest.fixture
def stored(source_of, tmp_path):
    """A source with the values as the ledger gives them without unpickling, in chunks of two rows."""

    def shown(values):
        return [decode_safely(Encoder(BlobFolder(tmp_path)).pack(value)) for value in values]

    return lambda values, **params: source_of(shown(values), {k: shown(v) for k, v in params.items()} or None, size=2)


def column(source, name, **query):
    return [row[name] for row in json_rows(select(source, Query(**query)).to_arrow())]


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
class TestAnyScalar:
    def test_sorts_as_its_number(self, stored, wrap):
        assert column(stored([{"loss": wrap(x)} for x in LOSSES]), "loss", sort="-loss") == [250.0, 10.5, 9.125]

    def test_is_a_number_as_a_parameter(self, stored, wrap):
        assert column(stored([1, 2, 3], p=map(wrap, LOSSES)), "p", where="2 * p < 100") == [10.5, 9.125]

    def test_is_a_number_as_a_nested_field(self, stored, wrap):
        source = stored([{"m": {"loss": wrap(x)}} for x in LOSSES])
        assert column(source, "x", where="m.loss < 10 and m['loss'] > 9") == [1]

    def test_has_a_mean(self, stored, wrap):
        assert column(stored(list(map(wrap, LOSSES)), g=[1, 2, 2]), "result_mean", group="g") == [10.5, 129.5625]

    def test_is_compared_as_a_number_for_pandas(self, source_of, wrap):
        assert to_pandas(source_of(list(map(wrap, LOSSES))), where="result < 10")["x"].tolist() == [1]


def test_wrapped_numbers_are_plotted(stored, tmp_path):
    source = stored([{"a": np.array([x]), "b": Quantity(x, "m")} for x in LOSSES])
    assert "a, b" in plot(source, None, tmp_path / "plot.svg")


def test_tensors_are_numbers_in_pandas_and_xarray(source_of):
    source = source_of(list(map(xr.DataArray, LOSSES)), {"p": [np.array(n) for n in range(3)]})
    assert to_pandas(source).dtypes[["p", "result"]].tolist() == [np.int64, np.float64]
    assert to_xarray(source)["result"].sel(p=1) == 9.125


@pytest.mark.parametrize("value", [Decimal("0.1"), Quantity(1.0, "m"), np.ones(1)], ids=repr)
def test_pandas_keeps_an_object_that_a_float_would_lose_some_of(source_of, value):
    assert to_pandas(source_of([value]))["result"][0] is value


class TestArraysOfOneElement:
    """They count as numbers, and are written as the lists that the first release wrote."""

    def test_are_sorted_and_compared(self, stored):
        source = stored([{"m": {"loss": np.array([x])}, "loss": np.array([[x]], "f4")} for x in LOSSES])
        assert column(source, "loss", sort="-loss", where="m.loss > 10") == [[[250.0]], [[10.5]]]
        assert to_arrow(source)["loss"].to_pylist() == [[[x]] for x in LOSSES]
        assert to_pandas(source, where="loss < 10")["x"].tolist() == [1]

    def test_are_parameters(self, stored):
        source = stored([1, 2, 3], p=[np.array([x]) for x in LOSSES])
        assert column(source, "p", where="2 * p < 100") == [[10.5], [9.125]]

    def test_have_means_of_their_shape(self, stored):
        source = stored([np.array([[x]]) for x in LOSSES], g=[1, 2, 2])
        assert column(source, "result_mean", group="g", sort="-result") == [[[129.5625]], [[10.5]]]
        assert column(source, "result_sem", group="g") == [None, [[120.4375]]]

    def test_are_drawn_on_an_axis_of_numbers(self, stored):
        selection = select(stored([np.array([x]) for x in LOSSES]), to_draw=True)
        assert selection.to_arrow()["result"].to_pylist() == LOSSES


def test_an_array_of_one_element_stays_a_list_beside_longer_ones(stored):
    source = stored([np.ones(1), np.ones(1), np.ones(2)])
    assert to_arrow(source)["result"].to_pylist() == [[1.0], [1.0], [1.0, 1.0]]
    assert column(source, "result_mean", group="x") == [[1.0], [1.0], [1.0, 1.0]]


def test_an_array_of_one_element_still_has_its_element(stored):
    assert column(stored([np.array([x]) for x in LOSSES]), "x", where="result[-1] < 10 and len(result) == 1") == [1]


def test_a_number_that_format_1_stored_as_text_sorts_as_a_number(source_of):
    source = source_of([Measure(str(x), x, "") for x in LOSSES])
    assert column(source, "result", sort="result", where="result < 99") == ["9.125", "10.5"]


@pytest.mark.parametrize("size", [1, 3])
class TestTextOfFormat1BesideNumbers:
    @pytest.fixture
    def source(self, source_of, size):
        return source_of([Measure("1/2", 0.5, ""), Measure("3/2", 1.5, ""), 0.5], size=size)

    def test_is_written_as_numbers(self, source):
        assert to_arrow(source)["result"].to_pylist() == [0.5, 1.5, 0.5]

    def test_shares_a_group_with_the_same_number(self, source):
        groups = json_rows(select(source, Query(group="result")).to_arrow())
        assert [each["n"] for each in groups] == [2, 1]


def test_the_printed_table_names_the_unit(stored):
    write(stored([Quantity(2.5, "km")]), None, text := io.StringIO())
    assert text.getvalue().split()[:3] == ["x", "result", "[kilometer]"]


MIXED = [Quantity(500, "m"), Quantity(600, "m"), Quantity(1, "km")]


def test_numbers_of_several_units_are_shown_with_them(stored):
    assert column(stored(MIXED), "result") == ["500 meter", "600 meter", "1 kilometer"]


@pytest.mark.parametrize("query", [{"sort": "result"}, {"where": "result > 2"}, {"group": "x", "sort": "result"}])
def test_numbers_of_several_units_are_not_compared(stored, query):
    with pytest.raises(InputError, match="unit"):
        column(stored(MIXED), "x", **query)


def test_columns_of_different_units_are_not_compared(stored):
    with pytest.raises(InputError, match="different units in a and b"):
        column(stored([{"a": MIXED[0], "b": MIXED[2]}]), "x", where="a > b")


def test_shards_of_different_units_keep_them(stored, tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path, value in zip(paths, MIXED[1:], strict=True):
        write_shard(stored([value]), path)
    merge_shards(paths, tmp_path / "all")
    assert pq.read_table(tmp_path / "all")["result"].to_pylist() == ["600 meter", "1 kilometer"]


@pytest.mark.parametrize(
    "query",
    [
        {"sort": "result"},
        {"sort": "result", "limit": 1},
        {"where": "result < 'N'"},
        {"where": "result > 1"},
        {"where": "result == result"},
        {"where": "result == 'best'"},
        {"group": "result"},
        {"group": "x", "sort": "result"},
    ],
    ids=json.dumps,
)
@pytest.mark.parametrize("values", [[Model(10), Model(9)], [1.0, 2.0, Model(9)], [1j, 2j]], ids=repr)
def test_objects_are_neither_sorted_nor_compared(stored, query, values):
    with pytest.raises(InputError, match="objects such as"):
        column(stored(values), "_index", **query)


def test_lists_of_objects_are_not_sorted(stored):
    with pytest.raises(InputError, match="objects such as Model"):
        column(stored([[Model(10)], [Model(9)]]), "x", sort="result")


@pytest.mark.parametrize("where", ["p == 'Model(9)'", "'9' in p", "p is not None and result == 2"])
def test_an_object_can_be_picked_by_its_preview(stored, where):
    assert column(stored([1, 2], p=[Model(10), Model(9)]), "result", where=where) == [2]


def test_a_parameter_groups_by_its_previews_unless_they_look_alike(stored):
    assert column(stored([1, 2], p=[Model(1), Model(2)]), "result_mean", group="p") == [1, 2]
    with pytest.raises(InputError, match="different objects may have the same"):
        column(stored([1, 2], p=[lambda: 1, lambda: 2]), "n", group="p")


def test_a_parameter_is_sorted_by_its_previews_only_if_they_are_names(source_of):
    def order(*texts):
        return column(source_of([0, 1], {"p": list(map(Opaque, texts))}), "result", sort="p")

    assert order("Ridge()", "Lasso()") == [1, 0]
    with pytest.raises(InputError, match="objects such as"):
        order("Version('1.9')", "Version('1.10')")


@pytest.mark.parametrize("values", [[max, abs], [datetime.date(2024, 10, 1), datetime.date(2024, 9, 1)]], ids=repr)
def test_names_and_dates_sort_as_text(stored, values):
    assert column(stored(values), "x", sort="result") == [1, 0]


def at(hour, zone):
    return datetime.datetime(2024, 1, 1, hour, tzinfo=datetime.timezone(datetime.timedelta(hours=zone)))


def hours(*counts):
    return [datetime.timedelta(hours=count) for count in counts]


@pytest.mark.parametrize("sorted_bytes", [2**20, 8], ids=["in memory", "through files"])
class TestSortingByPreviews:
    """Text stands for a preview that was stored, such as that of a tensor in format 1."""

    @pytest.fixture
    def order(self, stored, source_of, monkeypatch, sorted_bytes):
        monkeypatch.setattr(sorting, "SORTED_BYTES", sorted_bytes)

        def order(values):
            source = source_of(list(map(Opaque, values)), size=1) if type(values[0]) is str else stored(values)
            return column(source, "x", sort="-result")

        return order

    @pytest.mark.parametrize(
        "ascending",
        [
            hours(0.5, 0.75, 2),
            [at(8, 2), at(9, 2), at(10, 2)],
            [[at(8, 2), 9], [at(8, 2), 10], [at(9, 2), 0]],
        ],
        ids=repr,
    )
    def test_works_for_times_whose_text_has_the_right_order(self, order, ascending):
        assert order(ascending) == [2, 1, 0]

    @pytest.mark.parametrize(
        "values",
        [
            hours(2, 3, 11),
            hours(2, 3, 25),
            [at(8, 0), at(9, 2), at(10, 2)],
            [object(), object()],
            [Model(1), Model(2)],
            ["Grade(high)", "Grade(low)"],
            ["tensor(0.0625)", "tensor(0.5000)"],
            ["<Quantity(1, 'kilometer')>", "<Quantity(2, 'meter')>"],
        ],
        ids=lambda values: type(values[0]).__name__,
    )
    def test_is_refused_for_other_results(self, order, values):
        with pytest.raises(InputError, match="objects such as"):
            order(values)


@pytest.mark.parametrize(
    ("values", "where"), [(hours(1, 3), "result > '2:00:00'"), ([at(8, 2), at(9, 2)], "'2024-01-01 08:30' < result")]
)
def test_times_are_compared_with_text(stored, values, where):
    assert column(stored(values), "x", where=where) == [1]


def test_a_duration_is_not_compared_with_text_that_sorts_the_other_way(stored):
    with pytest.raises(InputError, match="objects such as"):
        column(stored(hours(3)), "x", where="result < '10:00:00'")


def test_results_that_are_times_name_groups(stored):
    assert column(stored(hours(1, 2, 1)), "n", group="result") == [2, 1]


def test_a_preview_that_no_point_has_picks_none(stored):
    assert column(stored([Model(1), Model(2)]), "x", where="result == 'Model(3)'") == []

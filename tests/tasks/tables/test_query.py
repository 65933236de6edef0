import math
import statistics

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweepery.tasks.errors import InputError
from sweepery.tasks.tables import spool
from sweepery.tasks.tables.frames import to_arrow
from sweepery.tasks.tables.query import Query, json_rows, matching, page, select

PARAMS = {
    "n": [1, 2, 3, 4, 5],
    "method": ["bfgs", "cg", None, "a & b", "bfgs"],
    "lambda": [0.0, 0.1, 0.2, 0.3, 0.4],
    "µ odd`": [(1, 2), (3, 4), (1, 2), (5,), ()],
}
VALUES = [
    {"loss": 0.5, "n": 2**53 + 1, "any": "text"},
    {"loss": math.nan, "n": 2**53, "any": 3},
    None,
    {"loss": -2.0, "n": 2**62, "any": {"k": 1}},
    None,
]


@pytest.fixture(params=[1, 2, 1000])
def source(request, source_of):
    return source_of(VALUES, PARAMS, failed=[2], pending=[4], size=request.param)


def indices(source, where):
    return [int(index) for found in matching(source, where) for index in found]


def rows(source, **options):
    return select(source, Query(**options)).to_arrow().to_pydict()


CONDITIONS = {
    "1 < n <= 3": [1, 2],
    "n > 1 & n < 4 | n == 5": [1, 2, 4],
    "~(n > 1) or\n not(n < 5)": [0, 4],
    "method == 'a & b'": [3],
    "method != 'bfgs'": [1, 2, 3],
    "method in ('cg', None)": [1, 2],
    "method not in ['bfgs']": [1, 2, 3],
    "lambda >= 3e-1": [3, 4],
    "loss is None": [2, 4],
    "loss is not None and loss < 1": [0, 3],
    "loss == nan": [1],
    "isfinite(loss) and abs(loss) > 1": [3],
    "result.n == 9007199254740993": [0],
    "result.n > 9007199254740992.0": [0, 3],
    "result.n * 4 > 0": [0, 1, 3],
    "n % 2 == 0 and n ** 2 // 3 == 5": [3],
    "1 / (n - 1) == inf": [0],
    "n // 0 > 1 and 2 ** -n < 0.1": [3, 4],
    "9 ** 9 ** 9 ** 9 > n": [0, 1, 2, 3, 4],
    "round(lambda * 3, 1) == 0.3 or max(n, 4) > 4": [1, 4],
    "`µ odd``` == (1, 2)": [0, 2],
    "`µ odd```[0] > 1 and len(`µ odd```) == 2": [1],
    "5 in `µ odd```": [3],
    "any > 2": [1],
    "any['k'] == 1": [3],
    "_state == 'failed'": [2],
    "'boom' in _error and _error.startswith('Value')": [2],
    "true": [0, 1, 2, 3, 4],
}


def test_where_means_the_same_however_points_are_chunked(source):
    assert {where: indices(source, where) for where in CONDITIONS} == CONDITIONS


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("los < 1", "Did you mean 'loss'"),
        ("method == cg", "in quotes: 'cg'"),
        ("n = 1", "write =="),
        ("n == '1'", "compares numbers with text"),
        ("method > 1", "compares text with numbers"),
        ("method * 1000000000", "arithmetic on text"),
        ("n == 1 or 2", "where a condition is needed"),
        ("n > 1, n < 3", "where a condition is needed"),
        ("_state == 'faild'", "Did you mean 'failed'"),
        ("n ^ 2 > 1", r"write \*\*"),
        ("sqr(n) > 1", "Did you mean 'sqrt'"),
        ("abs() > 1", "It takes 1"),
        ("__import__('os').getpid()", "unknown"),
        ("(n).__class__", "syntax"),
        ("[n for n in n]", "not an expression"),
        ("n > 1 # and n < 3", "not an expression"),
        ("n\0", "not an expression"),
        pytest.param("-" * 5000 + "n", "too deeply", id="deep"),
        pytest.param("n" * 20_000, "limit is 10,000", id="long"),
        (" ", "empty"),
    ],
)
def test_a_bad_condition_is_refused_before_any_point_is_given(source_of, where, message):
    with pytest.raises(InputError, match=message):
        matching(source_of(VALUES, PARAMS, failed=[2], pending=[4], size=2), where)


NUMBERS = st.sampled_from([0, 1, -3, 7, 2**31, 2**53 + 1, -(2**63), 2**63 - 1, 2**70, 0.5, -2.0, 2.0**53])


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.tuples(NUMBERS, NUMBERS.filter(bool)), min_size=1, max_size=3),
    st.sampled_from(["+", "-", "*", "/", "//", "%"]),
    st.sampled_from(["<", "==", ">=", "!="]),
    NUMBERS,
)
def test_arithmetic_agrees_with_python(source_of, pairs, operator, test, constant):
    where = f"a {operator} b {test} {constant!r}"
    records = [{"a": a, "b": b} for a, b in pairs]
    expected = [index for index, record in enumerate(records) if eval(where, dict(record))]
    assert indices(source_of(records, size=2), where) == expected


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"n()[],.'`-*<& ", "method", "loss", "in ", "==", "1", "None", "min(", "round("])))
def test_any_text_is_a_condition_or_an_input_error(source_of, words):
    try:
        found = indices(source_of(VALUES, PARAMS), "".join(words))
    except InputError as error:
        assert str(error).startswith("--where")
    else:
        assert set(found) <= set(range(5))


def test_a_result_may_be_named_before_anything_is_done(source_of):
    waiting = source_of([None] * 2, {"depth": [1, 2]}, pending=[0, 1])
    assert rows(waiting, where="loss < 1", sort="loss", columns="depth,loss") == {"depth": [], "loss": []}
    assert rows(waiting, group="depth", sort="-loss") == {"depth": [1, 2], "n": [0, 0]}
    with pytest.raises(InputError, match="Did you mean 'depth'"):
        rows(waiting, where="dept > 1")
    with pytest.raises(InputError, match="not a column"):
        matching(waiting, "loss is None")


def test_a_point_with_several_matching_rows_is_given_once(source_of):
    assert indices(source_of([[{"v": 1}, {"v": 2}], [{"v": 0}]]), "v > 0") == [0]


def test_nan_and_missing_cells_sort_last_either_way(source):
    orders = {
        "loss": [3, 0, 1, 2, 4],
        "-loss": [0, 3, 1, 2, 4],
        "method:desc, -n": [1, 4, 0, 3, 2],
        "result.n": [1, 0, 3, 2, 4],
        "any DESC": [3, 0, 1, 2, 4],
    }
    for sort, order in orders.items():
        assert rows(source, sort=sort)["_index"] == order
        assert rows(source, sort=sort, limit=1, offset=1, columns="_index") == {"_index": order[1:2]}


def test_a_page_of_a_ready_table_equals_a_page_of_its_source(source):
    query = Query(where="n > 1 and any != 'text'", sort="-n", columns="n,any,loss", offset=1, limit=3)
    for table, count in (page(source, query), page(to_arrow(source), query)):
        assert count == 4
        assert json_rows(table) == [
            {"n": 4, "any": {"k": 1}, "loss": -2.0},
            {"n": 3, "any": None, "loss": None},
            {"n": 2, "any": 3, "loss": "NaN"},
        ]
    assert page(source, Query(limit=0))[1] == 5
    assert page(pa.table({"a": [2, 1, 3]}).slice(1), Query(sort="-a"))[0].to_pydict() == {"a": [3, 1]}


@pytest.mark.parametrize("option", ["sort", "columns", "group"])
def test_an_unknown_column_is_refused_in_every_option(source_of, option):
    with pytest.raises(InputError, match=f"--{option} names 'Loss'.*Did you mean 'loss'"):
        rows(source_of(VALUES, PARAMS), **{option: "Loss"})


def test_a_selection_is_one_reading_that_can_be_replayed(source_of, monkeypatch):
    monkeypatch.setattr(spool, "HELD_BYTES", 300)
    chunks = source_of([{"a": 1}] * 6 + [{"a": 0.5, "late": "z"}], size=2)()
    chosen = select(lambda: chunks, Query())
    assert {batch.schema for batch in chosen} == {chosen.schema}
    assert chosen.to_arrow().select(["a", "late"]).to_pydict() == {"a": [1] * 6 + [0.5], "late": [None] * 6 + ["z"]}


def test_a_limit_stops_the_reading(source_of):
    chunks = source_of([None] * 10, pending=range(10), size=2)()
    assert rows(lambda: chunks, limit=3)["x"] == [0, 1, 2]
    assert len(list(chunks)) == 3


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_groups_have_the_count_mean_and_standard_error(source_of, size):
    losses = (1e9 + np.random.default_rng(0).normal(size=30)).tolist()
    values = [{"loss": loss, "same": 0.1, "note": "text"} for loss in losses]
    table = rows(source_of(values, {"k": [math.nan, 2.0, None] * 10}, failed=[0], size=size), group="k")
    members = [losses[1::3], losses[3::3], losses[2::3]]
    assert list(table) == ["k", "n", "loss_mean", "loss_sem", "same_mean", "same_sem"]
    assert (str(table["k"]), table["n"]) == ("[2.0, nan, None]", [10, 9, 10])
    assert table["loss_mean"] == pytest.approx([statistics.mean(each) for each in members], rel=1e-15)
    assert table["loss_sem"] == pytest.approx([statistics.stdev(m) / len(m) ** 0.5 for m in members], rel=1e-5)
    assert (table["same_mean"], table["same_sem"]) == ([0.1] * 3, [0.0] * 3)


@pytest.mark.parametrize("size", [1, 1000])
def test_a_mean_hides_neither_nan_nor_absent_values(source_of, size):
    values = [{"v": v} for v in (1, math.nan, 2, "diverged", math.inf, 1)] + [None]
    table = rows(source_of(values, {"n": [1, 1, 2, 2, 3, 3, 4]}, pending=[6], size=size), group="n")
    assert (table["n"], table["_n"], table["v_n"]) == ([1, 2, 3, 4], [2, 2, 2, 0], [2, 1, 2, 0])
    assert str(table["v_mean"]) == "[nan, 2.0, inf, None]"
    assert table["v_sem"][1] is None


def test_groups_are_sorted_and_chosen_by_a_results_name(source_of):
    values = [{"ok": ok, "curve": np.array([c, 2 * c])} for ok, c in ((True, 1), (False, 3), (True, 5), (True, 5))]
    source = source_of(values, {"k": list("aabb")})
    assert rows(source, group="k", sort="-ok", columns="curve,_seconds_mean") == {
        "k": ["b", "a"],
        "n": [2, 2],
        "curve_mean": [[5, 10], [2, 4]],
        "curve_sem": [[0, 0], [1, 2]],
        "_seconds_mean": [0.25, 0.25],
    }
    assert rows(source, group="k", where="k == 'c'") == {"k": [], "n": []}

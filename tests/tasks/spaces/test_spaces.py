import math
import threading

import numpy as np
import pandas as pd
import pytest

from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError
from sweepery.tasks.spaces import chunk, combine, complete, file, files, fixed, grid, points, zipped


def test_the_last_axis_varies_fastest_and_other_values_go_to_every_point():
    space = combine([], {"lr": [0.1, 0.01], "depth": range(2, 4), "data": "ab", "size": (1, 2), "k": fixed([1, 1])})
    same = {"data": "ab", "size": (1, 2), "k": [1, 1]}
    assert list(space) == [{"lr": lr, "depth": depth, **same} for lr in (0.1, 0.01) for depth in (2, 3)]
    assert repr(space) == "<Space lr 2 x depth 2 = 4 points>"


def test_only_one_dimensional_arrays_are_axes_and_they_give_python_scalars():
    space = grid(a=np.arange(2, dtype="i2"), b=np.array(["x"]), c=np.float32(0.5), d=pd.Index([7]), m=np.eye(2))
    assert [[type(value) for value in point.values()] for point in space] == [[int, str, float, int, np.ndarray]] * 2


def test_no_arguments_are_one_point():
    assert list(combine([], {})) == [{}]


def test_spaces_come_before_axes_in_a_sweep():
    space = combine([zipped(a=[1, 2], b="k", c=[3, 4]), [{"d": 5}]], {"e": [6, 7]})
    assert [tuple(point.values()) for point in space] == [
        (a, "k", c, 5, e) for a, c in ((1, 3), (2, 4)) for e in (6, 7)
    ]
    assert complete(space, {}, 3).shape_text() == "(a, c) 2 x e 2 x repeat 3"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: grid(x=[1, 2, np.int8(1)]), r"'x' has the value 1 more than once.*fixed.*repeat="),
        (lambda: grid(x=[math.nan, float("nan")]), "more than once"),
        (lambda: grid(x=np.r_[np.arange(30_000.0), 7]), r"7.0 more than once \(items 8 and 30001\)"),
        (lambda: grid(x={1, 2}), r"'x' is a set.*list.*fixed"),
        (lambda: grid(x=(i for i in range(2))), r"generator.*list.*fixed"),
        (lambda: grid(x={1: 2}.values()), r"dict_values.*list.*fixed"),
        (lambda: grid(x=pd.Series([1, 2])), r"Series.*list.*fixed"),
        (lambda: grid(x=[]), "'x' has no values"),
        (lambda: grid(x=range(3, 3)), "'x' has no values"),
        (lambda: grid(_seed=1), "column of every result table"),
        (lambda: grid(x=[threading.Lock(), 1]), "'x' cannot be sent"),
        (lambda: grid(x=range(10**15)), "at most 100,000,000"),
        (lambda: grid(x=range(10**40)), "at most 100,000,000"),
        (lambda: grid(**dict.fromkeys("abcde", range(1000))), "1,000,000,000,000,000 points"),
        (lambda: grid(a=range(10**8)) * grid(b=[1, 2]), "at most 100,000,000"),
        (lambda: complete(grid(a=[1, 2]), {}, 10**30), "at most 100,000,000"),
        (lambda: complete(grid(a=[1, 2]), {}, 0), "at least 1"),
        (lambda: complete(grid(a=[1, 2]), {}, 2.5), "must be an integer"),
        (lambda: grid(a=range(10**4), b=range(10**4)).where(lambda a, b: a < b), "limit is 2,000,000"),
        (lambda: zipped(a=[1, 2], b=[1]), "a has 2, b has 1"),
        (lambda: zipped(a=[1, 2, 1], b=[3, 4, 3]), "Points 1 and 3 of zipped"),
        (lambda: points([{"a": 1}, {"a": 2}, {"a": 2}]), "Points 2 and 3 .* repeat="),
        (lambda: points([]), "no rows"),
        (lambda: points({"a": [1, 2]}), r"grid\(\*\*"),
        (lambda: points([{1: 2}]), "name must be text"),
        (lambda: points(pd.DataFrame([[1, 2]], columns=["a", "a"])), "two columns named 'a'"),
        (lambda: combine([[1, 2, 3]], {}), r"sweep\(x="),
        (lambda: combine([grid(a=[1])], {"a": 2}), "'a' is given twice"),
        (lambda: combine([grid(a=[1]).where(lambda a: a > 1)], {}), "no points"),
        (lambda: grid(a=[1]) * 3, "repeat="),
        (lambda: grid(a=[1]).where("a > 1"), "takes a function"),
        (lambda: grid(alpha=[1], b=[1]).where(lambda alhpa, b: b), "Did you mean 'alpha'"),
        (lambda: grid(alpha=[1]).where(lambda alhpa: alhpa > 1), "Did you mean 'alpha'"),
        (lambda: grid(a=[1, 0]).where(lambda a: 1 / a), "ZeroDivisionError.*'a': 0"),
        (lambda: complete(grid(a=1) + grid(a=2, b=1), {}, None), "no value for 'b'"),
        (lambda: complete(points([{"a": 1}, {"a": 1, "b": 0}]), {"b": 0}, None), "Points 1 and 2.*defaults"),
        (lambda: chunk(10, 3, 3), "counted from 0"),
    ],
)
def test_bad_spaces_are_refused_with_the_cause(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_values_that_python_calls_equal_are_different_points():
    assert len(grid(x=[1, 1.0, True]) + grid(x=[np.int64(1), "1"])) == 4


@pytest.mark.parametrize(
    "predicate",
    [
        lambda a, values: a < values,
        lambda values, a, /, margin=0: a + margin < values,
        lambda p: p["a"] < p["values"],
        lambda p: p.a < p.values,
        lambda a, **rest: a < rest["values"],
    ],
)
def test_where_takes_names_or_the_whole_point(predicate):
    kept = grid(a=[1, 2], k=[0, 9], values=[1, 2]).where(predicate)
    assert list(kept) == [{"a": 1, "k": k, "values": 2} for k in (0, 9)]


def test_where_and_union_leave_other_axes_unlisted():
    space = grid(a=range(4), b=range(4), run=range(10**6))
    assert space.where(lambda a, b: a < b).shape_text() == "(a, b) 6 x run 1000000"
    assert len(space + grid(a=range(5), b=range(5), run=range(10**6))) == 25 * 10**6


def test_a_sum_of_many_spaces_keeps_their_order():
    assert list(sum(grid(a=i % 50, b="k") for i in range(80))) == [{"a": i, "b": "k"} for i in range(50)]


def test_a_frame_keeps_its_types_and_its_named_index():
    frame = pd.DataFrame({"id": ["p", "q"], "n": pd.array([2**60 + 1, None], "Int64"), "x": [0.5, 1]}).set_index("id")
    assert repr(list(points(frame))) == repr([{"id": "p", "n": 2**60 + 1, "x": 0.5}, {"id": "q", "n": None, "x": 1.0}])


def test_defaults_fill_what_each_point_lacks_before_points_are_compared():
    space = grid(model="tree", depth=[1, 2]) + grid(model=["tree", "line"])
    assert list(space)[-1] == {"model": "line"}
    assert [tuple(point.values()) for point in complete(space, {"depth": 2, "tags": [1], "out": object()}, None)] == [
        ("tree", 1, [1]),
        ("tree", 2, [1]),
        ("line", 2, [1]),
    ]


def test_files_are_sorted_and_marked_and_must_exist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raw" / "folder.h5").mkdir(parents=True)
    for name in ("b.h5", "a.h5", "folder.h5/c.h5"):
        (tmp_path / "raw" / name).touch()
    assert files("./raw/*.h5") == ["raw/a.h5", "raw/b.h5"]
    assert len(files("**/*.h5")) == 3
    assert {type(path) for path in [*files("raw/*"), file(tmp_path / "raw/a.h5")]} == {File}
    for mark, path, message in [
        (files, "raw/*.csv", "No file matches"),
        (file, "raw/aa.h5", "Did you mean 'raw/a.h5'"),
        (file, "nowhere/a", "does not exist"),
        (file, "raw/*.h5", r"use files\(\)"),
        (file, "raw", "is a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            mark(path)


def test_chunks_cover_the_range_with_the_longer_ones_first():
    assert [chunk(10, i, 3) for i in range(3)] == [range(4), range(4, 7), range(7, 10)]
    assert [list(chunk(2, i, 3)) for i in range(3)] == [[0], [1], []]


def test_a_path_is_read_as_a_table_and_a_repeated_row_is_blamed_on_it(tmp_path):
    (table := tmp_path / "runs.csv").write_text("a,b\n1,x\n2,y\n")
    assert list(combine([str(table)], {})) == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
    table.write_text("a,b\n1,x\n2,y\n1,x\n")
    with pytest.raises(InputError, match=r"Points 1 and 3 of .*runs\.csv"):
        points(table)

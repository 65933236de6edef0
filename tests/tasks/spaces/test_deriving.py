import pytest

import sweepery as sw
from sweepery.tasks.errors import InputError
from sweepery.tasks.spaces.arguments import space_from_arguments
from sweepery.tasks.spaces.prefix import first_points


def derived(*assignments, derive, **more):
    return list(space_from_arguments(assignments, derive=derive, **more))


def test_derived_values_keep_the_order_of_the_points():
    space = sw.grid(a=[1, 2], one=0, between=["x", "y", "z"], b=[10, 20], last=[5, 6]) + sw.points(
        [{"a": 7, "one": 0, "between": "x", "b": 1, "last": 0}]
    )
    assert list(space.derive(c=lambda a, b: a * b)) == [point | {"c": point["a"] * point["b"]} for point in space]


def test_a_formula_may_use_an_earlier_one():
    space = sw.grid(nx=[2, 4]).derive(dt=lambda nx: 1 / nx, steps=lambda dt: round(3 / dt), tag=lambda: "t")
    assert list(space) == [{"nx": 2, "dt": 0.5, "steps": 6, "tag": "t"}, {"nx": 4, "dt": 0.25, "steps": 12, "tag": "t"}]


def test_a_huge_grid_is_not_listed():
    calls = []
    space = sw.grid(a=range(3), run=range(10**7), b=range(2)).derive(c=lambda a, b: calls.append(a) or 10 * a + b)
    assert (len(space), len(calls)) == (6 * 10**7, 6)
    (box,) = space.boxes
    assert sorted(box.sizes) == [6, 10**7]
    assert next(box.blocks(space.names, box.size - 1, box.size)) == [{"a": 2, "run": 10**7 - 1, "b": 1, "c": 21}]


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"nx": lambda: 1}, "nx is a parameter already"),
        ({"dt": 0.5}, r"derive\(dt=...\) takes a function"),
        ({"dt": lambda nx, ny: 1}, "takes 'ny', which is not one of the parameters"),
        ({"dt": lambda nx: 1 / nx}, "ZeroDivisionError.*'nx': 0"),
    ],
)
def test_a_bad_function_is_refused(formulas, message):
    with pytest.raises(InputError, match=message):
        sw.grid(nx=[1, 0]).derive(**formulas)


@pytest.mark.parametrize(
    ("formula", "values"),
    [("v=0.5/nx", [0.25, 0.125]), ("v = nx**2", [4, 16]), ("v=round(10/nx)", [5, 2]), ("v=nx>2", [False, True]),
     ("v='a'", ["a", "a"]), ("v=nx", [2, 4])],
)  # fmt: skip
def test_formulas_of_the_command_line(formula, values):
    assert repr([point["v"] for point in derived("nx=2,4", derive=[formula])]) == repr(values)


def test_a_formula_sees_defaults_apart_from_its_own():
    assert derived("nx=2", derive=["dt=cfl/nx"], defaults={"cfl": 0.5, "dt": 9}) == [{"nx": 2, "cfl": 0.5, "dt": 0.25}]


def test_where_may_name_a_derived_parameter():
    assert derived("nx=2,4", derive=["dt=1/nx"], where="dt < 0.3") == [{"nx": 4, "dt": 0.25}]


def test_a_division_by_zero_is_mentioned(capsys):
    derived("nx=0,1", derive=["dt=1/nx"])
    assert "dt=inf at nx=0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("formula", "message"),
    [("dt", "is not NAME=FORMULA"), ("dt=1/nxx", "Did you mean 'nx'"), ("dt=1/", "Write a formula"),
     ("dt=2*word", "arithmetic on text"), ("dt=nx^2", r"write \*\*")],
)  # fmt: skip
def test_a_bad_formula_is_refused(formula, message):
    with pytest.raises(InputError, match=message):
        derived("nx=2,4", "word=a,b", derive=[formula])


def test_a_derived_space_keeps_its_slips():
    assert space_from_arguments(["v=3.10"], derive=["w=2*v"]).typed == space_from_arguments(["v=3.10"]).typed != ()


@pytest.mark.parametrize("count", range(1, 27))
def test_the_first_points_are_the_start_of_the_space(count):
    space = sw.grid(a=range(3), one=1, b=["x", "y"], c=[1, 2, 3]) + sw.grid(a=[7, 8], one=1, b="z", c=[4, 5, 6])
    assert list(first_points(space, count)) == list(space)[:count]

import pytest

from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError
from sweepery.tasks.spaces.arguments import space_from_arguments
from sweepery.tasks.spaces.axes import parse_values


def rows(line, **options):
    return [tuple(point.values()) for point in space_from_arguments(line.split(), **options)]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.1,1e-2, 1", [0.1, 0.01, 1.0]),
        ("007,7,-3,true,False,no,1_000,0x10", ["007", 7, -3, True, False, "no", "1_000", "0x10"]),
        ("-1..1,5", [-1, 0, 1, 5]),
        ("10..1:-4", [10, 6, 2]),
        ("0..0.4:0.1", [0.0, 0.1, 0.2, 0.3, 0.4]),
        ("0..1:0.3", [0.0, 0.3, 0.6, 0.9]),
        ("098..100", ["098", "099", "100"]),
        ("linspace(0, 1, 5)", [0.0, 0.25, 0.5, 0.75, 1.0]),
        ("linspace(2,3,1)", [2.0]),
        ("0,logspace(-5,-3,3)", [0.0, 1e-5, 1e-4, 1e-3]),
        ("geomspace(0.001,10,3)", [0.001, 0.1, 10.0]),
        ("'a,b',\"12\",text(1,2),c\\,d,text()", ["a,b", "12", "1,2", "c,d", ""]),
        (
            "it's,:(,../a,sin(x),f(a,b),a=b,$(id),1.2.3",
            ["it's", ":(", "../a", "sin(x)", "f(a,b)", "a=b", "$(id)", "1.2.3"],
        ),
        ("fixed([1,2]),fixed(null)", [[1, 2], None]),
    ],
)
def test_values_are_read_with_their_types(text, values):
    assert repr([point["x"] for point in space_from_arguments([f"x={text}"])]) == repr(values)


def test_a_long_range_is_never_listed():
    assert parse_values("1..10000000") == range(1, 10_000_001)
    assert len(space_from_arguments(["x=1..10000000", "y=1..4"], where="y > 2")) == 20_000_000


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("x", {}, "not NAME=VALUES"),
        ("x=", {}, "empty"),
        ("x=1,,2", {}, "empty"),
        ("x=1 x=2", {}, "twice"),
        ("x=1,1.0", {}, "--repeat"),
        ("x=1..", {}, "not a range"),
        ("x=1...5", {}, "not a range"),
        ("x=0.5..2", {}, "needs a step"),
        ("x=5..1", {}, "no values"),
        ("x=0..1:0", {}, "zero"),
        ("x=1..99999999999999999999999", {}, "more than"),
        ("x=0..1:1e-300", {}, "more than"),
        ("x=0..1:1e-999999999", {}, "range of a float"),
        ("x=1..100000 y=1..100000", {}, "at most"),
        ("x=linspace(0,1,99999999999)", {}, "more than"),
        ("x=linspace(0,1)", {}, "FIRST,LAST,COUNT"),
        ("x=linspace(0,1", {}, "not closed"),
        ("x=linpace(0,1,5)", {}, "Did you mean 'linspace'"),
        ("x=range(5)", {}, r"1\.\.10"),
        ("x=logspace(1,1000,3)", {}, "exponents"),
        ("x=[1,2]", {}, "fixed"),
        ("x=9007199254740993,0.5", {}, "lose digits"),
        ("x=file(absent)", {}, "does not exist"),
        ("x=uniform(0,1)", {}, "--sample"),
        ("x=norm(0,1)", {}, "--sample"),
        ("x=1,2", {"sample": 2}, "nothing to draw"),
        ("x=beta(1)", {"sample": 2}, "a, b, loc, scale"),
        ("x=1", {"method": "sobol"}, "--sample"),
        ("x=1 +", {}, "empty"),
        ("a=1,2 b=1", {"zips": ["a,b"]}, "a has 2, b has 1"),
        ("a=1 beta=1", {"zips": ["a,bet"]}, "Did you mean 'beta'"),
        ("a=1 b=uniform(0,1)", {"zips": ["a,b"], "sample": 1}, "sampled"),
        ("alpha=1", {"where": "alhpa > 0"}, "Did you mean 'alpha'"),
        ("a=1", {"where": "a > 1"}, "keeps none"),
    ],
)
def test_mistakes_are_refused_with_their_cause(line, options, message):
    with pytest.raises(InputError, match=message):
        rows(line, **options)


def test_axes_multiply_zip_and_join():
    assert rows("") == [()]
    assert rows("a=1,2 b=x,y") == [(1, "x"), (1, "y"), (2, "x"), (2, "y")]
    assert rows("a=1,1 b=x,y c=5,6", zips=["a,b"]) == [(1, "x", 5), (1, "x", 6), (1, "y", 5), (1, "y", 6)]
    assert rows("a=1 b=1,2 + a=1,2 b=2") == [(1, 1), (1, 2), (2, 2)]


@pytest.mark.parametrize("name", ["a", "lambda", "a.b"])
def test_where_keeps_the_points_that_match(name):
    assert rows(f"{name}=1..3 b=1..3 + {name}=0 b=5,-5", where=f"{name} < b") == [(1, 2), (1, 3), (2, 3), (0, 5)]


def test_distributions_are_sampled_together_and_crossed_with_lists():
    line = "u=uniform(2,3) k=a,b n=norm(100,scale=0.1) i=integer(1,3) c=choice(x,y) p=poisson(4) g=loguniform(1,9)"
    drawn = list(space_from_arguments(line.split(), sample=8, method="lhs"))
    assert [point["k"] for point in drawn] == ["a", "b"] * 8
    assert sorted(int((point["u"] - 2) * 8) for point in drawn[::2]) == list(range(8))
    assert all(99 < point["n"] < 101 and type(point["p"]) is int for point in drawn)
    assert {point["c"] for point in drawn} == {"x", "y"}
    assert rows(line, sample=8) == rows(line, sample=8) != rows(line, sample=8, seed=1)


def test_files_are_marked_and_points_files_are_crossed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a,1.csv").write_text("Depth\n1\n2\n")
    (tmp_path / "b.csv").write_text("depth\n2\n3\n")
    marked = rows("f=files(*.csv) g=file(a,1.csv)")
    assert marked == [("a,1.csv", "a,1.csv"), ("b.csv", "a,1.csv")]
    assert {type(value) for row in marked for value in row} == {File}
    files = sorted(tmp_path.iterdir())
    assert rows("k=x", points=files, names=["depth", "k"]) == [(1, "x"), (2, "x"), (3, "x")]
    with pytest.raises(InputError, match="both"):
        rows("depth=1", points=files[1:])

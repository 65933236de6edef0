"""Values reach Octave and R, and come back, as they are."""

import contextlib
import math

import numpy as np
import pandas as pd
import pytest

from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.scripts.script import ScriptFunction


def evaluator(tmp_path_factory, name, text):
    (folder := tmp_path_factory.mktemp("values")).joinpath(name).write_text(text)
    with contextlib.chdir(folder):
        script = ScriptFunction(f"{name}:f")

    def evaluate(code, x=None):
        with contextlib.chdir(folder):
            return script(code=code, x=x)["y"]

    return evaluate


@pytest.fixture(scope="module")
def octave(tmp_path_factory, point):
    return evaluator(tmp_path_factory, "f.m", "function r = f(code, x)\nr.y = eval(code);\nend\n")


@pytest.fixture(scope="module")
def r(tmp_path_factory, point):
    return evaluator(tmp_path_factory, "f.R", "f <- function(code, x) list(y = eval(parse(text = code)))\n")


CUBE = np.arange(24.0).reshape(2, 3, 4)
FRAME = pd.DataFrame({"n": [1, 2], "s": ["é", None], "f": pd.Categorical(["b", "a"], ["b", "a"], ordered=True)})
SAME_IN_BOTH = [
    *(0.1 + 0.2, 5e-324, -0.0, math.inf, math.nan, 1 / 3 - 2j, complex(1, 0), True, None, "", "é😀 '\"\\\n%d"),
    *(["a", "b"], [1.5, "a"], {"a": {"b c": "x"}}, {}, [{"a": 1.0}, {"a": 2.0}]),
    *(CUBE, CUBE[0], CUBE[0, :, :1], CUBE[0, 0], np.zeros((0, 3)), CUBE > 5, CUBE * 1j, np.int32([1, -2])),
]


@pytest.mark.parametrize("value", [*SAME_IN_BOTH, 2**63 + 1, np.float32([0.1, 2]), np.uint8([0, 255])], ids=repr)
def test_octave_gives_back_what_it_got(octave, value):
    assert repr(octave("x", value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        *("{1, 2}", "{1; 'a'}", "{1, 'a', 3; 4, 5, {}}", "{}", "cell(0, 3)", "zeros(1, 0)", "[]", "''", "1:3", "NA"),
        *("struct('a', {1, 2; 3, 4})", "struct('a', {1; 2})", "{struct('a', 1)}", "{[1 2], [3 4]}", "eye(2)"),
    ],
)
def test_an_octave_result_goes_back_as_it_was(octave, value):
    assert octave(f"isequaln(x, {value}) && strcmp(class(x), class({value}))", octave(value)) is True


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (3, "3"),
        ([1, 2], "[1 2]"),
        ([[1, 2, 3], [4, 5, 6]], "[1 2 3; 4 5 6]"),
        (np.arange(3), "[0 1 2]"),
        (FRAME, "struct('n', [1; 2], 's', {{'é'; []}}, 'f', {{'b'; 'a'}})"),
    ],
)
def test_octave_gets_what_one_would_type(octave, value, written):
    assert octave(f"isequal(x, {written}) && strcmp(class(x), class({written}))", value) is True


def test_octave_indexes_an_array_as_numpy_does(octave):
    assert octave("x(2, 1, 3)", CUBE) == CUBE[1, 0, 2]


@pytest.mark.parametrize("value", ["@sin", "sparse(1)", "containers.Map()"])
def test_an_octave_result_that_cannot_be_stored_is_named(octave, value):
    with pytest.raises(ProgramError, match=r"The result r\.y\{2\} is .* cannot be stored"):
        octave(f"{{1, {value}}}")


@pytest.mark.parametrize("value", [*SAME_IN_BOTH, ["a", None], [True, None]], ids=repr)
def test_r_gives_back_what_it_got(r, value):
    assert repr(r("x", value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        *("list(1, 2)", "list('a')", "list()", "c(1, NA, NaN)", "character()", "numeric()", "1:3", "NULL"),
        *("matrix(letters[1:6], 2)", "iris", "mtcars", "list(1:2, 3:4)"),
    ],
)
def test_an_r_result_goes_back_as_it_was(r, value):
    assert r(f"identical(x, {value})", r(value)) is True


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (3, "3"),
        ([1, None], "c(1, NA)"),
        ([[1, 2, 3], [4, 5, 6]], "rbind(c(1, 2, 3), c(4, 5, 6))"),
        (FRAME, "data.frame(n = c(1, 2), s = c('é', NA), f = ordered(c('b', 'a'), c('b', 'a')))"),
    ],
)
def test_r_gets_what_one_would_type(r, value, written):
    assert r(f"identical(x, {written})", value) is True


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((each, None) for each in ("NA", "NA_real_", "NA_integer_", "NA_character_")),
        ("3L", 3),
        ("c(1L, NA)", [1, None]),
        ("factor(c('u', NA, 'v'))", ["u", None, "v"]),
        ("c(a = 1, b = 2)", {"a": 1.0, "b": 2.0}),
        ("c(slope = 2)", 2.0),
        ("table(c('a', 'b', 'a'))", {"a": 2, "b": 1}),
        ("table(c('a', 'a'))", {"a": 2}),
        ("tapply(c(1, 2), c('a', 'a'), mean)", {"a": 1.5}),
        ("table(c('a', 'b', 'a'))['a']", 2),
        ("table(c(1, 2, 2, NA, NA, NA), useNA = 'ifany')", {"1": 1, "2": 2, "NA": 3}),
        ("split(c(5, 6), addNA(factor(c(1, NA))))", {"1": 5.0, "NA": 6.0}),
    ],
)
def test_an_r_result_is_the_plain_value(r, written, value):
    assert repr(r(written)) == repr(value)


def test_an_r_matrix_keeps_its_labels(r):
    assert r("rbind(u = c(a = 1, b = 2), v = c(3, 4))").to_dict() == {"a": {"u": 1, "v": 3}, "b": {"u": 2, "v": 4}}


@pytest.mark.parametrize("value", ["sin", "Sys.Date()", "globalenv()", "y ~ x"])
def test_an_r_result_that_cannot_be_stored_is_named(r, value):
    with pytest.raises(ProgramError, match=r"The result\$y\$b is .* cannot be stored"):
        r(f"list(a = 1, b = {value})")


def test_a_name_that_comes_twice_is_refused(r):
    with pytest.raises(ProgramError, match="two elements named 'a'"):
        r("list(a = 1, a = 2)")


@pytest.mark.parametrize("value", [2**53 + 1, np.array([2**53 + 1]), object(), "a\0b", np.datetime64("2000")])
def test_an_argument_that_r_cannot_hold_is_named(r, value):
    with pytest.raises(ProgramError, match=r"The argument x\.deep "):
        r("x", {"deep": value})

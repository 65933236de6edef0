"""Points files as NumPy, R, Fortran and Dakota write them, and as people comment them."""

import numpy as np
import pandas as pd
import pytest

from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.point_files import read_points

POINTS = [{"case": "A", "rate": 0.5}, {"case": "C", "rate": 0.001}]


@pytest.fixture
def read(tmp_path):
    def read(text, names=None, ending="dat", **how):
        (path := tmp_path / f"points.{ending}").write_text(text)
        return read_points(path, names, **how)

    return read


@pytest.mark.parametrize("names", [None, ["case", "rate"]])
@pytest.mark.parametrize(
    "text",
    [
        "case rate\nA    0.5\nC    0.001\n",
        "  case\t\trate\n  A\t0.5\n  C \t\t 0.001\n",
        "# case rate\nA 5.000000000000000000e-01\nC 1.000000000000000021e-03\n",
        "# Runs of May, second try\n# by the lab, room 2\n#\n# case rate\nA 0.5\nC 0.001\n# the end\n",
        "# my runs\ncase rate\nA 0.5   # fast, but rough\n\nC 0.001\n",
        "%case      rate\nA           0.5\nC         0.001\n",
        "%eval_id interface case rate\n1 NO_ID A 0.5\n2 NO_ID C 0.001\n",
        "! case rate\n A  0.50000000D+00\n C  1.d-3\n",
        "case,rate\nA,5.0d-1\nC,1D-3\n",
        '"case" "rate"\n"1" "A" 0.5\n"7" "C" 0.001\n',
        "case  rate\n----  -----\nA     0.5\nC     0.001\n",
        pd.DataFrame(POINTS).to_string(),
    ],
)
def test_a_table_gives_its_points_without_a_word(read, caplog, text, names):
    assert read(text, names) == POINTS
    assert not caplog.messages


def test_what_numpy_saved_comes_back_exactly(tmp_path):
    values = np.random.default_rng(0).normal(size=(5, 2))
    np.savetxt(tmp_path / "points.txt", values, header="made by a script\nx y", footer="the end")
    assert [[each["x"], each["y"]] for each in read_points(tmp_path / "points.txt")] == values.tolist()


def test_dakotas_responses_are_no_parameters(read):
    assert read("%eval_id interface x response_fn_1\n1 NO_ID 0.5 7.25\n", ["x"]) == [{"x": 0.5}]


def test_a_commented_header_over_words_is_told_by_the_parameters(read):
    assert read("# case solver\nA cg\n", ["case", "solver"]) == [{"case": "A", "solver": "cg"}]


def test_spaces_in_the_only_column_are_text(read):
    assert read("file name\nrun one\nrun two\n", ["file_name"]) == [{"file_name": "run one"}, {"file_name": "run two"}]


def test_quotes_keep_a_space_in_a_cell(read):
    assert read("n label\n1 \"a # b\"\n2 '3 4'\n") == [{"n": 1, "label": "a # b"}, {"n": 2, "label": "3 4"}]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x,y\n0.5,1\nNA,2", [0.5, None]),
        ("x,y\nTRUE,1\nNA,2", [True, None]),
        ('"x","y"\n"a",1\nNA,2', ["a", None]),
        ('"x","y"\nNA,1\nNA,2', [None, None]),
        ('"x","y"\n"EU",1\n"NA",2', ["EU", "NA"]),
        ("x,y\nEU,1\nNA,2", ["EU", "NA"]),
        ("x,y\n1,1\n1d0,2\nNA,3", [1.0, 1.0, None]),
        ("x,y\n3d2,1\n4d1,2", ["3d2", "4d1"]),
        ("x,y\n1.5d3,1\nv2,2", ["1.5d3", "v2"]),
        ("x,y\n'1.5d3',1", ["1.5d3"]),
    ],
)
def test_na_and_fortran_numbers_are_told_from_text_by_their_column(read, text, values):
    assert repr([point["x"] for point in read(text)]) == repr(values)


def test_a_program_gets_na_and_fortran_numbers_as_they_were_typed(read):
    assert read("x\n1.0d-3\nNA\n", for_program=True) == [{"x": "1.0d-3"}, {"x": "NA"}]


@pytest.mark.parametrize(
    ("text", "values", "warning"),
    [
        ("x,y\n1,5\n#2,6\n3,7", [1, 3], "line 3 is commented out"),
        ("x,y\nA,5\n# B,6\nC,7", ["A", "C"], "line 3 is commented out"),
        ("x y\nA 5\n#B 6\nC 7", ["A", "C"], "line 3 is commented out"),
        ("# x y\n%1 5\n2 6", [2], "line 2 is commented out"),
        ("x\n1\n#2\n3", [1, 3], "line 3 is commented out"),
        ("x,y\nA,5\n#B,6\nC,7", ["A", "#B", "C"], "line 3 runs as a point, with the value '#B'"),
        ("x,y\n#ff0000,5\n#00ff00,6", ["#ff0000", "#00ff00"], None),
        ("x,y\nA,5\n# slow ones, for later\nC,7", ["A", "C"], None),
    ],
)
def test_a_commented_row_is_left_out_or_named(read, caplog, text, values, warning):
    assert [point["x"] for point in read(text)] == values
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


@pytest.mark.parametrize(
    "text",
    ["S01\nS02\nS03", "a.h5\nb.h5", "raw/a\nraw/b", "run1,cg\nrun2,lu", "0.5 1\n0.7 2", "A 0.5\nB 0.7", "1.0d-3\n2"],
)
@pytest.mark.parametrize("names", [None, ["x", "y"]])
def test_a_table_without_a_header_is_refused(read, text, names):
    with pytest.raises(InputError, match=r"line 1 should name.*header"):
        read(text, names)


def test_a_header_that_is_a_parameter_may_look_like_its_values(read):
    assert read("x1\nx2\nx3", ["x1"]) == [{"x1": "x2"}, {"x1": "x3"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x y z\n1 2 3\n4 5\n6 7 8", "line 3 has only 2"),
        ("x y\n1 a\n2 b c\n3 d", "line 3.*double quotes"),
        ("x y\n5 1 2\n7 3 4", "line 2 has '2' in column 3"),
        ("x y\n0,5 1\n1,5 2", "line 2.*ambiguous"),
    ],
)
def test_a_row_that_does_not_fit_between_spaces_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)

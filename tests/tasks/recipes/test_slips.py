from pathlib import Path
from typing import Annotated, Literal, Optional

import numpy as np
import pytest

import sweepery
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.spaces import combine
from sweepery.tasks.spaces.arguments import space_from_arguments
from sweepery.tasks.submitting.request import checked_space


def simulate(
    alpha: float = 1.0,
    n: "int | None" = None,
    fast: bool = False,
    tag: str = "",
    rate: Optional[np.float32] = None,  # noqa: UP045
    size: Annotated[int, object()] = 1,
    mesh: Path = Path(),
    either: float | str = 0,
    mode: Literal[1, "a"] = 1,
    later: "NotImported" = None,  # noqa: F821
    tol=0.1,
): ...


def slips(work, *assignments, **how):
    return Recipe(work, Options()).slips(space_from_arguments(assignments, **how).typed)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("alpha=1-10", "write 1..10."),
        ("alpha=0:0.5", "write 0..0.5:STEP"),
        ("alpha=0,05", "decimals with a point"),
        ("alpha=1,2,1O", "'1O'"),
        ("alpha=1.0d-3", "like 0.05"),
        ("n=1e3", "the float 1000.0"),
        ("n=0..1:0.5", "an integer"),
        ("n=None", "fixed(null)"),
        ("fast=no", "true or false"),
        ("tag=3.10", "text(3.10)"),
        ("mesh=12", "text(12)"),
        ("rate=5%", "annotated float"),
        ("size=2k", "annotated int"),
        ("tol=1-10", "a number as its default"),
    ],
)
def test_a_value_of_another_type_than_its_parameter_takes_is_named(typed, advice):
    ((name, message),) = slips(simulate, typed).items()
    assert name == typed.partition("=")[0]
    assert advice in message


def test_a_submission_warns_of_a_slip_and_keeps_the_value(capsys):
    space = checked_space(Recipe(simulate, Options()), [space_from_arguments(["alpha=1-10"])], {})
    assert [point["alpha"] for point in space] == ["1-10"]
    assert capsys.readouterr().err.startswith("warning: alpha is annotated float, but gets the text '1-10'.")


def test_values_that_suit_their_parameters_give_no_finding():
    typed = "alpha=1,2 n=1..9 fast=0,1 tag=a rate=nan either=auto mode=a later=x tol=auto size=text(big)"
    assert slips(simulate, *typed.split()) == {}


def test_slips_are_found_in_zips_and_choices():
    found = slips(simulate, "alpha=1,x", "n=1,y", "tol=choice(1,2x)", zips=["alpha,n"], sample=2)
    assert found.keys() == {"alpha", "n", "tol"}


def test_a_slip_in_a_file_goes_by_the_parameter_that_its_header_means(tmp_path):
    (tmp_path / "runs.csv").write_text("Tag\n3.10\n")
    space = combine([sweepery.points(tmp_path / "runs.csv").where(lambda point: True)], {"n": [1]}, ["tag", "n"])
    assert "'3.10'" in Recipe(simulate, Options()).slips(space.typed)["tag"]


@pytest.mark.parametrize(
    ("typed", "passed"),
    [
        ("3.10", "3.1"),
        ("48213e12", "4.8213e+16"),
        ("True", "true"),
        ("+5", "5"),
        ("2,2.5", "2.0"),
        ("a,1e5", "100000.0"),
    ],
)
def test_a_value_that_a_program_gets_in_another_spelling_is_named(typed, passed):
    assert (
        f"reaches the program as {passed}. To pass it as typed, write text("
        in slips(Command("echo {v}"), f"v={typed}")["v"]
    )


@pytest.mark.parametrize("typed", ["3.1,0.5", "1..5", "0..1:0.25", "007", "text(3.10)", "'3.10'", "1e-3", "true"])
def test_a_value_that_a_program_gets_as_meant_gives_no_finding(typed):
    assert slips(Command("echo {v}"), f"v={typed}") == {}


def test_a_placeholder_with_a_format_decides_the_spelling():
    assert slips(Command("echo {v:.2f}"), "v=3.10") == {}


@pytest.mark.parametrize(("name", "text"), [("a.csv", "v\n3.9\n3.10"), ("a.yaml", "- v: 3.9\n- v: 3.10")])
def test_a_spelling_that_a_file_loses_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert "single quotes in the file: '3.10'" in slips(Command("echo {v}"), points=[tmp_path / name])["v"]

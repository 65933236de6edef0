import pytest

from sweepery.tasks.programs.command import Command


@pytest.fixture
def warnings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def warnings(text):
        (tmp_path / "deck").write_text(f"{{nx}} {{lambda}}\n{text}\n")
        return Command("true", templates=["deck"]).check(["nx", "lambda"])

    return warnings


@pytest.mark.parametrize(
    "formula",
    [
        "{10*nx}",
        "{nx + 1}",
        "{1/nx:.3f}",
        "{sqrt(nx)}",
        "{-nx}",
        "{nx^2}",
        "{nx[0]}",
        "{2*lambda}",
        "{ nx }",
        "{nx!r}",
        "{2*{nx}}",
    ],
)
def test_a_formula_in_a_template_is_named(warnings, formula):
    (warning,) = warnings(f"cells = {formula};")
    assert warning.startswith(f"{formula} in the template deck is not computed")


@pytest.mark.parametrize(
    "text",
    [
        "{{10*nx}}",
        "${nx%.*}",
        "{print nx}",
        '{"nx": 1}',
        '{"n": {nx}}',
        "{nx: 4}",
        "{nx,ny}",
        "{10*ny}",
        "{ {nx} }",
        "{s+=nx}",
    ],
)
def test_braces_that_are_no_formula_of_a_parameter_pass_in_silence(warnings, text):
    assert warnings(text) == []


def test_a_formula_in_the_command_is_named():
    assert "{2*n} in the command" in Command(["echo", "{n}", "{2*n}"]).check(["n"])[0]

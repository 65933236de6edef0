"""`--best` and `--curves`, and the best point in `status`."""

import pandas as pd
import pytest

from support.waiting import until

pytestmark = pytest.mark.usefixtures("trained")


@pytest.fixture(scope="module")
def trained(pool):
    """Of four points, x=2 and x=3 are pruned at their first step."""
    pool.write(
        "model.py",
        """
        import sweepery

        def train(x, kind="a"):
            for step in range(1, 4):
                sweepery.report(step, loss=x + 1 / step)
            return {"loss": x + 0.25}
        """,
    )
    flags = ("--minimize", "loss", "--prune", "asha", "--max-running", 1)
    return pool.run("sweepery", "run", "model.py:train", "x=1,2,0,3", *flags).stdout


def test_the_table_shows_which_points_were_pruned(trained):
    assert [line.split() for line in trained.splitlines()[2:4]] == [["1", "a", "1.25"], ["2", "a", "3.0", "1"]]


def test_the_collated_table_has_the_pruned_steps(pool):
    table = pd.read_parquet(until(lambda: pool.app.batch("train").table_path))
    assert table["_pruned"].fillna(0).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(("where", "x"), [((), 0), (("--where", "x > 0"), 1)])
def test_results_gives_the_best_point(cli, where, x):
    assert [row["x"] for row in cli("results", "train", "--best", *where, "--format", "json").json] == [x]


def test_results_says_why_no_point_is_the_best(cli):
    assert "2 pruned" in cli("results", "train", "--best", "--where", "x > 1", status=2).err


def test_groups_leave_pruned_points_out(cli):
    outcome = cli("results", "train", "--group", "kind", "--format", "json")
    assert [(row["n"], row["loss_mean"]) for row in outcome.json] == [(2, 0.75)]
    assert "pruned points are left out" in outcome.err


def test_curves_can_be_queried_like_any_table(cli):
    query = ("--where", "step == 1", "--sort", "-loss", "--columns", "x,loss", "--format", "csv")
    assert cli("results", "train", "--curves", *query).out.split() == ["x,loss", "3,4.0", "2,3.0", "1,2.0", "0,1.0"]


def test_the_curve_of_the_best_point_is_shown_on_a_terminal(cli):
    lines = cli("results", "train", "--curves", "--best").out.splitlines()
    assert [line.split()[:4] for line in lines[2:4]] == [["0", "a", "1", "1.0"], ["0", "a", "2", "0.5"]]


def test_status_shows_the_best_point(cli):
    assert "loss=0.25 at point 2: x=0" in cli("status", "train").out
    assert cli("status", "train", "--json").json["best"] == [{"indices": [2], "values": {"loss": 0.25}}]


def test_a_plot_has_a_line_for_each_point(cli, tmp_path):
    said = cli("plot", "train", "--curves", "-o", tmp_path / "c.svg").err
    assert "loss against step, by x, for 4 points" in said
    lines = (tmp_path / "c.svg").read_text().partition('id="LineCollection_1"')[2].partition("</g>")[0]
    assert (lines.count("<path"), lines.count("\nL ")) == (4, 4)


def test_a_plot_of_results_leaves_pruned_points_out(cli, tmp_path):
    cli("plot", "train", "-o", tmp_path / "r.svg")
    assert "Pruned or not done, and left out: 2 of 4 rows" in (tmp_path / "r.svg").read_text()

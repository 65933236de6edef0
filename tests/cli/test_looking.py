"""status, results, wait and plot."""

import json
import subprocess

import pytest

from support.waiting import until


@pytest.fixture(scope="module")
def grid(pool):
    def grid(a, b):
        if a == 4:
            raise ValueError("four")
        return {"y": a * b}

    return pool.app.task(grid, time_limit=90).sweep(a=[1, 2, 3, 4], b=[10, 20]).wait()


def test_status_as_json_counts_each_state(cli, grid):
    found = cli("status", "grid", "--json").json
    counts = {"total": 8, "pending": 0, "running": 0, "done": 6, "failed": 2, "cancelled": 0}
    assert found.items() >= (counts | {"name": "grid", "options": {"time_limit": 90}}).items()
    assert any(each["name"] == "grid" and each.items() >= counts.items() for each in cli("status", "--json").json)


def test_status_lists_batches_and_workers(cli, grid):
    text = cli("status").out
    assert ["grid", "8", "6", "2", "0", "0", "0"] in [line.split() for line in text.splitlines()]
    assert "1 worker" in text


def test_status_of_a_batch_says_where_its_table_is(cli, grid, pool):
    until(lambda: "table    .sweepery/results/grid/table.parquet" in cli("status", "grid").out)
    assert "time_limit=1m 30s" in cli("status", "grid").out


def test_status_says_why_nothing_runs(cli, pool, name):
    pool.app.task(lambda a: a).options(name=name, cores=64).sweep(a=1)
    assert "a point needs 64 cores, and the worker has 2" in cli("status", name).out
    assert f"{name}: No worker can take its points" in cli("status").out


def test_status_shows_the_commit_and_what_has_changed_since(cli, pool):
    pool.write("repo/model.py", "def model(a):\n    return a + 1\n")
    git = ("git", "-C", "repo", "-c", "user.name=t", "-c", "user.email=t@example.org")
    for words in (("init",), ("add", "."), ("commit", "-m", "Start")):
        pool.run(*git, *words)
    pool.run("sweepery", "run", "repo/model.py:model", "a=1", "--detach")
    assert f"git commit {pool.run(*git, 'rev-parse', 'HEAD').stdout[:12]}" in cli("status", "model").out
    assert cli("status", "model", "--diff").out == ""

    pool.write("repo/model.py", "def model(a):\n    return a + 2\n")
    assert "changed since: repo/model.py" in cli("status", "model").out
    assert cli("status", "model", "--diff").out.endswith("-    return a + 1\n+    return a + 2\n")


def test_watching_ends_when_the_batch_settles(pool, name):
    batch = pool.app.task(lambda a: a).options(name=name, queue="nobody").sweep(a=[1, 2])
    watcher = pool.start("sweepery", "status", name, "--watch", "--json", stdout=subprocess.PIPE)
    assert json.loads(watcher.stdout.readline())["pending"] == 2
    batch.cancel()
    assert json.loads(watcher.stdout.readlines()[-1])["cancelled"] == 2
    assert watcher.wait() == 0


def test_results_filter_sort_limit_and_choose_columns(cli, grid):
    done = cli(
        "results", "grid", "--where", "b == 20", "--sort", "-y", "--limit", 2, "--columns", "a,y", "--format=csv"
    )
    assert done.out.splitlines() == ["a,y", "3,60", "2,40"]
    assert "6/8 done, 2 failed" in done.err


def test_results_group(cli, grid):
    rows = cli("results", "grid", "--group", "b", "--format=json").json
    assert [(row["b"], row["n"], row["y_mean"]) for row in rows] == [(10, 3, 20), (20, 3, 40)]


def test_wait_writes_the_table_and_reports_failures_in_its_status(cli, grid, tmp_path):
    assert cli("wait", "grid", "-o", tmp_path / "t.jsonl", status=1).out == ""
    assert len((tmp_path / "t.jsonl").read_text().splitlines()) == 8


def test_a_table_sent_to_standard_output_by_name_keeps_its_place_in_a_file(pool, grid):
    table = "sweepery results grid --columns a --limit 1 --format csv"
    pool.run("sh", "-ec", f"{{ {table} -o -; {table} -o /dev/stdout; {table} >&-; echo end; }} > both.txt")
    assert (pool.folder / "both.txt").read_text().split() == ["a", "1", "a", "1", "end"]


def test_plot_takes_its_axes_from_the_flags(cli, grid, tmp_path):
    done = cli("plot", "grid", "--x", "b", "--by", "a", "--y", "y", "--kind", "line", "-o", tmp_path / "p.svg")
    assert "y against b, by a" in done.err
    assert "<svg" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (("results", "gird"), "Did you mean 'grid'"),
        (("results", "grid", "--sort", "z"), "not a column"),
        (("results", "grid", "--where", " "), "--where is empty"),
        (("wait", "grid", "-o", "t.doc"), "its ending"),
        (("plot", "grid", "-o", "p.jpg"), "its ending"),
        (("status", "--diff"), "takes a batch"),
        (("logs", "grid", 8), "its points are 0 to 7"),
        (("logs", "grid", "--grep", "("), "not a regular expression"),
        (("logs", "grid", 1, "--where", "a == 1"), "Give one of them"),
        (("debug", "grid", 8), "its points are 0 to 7"),
        (("worker", "-j", 4, "--cores", 2), "Raise --cores"),
        (("worker", "--gpus", 999), "visible here"),
        (("worker", "--idle", 5), "ambiguous"),
    ],
)
def test_bad_input_is_refused_with_its_cause(cli, grid, argv, cause):
    done = cli(*argv, status=2)
    assert cause in done.err
    assert done.out == ""


def test_a_table_that_has_only_previews_of_results_says_so(cli, pool, name, tmp_path):
    def measure(x):
        import numpy as np

        return {"masked": np.ma.masked_less(np.arange(500.0), x), "plain": np.arange(500.0)}

    pool.app.task(measure, name=name).sweep(x=[1, 2]).wait()
    assert "only previews of the objects in 'masked', not" in cli("results", name, "-o", tmp_path / "all.parquet").err
    assert "only previews of the objects in 'masked', not" in cli("wait", name, "--format", "json").err
    assert "previews" not in cli("results", name, "--columns", "x,plain", "--format", "csv").err
    assert "previews" not in cli("results", name).err

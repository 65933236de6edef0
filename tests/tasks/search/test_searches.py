import importlib.util
import json
import math
import os
import signal
import time
from dataclasses import dataclass

import optuna
import psutil
import pytest

import sweepery
from support.waiting import until
from sweepery import CodeChangedError, InputError, integer, loguniform, search, uniform
from sweepery.tasks.transfer.exporting import export_batch
from sweepery.tasks.transfer.importing import import_batch

X = {"x": uniform(-10, 10)}


def bowl(x, shift=0):
    return {"loss": (x - shift) ** 2, "gain": x}


def gated(x, gate):
    while not os.path.exists(gate):
        time.sleep(0.02)
    return x * x


@dataclass(frozen=True)
class Layer:
    width: int


class Walker:
    """A generator of the gest-api standard: it goes on from the largest x whose result it has been given."""

    def __init__(self):
        self.reached = 0

    def suggest(self, num_points):
        return [{"x": self.reached + 1.0, "_id": self.reached}]

    def ingest(self, results):
        self.reached = max(self.reached, *(math.sqrt(each["loss"]) for each in results))


def table_of(batch):
    return batch.wait(timeout=90).to_pandas()


def test_a_search_ends_with_n_points_and_homes_in(task):
    batch = task(bowl, minimize="loss", max_running=1).sweep(search(X, 60), shift=3)
    assert sum(batch.counts().values()) == 60
    table = table_of(batch)
    assert len(table) == table.x.nunique() == batch.counts()["done"] == 60
    assert (table.x[30:] - 3).abs().median() < (table.x[:10] - 3).abs().median() / 2
    study = batch.to_optuna()
    assert (study.best_params, study.best_value) == ({"x": batch.best().params["x"]}, table.loss.min())
    assert study.best_trial.distributions == {"x": optuna.distributions.FloatDistribution(-10, 10)}


def test_raising_n_goes_on_and_each_combination_of_other_axes_is_a_search(task):
    sweep = task(bowl, minimize="loss").sweep
    first = table_of(sweep(search(X, 5), shift=[-6, 6]))
    table = table_of(sweep(search(X, 40), shift=[-6, 6]))
    assert table["shift"].tolist() == [-6] * 40 + [6] * 40
    assert table.groupby("shift").head(5).reset_index(drop=True).equals(first)
    assert (table.groupby("shift").tail(20).groupby("shift").x.median() / [-6, 6]).between(0.6, 1.4).all()
    assert len(sweep(search(X, 3), shift=6).wait()) == 3


def test_every_kind_of_value_reaches_the_function_with_repeats_and_derived_values(task):
    def fit(rate, depth, layer, flag, half):
        return rate * depth * layer.width + (flag is True) + half

    ranges = {"rate": loguniform(1e-4, 1), "depth": integer(2, 4), "layer": [Layer(1), Layer(2)], "flag": [1, True]}
    space = search(ranges, 12).derive(half=lambda depth: depth / 2)
    batch = task(fit, minimize="result", repeat=2).sweep(space).wait(timeout=90)
    assert [point.value for point in batch] == [fit(**point.params) for point in batch]
    table = batch.to_pandas()
    assert table["_repeat"].tolist() == [0, 1] * 12 and table.rate.nunique() == 12 and table.rate.min() < 0.1
    assert (table.half == table.depth / 2).all() and table.depth.dtype.kind == "i"
    assert len(batch.to_optuna().trials) == 12
    more = table_of(task(fit, minimize="result", repeat=3).sweep(space))
    assert more.rate.tolist() == table.rate[::2].repeat(3).tolist()


def test_a_small_space_gives_n_different_points_and_says_when_it_has_no_more(task, capsys):
    sweep, ranges = task(bowl, minimize="loss").sweep, {"x": integer(1, 6), "shift": [0, 1, 2]}
    sweep(x=[1, 2], shift=0).wait()
    assert len(table_of(sweep(search(ranges, 17))).drop_duplicates(["x", "shift"])) == 17
    assert len(table_of(batch := sweep(search(ranges, 30))).drop_duplicates(["x", "shift"])) == 18
    assert "ends after 18 of 30 trials" in capsys.readouterr().err
    assert batch._stored.refresh().total == 18


@pytest.mark.parametrize(
    "method", ["cmaes", "nsga2", optuna.samplers.RandomSampler(seed=1)], ids=["cmaes", "nsga", "own"]
)
def test_other_methods_go_on_under_a_later_proposer(task, method):
    goal = {"minimize": "loss"} | ({"maximize": "gain"} if method == "nsga2" else {})
    sweep, ranges = task(bowl, **goal).sweep, X | {"shift": uniform(0, 1)}
    n = 60 if method == "nsga2" else 24  # past the first generation
    sweep(search(ranges, 12, method)).wait(timeout=90)
    assert len(table_of(sweep(search(ranges, n, method))).drop_duplicates(["x", "shift"])) == n


def test_a_generator_is_given_the_batchs_earlier_points_and_each_result(task):
    sweep = task(bowl, minimize="loss", max_running=1).sweep
    sweep(x=[2.0, 3.0, 50.0]).wait()
    sweep(x=9.0, shift=1).wait()
    assert table_of(sweep(search(X, 3, Walker()))).x.tolist() == [4, 5, 6]


def test_a_method_that_fails_stops_the_search_with_its_error(task, capsys):
    batch = task(bowl, minimize="loss", max_running=1).sweep(search(X, 20, Walker()))
    assert len(table_of(batch)) == 10
    assert "suggested x=11.0, which is not in uniform(-10.0, 10.0)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("function", "cause"), [(lambda x: x / 0, "ZeroDivisionError"), (lambda x: {"los": x}, "no number for 'loss'")]
)
def test_a_search_whose_trials_all_fail_stops_early_and_says_why(task, capsys, function, cause):
    assert 10 <= len(table_of(task(function, minimize="loss").sweep(search(X, 500)))) < 20
    assert cause in next(line for line in capsys.readouterr().err.splitlines() if "has stopped" in line)


def test_a_changed_search_is_refused_until_the_user_says_what_stands(task):
    table_of(task(bowl, minimize="loss").sweep(search(X, 4)))
    narrow = {"x": uniform(20, 21)}
    with pytest.raises(CodeChangedError, match=r"x was uniform\(-10.0, 10.0\), and is uniform\(20.0, 21.0\)"):
        task(bowl, minimize="loss").sweep(search(narrow, 6))
    with pytest.raises(CodeChangedError, match="objective was minimize loss, and is maximize loss"):
        task(bowl, maximize="loss").sweep(search(X, 6))
    kept = table_of(task(bowl, minimize="loss", if_changed="keep").sweep(search(narrow, 6)))
    assert (kept.x >= 20).tolist() == [False] * 4 + [True] * 2
    anew = table_of(task(bowl, minimize="loss", if_changed="rerun").sweep(search({"x": uniform(30, 31)}, 6)))
    assert len(anew) == 6 and (anew.x >= 30).all()


def test_a_search_goes_on_when_its_function_gains_a_backfilled_parameter(task):
    first = table_of(task(lambda x: x, minimize="result").sweep(search(X, 3)))
    later = task(lambda x, scale=1: x * scale, minimize="result", backfill={"scale": 1})
    table = table_of(batch := later.sweep(search(X, 5)))
    assert table.x[:3].equals(first.x) and len(table) == batch._stored.refresh().total == 5


def test_a_point_of_earlier_code_runs_again_when_a_search_takes_it(task):
    task(lambda x: 0).sweep(x=[1, 2]).wait()
    batch = task(lambda x: x, minimize="result", if_changed="rerun").sweep(search({"x": integer(1, 3)}, 3))
    assert sorted(batch.wait(timeout=90).values()) == [1, 2, 3]


def test_only_as_many_trials_are_open_as_there_are_slots_and_a_cancelled_search_resumes(task, pool, tmp_path):
    batch = task(gated, minimize="result").sweep(search(X, 7), gate=str(tmp_path / "open"))
    until(lambda: batch.counts()["running"] == 2)
    assert (len(batch), batch.counts()["pending"]) == (2, 5)
    with pytest.raises(InputError, match="search under way"):
        task(gated).sweep(x=1, gate="")
    client = pool.app.sweepery_client
    export_batch(client, batch.name, tmp_path / "export")
    assert batch.cancel().wait(timeout=30).counts()["cancelled"] == 2
    (tmp_path / "open").touch()
    assert len({point.params["x"] for point in batch.retry().as_completed(timeout=90)}) == batch.counts()["done"] == 7
    import_batch(client, tmp_path / "export", "imported")
    assert pool.app.batch("imported").retry().wait(timeout=90).counts()["done"] == 7


def test_a_search_survives_its_proposer_being_killed(task, pool, tmp_path):
    batch = task(gated, minimize="result", max_running=1).sweep(search(X, 4), gate=str(tmp_path / "open"))
    until(lambda: batch.counts()["running"] == 1)
    for each in psutil.Process(pool.standing.process.pid).children(recursive=True):
        if "warden" in " ".join(each.cmdline()) and not each.children():
            each.send_signal(signal.SIGKILL)
    (tmp_path / "open").touch()
    counts = batch.wait(timeout=90).counts()
    assert counts["done"] + counts["failed"] == len(batch) == 4 and counts["done"] >= 3


def test_trials_get_sizes_of_their_own(task):
    def threads(x, n):
        return {"threads": int(os.environ["OMP_NUM_THREADS"]), "loss": x}

    table = table_of(task(threads, minimize="loss", cores="{n}").sweep(search(X | {"n": [1, 2]}, 10)))
    assert table.threads.tolist() == table.n.tolist() and set(table.n) == {1, 2}


def test_each_search_is_pruned_by_itself(task):
    def train(x, floor):
        for step in range(1, 10):
            sweepery.report(step, loss=floor + x * x + 1 / step)
        return {"loss": floor + x * x}

    sweep = task(train, minimize="loss", prune="asha").sweep
    sweep(search(X, 15), floor=0).wait(timeout=90)
    assert 0 < table_of(sweep(search(X, 15), floor=1000))["_pruned"].notna().sum() < 15


def test_a_smaller_search_takes_no_points_from_an_earlier_sweep(task):
    large = task(bowl, minimize="loss", repeat=2).sweep(search(X, 6)).wait(timeout=90)
    small = task(bowl, minimize="loss", repeat=1).sweep(search(X, 2)).wait(timeout=90)
    assert (len(large), len(small)) == (12, 2)


def test_pruned_searches_of_other_parameters_cannot_share_a_batch_at_once(task):
    sweep = task(bowl, minimize="loss", prune="asha", queue="nowhere").sweep
    sweep(search(X, 5), shift=0)
    sweep(search(X, 5), shift=100)
    with pytest.raises(InputError, match="searched parameters x, and this sweep has shift, x"):
        sweep(search(X | {"shift": integer(1, 5)}, 5))


def test_the_command_line_searches_a_program(pool):
    words = [
        "sweepery",
        "run",
        "--command",
        """echo '{"loss": {y}}'""",
        "x=integer(1,99)",
        "k=1,2",
        "--derive",
        "y=x*k",
    ]
    words += ["--search", 4, "--method", "nsga2", "--maximize", "loss", "--name", "echo"]
    assert "2 combinations x 4 trials" in pool.run(*words, "--dry-run").stdout
    rows = json.loads(pool.run(*words, "--format", "json").stdout)
    assert [row["k"] for row in rows] == [1] * 4 + [2] * 4
    assert [row["loss"] for row in rows] == [row["x"] * row["k"] for row in rows]


@pytest.mark.parametrize(
    ("sweep", "cause"),
    [
        (lambda f: f.options(minimize=None).sweep(search(X, 2)), "minimize= or maximize="),
        (lambda f: f.options(first=1).sweep(search(X, 2)), "--first"),
        (lambda f: f.options(maximize="gain").sweep(search(X, 2, "cmaes")), "one objective"),
        (lambda f: f.sweep(search(X, 2), shift=sweepery.result_of("other")), "cannot draw on"),
        (lambda f: f.sweep(search(X, 2), search({"shift": [1]}, 2)), "one search"),
        (lambda f: f.sweep(search({"y": [1]}, 2)), "no parameter 'y'"),
        (lambda f: f.sweep(sweepery.grid(x=1) + search(X, 2)), "cannot be joined"),
        (lambda f: search(X, 2).where(lambda x: x > 0), "cannot choose among"),
        (lambda f: search(X, 2, "tpee"), "Did you mean 'tpe'"),
        (lambda f: search(X, 0), "from 1 to"),
        (lambda f: list(search(X, 2)), "no points until it runs"),
    ],
)
def test_what_cannot_be_searched_is_refused_before_anything_is_submitted(task, pool, sweep, cause):
    function = task(bowl, minimize="loss")
    before = len(pool.ledger.headers())
    with pytest.raises(InputError, match=cause):
        sweep(function)
    assert len(pool.ledger.headers()) == before


def test_a_missing_extra_names_the_pip_line(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'sweepery\[search\]'"):
        search(X, 2)


def test_a_search_over_large_integers_goes_on_with_other_points(pool):
    task = pool.app.task(lambda k: k % 7, name="large-integers", minimize="loss")
    task.sweep(search({"k": integer(2**60, 2**60 + 5)}, 4)).wait()
    batch = task.sweep(search({"k": integer(2**60, 2**60 + 5)}, 6)).wait()
    assert sorted(point.params["k"] - 2**60 for point in batch) == [*range(6)]


def cancelled_under_way(batch):
    until(lambda: batch.counts()["running"])
    return batch.cancel().wait(timeout=30)


@pytest.mark.parametrize("is_other_done", [False, True])
@pytest.mark.parametrize("by_name", [False, True])
def test_retry_goes_on_with_a_search_that_another_has_followed(task, pool, tmp_path, is_other_done, by_name):
    sweep, gate = task(gated, minimize="result").sweep, tmp_path / "open"
    first = cancelled_under_way(sweep(search(X, 6), gate=str(gate)))
    second = sweep(search(X, 3), gate=str(tmp_path / "other"))
    if is_other_done:
        (tmp_path / "other").touch()
        second.wait(timeout=90)
        assert len(first) < 6
    (pool.app.batch(first.name) if by_name else first).retry()
    gate.touch()
    (tmp_path / "other").touch()
    assert [each.wait(timeout=90).counts()["done"] for each in (first, second)] == [6, 3]


def test_retrying_one_sweep_leaves_another_search_of_a_cancelled_batch_alone(task, pool, tmp_path):
    sweep = task(gated, minimize="result").sweep
    first, second = (sweep(search(X, 6), gate=str(tmp_path / name)) for name in "ab")
    whole = cancelled_under_way(pool.app.batch(first.name))
    had = len(second)
    for name in "ab":
        (tmp_path / name).touch()
    first.retry()
    whole.wait(timeout=90)
    assert (len(first), len(second)) == (6, had)
    assert second.retry().wait(timeout=90).counts()["done"] == 6


@pytest.mark.parametrize("is_search", [False, True])
def test_retry_does_not_go_on_with_a_search_under_another_objective(task, pool, tmp_path, capsys, is_search):
    first = cancelled_under_way(task(gated, minimize="result").sweep(search(X, 6), gate=str(tmp_path / "open")))
    had, sweep = len(first), task(gated, maximize="result").sweep
    (sweep(search(X, 2), gate=str(tmp_path)) if is_search else sweep(x=1, gate=str(tmp_path))).wait(timeout=90)
    (tmp_path / "open").touch()
    pool.app.batch(first.name).retry().wait(timeout=90)
    assert len(first) == had
    assert "has the objective minimize result, and the batch now has maximize result" in capsys.readouterr().err


def test_a_search_never_goes_on_in_the_folder_of_a_later_sweep(task, pool, tmp_path, capsys, monkeypatch):
    sweep = task(gated, minimize="result").sweep
    first = sweep(search(X, 6), gate=str(tmp_path / "open"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"under way that was submitted from {pool.folder}"):
        sweep(search(X, 2), gate=str(tmp_path))
    had = len(cancelled_under_way(first))
    sweep(x=1, gate=str(tmp_path)).wait(timeout=90)
    (tmp_path / "open").touch()
    assert len(first.retry().wait(timeout=90)) == had
    assert f"was submitted from {pool.folder}" in capsys.readouterr().err
    monkeypatch.chdir(pool.folder)
    assert len(sweep(search(X, 6), gate=str(tmp_path / "open")).wait(timeout=90)) == 6


def test_retry_names_a_parameter_that_the_batch_has_gained_since_its_search(task, capsys):
    first = task(lambda x: x, minimize="result", queue="nowhere").sweep(search(X, 4))
    first.cancel()
    task(lambda x, k: x * k, minimize="result").sweep(x=1, k=2).wait(timeout=90)
    assert "submitting its sweep again goes on with it" in capsys.readouterr().err
    assert len(first.retry().wait(timeout=90)) == 0
    assert "has the parameters x, and the batch now has k, x" in capsys.readouterr().err

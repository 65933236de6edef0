import math

import numpy as np
import pytest
from optuna.distributions import IntDistribution

import sweepery
from sweepery.tasks.batches.best import _front
from sweepery.tasks.search.study import make_study, read_trials


def bowl(x):
    if x == 0:
        raise ValueError("no")
    return {"loss": math.nan if x == 1 else (x - 3) ** 2, "cost": x, "more": {"gain": -abs(x - 4)}}


def noisy(x):
    """The luckiest repeat belongs to the worst mean. With x=2, a repeat is missing."""
    counter = sweepery.current().index % 3
    return {"loss": [[0, 9, 9], [2, 3, 4], [1, 1, math.nan]][x][counter]}


@pytest.mark.parametrize(
    ("options", "x"), [({"minimize": "loss"}, 3), ({"maximize": "loss"}, 6), ({"maximize": "more.gain"}, 4)]
)
def test_the_best_point_is_neither_failed_nor_nan(task, options, x):
    assert task(bowl, **options).sweep(x=range(7)).wait().best().params == {"x": x}


def test_a_bare_number_is_the_objective(task):
    assert task(lambda x: np.float32(abs(x - 2)), minimize="loss").sweep(x=range(4)).wait().best().index == 2


def test_a_condition_narrows_the_choice(task):
    assert task(bowl, minimize="loss").sweep(x=range(7)).wait().best("x > 4").params == {"x": 5}


def test_several_objectives_give_the_pareto_front(task):
    front = task(bowl, minimize=["loss", "cost"]).sweep(x=range(7)).wait().best()
    assert [point.params["x"] for point in front] == [3, 2]


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_the_front_is_what_no_point_dominates(columns):
    costs = np.random.default_rng(columns).integers(0, 9, (300, columns)).astype(float)
    costs[costs.sum(axis=1) < 3 * columns] = np.inf
    expected = [at for at, own in enumerate(costs) if not ((costs <= own).all(1) & (costs < own).any(1)).any()]
    assert len(expected) > 3 and sorted(_front(costs, np.ones(300, bool))) == expected


def test_repeats_count_by_their_mean(task):
    assert task(noisy, minimize="loss", repeat=3).sweep(x=[0, 1]).wait().best().params == {"x": 1}


def test_a_better_mean_of_fewer_repeats_is_left_out_with_a_warning(task, capsys):
    assert task(noisy, minimize="loss", repeat=3).sweep(x=[0, 1, 2]).wait().best().params == {"x": 1}
    assert "point 6 has a better mean" in capsys.readouterr().err


def test_an_objective_can_be_named_later_and_nothing_runs_again(task):
    with pytest.raises(sweepery.InputError, match="Submit it again with minimize="):
        task(bowl).sweep(x=[2, 3]).wait().best()
    best = task(bowl, minimize="loss").sweep(x=[2, 3]).best()
    assert (best.index, best.attempts) == (1, 1)


@pytest.mark.parametrize(
    ("objective", "xs", "reason"),
    [("los", [2], "No result .* 'los'. Did you mean 'loss'"), ("loss", [0, 1], "1 NaN or missing, 1 failed")],
)
def test_with_no_best_point_the_error_says_why(task, objective, xs, reason):
    with pytest.raises(sweepery.InputError, match=reason):
        task(bowl, minimize=objective).sweep(x=xs).wait().best()


def test_a_study_has_a_trial_for_each_point(task):
    def train(x):
        for step in (1, 2):
            sweepery.report(step, loss=[0, 1, 5, 9][x] / step)
        return {"loss": math.nan if x == 0 else x}

    stored = task(train, minimize="loss", prune="asha", max_running=1).sweep(x=[1, 2, 0]).wait()._stored
    trials = [trial.frozen({"x": IntDistribution(0, 3)}) for trial in read_trials(stored, np.arange(3))]
    study = make_study(stored.spec().options.objectives, trials)
    assert [(trial.state.name, trial.intermediate_values) for trial in study.trials] == [
        ("COMPLETE", {1: 1, 2: 0.5}),
        ("PRUNED", {1: 5}),
        ("FAIL", {1: 0, 2: 0}),
    ]
    assert study.best_params == {"x": 1}

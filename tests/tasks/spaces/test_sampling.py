import math
from collections import Counter

import pytest
from scipy import stats

from sweepery.tasks.errors import InputError
from sweepery.tasks.spaces import choice, integer, loguniform, sample, uniform

MIXED = {"x": uniform(-1, 3), "lr": loguniform(1e-4, 1), "n": integer(1, 4), "kind": ["a", None]}


@pytest.mark.parametrize("method", ["random", "sobol", "lhs"])
def test_draws_follow_their_distributions(method):
    drawn = list(sample({**MIXED, "z": stats.norm(5, 2), "k": stats.poisson(3)}, 2000, method))
    column = {name: [point[name] for point in drawn] for name in drawn[0]}
    assert stats.kstest(column["x"], stats.uniform(-1, 4).cdf).statistic < 0.04
    assert stats.kstest(column["lr"], stats.loguniform(1e-4, 1).cdf).statistic < 0.04
    assert stats.kstest(column["z"], stats.norm(5, 2).cdf).statistic < 0.04
    assert Counter(column["n"]) == pytest.approx(dict.fromkeys([1, 2, 3, 4], 500), abs=70)
    assert set(column["kind"]) == {"a", None}
    assert {type(value) for value in column["k"] + column["n"]} == {int}
    assert abs(stats.spearmanr(column["x"], column["lr"]).statistic) < 0.08


@pytest.mark.parametrize("method", ["random", "sobol"])
@pytest.mark.parametrize("distributions", [MIXED, {"a": integer(0, 5), "b": choice(range(5))}])
def test_raising_n_keeps_the_earlier_points_and_none_repeats(method, distributions):
    many = list(sample(dict(reversed(distributions.items())), 30, method))
    assert list(sample(distributions, 11, method)) == many[:11]
    assert len({tuple(point.values()) for point in many}) == 30
    assert list(sample(distributions, 11, method, seed=1)) != many[:11]


@pytest.mark.parametrize("method", ["lhs", "sobol"])
def test_even_methods_put_one_point_in_each_stratum(method):
    drawn = list(sample({"a": uniform(0, 16), "b": uniform(0, 16)}, 16, method))
    assert [sorted(math.floor(point[name]) for point in drawn) for name in "ab"] == [list(range(16))] * 2


def test_the_draws_are_the_released_ones():
    drawn = [next(iter(sample({"x": uniform(0, 1)}, 4, method)))["x"] for method in ("random", "sobol", "lhs")]
    assert drawn == [0.2242750440470952, 0.11569330422207713, 0.3060687610117738]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sample({"a": [1, 2], "b": integer(1, 3)}, 7), "7 different points.*only 6"),
        (lambda: sample({"a": stats.bernoulli(0.5)}, 3), "gave only 2"),
        (lambda: sample(MIXED, 3, "sobel"), "Did you mean 'sobol'"),
        (lambda: sample(MIXED, 0), "at least 1"),
        (lambda: sample(MIXED, 10**15), "limit"),
        (lambda: sample(MIXED, 3, seed=None), "seed must be an integer"),
        (lambda: sample({"a": (0, 1)}, 3), "not a distribution"),
        (lambda: sample({"a": stats.gamma}, 3), "Give its arguments"),
        (lambda: sample({"a": stats.norm(0, -1)}, 3), "Check its arguments"),
        (lambda: uniform(1, 0), "lower first"),
        (lambda: loguniform(-4, -1), "not exponents"),
        (lambda: integer(0.5, 2), "must be an integer"),
        (lambda: choice("abc"), "list of values"),
        (lambda: choice([]), "at least one"),
    ],
)
def test_bad_samples_are_refused_with_the_cause(build, message):
    with pytest.raises(InputError, match=message):
        build()

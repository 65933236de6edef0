import itertools

import numpy as np
import pytest

from sweepery.tasks.tables.query import matching
from sweepery.tasks.tables.regions import Regions, region

AXES = {
    "method": ["bfgs", "cg", "it's", None, "newton"],
    "n": [512, 1024, 2048, 4096, 8192],
    "tol": [1e-10, 1e-08, 1e-06, 1e-04],
    "odd name": [True, False],
    "_repeat": [0, 1],
}


def grid(axes):
    return dict(zip(axes, map(list, zip(*itertools.product(*axes.values()), strict=True)), strict=True))


def found_again(source_of, params, where):
    source = source_of([0] * len(next(iter(params.values()))), params, size=150)
    return region(source, np.concatenate(list(matching(source, where))))


@pytest.mark.parametrize(
    "where",
    [
        "n >= 4096",
        "n == 2048",
        "n >= 1024 and n <= 4096",
        "method == 'bfgs' and tol <= 1e-08",
        'method == "it\'s" and n >= 2048 and `odd name` == True',
        "method in ('bfgs', 'cg')",
        "method != 'cg'",
        "method is None",
        "method == 'cg' or n >= 4096",
    ],
)
def test_the_condition_that_caused_the_failures_is_found(source_of, where):
    assert found_again(source_of, grid(AXES), where) == where


@pytest.mark.parametrize("where", ["a > b", "a == b", "a % 3 == 1"])
def test_diagonals_and_remainders_are_found(source_of, where):
    assert found_again(source_of, grid({"a": range(12), "b": range(12)}), where) == where


def test_a_sampled_bound_is_short_and_still_exact(source_of):
    x = np.random.default_rng(0).uniform(size=100)
    source = source_of([0] * 100, {"x": x})
    found = region(source, np.flatnonzero(x > 0.7))
    assert len(found) <= len("x >= 0.701")
    assert np.concatenate(list(matching(source, found))).tolist() == np.flatnonzero(x > 0.7).tolist()


def test_unfinished_points_do_not_count(source_of):
    assert region(source_of([0] * 10, failed=[5, 6, 8], pending=[7, 9]), [5, 6, 8]) == "x >= 5"


def test_scattered_failures_have_no_region(source_of):
    regions = Regions(source_of([0] * 400, grid(AXES)))
    random = np.random.default_rng(0)
    for count in (0, 1, 2, 5, 40, 399, 400):
        assert regions.of(random.choice(400, count, replace=False)) is None
    assert regions.of(np.arange(0, 400, 2)) is None  # one repeat of every point
    assert region(source_of([0] * 100), [3, 41, 77]) is None

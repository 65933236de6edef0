"""A batch as an Optuna study of its own, for Optuna's plots and importances."""

import math
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sweepery.tasks.batches import searches
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.search.study import make_study, read_trials
from sweepery.tasks.stand_ins import preview

_WIDE = 100  # positive floats that span this factor get a logarithmic axis


def to_optuna(batch: BatchView) -> optuna.Study:
    view, stored = batch.view(), batch.stored
    trials = read_trials(stored, view.indices(0, view.size))
    ranges = {name: own for each in searches.read(stored) for name, own in each.ranges.items()}
    distributions: dict[str, BaseDistribution] = {}
    columns: dict[str, list[Any]] = {}
    for name in trials[0].params if trials else ():
        distribution, values = _fitted([each.params.get(name) for each in trials], ranges.get(name))
        if name in ranges or not distribution.single():
            distributions[name], columns[name] = distribution, values
    rows = [replace(each, params={name: columns[name][at] for name in columns}) for at, each in enumerate(trials)]
    frozen = [each.frozen(distributions) for each in rows]
    return make_study(stored.spec().options.objectives, frozen, name=batch.name)


def _fitted(values: list[Any], searched: searches.Range | None) -> tuple[BaseDistribution, list[Any]]:
    """A distribution that holds these values, and the values as Optuna takes them."""
    kind, *bounds = searched or ("",)
    if kind != "choice" and all(type(each) in (int, float) and math.isfinite(each) for each in values):
        low, high = min(*values, *bounds, values[0]), max(*values, *bounds, values[0])
        if type(low) is type(high) is int and all(type(each) is int for each in values):
            return IntDistribution(low, high), values
        is_log = low > 0 and (kind == "loguniform" if kind else high >= _WIDE * low)
        return FloatDistribution(low, high, log=is_log), list(map(float, values))
    plain = [each if type(each) in (int, float, str, bool, type(None)) else preview(each) for each in values]
    if len(set(plain)) != len(set(map(repr, plain))) or any(each != each for each in plain):  # 1 and True, or NaN
        plain = list(map(repr, plain))
    return CategoricalDistribution(list(dict.fromkeys(plain))), plain

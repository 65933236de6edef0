"""A batch's points as an Optuna study, which lives in memory. The ledger stays the only store."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.base.outcomes import CANCELLED, FAILED, PENDING, RUNNING
from sweepery.tasks.batches.curves import read_curves, whole_if_possible
from sweepery.tasks.batches.reading import Indices
from sweepery.tasks.batches.scores import Scores, read_scores
from sweepery.tasks.batches.stored import StoredBatch


@dataclass(frozen=True)
class Trial:
    """A point, or all its repeats together, in Optuna's terms."""

    index: int  # of the point, or of its first repeat
    params: dict[str, Any]
    state: TrialState  # RUNNING also while it is pending; FAIL also if it was cancelled, or its value is NaN
    values: list[float] | None  # of a COMPLETE trial, for each objective; with repeats, the mean
    steps: dict[int, float]  # what it reported for the objective, if there is just one

    def frozen(self, distributions: Mapping[str, BaseDistribution]) -> FrozenTrial:
        """With the parameters that have a distribution. Raises ValueError if a value lies outside its own."""
        return optuna.trial.create_trial(
            state=self.state,
            values=self.values,
            params={name: self.params[name] for name in distributions},
            distributions=dict(distributions),
            intermediate_values=self.steps,
            user_attrs={"_index": self.index},
        )


def read_trials(batch: StoredBatch, indices: Indices, *, with_steps: bool = True, safe: bool = True) -> list[Trial]:
    """These points as they stand, in their order. Give all repeats of a point. If `safe`, nothing is unpickled."""
    scores = read_scores(batch, indices)
    firsts = indices[np.unique(scores.group, return_index=True)[1]]
    states, means = _states(scores), scores.means(scores.is_scored).tolist()
    steps: dict[int, dict[int, float]] = {}
    if with_steps and len(scores.objectives) == 1:
        for index, at, values in read_curves(batch, firsts).of(scores.objectives[0].column):
            steps[index] = dict(zip(whole_if_possible(at).tolist(), values.tolist(), strict=True))
    layout = batch.layout()
    return [
        Trial(
            index,
            batch.decoding(lambda index=index: layout.params(index, safe=safe)),  # type: ignore[misc]
            state,
            values if state is TrialState.COMPLETE else None,
            steps.get(index, {}),
        )
        for index, state, values in zip(firsts.tolist(), states, means, strict=True)
    ]


def _states(scores: Scores) -> list[TrialState]:
    """Of each group of repeats. It is COMPLETE only if all of them are."""
    conditions = {
        TrialState.RUNNING: np.isin(scores.state, [PENDING, RUNNING]),
        TrialState.FAIL: np.isin(scores.state, [FAILED, CANCELLED]) | (~scores.is_scored & ~scores.is_pruned),
        TrialState.PRUNED: scores.is_pruned,
    }
    has = [np.bincount(scores.group, holds) > 0 for holds in conditions.values()]
    return list(map(TrialState, np.select(has, list(map(int, conditions)), int(TrialState.COMPLETE)).tolist()))


def make_study(
    objectives: Sequence[Objective],
    trials: Iterable[FrozenTrial] = (),
    *,
    name: str = "sweepery",
    sampler: optuna.samplers.BaseSampler | None = None,
    storage: optuna.storages.BaseStorage | None = None,
) -> optuna.Study:
    with _quiet():
        study = optuna.create_study(
            study_name=name, directions=[each.direction for each in objectives], sampler=sampler, storage=storage
        )
    study.add_trials(trials)
    return study


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Optuna announces each new study on standard error."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(level, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)

"""The best points of a batch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.base.outcomes import DONE, PENDING, RUNNING
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.reading import Indices
from sweepery.tasks.batches.scores import Scores, read_scores
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.errors import InputError, suggest


@dataclass(frozen=True)
class Winner:
    indices: list[int]  # the point, or those of its repeats that have a score
    values: list[float]  # for each objective; with repeats, the mean


@dataclass(frozen=True)
class Best:
    objectives: list[Objective]
    winners: list[Winner]  # one; with several objectives the Pareto front, in the order of the first; or none
    pruned: int  # points
    problem: str | None  # why there is no winner
    warning: str | None  # about repeats that have no score

    @property
    def indices(self) -> Indices:
        return np.array([index for winner in self.winners for index in winner.indices], np.int64)


def require_best(view: BatchView, where: str | None = None) -> Best:
    """Among the view's points, or those that match. Raises InputError if there is none, and says any warning."""
    indices = view.view().indices(0, len(view))
    if where is not None and not len(indices := indices[np.isin(indices, np.concatenate([[], *view.matching(where)]))]):
        raise InputError(f"No point of {view.name} matches {where!r}.")
    best = find_best(view.stored, indices)
    if best.problem:
        raise InputError(best.problem)
    if best.warning:
        say(f"{view.name}: warning: {best.warning}")
    return best


def find_best(batch: StoredBatch, indices: Indices) -> Best:
    """Among these points as they stand. Raises InputError if the batch has no objective."""
    return best_of(read_scores(batch, indices), batch.header.name)


def best_of(scores: Scores, batch_name: str) -> Best:
    """Of equal ones, the first.

    A mean over fewer repeats is more often lucky, so repeats that all have a score come before any that do not.
    """
    indices, scored, pruned = scores.index, scores.is_scored, int(scores.is_pruned.sum())
    means = scores.means(scored)
    costs = means * [-1 if each.is_maximized else 1 for each in scores.objectives]
    has_mean = np.isnan(means).sum(axis=1) == 0
    if not has_mean.any():
        return Best(scores.objectives, [], pruned, _problem(batch_name, scores), None)
    is_whole = has_mean & (np.bincount(scores.group, ~scored) == 0)
    front = _front(costs, is_whole if is_whole.any() else has_mean)
    warning = None
    if not is_whole.any():
        warning = "no point has a score in all its repeats, so the best is by the mean of those that have one."
    elif (has_mean != is_whole).any() and not is_whole[rivals := _front(costs, has_mean)].all():
        index = indices[np.isin(scores.group, rivals[~is_whole[rivals]]) & scored][0]
        warning = (
            f"point {index} has a better mean, but is left out: some of its repeats are unfinished, failed, NaN or "
            "pruned."
        )
    members: dict[int, list[int]] = {group: [] for group in front.tolist()}
    for row in np.flatnonzero(np.isin(scores.group, front) & scored).tolist():
        members[int(scores.group[row])].append(int(indices[row]))
    winners = [Winner(own, means[group].tolist()) for group, own in members.items()]
    return Best(scores.objectives, winners, pruned, None, warning)


def _front(costs: NDArray[np.float64], chosen: NDArray[np.bool_]) -> Indices:
    """The chosen rows that no other matches in every column and beats in one. With one column, only the first."""
    rows = np.flatnonzero(chosen)
    if costs.shape[1] == 1:
        return rows[[costs[rows, 0].argmin()]]
    distinct, place = np.unique(costs[rows], axis=0, return_inverse=True)  # sorted, so none beats an earlier one
    stands = np.zeros(len(distinct), bool)
    if costs.shape[1] == 2:
        stands[0], stands[1:] = True, distinct[1:, 1] < np.minimum.accumulate(distinct[:-1, 1])
    else:
        left = np.arange(len(distinct))
        while len(left):
            stands[left[0]] = True
            left = left[(distinct[left] < distinct[left[0]]).any(axis=1)]
    order = np.argsort(place := place.ravel(), kind="stable")
    return rows[order[stands[place[order]]]]


def _problem(name: str, scores: Scores) -> str:
    whole = int(((scores.state == DONE) & ~scores.is_pruned).sum())
    if whole and scores.lacking:
        column = scores.lacking[0]
        return (
            f"No result of {name} has a number in {column!r}.{suggest(column, {*scores.columns} - {column})} "
            f"Points must return it, not only report it. Their results have: {', '.join(scores.columns) or 'nothing'}."
        )
    unsettled, pruned = int(np.isin(scores.state, [PENDING, RUNNING]).sum()), int(scores.is_pruned.sum())
    counts = {
        "unfinished": unsettled,
        "pruned": pruned,
        "NaN or missing": whole,
        "failed or cancelled": len(scores.index) - unsettled - pruned - whole,
    }
    if not len(scores.index):
        return f"{name} has no best point yet: no trial has been proposed."
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
    return f"{name} has no best point{' yet' if unsettled else ''}: of {plural(len(scores.index), 'point')}, {reasons}."

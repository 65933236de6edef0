"""The values of a batch's objectives, point by point."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.base.outcomes import DONE, STATES, Wanted
from sweepery.tasks.batches.reading import Indices, outcomes
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.errors import InputError
from sweepery.tasks.spaces.space import REPEAT
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Column
from sweepery.tasks.tables.nested import with_nested
from sweepery.tasks.tables.operations import floats
from sweepery.tasks.tables.rows import Role, Rows, result_name, rows_of_table


@dataclass(frozen=True)
class Scores:
    """Columns with a row for each point."""

    objectives: list[Objective]
    index: Indices
    state: NDArray[np.uint8]  # positions in STATES
    is_pruned: NDArray[np.bool_]
    values: NDArray[np.float64]  # a column for each objective; NaN where a point has no number
    group: Indices  # the repeats of one point share a number. They count from 0, as first seen.
    columns: list[str]  # the result columns that points which ran to their end have
    lacking: list[str]  # the objectives for which none of those has a number, not even NaN

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        """Which points ran to their end, and have a number for each objective."""
        scored: NDArray[np.bool_] = (self.state == DONE) & ~self.is_pruned & ~np.isnan(self.values).any(axis=1)
        return scored

    def means(self, chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
        """A row for each group: the means of its chosen points, or NaN if it has none."""
        counts = np.bincount(self.group, chosen)
        with np.errstate(invalid="ignore"):
            return np.column_stack([np.bincount(self.group, np.where(chosen, v, 0)) / counts for v in self.values.T])


def read_scores(batch: StoredBatch, indices: Indices) -> Scores:
    """Nothing is unpickled. Raises InputError if the batch has no objective."""
    if not (objectives := batch.spec().options.objectives):
        raise InputError(
            f"{batch.header.name} does not say what makes a point good. Submit it again with minimize= or maximize= "
            "(--minimize COLUMN); its finished points stay."
        )
    wanted = Wanted(frozenset(["result", *(each.column for each in batch.spec().options.objectives)]))
    parts = outcomes(batch, lambda start, end: indices[start:end], 0, len(indices), "safe", wanted)
    return scores_in(rows_of_table(part.chunk() for part in parts), objectives, batch.header.name)


def scores_in(parts: Iterable[Rows], objectives: list[Objective], batch_name: str) -> Scores:
    """Of rows that have been read, in at least one part."""
    indices, states, pruned, values, groups = [], [], [], [], []
    places: dict[Hashable, int] = {}
    columns: dict[str, None] = {}
    lacking = [each.column for each in objectives]
    for rows in parts:
        indices.append(index := rows["_index"].flat().data)
        if (index[1:] == index[:-1]).any():
            raise InputError(
                f"Points of {batch_name} give several rows, so none has a single score. Return one "
                "dict from each, and give its steps to sweepery.report()."
            )
        whole = rows.whole()
        own = [_numbers(rows, each.column, alone=len(objectives) == 1) for each in objectives]
        results = (name for name, role in rows.roles.items() if role is Role.RESULT)
        columns |= dict.fromkeys(name for name in results if not rows[name].absent()[whole].all())
        present = {each.column for each, c in zip(objectives, own, strict=True) if not c.missing[whole].all()}
        lacking = [name for name in lacking if name not in present]
        states.append(np.array(rows["_state"].each(STATES.index), np.uint8))
        pruned.append(rows.done() & ~whole)
        values.append(np.column_stack([np.where(each.missing, np.nan, each.data) for each in own]))
        groups.append(_groups(rows, places) if REPEAT in rows.columns else np.zeros(0, np.int64))
    index = np.concatenate(indices)
    group = np.concatenate(groups) if places else np.arange(len(index))
    state, is_pruned = np.concatenate(states), np.concatenate(pruned)
    return Scores(objectives, index, state, is_pruned, np.concatenate(values), group, list(columns), lacking)


def _numbers(rows: Rows, name: str, *, alone: bool) -> Column:
    """A result comes before a parameter of its name. A bare number is the value of an objective that is `alone`."""
    if rows.roles.get(name) is Role.PARAMETER and result_name(name, [name]) in rows.columns:
        name = result_name(name, [name])
    found = floats((with_nested(rows, [name]) if "." in name else rows)[name].plain().unwrapped)
    if alone and rows.roles.get("result") is Role.RESULT:
        bare = floats(rows["result"].plain().unwrapped)
        return Column(np.where(found.missing, bare.data, found.data), found.missing & bare.missing)
    return found


def _groups(rows: Rows, places: dict[Hashable, int]) -> Indices:
    """`places` has the number of each combination of parameters that has been seen."""
    columns = [rows[name].plain() for name, role in rows.roles.items() if role is Role.PARAMETER and name != REPEAT]
    keys = [column.each(lambda cell: cells.identity(cell, typed=True)) for column in columns]
    combinations = zip(*keys, strict=True) if keys else [()] * rows.length
    return np.array([places.setdefault(each, len(places)) for each in combinations], np.int64)

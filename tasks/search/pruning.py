"""Asking an Optuna pruner about a running point. Its study is a bounded sample of the batch, so the cost is too."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import msgpack
import optuna
from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.search.study import make_study

MOST_RIVALS = 1000
_ASHA_FACTOR = 3
_STEPS_A_DOUBLING = 128


class Record(NamedTuple):
    """What the ledger keeps of a point for pruners."""

    cohort: str  # only points of one cohort are compared
    state: int  # a TrialState
    value: float | None
    steps: dict[Any, float]  # the objective at the steps at which the pruner was asked
    notes: dict[str, Any]  # the pruner's own, such as the rungs that the point has reached

    @staticmethod
    def decode(data: bytes) -> "Record":
        return Record(*msgpack.unpackb(data, strict_map_key=False))

    def frozen(self, index: int) -> FrozenTrial:
        """It shares `steps` and `notes` with this record."""
        return FrozenTrial(
            *(index, TrialState(self.state), self.value, None, None),
            params={},
            distributions={},
            user_attrs={},
            system_attrs=self.notes,
            intermediate_values=self.steps,
            trial_id=index,
        )


class _Rivals(optuna.storages.InMemoryStorage):
    """Optuna's own storage can neither drop a trial nor replace a finished one."""

    def __init__(self) -> None:
        super().__init__()
        self.trials: dict[int, FrozenTrial] = {}
        self.own_notes: dict[str, object] = {}

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self.trials.values() if states is None or trial.state in states]

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        return optuna.storages.BaseStorage.get_best_trial(self, study_id)

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self.own_notes[key] = value


def bucket(step: float) -> tuple[int, int]:
    """The pruner is asked once in a bucket: at each whole step up to 256, and then ever more rarely."""
    mantissa, exponent = math.frexp(step)
    return exponent, int(mantissa * 2 * _STEPS_A_DOUBLING)


class Judge:
    """Judges one point at a time. `pruner` is `asha`, `median` or an Optuna pruner."""

    def __init__(self, objective: Objective, pruner: str | BasePruner) -> None:
        self._pruner = optuna.pruners.MedianPruner() if pruner == "median" else pruner
        self._storage = _Rivals()
        self._study = make_study([objective], storage=self._storage)
        self._cohorts: dict[str, dict[int, FrozenTrial]] = defaultdict(dict)
        self._index = -1
        self._own = Record("", TrialState.RUNNING, None, {}, {})

    def hear(self, records: Mapping[int, bytes | None]) -> None:
        """Take in other points' records, by index. None is for a point that has started over."""
        for index, data in records.items():
            record = Record.decode(data) if data else None
            for rivals in [self._cohorts[record.cohort]] if record else self._cohorts.values():
                rivals.pop(index, None)
                if record and index != self._index:
                    rivals[index] = record.frozen(index)
                if len(rivals) > MOST_RIVALS:
                    del rivals[next(iter(rivals))]

    def forget_rivals(self) -> None:
        for rivals in self._cohorts.values():
            rivals.clear()

    def begin(self, index: int, cohort: str, first_step: float, stored: bytes | None) -> None:
        """Turn to this point. `stored` is its record from an earlier attempt, which counts up to `first_step`."""
        earlier = Record.decode(stored) if stored else None
        steps, notes = {}, {}
        if earlier and earlier.cohort == cohort:
            steps = {step: value for step, value in earlier.steps.items() if step < first_step}
            notes = earlier.notes if steps else {}
        self._index, self._own = index, Record(cohort, TrialState.RUNNING, None, steps, notes)
        self._storage.trials, self._storage.own_notes = self._cohorts[cohort], notes
        self._storage.trials.pop(index, None)

    @property
    def note_count(self) -> int:
        return len(self._own.notes)

    def gives_up(self, step: float, value: float) -> bool:
        self._own.steps[step] = float(value)
        pruner = self._pruner
        if isinstance(pruner, str):
            # Rungs are multiples of the first step, so that it makes no difference what a step counts.
            unit = min((each for each in self._own.steps if each > 0), default=1)
            pruner = optuna.pruners.SuccessiveHalvingPruner(unit, _ASHA_FACTOR)
        return bool(pruner.prune(self._study, self._own.frozen(self._index)))

    def record(self) -> bytes:
        data: bytes = msgpack.packb(self._own)
        return data

    def end(self, *, is_pruned: bool, value: float | None) -> bytes:
        """The point's last record. `value` is None if it failed."""
        if value is None or math.isnan(value):
            self._own = self._own._replace(state=TrialState.PRUNED if is_pruned else TrialState.FAIL)
        else:
            self._own = self._own._replace(state=TrialState.PRUNED if is_pruned else TrialState.COMPLETE, value=value)
        index, self._index = self._index, -1
        self.hear({index: (data := self.record())})
        return data

"""The ways to choose a search's next trial: Optuna's samplers, and generators of the gest-api standard."""

import copy
import itertools
import json
import math
import numbers
import random
import warnings
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from sweepery.tasks.base.objectives import Objective
from sweepery.tasks.errors import InputError
from sweepery.tasks.search.study import Trial, make_study
from sweepery.tasks.spaces.columns import listed
from sweepery.tasks.spaces.searching import Dimension, Search, is_generator
from sweepery.tasks.stand_ins import preview

Place = tuple[float, ...]  # a trial's searched values, in the order of the dimensions; a choice goes by its position

_SAMPLER_TRIES, _GENERATOR_TRIES = 4, 100  # before a method that repeats itself is given a random point


class Choice(NamedTuple):
    place: Place
    state: str | None = None  # JSON that a later proposer's sampler needs of this trial


class Method(Protocol):
    def add(self, place: Place, state: str | None = None) -> None:
        """Tell it of a trial that it did not choose in this process. That is open until `tell`."""

    def tell(self, place: Place, trial: Trial) -> None:
        """An open trial has settled."""

    def choose(self, taken: Container[Place]) -> Choice | None:
        """A place that is not taken, and is open from now on. None if it first needs results, or has ended."""


class Axes:
    """A search's dimensions, between values and places."""

    def __init__(self, dimensions: Mapping[str, Dimension], seed: int) -> None:
        self.dimensions = dimensions
        self.count = math.prod(each.count for each in dimensions.values())
        self._random = random.Random(seed)
        self._positions = {
            name: {key: at for at, key in enumerate(listed(name, list(each.choices)).keys)}
            for name, each in dimensions.items()
            if each.choices
        }

    def values(self, place: Place) -> dict[str, Any]:
        pairs = zip(self.dimensions.items(), place, strict=True)
        return {name: each.choices[int(at)] if each.choices else at for (name, each), at in pairs}

    def coordinate(self, name: str, value: Any, key: Hashable) -> float | None:
        """None if the dimension has no such value."""
        each = self.dimensions[name]
        if each.choices:
            return self._positions[name].get(key)  # type: ignore[call-overload,no-any-return]
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return None
        number = int(value) if isinstance(value, numbers.Integral) else float(value)  # a float would round a large one
        if not each.low <= number <= each.high:
            return None
        if each.kind == "integer":
            return int(number) if number % 1 == 0 else None
        return float(number)

    def at_random(self, taken: Container[Place]) -> Place | None:
        dimensions = self.dimensions.values()
        for _ in range(1000):
            if (place := tuple(map(self._draw, dimensions))) not in taken:
                return place
        if self.count == math.inf:
            return None
        every = itertools.product(*(range(int(each.low), int(each.low + each.count)) for each in dimensions))
        return next((place for place in every if place not in taken), None)

    def _draw(self, each: Dimension) -> float:
        if each.kind == "uniform":
            return self._random.uniform(each.low, each.high)
        if each.kind == "loguniform":
            return min(each.high, each.low * (each.high / each.low) ** self._random.random())
        return int(each.low) + self._random.randrange(int(each.count))


def method_for(search: Search, axes: Axes, objectives: Sequence[Objective], seed: int, *, is_resumed: bool) -> Method:
    if is_generator(search.method):
        return _Generator(copy.deepcopy(search.method), axes, objectives)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        if isinstance(search.method, str):
            return _Sampler(_named(search.method, seed), axes, objectives)
        sampler = copy.deepcopy(search.method)
        if is_resumed:  # or it would draw its first trials again
            sampler.reseed_rng()
        return _Sampler(sampler, axes, objectives)


def _named(name: str, seed: int) -> optuna.samplers.BaseSampler:
    if name == "cmaes":
        return optuna.samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False, consider_pruned_trials=True)
    if name == "gp":
        return optuna.samplers.GPSampler(seed=seed)
    if name == "nsga2":
        return optuna.samplers.NSGAIISampler(seed=seed)
    return optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)


def distribution_of(each: Dimension) -> BaseDistribution:
    """Optuna takes only scalars as choices, and 1 for True, so it gets any others as text."""
    if each.kind == "integer":
        return IntDistribution(int(each.low), int(each.high))
    if not each.choices:
        return FloatDistribution(each.low, each.high, log=each.kind == "loguniform")
    are_plain = all(type(value) in (int, float, str, bool, type(None)) and value == value for value in each.choices)
    if are_plain and len(set(each.choices)) == len(each.choices):
        return CategoricalDistribution(each.choices)
    return CategoricalDistribution([f"{at}: {preview(value)}" for at, value in enumerate(each.choices)])


class _Sampler:
    def __init__(self, sampler: optuna.samplers.BaseSampler, axes: Axes, objectives: Sequence[Objective]) -> None:
        self._axes = axes
        self._distributions = {name: distribution_of(each) for name, each in axes.dimensions.items()}
        self._storage = optuna.storages.InMemoryStorage()  # its one study's trials have their numbers as ids
        self._study = make_study(objectives, sampler=sampler, storage=self._storage)
        self._study.stop = lambda: None  # type: ignore[method-assign]  # some samplers call it, which raises here
        self._open: dict[Place, int] = {}
        self._count = 0

    def add(self, place: Place, state: str | None = None) -> None:
        pairs = zip(self._distributions.items(), place, strict=True)
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params={name: each.to_external_repr(at) for (name, each), at in pairs},
            distributions=self._distributions,
            system_attrs=json.loads(state or "{}"),
        )
        self._study.add_trial(trial)
        self._open[place], self._count = self._count, self._count + 1

    def tell(self, place: Place, trial: Trial) -> None:
        number = self._open.pop(place)
        for step, value in trial.steps.items():
            self._storage.set_trial_intermediate_value(number, step, value)
        self._study.tell(number, trial.values, trial.state)

    def choose(self, taken: Container[Place]) -> Choice | None:
        for _ in range(_SAMPLER_TRIES):
            trial = self._study.ask(self._distributions)
            self._count, params = trial.number + 1, trial.params
            place = tuple(
                (float if isinstance(each, FloatDistribution) else int)(each.to_internal_repr(params[name]))
                for name, each in self._distributions.items()
            )
            if place not in taken:
                self._open[place] = trial.number
                state = self._storage.get_trial(trial.number).system_attrs
                # What TPE notes there only repeats the parameters.
                state = {name: value for name, value in state.items() if not name.startswith("tpe:")}
                return Choice(place, json.dumps(state) if state else None)
            self._study.tell(trial, state=TrialState.FAIL)
        return _any_other(self, self._axes, taken)


class _Generator:
    def __init__(self, generator: Any, axes: Axes, objectives: Sequence[Objective]) -> None:
        self._generator, self._axes = generator, axes
        self._columns = [each.column for each in objectives]
        self._open: dict[Place, list[dict[str, Any]]] = {}  # each suggestion that awaits the result
        self._results: dict[Place, dict[str, float]] = {}

    def add(self, place: Place, state: str | None = None) -> None:
        self._open[place] = [self._axes.values(place)]

    def tell(self, place: Place, trial: Trial) -> None:
        values = trial.values or [math.nan] * len(self._columns)
        result = self._results[place] = dict(zip(self._columns, values, strict=True))
        self._generator.ingest([each | result for each in self._open.pop(place)])

    def choose(self, taken: Container[Place]) -> Choice | None:
        # One that starts afresh in a later proposer may first suggest all its earlier points.
        for _ in range(len(self._results) + len(self._open) + _GENERATOR_TRIES):
            try:
                suggested = self._generator.suggest(1)
            except ValueError:  # the standard's way to say that it has no point now
                if not self._open:
                    raise
                return None
            if not suggested:
                return None
            place = self._place(point := dict(suggested[0]))
            if place not in taken:
                self._open[place] = [point]
                return Choice(place)
            if "_id" in point and place in self._results:
                self._generator.ingest([point | self._results[place]])
            elif "_id" in point and place in self._open:
                self._open[place].append(point)
        return _any_other(self, self._axes, taken)

    def _place(self, point: Mapping[str, Any]) -> Place:
        place = []
        for name, each in self._axes.dimensions.items():
            if name not in point:
                raise InputError(f"its method suggested {preview(point)}, which lacks {name}")
            if (at := self._axes.coordinate(name, point[name], listed(name, [point[name]]).keys[0])) is None:
                raise InputError(f"its method suggested {name}={preview(point[name])}, which is not in {each}")
            place.append(at)
        return tuple(place)


def _any_other(method: Method, axes: Axes, taken: Container[Place]) -> Choice | None:
    if (place := axes.at_random(taken)) is None:
        return None
    method.add(place)
    return Choice(place)

"""A proposer's trials: one search as it goes on, and the points that are about to be appended for it."""

import copy
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from optuna.trial import TrialState

from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import searches
from sweepery.tasks.batches.reading import Indices
from sweepery.tasks.batches.searches import StoredSearch
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.stored_point import StoredPoint
from sweepery.tasks.code import pickling
from sweepery.tasks.code.identity import digest
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import InputError, ServerError, SweeperyError
from sweepery.tasks.layout import Layout, Segment
from sweepery.tasks.layout.pieces import cell_key
from sweepery.tasks.ledger.sizes import PointSize
from sweepery.tasks.search.methods import Axes, Place, method_for
from sweepery.tasks.search.study import Trial
from sweepery.tasks.spaces import REPEAT, Space, complete
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.columns import listed
from sweepery.tasks.stand_ins import describe_params
from sweepery.tasks.submitting import configs
from sweepery.tasks.submitting.searching import Package
from sweepery.tasks.submitting.sizing import Sizing, resize, sized

_HOPELESS = 10  # trials without a result, and none with one


class Draft:
    """A batch's segments, with those that are not committed yet. Adding one costs the same in a batch of any size."""

    def __init__(self, batch: StoredBatch) -> None:
        self.batch = batch
        self.seen = batch.header.layout
        self._backfill = batch.ledger.batches.data(batch.id, "backfill")
        self._all = [(start, Segment.decode(data)) for start, data in batch.ledger.batches.segments(batch.id)]
        self.earlier = self._layout(self._all)
        self._total = self.earlier.total
        self._first = self._layout(self._all[:1])  # which decides the order of names, and what counts in seeds
        self._encoder = Encoder(batch.store, pickling.dumps_argument)
        self._sizes: list[tuple[int, PointSize]] = []
        self.segments: list[Segment] = []
        self.states: dict[int, str] = {}  # what samplers keep of trials, by first index
        self.is_changed = False
        self.is_outdated = False  # once it is committed, the proposer must start afresh

    @property
    def size(self) -> int:
        return sum(each.size for each in self.segments)

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        """Of each point that the batch had at first."""
        return [self.earlier.cells(index) for index in range(self.earlier.total)]

    def _layout(self, segments: list[tuple[int, Segment]]) -> Layout:
        return Layout(segments, self._backfill, self.batch.store)

    def reader(self, indices: Indices) -> StoredBatch:
        """The batch, with a layout of only these points."""
        held = {bisect_right(self._all, index, key=lambda pair: pair[0]) - 1 for index in indices.tolist()}
        reader = copy.copy(self.batch)
        reader.use_layout(self._layout([self._all[at] for at in held]))
        return reader

    def space(self, params: Mapping[str, Any], repeat: int | None = None) -> Space:
        """One point, with the keys that the batch gives its values."""
        space = Space(params, [Box(Factor({name: listed(name, [value])}) for name, value in params.items())])
        return configs.keyed(complete(space, {}, repeat), self.earlier.backfill, self.earlier.objects)

    def add(self, space: Space, package: Package, *, is_new: bool) -> list[int]:
        """The indices of the space's points. Those that the batch lacks are appended."""
        known = self._first if is_new else self._layout(self._all)
        added, view = known.extend(space, self._encoder, self.batch.store)
        indices = [view.index(position) for position in range(view.size)]
        indices = [index if index < known.total else index - known.total + self._total for index in indices]
        placed, total = [], self._total
        for segment in added:
            placed.append((total, segment))
            total += segment.size
        if self.batch.header.varied and added:
            options = replace(self.batch.spec().options, rules=package.rules)
            self._sizes += list(sized(options, self._layout(placed), [np.arange(self._total, total)]))
        self._all += placed
        if not self._total:
            self._first = self._layout(self._all[:1])
        self.segments += added
        self._total, self.is_changed = total, True
        return indices

    def sizing(self) -> Sizing:
        return resize(self.batch.ledger, self.batch.header, self._total, self._sizes) if self._sizes else Sizing()

    def committed(self, layout: str) -> None:
        self.seen, self.segments, self.states, self._sizes, self.is_changed = layout, [], {}, [], False


class Pursuit:
    """One search, as its proposer follows it."""

    def __init__(self, stored: StoredSearch, package: Package, draft: Draft, unusable: Collection[int]) -> None:
        """`unusable` are the batch's points that are cancelled, or have results of code that does not stand."""
        self.stored, self._package, self._draft, self._unusable = stored, package, draft, unusable
        self._others = package.others[stored.position]
        search, objectives = package.search, draft.batch.spec().options.objectives
        seed = int.from_bytes(digest((search.seed, stored.key, len(stored.trials)))[:4])
        self._axes = Axes(search.dimensions, seed)
        self._method = method_for(search, self._axes, objectives, seed, is_resumed=bool(stored.trials))
        self.open: dict[Place, list[int]] = {}  # the points that the method awaits
        self.failure: str | None = None  # why it has stopped early
        self._taken: set[Place] = set()
        self._informing: dict[Place, int] = {}  # points of the batch that are no trials, each with its first index
        self._failed: list[int] = []
        self._has_result = False
        self._short: list[list[int]] = []  # trials that lack repeats
        self._recall()

    def _recall(self) -> None:
        """Tell the method of the batch's points that have this search's other parameters, and lie in its space."""
        draft, trials = self._draft, {trial[0]: trial for trial in self.stored.trials}
        own = {index for trial in trials.values() for index in trial}
        box = draft.space(self._others).boxes[0]
        keys = {name: box.column(name)[0].keys[0] for name in self._others}
        groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for index, cells in enumerate(draft.cells):
            if index in own or all(name in cells and cell_key(cells[name]) == key for name, key in keys.items()):
                groups[tuple(cell_key(cells[name]) for name in sorted(cells))].append(index)
        for indices in sorted(groups.values(), key=lambda each: each[0] not in own):
            cells = draft.cells[indices[0]]
            found = [self._axes.coordinate(name, cells[name], cell_key(cells[name])) for name in self._axes.dimensions]
            place = tuple(at for at in found if at is not None)
            if len(place) < len(found) or place in self.open:
                continue
            if not own.isdisjoint(indices):
                self._taken.add(place)
            elif place not in self._informing:
                self._informing[place] = indices[0]
            if usable := [index for index in indices if index in own or index not in self._unusable]:
                self.open[place] = usable
        for place, indices in sorted(self.open.items(), key=lambda pair: pair[1]):
            self._method.add(
                place, draft.batch.value(searches.state_name(indices[0]), None) if indices[0] in own else None
            )
        self._known = set(self.open)
        self._short = [trial for trial in self.stored.trials[: self.stored.n] if len(trial) < self.stored.repeat]

    def has_ended(self) -> bool:
        return bool(self.failure) or not self.stored.lacking

    def tell(self, place: Place, trial: Trial) -> None:
        del self.open[place]
        if trial.state is not TrialState.FAIL:
            self._has_result |= place in self._taken
        elif place in self._taken and trial.index not in self._unusable:
            self._failed.append(trial.index)
        try:
            self._method.tell(place, trial)
        except Exception as error:
            self._fail(error)

    def propose(self) -> bool:
        """Add a trial to the draft. False if there is none now."""
        try:
            return self._add_repeats() if self._short else self._propose()
        except ServerError:
            raise
        except Exception as error:
            self._fail(error)
            return False

    def _fail(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, SweeperyError) else f"{type(error).__name__}: {error}"
        self.failure = f"{self.stored.title} has stopped: {cause.rstrip('.')}."

    def _add_repeats(self) -> bool:
        for trial in self._short:
            params = self._draft.earlier.params(trial[0], safe=False)
            trial[:] = self._draft.add(self._draft.space(params, self.stored.repeat), self._package, is_new=False)
        self._short, self._draft.is_outdated = [], True
        return True

    def _propose(self) -> bool:
        if len(self._failed) >= _HOPELESS and not self._has_result:
            if self.open:  # those that take longer may yet succeed
                return False
            raise InputError(self._why_hopeless())
        if len(self._taken) >= self._axes.count:
            self.stored.is_exhausted = self._draft.is_changed = True
            return False
        # The batch's other points become trials only when no new ones are left.
        if len(self._known) >= self._axes.count:
            self._add(next(place for place in self._informing if place not in self._taken))
            return True
        if not (choice := self._method.choose(self._known)):
            if self.open:
                return False
            self.stored.is_exhausted = self._draft.is_changed = True
            return False
        indices = self.open[choice.place] = self._add(choice.place)
        self._known.add(choice.place)
        if choice.state:
            self._draft.states[indices[0]] = choice.state
        return True

    def _add(self, place: Place) -> list[int]:
        package, draft = self._package, self._draft
        params = self._others | self._axes.values(place)
        for name, reads, compute in package.search.derivations:
            (params[name],) = compute(iter([{each: params[each] for each in reads}]))
        ordered = {name: params[name] for name in package.names if name != REPEAT}
        space = draft.space(ordered, self.stored.repeat if package.is_repeated else None)
        indices = draft.add(space, package, is_new=place not in self._informing)
        self.stored.trials.append(indices)
        self._taken.add(place)
        if any(index in self._unusable for index in indices):
            self.stored.is_unchecked = draft.is_outdated = True
        return indices

    def _why_hopeless(self) -> str:
        batch, index = self._draft.batch, self._failed[0]
        point = StoredPoint(batch, index)
        if point.state == "failed":
            cause = f"failed with {point.error}"
        else:
            names = " and ".join(repr(each.column) for each in batch.spec().options.objectives)
            cause = f"gave no number for {names}"
        params = describe_params(batch.layout().params(index, safe=True))
        return f"none of its {plural(len(self._failed), 'trial')} has a result. The first, {params}, {cause}"

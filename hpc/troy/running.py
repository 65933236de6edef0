"""Running a workload's groups as batches, and bringing their outputs home."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweepery.hpc.troy.groups import Group, digest, group_units
from sweepery.hpc.troy.outputs import bring_home, check_writable
from sweepery.hpc.troy.provision import Provision, check_local_fit
from sweepery.hpc.troy.stages import Stages
from sweepery.hpc.troy.units import Measured, Unit
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.outcomes import STATES, State
from sweepery.tasks.base.units import format_bytes, plural
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.status import Status
from sweepery.tasks.client import progress
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.client.waiting import is_settled
from sweepery.tasks.client.watching import Watch
from sweepery.tasks.errors import CodeChangedError
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.submitting.submission import submit


@dataclass(frozen=True)
class Outcome:
    unit: Unit
    state: State
    batch: str = ""
    seconds: float | None = None
    memory_bytes: int | None = None
    result: Any = None  # or the error


class Run:
    """Runs a workload, wave by wave. Making one checks all that can be checked, and submits nothing."""

    def __init__(self, client: Client, groups: Sequence[Group], if_changed: str) -> None:
        self._client, self._groups, self._if_changed = client, groups, if_changed
        self._recipes: dict[Group, Recipe] = {}
        self._versions: dict[Group, str] = {}
        self._batches: dict[Group, OpenBatch] = {}
        for group in groups:
            for path in (path for unit in group.units for path, _ in unit.outputs):
                check_writable(Path(path))
        self._prepare(0)

    @property
    def waves(self) -> range:
        return range(max(group.wave for group in self._groups) + 1)

    def _prepare(self, wave: int) -> list[Group]:
        ready = []
        for group in (group for group in self._groups if group.wave == wave):
            if all(each in self._recipes and (each.wave == wave or self._is_done(each)) for each in group.earlier):
                ready.append(group)
                if group not in self._recipes:
                    self._recipes[group] = self._recipe(group)
        self._refuse_changed_code(ready)
        return ready

    def _recipe(self, group: Group) -> Recipe:
        # What ran after other code than today's is not reused: it belongs to a batch of another name.
        before = sorted(self._versions[each] for each in group.earlier)
        name = f"{group.stem}-{digest(before)[:4]}" if before else group.stem
        model = group.units[0]
        options = Options(
            name=name,
            if_changed=self._if_changed,
            cores=model.cores,
            memory=model.memory_bytes,
            stack=1 if model.concurrent else None,  # units in one stack would run one after another
        )
        recipe = Recipe(group.command(), options)
        self._versions[group] = f"{name} {recipe.fingerprint().digest}"
        return recipe

    def _refuse_changed_code(self, groups: Sequence[Group]) -> None:
        """Refuse changed code now. Submitting would refuse it too, but only after the earlier groups had gone in."""
        headers = {self._client.full_name(header): header for header in self._client.headers()}
        for group in groups if self._if_changed == "error" else ():
            name, code = self._versions[group].split()
            if (header := headers.get(name)) and header.done and header.code != code:
                raise CodeChangedError(
                    f"The program or the files of {name} have changed since {plural(header.done, 'unit')} finished. "
                    "Add --if-changed rerun to run those again, or --if-changed keep to let them stand."
                )

    def _is_done(self, group: Group) -> bool:
        return group in self._batches and self._batches[group].counts()["done"] == len(group.units)

    def submit(self, wave: int) -> list[OpenBatch]:
        """Submit a wave's groups, except those that wait for one that has failed."""
        groups = self._prepare(wave)
        for group in groups:
            recipe = self._recipes[group]
            options = replace(recipe.options, after=[self._batches[each] for each in group.earlier])
            outdated = self._is_outdated(group)
            batch = self._batches[group] = submit(self._client, replace(recipe, options=options), [group.points])
            if outdated:
                count = changes.reopen(batch.stored, batch.parts(), afresh=True)
                say(f"{batch.name}: {plural(count, 'unit')} to compute again, since what they follow runs again.")
        return [self._batches[group] for group in groups]

    def _is_outdated(self, group: Group) -> bool:
        """Whether it has results from before those of the groups that it follows. It may have read theirs."""
        own = self._client.ledger.find(self._client.owner, self._versions[group].split()[0])
        if not own or not own.done:
            return False
        ends = (self._batches[each].stored.refresh().settled for each in group.earlier)
        return any(end is None or end > (own.started or own.created) for end in ends)

    def wait(self, batches: Sequence[OpenBatch], slots: int | None, check: Callable[[Status], None]) -> None:
        """With `slots`, one local worker serves them all. `check` raises if no worker will ever come."""
        with contextlib.ExitStack() as stack:
            display = stack.enter_context(contextlib.closing(progress.display()))
            local = None
            for batch in batches:
                with Watch(self._client, batch.stored, 0, None) as watch:
                    for _ in watch:
                        header = batch.stored.refresh()
                        if header.settled and (header.is_collated or not slots):
                            break
                        if slots and not local:
                            assert self._client.supply
                            headers = [each.stored.refresh() for each in batches]
                            local = stack.enter_context(self._client.supply.local(self._client.ledger, slots, headers))
                        watch.local = local
                        display.show(header.counts(), watch.status)
                        check(watch.status)

    def stage_out(self, wave: int) -> None:
        """Copy out a wave's outputs. Units of one component may fill one folder, even from different waves."""
        sources: dict[tuple[str, str], list[Path]] = defaultdict(list)
        components = {group.units[0].component for group in self._batches if group.wave == wave}
        for group, batch in self._batches.items():
            if group.units[0].component in components and group.units[0].outputs:
                for unit, point in zip(group.units, batch, strict=True):
                    for path, name in unit.outputs if point.state == "done" else ():
                        sources[unit.component, path].append(point.dir / name)
        for (component, path), own in sources.items():
            bring_home(self._client.ledger.endpoint.home, component, own, Path(path))

    def folders(self) -> dict[str, Path]:
        """Each unit's folder, by its id. Those of a component are in the order of their cardinals."""
        pairs = [pair for group, batch in self._batches.items() for pair in zip(group.units, batch, strict=True)]
        return {unit.id: point.dir for unit, point in sorted(pairs, key=lambda p: (p[0].component, p[0].cardinal))}

    def outcomes(self) -> Iterator[Outcome]:
        for group in self._groups:
            if group in self._batches:
                yield from _outcomes(group, self._batches[group])
            else:
                yield from (Outcome(unit, "cancelled") for unit in group.units)


def run(client: Client, stages: Stages, slots: int | None, profile: str | None, if_changed: str) -> Run:
    """Run until every unit has settled: on `slots` here, or with None on the overlay, whose pilots end with it."""
    made = Run(client, group_units(stages), if_changed)
    with contextlib.ExitStack() as stack:
        provision = None
        if slots is None:
            provision = stack.enter_context(contextlib.closing(Provision(client, stages, profile)))
        elif slots:
            check_local_fit(stages.units, slots)
        if slots != 0:
            _note_crowding(stages.units, slots or sum(pilot.size for pilot in stages.overlay))
        for wave in made.waves:
            batches = made.submit(wave)
            if provision and not all(is_settled(batch.counts()) for batch in batches):
                provision.start(max(batch.stored.header.shape["memory"] for batch in batches))
            made.wait(batches, slots, provision.check if provision else lambda status: None)
            made.stage_out(wave)
    return made


def _note_crowding(units: Sequence[Unit], cores: int) -> None:
    wanted: Counter[str] = Counter()
    for unit in units:
        if unit.concurrent:
            wanted[unit.component] += unit.cores
    for component, count in wanted.items():
        if count > cores:
            say(f"{component} is concurrent and could use {count:,} cores. With {cores:,}, its units take turns.")


def _outcomes(group: Group, batch: OpenBatch) -> Iterator[Outcome]:
    units, name = iter(group.units), batch.name
    for chunk in batch.source("brief")():
        for row, state in enumerate(chunk.state.tolist()):
            seconds, memory = float(chunk.seconds[row]), int(chunk.memory[row])
            yield Outcome(
                next(units),
                STATES[state],
                name,
                seconds if seconds >= 0 else None,
                memory if memory > 0 else None,
                chunk.errors.get(row, chunk.values[row]),
            )


def measured(client: Client, groups: Sequence[Group]) -> dict[str, Measured]:
    """What each unit cost when this same description last ran, if it has."""
    headers = sorted((each for each in client.headers() if each.owner == client.owner), key=lambda each: each.created)
    latest = {stem: header for header in headers for stem in (header.name, header.name.rpartition("-")[0])}
    return {
        outcome.unit.id: {
            "measured_seconds": round(outcome.seconds, 3),
            "measured_memory": format_bytes(outcome.memory_bytes) if outcome.memory_bytes else None,
        }
        for group in groups
        if (header := latest.get(group.stem)) and header.total == len(group.units)
        for outcome in _outcomes(group, client.open(header))
        if outcome.state == "done" and outcome.seconds is not None
    }

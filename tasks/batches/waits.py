"""What a stage's point waits for, followed back to the point that holds it up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweepery.tasks.base.outcomes import State
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import stages
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.stand_ins import describe_params

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

_TELLING: tuple[State, ...] = ("failed", "cancelled", "running", "pending")  # which source is named, if several lack


@dataclass(frozen=True)
class Step:
    """One of the sources that a point lacks."""

    argument: str
    batch: StoredBatch
    index: int
    state: State
    count: int  # how many it lacks in that batch

    @property
    def params(self) -> str:
        return describe_params(self.batch.layout().previews(self.index))


def chain(stage: StoredBatch, index: int) -> list[Step]:
    """A source that the point lacks, then one that this lacks, and so on. Empty if all its sources are done."""
    steps: list[Step] = []
    while awaited := _awaited(stage, index):
        stage, index = (step := min(awaited, key=lambda each: _TELLING.index(each.state))).batch, step.index
        steps.append(step)
    return steps


def _awaited(stage: StoredBatch, index: int) -> list[Step]:
    found = []
    for each in stages.waits_for(stage, index):
        does_without = each.link.wiring.groups and stage.header.despite_failure
        wanted = _TELLING[2:] if does_without else _TELLING
        if state := next((state for state in wanted if state in each.states), None):
            source, count = int(each.indices[each.states.index(state)]), sum(map(each.states.count, wanted))
            found.append(Step(each.link.reference["name"], each.link.upstream, source, state, count))
    return found


def describe(stage: StoredBatch, index: int, steps: Sequence[Step]) -> str:
    """Such as `point 0 (nx=8) waits for point 2 of mesh (nx=8), which is running`."""
    last = steps[-1].state
    verb = "draws on" if last in ("failed", "cancelled") else "waits for"
    parts = [
        (
            f"{verb} {plural(step.count, 'point')} of {step.batch.header.name}, such as "
            if step.count > 1
            else f"{verb} "
        )
        + _point(step.index, f" of {step.batch.header.name}" if step.count == 1 else "", step.params)
        for step in steps
    ]
    own = _point(index, "", describe_params(stage.layout().previews(index)))
    return f"{own} {', which '.join(parts)}, which {'failed' if last == 'failed' else f'is {last}'}"


def _point(index: int, whose: str, params: str) -> str:
    return f"point {index}{whose}" + (f" ({params})" if params else "")


def stranded_note(batch: StoredBatch, parts: "Iterable[Indices]") -> str | None:
    """What to tell a user, if some of these points are stranded. It names the point that is to be retried."""
    if not (batch.header.references and batch.header.cancelled):
        return None
    from sweepery.tasks.batches.reading import having

    found = [stranded for part in parts if len(stranded := having(batch, part, "stranded"))]
    if not found or not (steps := chain(batch, index := int(found[0][0]))):
        return None
    count = sum(map(len, found))
    others = f" {plural(count - 1, 'other point')} went the same way, as the column _error shows." if count > 1 else ""
    return f"{describe(batch, index, steps)}. So it is cancelled, and runs once that is retried and done.{others}"


def first_blocked(stage: StoredBatch, count: int) -> list[int]:
    """The first few points that wait for their sources."""
    header, found = stage.header, list[int]()
    for number in range(-(-header.total // PAGE)):
        if header.stopped or len(found) >= min(count, header.blocked):
            break
        page = stage.ledger.points.page(
            stage.id, number, last=min(PAGE, header.total - number * PAGE) - 1, owners=False
        )
        found += (page.having("blocked").nonzero()[0][:count] + number * PAGE).tolist()
    return found[:count]

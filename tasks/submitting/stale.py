"""Which points of a batch a submission makes stale. Nothing is changed here.

Each part is read only when it is asked for, since a point may finish with the old code while others are reopened.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sweepery.tasks.base.messages import say
from sweepery.tasks.batches import observed
from sweepery.tasks.batches.earlier import overtaken
from sweepery.tasks.batches.runs import with_program
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import in_parts
from sweepery.tasks.layout import View
from sweepery.tasks.recipes.observed import USE_ISOLATE
from sweepery.tasks.submitting.planning import Plan
from sweepery.tasks.submitting.reuse import done_with

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

_OF_PARSERS = ("module", "package")  # kinds of observed inputs: the runner does not see what a program imports


def to_start_over(plan: Plan, batch: StoredBatch) -> "Iterator[Indices]":
    """The points that read a changed file, and those of the view whose code does not stand."""
    for readers in _readers_of_changed_files(plan):
        yield from readers
    if plan.request.options.if_changed == "rerun" and (found := overtaken(batch, plan.view)):
        yield from found.parts
    yield from _observed_as_stale(plan, batch)
    codes = _stale_codes(plan, batch)
    yield from done_with(batch, plan.view, codes - with_program(batch, codes, plan.request.recipe.program))


def to_parse_again(plan: Plan, batch: StoredBatch) -> "Iterator[Indices]":
    """The view's done points whose program's run stands, and whose parser does not."""
    if not (program := plan.request.recipe.program):
        return
    codes = with_program(batch, _stale_codes(plan, batch), program)
    is_rerun = plan.request.options.if_changed == "rerun"
    batch.refresh()
    changed = observed.changed_inputs(batch) if codes or is_rerun else []
    if is_rerun:
        yield from _in_view(plan, batch, {id for each in changed if each.kind in _OF_PARSERS for id in each.sets})
    elif files := [each.label for each in changed if each.kind not in _OF_PARSERS and not each.is_marked]:
        say(
            f"{plan.request.name}: warning: {', '.join(files[:3])} changed, and the points are only parsed again. If "
            f"the program reads that, `sweepery retry {plan.request.name} --where True` runs it again."
        )
    yield from done_with(batch, plan.view, codes)


def _stale_codes(plan: Plan, batch: StoredBatch) -> set[str]:
    return batch.done_by_code().keys() - {plan.request.code, *plan.kept}


def _in_view(plan: Plan, batch: StoredBatch, ids: set[str]) -> "Iterator[Indices]":
    """The view's points that these observations concern."""
    if ids:
        import numpy as np

        stale = observed.points_with(batch, ids)
        yield from (part[np.isin(part, stale)] for part in in_parts(plan.view))


def _observed_as_stale(plan: Plan, batch: StoredBatch) -> "Iterator[Indices]":
    """Points that saw another version of a marked file. With "rerun", also the view's points that saw another version
    of any input, and under `isolate` those that an earlier point may have spoilt."""
    options = plan.request.options
    if options.if_changed != "rerun" and not plan.marks:
        return
    batch.refresh()
    changed = observed.changed_inputs(batch)
    if ids := {id for each in changed if each.is_marked for id in each.sets}:
        yield observed.points_with(batch, ids)
    left_out = _OF_PARSERS if plan.request.recipe.program else ()
    ids = {id for each in changed if not each.is_marked and each.kind not in left_out for id in each.sets}
    if options.isolate:
        ids |= {each.id for each in observed.findings(batch) if USE_ISOLATE in each.text}
    if options.if_changed == "rerun":
        yield from _in_view(plan, batch, ids)


def _readers_of_changed_files(plan: Plan) -> "Iterator[Iterator[Indices]]":
    """A relative path concerns only the points that run in its folder."""
    by_folder: dict[str | None, list[str]] = {}
    for key in plan.changed_files:
        by_folder.setdefault(plan.placing.folder_of(key), []).append(plan.placing.locate(key)[0])
    for folder, paths in by_folder.items():
        if plan.request.fingerprint.files.isdisjoint(paths):
            yield plan.placing.within(folder, plan.before.using(paths))
        else:  # the code itself holds a changed file
            yield plan.placing.within(folder, in_parts(View.everything(plan.before.total)))

"""Telling the user what a submission did, and what to beware of."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.batches.edits import edited_dependencies
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.upstream import Sources, about_edit
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.code.fingerprint import changes as code_changes
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.recipes.size_rules import RESOURCES
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.submitting.applying import Applied
from sweepery.tasks.submitting.planning import Former, Plan

_RESOURCES: dict[str, Callable[[Any], str]] = {
    "cores": str,
    "ranks": str,
    "memory": format_bytes,
    "max_memory": format_bytes,
    "gpus": "{:g}".format,
    "time_limit": format_seconds,
    "soft_time_limit": format_seconds,
    "queue": str,
}


def report(plan: Plan, applied: Applied) -> None:
    request, header = plan.request, applied.batch.header
    name = request.name
    if header.expires and not request.options.expire_after:
        left = format_seconds(max(0, header.expires - request.client.ledger.now()))
        say(f"{name} will still be deleted in {left}; `sweepery set` or expire_after() changes that.")
    say(f"{name}: {_counts(plan, applied)}")
    if header.stopped:
        say(f"{name} is cancelled: {header.stopped}. To run it regardless, set after_failure='run'.")
    for warning in plan.arguments.warnings:
        say(f"{name}: warning: {warning}")
    for upstream in Sources(applied.batch, plan.view).batches:
        if edited := edited_dependencies(upstream):
            say(f"{name}: warning: {about_edit(upstream.header.name, edited)}")
    if request.old and plan.former:
        for note in _notes(plan, request.old.header, plan.former, applied.batch):
            say(f"{name}: {note}")


def _counts(plan: Plan, applied: Applied) -> str:
    """`a 2 x b 3 = 6 points, 2 new, 1 to retry`"""
    line = f"{plural(plan.points, 'point')}, {plan.new_points:,} new"
    shape = plan.shape
    if not shape.replace(",", "").isdigit():
        line = f"{shape} = {line}"
    if plan.request.promise:
        names = dict.fromkeys(
            each.upstream.header.name for each in plan.request.drawn if each.upstream.header.unproposed
        )
        line = f"a worker makes its points once all those of {' and '.join(names) or 'its sources'} are known"
    if applied.retried:
        line += f", {applied.retried:,} to retry"
    if applied.again:
        line += f", {applied.again:,} to compute again"
    if applied.parsed:
        line += f", {applied.parsed:,} to parse again"
    if plan.changed_files:
        line += f" (changed: {', '.join(plan.placing.shown(key) for key in plan.changed_files[:3])})"
    return line


def _notes(plan: Plan, was: Header, former: Former, batch: StoredBatch) -> Iterator[str]:
    """What the submission means for the points that the batch already had."""
    request = plan.request
    if was.code != request.code and not was.settled:
        differences = "; ".join(code_changes(former.code.parts, request.fingerprint.parts)[:3])
        yield f"its unfinished points now run the new code ({differences})."
    if count := _reranked(plan, was, batch):
        yield (
            f"warning: {plural(count, 'finished point')} ran with other ranks, and results stand when a size changes. "
            f"`sweepery retry {request.name} --where True` runs all again; ranks='{{n}}' gives each count its row."
        )
    if (resized := list(_resized(former.spec, batch.spec(), varied=batch.header.varied))) and (
        waiting := _others_waiting(plan, was, batch)
    ):
        yield (
            f"warning: {plural(waiting, 'unfinished point')} of earlier sweeps now {'has' if waiting == 1 else 'have'} "
            f"{', '.join(resized)}. All points of a batch have the same resources. To give these theirs back, submit "
            "their sweep again; to keep both sizes, give one sweep another --name."
        )
    if taken := plan.placing.taken:
        folders = ", ".join(os.path.relpath(folder, plan.placing.folder) for folder in list(taken)[:3])
        yield (
            f"warning: {sum(taken.values()):,} of these points were first submitted from {folders}. Finished ones keep "
            "the results that they got there, and the others now run here. For a table of each folder, use --name."
        )
    if plan.new_points and (stages := sorted((batch.header.feeds or {}).values())):
        yield f"for {', '.join(stages)} to draw on the new points too, submit {'those' if stages[1:] else 'it'} again."
    unmet = list(_new_demands(plan, was, former, batch))
    if unmet and (unchecked := min(was.done, batch.header.done)):
        yield (
            f"{plural(unchecked, 'finished point')} did not have {' or '.join(unmet)}. "
            f"`sweepery retry {request.name} --where True` runs all of them again."
        )
    yield from (f"warning: {warning}" for warning in twins(plan))


def twins(plan: Plan) -> Iterator[str]:
    """Warnings about new points that could be taken for old ones."""
    if not plan.added or not plan.before.total:
        return
    if retyped := plan.layout.retyped(since=plan.before.total):
        name, value = retyped
        yield (
            f"{name} now has both {value} and {value}.0, which are different points. "
            f"To count each once, submit under another name, with {name} all integers or all floats."
        )
    derived = list(plan.request.space.derived)
    if derived and plan.layout.has_near_twins(apart_from=derived, since=plan.before.total):
        yield (
            f"the formula of {' or '.join(derived)} gives other values than before, so these are new points. This "
            f"sweep's table has only them, and `sweepery results {plan.request.name}` has the old ones too. To keep "
            "them apart, use another name, or delete the batch."
        )


def _others_waiting(plan: Plan, was: Header, batch: StoredBatch) -> int:
    """How many points are pending or running that this submission did not ask for."""
    if was.settled:
        return 0
    asked = BatchView(batch, plan.view).counts()
    whole = batch.header.counts()
    return max(0, whole["pending"] + whole["running"] - asked["pending"] - asked["running"])


def _reranked(plan: Plan, was: Header, batch: StoredBatch) -> int:
    """How many of the points that were asked for are done, and now have other ranks than they had."""
    if not was.done:
        return 0
    if not (changed := plan.sizing.reranked):
        is_changed = not batch.header.varied and not was.varied and was.shape.get("ranks") != plan.request.options.ranks
        return min(was.done, BatchView(batch, plan.view).counts()["done"]) if is_changed else 0
    pages = {
        number: batch.ledger.points.page(batch.id, number).having("done") for number in {i // PAGE for i in changed}
    }
    return sum(bool(pages[index // PAGE][index % PAGE]) for index in changed)


def _resized(old: Spec, new: Spec, *, varied: bool) -> Iterator[str]:
    """Such as `cores=1 instead of 2`, for each resource that differs."""
    for name, text in _RESOURCES.items():
        values = getattr(old.options, name), getattr(new.options, name)
        if values[0] != values[1] and not (varied and name in RESOURCES):
            before, now = ("none" if value is None else text(value) for value in values)
            yield f"{name}={now} instead of {before}"


def _new_demands(plan: Plan, was: Header, former: Former, batch: StoredBatch) -> Iterator[str]:
    """What this submission asks of a result, and the earlier ones did not."""
    header, code = batch.header, batch.code()
    if (header.replicas or 0) > (was.replicas or 0):
        yield f"verify={header.replicas}"
    if code.validate and code.validate != former.code.validate:
        yield "this validate function"
    if code.agreement and former.code.agreement and code.agreement != former.code.agreement:
        yield "this way of comparing"
    if plan.request.options.repeat and former.spec.kind != "command" and not former.spec.options.seeds_generators:
        yield "seeded random numbers"

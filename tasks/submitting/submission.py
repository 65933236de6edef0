"""Submitting a sweep: plan what it changes in its batch, apply that, and report it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sweepery.tasks.base.version import PYTHON as PYTHON
from sweepery.tasks.batches import changes, searches
from sweepery.tasks.batches.doubts import Doubts
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.code.reach import trial_imports
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.references import Reference
from sweepery.tasks.spaces import Space
from sweepery.tasks.spaces.searching import SearchSpace, split
from sweepery.tasks.spaces.varied_search import lifted
from sweepery.tasks.submitting import searching
from sweepery.tasks.submitting.applying import apply
from sweepery.tasks.submitting.planning import make_plan
from sweepery.tasks.submitting.reporting import report
from sweepery.tasks.submitting.request import Promise, Request, checked_space

if TYPE_CHECKING:
    from sweepery.tasks.submitting.joining import Drawn


def submit(
    client: Client, recipe: Recipe, spaces: Sequence[Any] = (), axes: Mapping[str, Any] | None = None
) -> OpenBatch:
    """Make or extend the recipe's batch. Returns the points that were asked for, once they are on disk."""
    recipe, space, drawn, promise = _promised(client, recipe, spaces, axes or {}) or (
        *asked_for(client, recipe, spaces, axes or {}),
        None,
    )
    while True:
        with trial_imports():
            batch = client.ledger.in_one_run(lambda: _try(client, recipe, space, drawn, promise))
        if batch is not None:
            return batch


def _promised(
    client: Client, recipe: Recipe, spaces: Sequence[Any], axes: Mapping[str, Any]
) -> "tuple[Recipe, Space, list[Drawn], Promise] | None":
    """As `asked_for`, if the sweep is a stage whose sources a search has yet to make."""
    if not (references := {name: value for name, value in axes.items() if isinstance(value, Reference)}):
        return None
    from sweepery.tasks.submitting import joining, promising

    spaces, own = lifted(spaces, {name: value for name, value in axes.items() if name not in references})
    if split(spaces)[1]:
        return None
    batches = joining.opened(client, references)
    if not any(each.to_come() for each in batches.values()):
        return None
    recipe, space, drawn, promise = promising.promised(recipe, references, batches, spaces, own)
    return recipe, checked_space(recipe, [space], {}), drawn, promise


def asked_for(
    client: Client, recipe: Recipe, spaces: Sequence[Any], axes: Mapping[str, Any]
) -> "tuple[Recipe, Space, list[Drawn]]":
    """What a `Request` is made of: the sweep's checked points and, if it is a stage, what they draw on."""
    references = {name: value for name, value in axes.items() if isinstance(value, Reference)}
    spaces, axes = lifted(spaces, axes)
    spaces, search = split(spaces)
    if search:
        searching.check(recipe, search, is_stage=bool(references))
        return recipe, SearchSpace(checked_space(recipe, spaces, axes), search), []
    if not references:
        return recipe, checked_space(recipe, spaces, axes), []
    from sweepery.tasks.submitting import joining

    drawn = joining.resolve(client, references)
    own = {name: value for name, value in axes.items() if name not in references}
    recipe, space = joining.as_stage(recipe, drawn, spaces, own)
    return recipe, checked_space(recipe, [space], {}), drawn


def _try(
    client: Client, recipe: Recipe, space: Space, drawn: "Sequence[Drawn]", promise: Promise | None
) -> OpenBatch | None:
    """Submit against the batch as it is now. None if another submission changed it meanwhile."""
    request = replace(Request.of(client, recipe, space), drawn=drawn, promise=promise)
    store = Store(client.ledger, request.id)
    try:
        plan = make_plan(request, store)
        if not (applied := apply(plan, store)):
            if request.old and request.old.header.unproposed:  # or each try might meet a new trial
                client.ledger.searches.pause(request.id, searches.PAUSE_SECONDS)
            return None
        given = {each.name: client.batch(each.reference.batch) for each in drawn}
        if drawn and applied.batch.header.searched:
            from sweepery.tasks.submitting.promising import forget_broken

            forget_broken(applied.batch, {name: (each.chosen, each.asked) for name, each in given.items()})
        report(plan, applied)
        batch = client.open(applied.batch.header, plan.view, codes={request.code, *plan.kept})
        if plan.searching:
            batch.chosen, batch.asked = None, plan.searching.asked
            batch.doubts = Doubts(batch.stored)
        if plan.connections:
            batch.rows = "" if promise else plan.connections.rows
            batch.given = list(given.values())
        if request.old or drawn:
            batch.warn()
        return batch
    finally:
        if not request.old and not client.ledger.header(request.id):
            changes.purge(client.ledger, request.id)  # the blobs of a batch that was never made

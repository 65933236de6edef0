"""Submitting a sweep: plan what it changes in its batch, apply that, and report it."""

from collections.abc import Mapping, Sequence
from typing import Any

from sweepery.tasks.base.version import PYTHON as PYTHON
from sweepery.tasks.batches import changes
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.code.reach import trial_imports
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.spaces import Space
from sweepery.tasks.submitting.applying import apply
from sweepery.tasks.submitting.planning import make_plan
from sweepery.tasks.submitting.reporting import report
from sweepery.tasks.submitting.request import Request, checked_space


def submit(
    client: Client, recipe: Recipe, spaces: Sequence[Any] = (), axes: Mapping[str, Any] | None = None
) -> OpenBatch:
    """Make or extend the recipe's batch. Returns the points that were asked for, once they are on disk."""
    space = checked_space(recipe, spaces, axes or {})
    while True:
        with trial_imports():
            batch = client.ledger.in_one_run(lambda: _try(client, recipe, space))
        if batch is not None:
            return batch


def _try(client: Client, recipe: Recipe, space: Space) -> OpenBatch | None:
    """Submit against the batch as it is now. None if another submission changed it meanwhile."""
    request = Request.of(client, recipe, space)
    store = Store(client.ledger, request.id)
    try:
        plan = make_plan(request, store)
        if not (applied := apply(plan, store)):
            return None
        report(plan, applied)
        batch = client.open(applied.batch.header, plan.view, codes={request.code, *plan.kept})
        if request.old:
            batch.warn()
        return batch
    finally:
        if not request.old and not client.ledger.header(request.id):
            changes.purge(client.ledger, request.id)  # the blobs of a batch that was never made

"""Applying a plan: storing the code, changing the batch, and reopening the points that must run again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgpack

from sweepery.tasks.base import folders
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import in_parts
from sweepery.tasks.layout import Segment, View
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.submitting.planning import Plan
from sweepery.tasks.submitting.records import code_record, settings
from sweepery.tasks.submitting.reuse import done_with


@dataclass(frozen=True)
class Applied:
    batch: StoredBatch
    retried: int  # failed and cancelled points that are pending again
    again: int  # points that start over, because their code or a file of theirs has changed


def apply(plan: Plan, store: Store) -> Applied | None:
    """Returns once all is on disk. None if another submission changed the batch after the plan was made."""
    request = plan.request
    ledger, old = request.client.ledger, request.old
    spec = _store_code(plan, store)
    data = _data(plan, spec)
    if old and old.header.stopped:
        ledger.run_steps("resume", batch=request.id)
    token, seen = _layout_token(plan), old.header.layout if old else None
    if not _submit(plan, store, spec, data, seen=seen, token=token, added=plan.added, after=plan.after):
        return None
    if not (header := ledger.header(request.id)):
        return None
    batch, again, retried = StoredBatch(ledger, header), 0, 0
    if old:
        changes.withdraw_table(batch)
        folders.remove(folder for folder in store.checkpoints.glob("*") if folder.name != spec.checkpoints)
        again = _reopen_stale(plan, batch)
        if plan.changed_files:
            _submit(plan, store, spec, {"files": msgpack.packb(plan.marks)}, seen=token, token=token)
        if header.failed + header.cancelled and not header.stopped:
            retried = changes.reopen(batch, in_parts(plan.view))
    if request.options.expire_after:
        ledger.run("adjust", batch=request.id, settings={}, unset=[], expires_in=request.options.expire_after)
    ledger.sync()
    batch.refresh()
    return Applied(batch, retried, again)


def _store_code(plan: Plan, store: Store) -> Spec:
    """Put the snapshot in the store. The batch is not changed yet, so this may still refuse."""
    spec = plan.request.recipe.spec(plan.request.code, store, plan.pickled)
    repeat = plan.former.spec.options.repeat if plan.former else None
    if repeat and not spec.options.repeat:  # its points are still repeats, and so stay seeded
        spec = replace(spec, settings=spec.settings | {"repeat": repeat})
    former = plan.former.spec if plan.former else None
    if former and former.checkpoints != spec.code and (spec.options.keep_checkpoints or former.code == spec.code):
        spec = replace(spec, kept_checkpoints=former.checkpoints)
    return spec


def _data(plan: Plan, spec: Spec) -> dict[str, bytes]:
    request = plan.request
    # A changed file's new mark is stored only once its points are reopened, so that a crash forgets neither.
    old_marks = {path: plan.former.marks[path] for path in plan.changed_files} if plan.former else {}
    data = {
        f"spec:{spec.digest}": spec.encode(),
        f"code:{request.code}": code_record(request.recipe, spec, request.fingerprint.parts).encode(),
        "kept": msgpack.packb(plan.kept),
        "files": msgpack.packb(plan.marks | old_marks),
    }
    if plan.backfill:
        data["backfill"] = plan.backfill
    return data


def _layout_token(plan: Plan) -> str:
    """The batch keeps its token, and so its collated table, only if no row or column of that can change."""
    old, former = plan.request.old, plan.former
    if not old or not former or plan.added or plan.changed_files:
        return new_id()
    if old.header.code != plan.request.code or former.names != plan.before.names:
        return new_id()
    return old.header.layout


def _submit(
    plan: Plan,
    store: Store,
    spec: Spec,
    data: dict[str, bytes],
    *,
    seen: str | None,
    token: str,
    added: Sequence[Segment] = (),
    after: list[str] | None = None,
) -> bool:
    """One atomic change of the batch, provided that its layout token is still `seen`."""
    request = plan.request
    fields = settings(spec, request.client.owner)
    if request.old and not request.options.names_priority:
        del fields["priority"]
    reply = request.client.ledger.run(
        "submit",
        *(segment.data for segment in added),
        *data.values(),
        id=request.id,
        owner=request.client.owner,
        name=request.name,
        seen=seen,
        layout=token,
        sizes=[segment.size for segment in added],
        data=list(data),
        settings=fields,
        unset=[name for name, value in fields.items() if value is None],
        after=after,
        uploaded=sorted(store.uploaded),
    )
    return not reply.get("conflict")


def _reopen_stale(plan: Plan, batch: StoredBatch) -> int:
    """Start over the points that read a changed file, and those of the view whose code does not stand."""
    if plan.request.fingerprint.files.isdisjoint(plan.changed_files):
        readers = plan.before.using(plan.changed_files)
    else:  # the code itself holds a changed file
        readers = in_parts(View.everything(plan.before.total))
    count = changes.reopen(batch, readers, afresh=True)
    # Read now and not while planning, since a point may have finished with the old code in between.
    stale = batch.done_by_code().keys() - {plan.request.code, *plan.kept}
    return count + changes.reopen(batch, done_with(batch, plan.view, stale), afresh=True)

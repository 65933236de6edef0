"""Applying a plan: storing the code, changing the batch, and reopening the points that must run again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgpack

from sweepery.tasks.base import folders
from sweepery.tasks.batches import changes, edits, runs, searches
from sweepery.tasks.batches.earlier import KEPT_AT
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.upstream import LATEST_SIZE
from sweepery.tasks.batches.view import in_parts
from sweepery.tasks.layout import Segment
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.ledger.stages import Hold
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.ledger.wiring import StoredReference
from sweepery.tasks.recipes.code_record import CodeRecord
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.submitting import stale
from sweepery.tasks.submitting.planning import Former, Plan
from sweepery.tasks.submitting.records import code_record, settings


@dataclass(frozen=True)
class Applied:
    batch: StoredBatch
    retried: int  # failed and cancelled points that are pending again
    again: int  # points that start over, because their code or a file of theirs has changed
    parsed: int  # done points that are parsed again


def apply(plan: Plan, store: Store) -> Applied | None:
    """Returns once all is on disk. None if another submission changed the batch after the plan was made."""
    request = plan.request
    ledger, old = request.client.ledger, request.old
    spec = _store_code(plan, store)
    data = _data(plan, spec)
    if (loaded := edits.versions_loaded(spec, store, request.fingerprint.parts)) or old:
        data[edits.LOADED] = msgpack.packb(loaded)
    if old and old.header.stopped:
        ledger.batches.resume(request.id)
    token, seen = _layout_token(plan), old.header.layout if old else None
    submit = partial(_submit, plan, store, spec, data, seen=seen, token=token, added=plan.added, after=plan.after)
    again = plan.connections.count_again(request) if plan.connections else 0
    if not (plan.connections.apply(ledger, old, submit) if plan.connections else submit()):
        return None
    if not (header := ledger.header(request.id)):
        return None
    batch, retried, parsed = StoredBatch(ledger, header), 0, 0
    if old:
        changes.withdraw_table(batch)
        folders.remove(folder for folder in store.checkpoints.glob("*") if folder.name != spec.checkpoints)
        again += changes.reopen(batch, stale.to_start_over(plan, batch), afresh=True)
        parsed = runs.parse_again(batch, stale.to_parse_again(plan, batch))
        if plan.changed_files:
            _submit(plan, store, spec, {"files": msgpack.packb(plan.marks)}, seen=token, token=token)
        if header.failed + header.cancelled and not header.stopped:
            retried = changes.reopen(batch, in_parts(plan.view))
    if old and header.unproposed:
        ledger.searches.pause(request.id, 0)
    if request.options.expire_after:
        ledger.batches.set_expiry(request.id, request.options.expire_after)
    ledger.sync()
    batch.refresh()
    return Applied(batch, retried, again, parsed)


def _store_code(plan: Plan, store: Store) -> Spec:
    """Put the snapshot in the store. The batch is not changed yet, so this may still refuse."""
    spec = plan.request.recipe.spec(plan.request.code, store, plan.pickled)
    spec = replace(spec, home=plan.request.place.home, depth=plan.depth)
    repeat = plan.former.spec.options.repeat if plan.former else None
    if repeat and not spec.options.repeat:  # its points are still repeats, and so stay seeded
        spec = replace(spec, settings=spec.settings | {"repeat": repeat})
    former, search = plan.former.spec if plan.former else None, plan.request.search
    spec = replace(spec, searched=search.names if search else former.searched if former else [])
    runs_alike = former and (former.code == spec.code or (spec.program and former.program == spec.program))
    if former and former.checkpoints != spec.code and (spec.options.keep_checkpoints or runs_alike):
        spec = replace(spec, kept_checkpoints=former.checkpoints)
    return spec


def _data(plan: Plan, spec: Spec) -> dict[str, bytes]:
    request = plan.request
    # A changed file's new mark is stored only once its points are reopened, so that a crash forgets neither.
    old_marks = {key: plan.placing.marks[key] for key in plan.changed_files}
    record = code_record(request.recipe, spec, request.fingerprint.parts)
    data = {
        f"spec:{spec.digest}": spec.encode(),
        f"code:{request.code}": record.encode(),
        "kept": msgpack.packb(plan.kept),
        "files": msgpack.packb(plan.marks | old_marks),
        **plan.sizing.data,
        **(plan.searching.data if plan.searching else {}),
    }
    if plan.searching:
        data[searches.spec_name(plan.searching.package)] = msgpack.packb(spec.digest)
    if request.old:
        data[LATEST_SIZE] = msgpack.packb(None if request.promise else plan.points)
    if plan.connections:
        data |= plan.connections.data
    if plan.arguments.backfill:
        data["backfill"] = plan.arguments.backfill
    if plan.placing.is_changed:
        same_code = plan.former is not None and _load_alike(plan.former, spec, record)
        data["division"] = plan.placing.division(spec.digest, same_code=same_code).encode()
    if plan.after and request.options.if_changed == "keep":
        data[KEPT_AT] = msgpack.packb(request.client.ledger.now())
    return data


def _load_alike(former: Former, spec: Spec, record: CodeRecord) -> bool:
    """Whether earlier snapshots hold the same code as this one, and the same functions that judge results."""
    old = former.spec.code, former.spec.kind, former.code.validate, former.code.agreement
    return old == (spec.code, spec.kind, record.validate, record.agreement)


def _layout_token(plan: Plan) -> str:
    """The batch keeps its token, and so its collated table, only if no row or column of that can change."""
    old, former = plan.request.old, plan.former
    if not old or not former or plan.new_points or plan.changed_files or plan.placing.is_changed or plan.sizing.data:
        return new_id()
    if plan.connections and plan.connections.references != old.header.references:
        return new_id()
    if old.header.code != plan.request.code or former.names != plan.before.names or plan.arguments.backfill:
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
    references: list[StoredReference] | None = None,
    hold: Hold | None = None,
) -> bool:
    """One atomic change of the batch, provided that its layout token is still `seen`."""
    request = plan.request
    fields = settings(spec, request.client.owner)
    if request.old and not request.options.names_priority:
        del fields["priority"]
    if plan.former and plan.former.spec.options.max_running == request.options.max_running:
        del fields["max_running"]  # what `sweepery set` has made of it stands
    fields |= plan.sizing.settings(fields["shape"])
    if plan.searching:
        fields |= plan.searching.settings
    return request.client.ledger.batches.submit(
        request.id,
        owner=request.client.owner,
        name=request.name,
        seen=seen,
        layout=token,
        settings=fields,
        segments=added,
        data=data,
        after=after,
        references=references,
        same_program=bool(plan.former and spec.program and plan.former.spec.program == spec.program),
        hold=hold,
        uploaded=sorted(store.uploaded),
    )

"""Keeping a stage's promise: a worker makes the points that a submission would make now, under a proposer's lease."""

from dataclasses import replace
from functools import partial

from sweepery.tasks.batches import changes, searches, stages
from sweepery.tasks.batches.searches import StoredSearch
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.code import pickling
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout import Layout, Segment
from sweepery.tasks.ledger.header import BatchSettings
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.recipes.references import Reference
from sweepery.tasks.spaces import complete
from sweepery.tasks.submitting import configs, connecting, joining
from sweepery.tasks.submitting.joining import Drawn
from sweepery.tasks.submitting.promising import space_of
from sweepery.tasks.submitting.request import Promise
from sweepery.tasks.submitting.searching import unpacked
from sweepery.tasks.submitting.sizing import plan_sizes


def keep_promise(stage: StoredBatch, token: str) -> None:
    """The oldest one. If the stage changes meanwhile, nothing is stored, and the work is leased again."""
    header, promises = stage.header, searches.read(stage)
    if header.proposer != token:
        return
    oldest = next(each for each in promises if each.lacking)
    promise = unpacked(stage, oldest)["promise"]
    try:
        if drawn := _resolve(stage, promise):
            _append(stage, promise, drawn, oldest, promises)
    except InputError as error:
        stage.ledger.batches.submit(
            stage.id,
            owner=header.owner,
            name=header.name,
            seen=header.layout,
            layout=new_id(),
            settings={"unproposed": None, "search_failed": True, "search_note": f"Its points were not made. {error}"},
            data={},
        )


def _resolve(stage: StoredBatch, promise: Promise) -> list[Drawn]:
    """Empty if a search has gone on since the lease was granted."""
    links, drawn = {link.reference["name"]: link for link in stages.links(stage)}, []
    for name, (chosen, asked) in promise.sources.items():
        link = links[name]
        batch = BatchView(link.upstream, chosen)
        batch.asked = asked
        view = batch.view()
        if batch.to_come():
            return []
        if batch.ended_early().keys() - (promise.done_without or {}).get(name, []):
            raise InputError(
                f"{batch.name} has ended before all its points were made, and `sweepery retry {batch.name}` goes on "
                "with both. To draw on only the points that it has, submit this stage again."
            )
        reference = Reference(link.reference["kind"], batch.name, tuple(link.reference["by"]))
        drawn.append(joining.drawn_from(name, reference, link.upstream, view))
    return drawn


def _append(
    stage: StoredBatch, promise: Promise, drawn: list[Drawn], record: StoredSearch, records: list[StoredSearch]
) -> None:
    ledger, header, store, before = stage.ledger, stage.header, stage.store, stage.layout()
    space = complete(joining.joined(drawn, space_of(promise.own)), promise.defaults, promise.repeat)
    space = configs.keyed(space, before.backfill, before.objects)
    added, view = before.extend(space, Encoder(store, pickling.dumps_argument), store)
    segments, total = [(start, Segment.decode(each)) for start, each in ledger.batches.segments(stage.id)], before.total
    for segment in added:
        segments.append((total, segment))
        total += segment.size
    layout = Layout(segments, before.backfill.encode(), store)
    sizing = plan_sizes(ledger, header, replace(stage.spec().options, rules=promise.rules), layout, view)
    connections = connecting.connect(stage, drawn, space, view, total, store, lenient=header.despite_failure)
    record.trials, record.repeat = [view.indices(0, view.size).tolist()], view.size
    record.rows = connections.rows
    settings: BatchSettings = sizing.settings(header.shape)
    settings["unproposed"] = sum(each.lacking for each in records) or None
    submit = partial(
        ledger.batches.submit,
        stage.id,
        owner=header.owner,
        name=header.name,
        seen=header.layout,
        layout=new_id(),
        settings=settings,
        segments=added,
        data=sizing.data | connections.data | {searches.RECORD: searches.encode(records)},
        uploaded=sorted(store.uploaded),
    )
    if connections.apply(ledger, stage, submit):
        changes.withdraw_table(stage)
        ledger.searches.pause(stage.id, 0)

"""Planning a submission: what it would change in its batch. No batch is made or changed here."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sweepery.tasks.base.blobs import Blobs
from sweepery.tasks.batches.stages import with_all_before
from sweepery.tasks.code import pickling
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout import Layout, Segment, View
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes import marked
from sweepery.tasks.recipes.code_record import CodeRecord
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.submitting.arguments import Arguments, prepare
from sweepery.tasks.submitting.placing import Placing, place_points
from sweepery.tasks.submitting.request import Request
from sweepery.tasks.submitting.reuse import codes_to_keep
from sweepery.tasks.submitting.searching import Searching, check_others, plan_search
from sweepery.tasks.submitting.sizing import Sizing, plan_sizes, sizes_for_search

if TYPE_CHECKING:
    from sweepery.tasks.submitting.connecting import Connections


@dataclass(frozen=True)
class Former:
    """What the batch had, which applying the plan replaces."""

    spec: Spec
    code: CodeRecord
    names: tuple[str, ...]  # its parameters


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: Request
    former: Former | None  # None for a new batch
    after: list[str]  # the ids of the batches that it starts after
    arguments: Arguments
    before: Layout  # the points that the batch has
    added: list[Segment]  # those that it lacks
    layout: Layout  # both together
    view: View  # the points that were asked for, by their indices in `layout`
    connections: "Connections | None"  # only of a stage
    searching: Searching | None  # only of a search or a promise, whose points a worker will add
    placing: Placing  # the folder that each point will run in
    sizing: Sizing
    marks: marked.Marks  # of the marked files, as they are now
    changed_files: list[str]  # the marked files whose points run again, by their keys in `marks`
    kept: list[str]  # other versions of the code whose results stand
    pickled: list[Any]  # the parameters that are objects. The snapshot must hold their modules too.

    @property
    def new_points(self) -> int:
        return self.searching.to_come if self.searching else self.layout.total - self.before.total

    @property
    def points(self) -> int:
        """How many were asked for."""
        return self.view.size + (self.searching.to_come if self.searching else 0)

    @property
    def depth(self) -> int:
        """As in `Spec`. A batch keeps it, so that its points keep their seeds."""
        if self.former:
            return self.former.spec.depth
        return max((each.upstream.spec().depth + 1 for each in self.request.drawn), default=0)

    @property
    def shape(self) -> str:
        return self.searching.shape if self.searching else self.request.space.shape_text()


def make_plan(request: Request, blobs: Blobs) -> Plan:
    """Raises if the submission is refused.

    Large parameters and long axes are put in `blobs`, which must also give those of the batch. Nothing else is written.
    """
    old, ledger = request.old, request.client.ledger
    _check_name(request)
    if request.drawn or (old and old.header.references):
        from sweepery.tasks.submitting import connecting

        connecting.check(request)
    after = _earlier_batches(request)
    former = Former(old.spec(), old.code(), old.layout().names) if old else None

    pickled: list[Any] = []

    def dumps(value: Any, **how: Any) -> bytes:
        pickled.append(value)
        return pickling.dumps_argument(value, **how)

    encoder = Encoder(blobs, dumps)
    had = old.layout() if old else Layout([], None, blobs)
    arguments = prepare(request, had, encoder, blobs)
    backfill = arguments.backfill or had.backfill.encode()
    segments = [(start, Segment.decode(each)) for start, each in ledger.batches.segments(request.id)] if old else []
    before = Layout(segments, backfill, blobs)
    added, view = before.extend(arguments.space, encoder, blobs)
    total = before.total
    for segment in added:
        segments.append((total, segment))
        total += segment.size
    request.recipe.admit(total)
    layout = Layout(segments, backfill, blobs)

    files, searching, connections = layout.files(), None, None
    if request.promise:
        from sweepery.tasks.submitting.promising import plan_promise

        searching = plan_promise(request, request.promise, blobs)
        pickled += request.promise.objects.values()
    else:
        sizing = plan_sizes(ledger, old.header if old else None, request.options, layout, view)
        if request.search:
            searching = plan_search(request, request.search, layout.backfill, blobs)
        else:
            check_others(request, {})
    if searching:  # those points were examples
        added, layout, view, total = [], before, searching.view, before.total + searching.to_come
        sizing = sizes_for_search(ledger, old.header if old else None, request.options, layout, view)
    if request.drawn:
        from sweepery.tasks.submitting.inheriting import objects_in_tables

        pickled += () if isinstance(request.recipe.work, Command) else objects_in_tables(request.drawn)
        lenient = request.options.after_failure == "run"
        connections = connecting.connect(old, request.drawn, request.space, view, layout.total, blobs, lenient=lenient)

    placing = place_points(request, view, total)
    elsewhere = {key for key in placing.marks if placing.folder_of(key) not in (None, placing.folder)}
    marks = marked.mark(files | request.fingerprint.files | elsewhere, placing.marks, placing.locate)
    return Plan(
        request=request,
        former=former,
        after=after,
        arguments=arguments,
        before=before,
        added=added,
        layout=layout,
        view=view,
        connections=connections,
        placing=placing,
        searching=searching,
        sizing=sizing,
        marks=marks,
        changed_files=marked.changed(placing.marks, marks),
        kept=codes_to_keep(request, view, before, gained_fields=arguments.gained_fields),
        pickled=pickled,
    )


def _check_name(request: Request) -> None:
    old, name = request.old, request.name
    if old and old.header.transient:
        raise InputError(f"The name {name!r} belongs to a stream or an executor. Give this sweep another.")
    if old and not request.options.name and (origin := old.spec_here().origin) != request.recipe.origin:
        raise InputError(
            f"The batch {name!r} was made from {origin}, and this sweep comes from {request.recipe.origin}. "
            "Give it a name of its own (--name, or options(name=...)). If the file has only moved, say "
            f"--name {name}."
        )


def _earlier_batches(request: Request) -> list[str]:
    headers = [request.client.earlier(each) for each in request.options.after or ()]
    if any(header.id == request.id for header in with_all_before(request.client.ledger, headers)):
        raise InputError(f"{request.name!r} cannot start after a batch that is itself, or that waits for it.")
    return [header.id for header in headers]

"""The points of a stage: those of the batches that it draws on, joined with each other and with its own axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.upstream import LATEST_SIZE
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.client.client import BatchFace, Client, OpenBatch
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.layout import View
from sweepery.tasks.ledger.wiring import Groups
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.references import Reference
from sweepery.tasks.spaces import REPEAT, Space, combine
from sweepery.tasks.spaces.builders import check_name
from sweepery.tasks.spaces.joins import Listing, Matches, Positions, twin
from sweepery.tasks.spaces.space import offering
from sweepery.tasks.stand_ins import describe_params

MAX_STAGE_POINTS = 10_000_000


@dataclass(frozen=True)
class Drawn:
    """A reference, with the points that its batch or view has now."""

    name: str  # of the argument
    reference: Reference
    upstream: StoredBatch
    rows: Listing  # the parameters of each upstream point, or of each group
    sources: Positions  # for each row: the point's index, or the group's number
    groups: Groups | None
    whole: int | None = None  # how many upstream points these are, if they are all

    def __str__(self) -> str:
        return f"{self.name}={self.reference.kind}_of({self.upstream.header.name})"


def resolve(client: Client, references: Mapping[str, Reference]) -> list[Drawn]:
    drawn = []
    for name, batch in opened(client, references).items():
        view = batch.view()
        if batch.to_come():
            raise too_early(batch.name, "--where, --derive and --dry-run")
        if view.size:
            mention_lacking(name, batch)
        mention_older_points(name, batch)
        drawn.append(drawn_from(name, references[name], batch.stored, view))
    return drawn


def mention_lacking(name: str, batch: BatchView) -> None:
    if lacking := sum(batch.ended_early().values()):
        say(f"warning: {name} lacks {plural(lacking, 'point')} of {batch.name}, whose search has ended early.")


def mention_older_points(name: str, batch: BatchView) -> None:
    """A whole batch also has the points of values, formulas and searches that its sweep no longer asks for."""
    size = len(batch) + batch.to_come()
    if not batch.chosen and not batch.asked and (latest := batch.stored.value(LATEST_SIZE, None) or size) < size:
        say(f"{name} draws on all {size:,} points of {batch.name}, not just the {latest:,} of its latest sweep.")


def too_early(upstream: str, what: str) -> InputError:
    return InputError(
        f"{what} cannot be honoured while a search is still making the points of {upstream}. Submit this stage "
        f"without, or after `sweepery wait {upstream}`."
    )


def opened(client: Client, references: Mapping[str, Reference]) -> dict[str, OpenBatch]:
    """The batch of each reference."""
    return {check_name(name): _open(client, reference) for name, reference in references.items()}


def _open(client: Client, reference: Reference) -> OpenBatch:
    if not isinstance(reference.batch, str | BatchFace | OpenBatch):
        raise InputError(f"{reference.kind}_of takes what sweep() returns, or a batch's name, not {reference.batch!r}.")
    batch = client.batch(reference.batch)
    header = batch.stored.refresh()
    if not client.has_ledger() or not client.ledger.header(header.id):
        raise InputError(f"{batch.name} is in {batch.ledger.endpoint.describe()}, and a stage must be in the same.")
    if header.transient:
        raise InputError(f"{batch.name} is a stream or an executor, which keeps no results to draw on.")
    return batch


def check_groups(name: str, reference: Reference, upstream: str, parameters: Sequence[str]) -> None:
    for column in reference.by:
        if column not in parameters:
            raise InputError(
                f"{name} is grouped by {column!r}, which is not a parameter of {upstream}."
                f"{suggest(column, parameters)} Its parameters are: {', '.join(parameters) or 'none'}."
            )


def drawn_from(name: str, reference: Reference, upstream: StoredBatch, view: View) -> Drawn:
    called = upstream.header.name
    if not view.size:
        raise InputError(f"{called} has no points to draw on. `sweepery status {called}` says why.")
    check_size(view.size, f"{called} has")
    whole = view.size if view.size == upstream.header.total else None
    indices, layout = view.indices(0, view.size), upstream.layout()
    check_groups(name, reference, called, layout.names)
    names = reference.by if reference.kind == "table" else None
    columns = upstream.decoding(lambda: layout.columns(indices, safe=False, only=names))
    rows = Listing.of_labels(columns, view.size, partial(layout.keys, indices))
    if reference.kind != "table":
        return Drawn(name, reference, upstream, rows, indices, None, whole)
    firsts, numbers = rows.groups()
    groups = Groups(np.append(0, np.cumsum(np.bincount(numbers))), indices[np.lexsort((indices, numbers))])
    return Drawn(name, reference, upstream, rows.take(firsts), np.arange(len(firsts)), groups, whole)


def check_size(count: int, what: str) -> None:
    if count > MAX_STAGE_POINTS:
        raise InputError(
            f"{what} {count:,} points, and a stage has or draws on at most {MAX_STAGE_POINTS:,}. "
            "Split the work between batches, or let each point loop over a chunk() of it."
        )


def as_stage(
    recipe: Recipe, drawn: Sequence[Drawn], spaces: Sequence[Any], axes: Mapping[str, Any]
) -> tuple[Recipe, Space]:
    """The recipe as one that takes these references, and the sweep's points before defaults and repeats."""
    space = joined(drawn, own_axes(recipe, drawn, spaces, axes))
    return taking(recipe, drawn, space), space


def own_axes(recipe: Recipe, drawn: Sequence[Drawn], spaces: Sequence[Any], axes: Mapping[str, Any]) -> Space:
    for each in drawn:
        if each.upstream.prunes:
            is_table = each.reference.kind == "table"
            given = "their rows have a step in _pruned" if is_table else "they did not run to their end"
            say(f"warning: {each.name} also draws on the pruned points of {each.upstream.header.name}: {given}.")
    inherited = [name for each in drawn for name in each.rows.columns]
    if REPEAT in inherited and recipe.options.repeat:
        repeated = next(each for each in drawn if REPEAT in each.rows.columns)
        raise InputError(
            f"The column {REPEAT} would come both from {repeated} and from repeat={recipe.options.repeat}. "
            "Leave repeat out, and for more samples of each add an axis such as draw=range(5)."
        )
    return combine(spaces, axes, [*(each.name for each in recipe.parameters() or ()), *inherited])


def taking(recipe: Recipe, drawn: Sequence[Drawn], space: Space) -> Recipe:
    names = [each.name for each in drawn]
    results = tuple(f"{each.name}." for each in drawn if each.reference.kind == "result")
    placeholders = recipe.work.placeholders if isinstance(recipe.work, Command) else []
    fields = [name for name in placeholders if name.startswith(results) and name not in space.names]
    return replace(recipe, references=(*names, *fields))


def joined(drawn: Sequence[Drawn], own: Space) -> Space:
    """Each combination of a row of each reference and a point of `own` that agree in the parameters they share."""
    check_names(drawn, own)
    rows = drawn[0].rows
    for at, each in enumerate(drawn[1:], 1):
        rows = _join(rows, each.rows, ", ".join(map(str, drawn[:at])), str(each))
    inherited = list(rows.columns)
    if set(inherited).isdisjoint(own.names):
        check_size(rows.size * own.size, "This sweep would have")
        return offering(rows.as_space() * own, inherited)
    check_size(own.size, "The axes of this sweep have")
    rows = _join(rows, Listing.of_space(own, own.names), ", ".join(map(str, drawn)), "this sweep's own axes")
    return Space(rows.columns, rows.as_space().boxes, (), own.typed, own.offered.union(inherited), own.derived)


def check_names(drawn: Sequence[Drawn], own: Space) -> None:
    origins = {name: f"a parameter of {each.upstream.header.name}" for each in drawn for name in each.rows.columns}
    for each in drawn:
        if each.name in origins or each.name in own.names:
            raise InputError(
                f"The names clash: {each.name!r} is the argument for {each}, and also "
                f"{origins.get(each.name, 'an axis of this sweep')}, which is a column. Give the argument another name."
            )
        for name in each.upstream.layout().names:
            if name in own.names and name not in origins:
                raise InputError(
                    f"The join is ambiguous: {name} is an axis of this sweep, and differs between the rows of {each}. "
                    f"To choose rows by it, group by it too; for an axis of its own, give it another name."
                )


def _join(left: Listing, right: Listing, ours: str, theirs: str) -> Listing:
    shared = [name for name in left.columns if name in right.columns]
    for name in shared:
        if (number := twin(left.columns[name].column, right.columns[name].column)) is not None:
            raise InputError(
                f"The join on {name} is ambiguous: of {ours} and {theirs}, one has {number} and the other {number}.0, "
                f"which are different points. Write {name} alike in both."
            )
    matches = Matches(left, right, shared)
    if not matches.size:
        examples = [describe_params({name: each.value(name, 0) for name in shared}) for each in (left, right)]
        raise InputError(
            f"The join on {', '.join(shared)} leaves no point: the values in {ours}, such as {examples[0]}, are never "
            f"those in {theirs}, such as {examples[1]}. If they mean different things, rename one."
        )
    check_size(matches.size, "This sweep would have")
    rows, others = matches.pairs()
    if len(unmatched := np.flatnonzero(np.bincount(others, minlength=right.size) == 0)):
        example = describe_params({name: right.value(name, unmatched[0]) for name in shared})
        say(f"warning: {ours} has nothing for {plural(len(unmatched), 'point')} of {theirs}, such as {example}.")
    added = {name: each for name, each in right.take(others).columns.items() if name not in shared}
    return Listing(left.take(rows).columns | added, matches.size)

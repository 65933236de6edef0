"""Planning a stage over an unfinished search. It is stored as a *promise*, and a worker makes its points later.

A promise is kept like a search of one trial, whose repeats are the stage's points. So it is counted, leased, cancelled,
retried and exported as a search is.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sweepery.tasks.base.blobs import Blobs
from sweepery.tasks.batches import searches, stages
from sweepery.tasks.batches.searches import DRAWN, PARAMETERS, Asked, StoredSearch
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.code import package
from sweepery.tasks.code.identity import digest
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout import View
from sweepery.tasks.ledger.header import BatchSettings
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.references import Reference
from sweepery.tasks.spaces import Space
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.columns import listed
from sweepery.tasks.spaces.joins import Coded, Listing
from sweepery.tasks.spaces.searching import MOST_TRIALS
from sweepery.tasks.spaces.space import offering
from sweepery.tasks.submitting import inheriting, joining
from sweepery.tasks.submitting.joining import Drawn
from sweepery.tasks.submitting.request import Promise, Request
from sweepery.tasks.submitting.searching import Searching, check_others, examples

_Sources = Mapping[str, tuple[View | None, Asked | None]]  # as in `Promise`


def promised(
    recipe: Recipe,
    references: Mapping[str, Reference],
    batches: Mapping[str, BatchView],
    spaces: Sequence[Any],
    axes: Mapping[str, Any],
) -> tuple[Recipe, Space, list[Drawn], Promise]:
    """As `joining.as_stage`. In the space and the references, one example stands for all upstream points."""
    drawn = [_example(name, references[name], batch.stored) for name, batch in batches.items()]
    if recipe.options.first:
        raise joining.too_early(next(each.name for each in batches.values() if each.to_come()), "--first")
    for name, batch in batches.items():
        joining.mention_lacking(name, batch)
        joining.mention_older_points(name, batch)
    own = joining.own_axes(recipe, drawn, spaces, axes)
    joining.check_names(drawn, own)
    inherited = dict.fromkeys(name for each in drawn for name in each.rows.columns)
    objects: dict[str, list[Any]] = {}
    for each in drawn:
        objects |= inheriting.objects_of(each.upstream, list(each.rows.columns))
    example = {name: objects.get(name, [0])[0] for name in inherited if name not in own.names}
    space = offering(space_of([example]) * own, list(inherited))
    rows = [len(batches[each.name]) + batches[each.name].to_come() for each in drawn if each.reference.kind != "table"]
    size = max(rows, default=1) * own.size * (recipe.options.repeat or 1)
    if own.size > MOST_TRIALS:
        raise InputError(f"Over an unfinished search, a stage's own axes have at most {MOST_TRIALS:,} points.")
    recipe, options = joining.taking(recipe, drawn, space), recipe.options
    defaults = recipe.defaults()
    promise = Promise(
        sources={name: (batch.chosen, batch.asked) for name, batch in batches.items()},
        own=[{name: point.get(name, defaults.get(name)) for name in own.names} for point in own],
        defaults=defaults,
        repeat=options.repeat,
        rules=options.rules,
        size=size,
        objects=objects,
        done_without={name: list(batch.ended_early()) for name, batch in batches.items()},
    )
    return recipe, space, drawn, promise


def space_of(points: Sequence[Mapping[str, Any]]) -> Space:
    """They have the same parameters, and differ."""
    columns = {name: listed(name, [each[name] for each in points]) for name in points[0]}
    return Space(columns, [Box([Factor(columns)] if columns else [])])


def _example(name: str, reference: Reference, upstream: StoredBatch) -> Drawn:
    names = inheriting.parameters_of(upstream)
    joining.check_groups(name, reference, upstream.header.name, names)
    shown = reference.by if reference.kind == "table" else names
    rows = Listing({each: Coded(listed(each, [0]), np.zeros(1, np.int32)) for each in shown}, 1)
    return Drawn(name, reference, upstream, rows, np.zeros(0, np.int64), None)


def plan_promise(request: Request, promise: Promise, blobs: Blobs) -> Searching:
    """Which of the stage's old points are asked for again is not known yet, so its view has all of them."""
    old, total = request.old, request.old.header.total if request.old else 0
    manifest = package.pack({"promise": replace(promise, objects={})}, blobs, also=promise.objects.values())
    name = f"search:{hashlib.sha256(manifest).hexdigest()[:16]}"
    sources = {
        argument: (chosen and chosen.indices(0, chosen.size), keys and dict(keys))
        for argument, (chosen, keys) in promise.sources.items()
    }
    key = digest((sources, promise.own, dict(promise.defaults), promise.repeat)).hex()[:24]
    asked = {key: (1, joining.MAX_STAGE_POINTS)}
    check_others(request, asked)
    terms = {PARAMETERS: ", ".join(request.space.names)}
    terms |= {DRAWN + argument: " ".join(keys) for argument, (_, keys) in promise.sources.items() if keys}
    new = StoredSearch(key=key, label="", package=name, position=0, terms=terms, ranges={}, n=1, repeat=promise.size)
    others = [each for each in searches.read(old) if each.key != key] if old else []
    if old and not old.header.unproposed:
        others = _without_broken(old, others, promise.sources)
    unproposed = sum(each.lacking for each in (*others, new))
    settings = BatchSettings(searched=True, unproposed=unproposed, search_note=None, search_failed=None)
    return Searching(
        asked=asked,
        package=name,
        view=View.everything(total),
        to_come=promise.size,
        shape="",
        data={name: manifest, searches.RECORD: searches.encode([*others, new])}
        | examples(name, request.space, blobs, promise.objects),
        settings=settings,
    )


def _without_broken(stage: StoredBatch, promises: list[StoredSearch], sources: _Sources) -> list[StoredSearch]:
    """Of a stage that has no points to come, once a sweep with these sources is submitted.

    That takes the place of the promises which were cancelled or could not be kept. Only those over other searches
    are set aside instead, to go on when these do.
    """
    if not (broken := {each.key for each in promises if searches.has_ended_early(stage, each)}):
        return promises
    recorded = {
        link.reference["name"]: {each.key for each in searches.read(link.upstream)} for link in stages.links(stage)
    }

    def is_apart(promise: StoredSearch) -> bool:
        return any(
            (chosen or asked) and (keys := promise.drawn_on(name)) and keys <= recorded[name] - set(asked or ())
            for name, (chosen, asked) in sources.items()
        )

    return [each.set_aside() for each in promises if each.key not in broken or is_apart(each)]


def forget_broken(stage: StoredBatch, sources: _Sources) -> None:
    """Drop the promises that were cancelled or could not be kept, now that the stage's points were made without."""
    while not (header := stage.refresh()).unproposed:
        if (left := _without_broken(stage, had := searches.read(stage), sources)) == had:
            return
        stage.ledger.batches.submit(
            stage.id,
            owner=header.owner,
            name=header.name,
            seen=header.layout,
            layout=header.layout,
            settings={"search_note": None, "search_failed": None},
            data={searches.RECORD: searches.encode(left)},
        )

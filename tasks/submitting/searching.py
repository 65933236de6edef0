"""Planning a search. A submission stores what is to be searched, and a worker proposes the points."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgpack

from sweepery.tasks.base.blobs import Blobs
from sweepery.tasks.base.units import plural
from sweepery.tasks.batches import searches
from sweepery.tasks.batches.searches import GOAL, PARAMETERS, SEARCHED, Asked, StoredSearch
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.code import package, pickling
from sweepery.tasks.code.identity import FORMAT, digest
from sweepery.tasks.code.manifest import after
from sweepery.tasks.codec import Encoder
from sweepery.tasks.errors import CodeChangedError, InputError
from sweepery.tasks.layout import View
from sweepery.tasks.layout.backfill import Backfill
from sweepery.tasks.layout.pieces import cell_key, from_cell
from sweepery.tasks.ledger.header import BatchSettings
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.size_rules import SizeRule
from sweepery.tasks.spaces import REPEAT, Space
from sweepery.tasks.spaces.builders import objects
from sweepery.tasks.spaces.columns import listed
from sweepery.tasks.spaces.searching import MOST_TRIALS, Search
from sweepery.tasks.stand_ins import describe_params
from sweepery.tasks.submitting.request import Request

_MOST_SEARCHES = 1000


@dataclass(frozen=True)
class Package:
    """What a proposer needs of one submission."""

    search: Search
    others: list[dict[str, object]]  # each combination of the parameters that are not searched
    names: tuple[str, ...]  # of all parameters, in the table's order
    is_repeated: bool
    rules: Mapping[str, SizeRule]

    @property
    def is_plain(self) -> bool:
        """Whether loading it runs no code of the user's."""
        search = self.search
        values = [value for each in self.others for value in each.values()]
        values += [search.method, *(value for each in search.dimensions.values() for value in each.choices)]
        are_scalars = all(type(value) in (int, float, str, bool, type(None)) for value in values)
        return are_scalars and not search.derivations and not self.rules


@dataclass(frozen=True)
class Searching:
    """What a submission changes of its batch's searches."""

    asked: Asked
    package: str  # as in `StoredSearch`
    view: View  # the trials that they have already
    to_come: int  # their points that are still to be proposed
    shape: str  # as in `data 2 x 200 trials`
    data: dict[str, bytes]
    settings: BatchSettings


def unpacked(batch: StoredBatch, record: StoredSearch) -> dict[str, Any]:
    """The objects in the package of a search or a promise. For a runner, as `package.unpack` is.

    They become parameters, so after the project has moved, the paths among them stay as in any sweep's points.
    """
    data = batch.ledger.batches.data(batch.id, record.package) or b""
    move = batch.move(searches.submitted_with(batch, record).place)
    return package.unpack(after(data, move, values_stay=True), batch.store)


def check(recipe: Recipe, search: Search, *, is_stage: bool) -> None:
    objectives = recipe.options.objectives
    if not objectives:
        raise InputError("A search must know what makes a point good. Add minimize= or maximize= (--minimize COLUMN).")
    if len(objectives) > 1 and isinstance(search.method, str) and search.method == "cmaes":
        raise InputError("The method 'cmaes' takes one objective. For several, use 'tpe', 'nsga2' or 'gp'.")
    if recipe.options.first:
        raise InputError("--first cannot be honoured in a search. Ask for fewer trials: a larger number goes on later.")
    if is_stage:
        raise InputError(
            "A search cannot draw on another batch. Pass what it needs as a parameter, or as a file with after=."
        )


def check_others(request: Request, keys: Asked) -> None:
    """Refuse a sweep that would upset the batch's unfinished searches, apart from those that it has itself."""
    if not request.old or not request.old.header.unproposed:
        return
    ours = _shared_terms(request)
    if request.search and request.options.prune:
        ours[SEARCHED] = searches.listing(request.search.dimensions)
    others = {each.package: each for each in searches.read(request.old) if each.lacking and each.key not in keys}
    for each in others.values():
        if not request.drawn and (differs := each.differing(ours)):
            name, theirs, text = differs
            raise InputError(
                f"{request.name!r} has a search under way with {name} {theirs}, and this sweep has {text}. "
                f"Give it the same or another name, or first `sweepery cancel {request.name}`."
            )
        # Points that a worker appends run where the batch's last one does.
        if found := searches.displacement(request.old, each, request.folder, request.move):
            raise InputError(
                f"{request.name!r} has a {'sweep' if request.drawn else 'search'} under way that {found}. Give this "
                f"sweep another name, or first `sweepery wait {request.name}` or `sweepery cancel {request.name}`."
            )


def plan_search(request: Request, search: Search, backfill: Backfill, blobs: Blobs) -> Searching:
    old, options = request.old, request.options
    if old and old.header.format < FORMAT:
        raise InputError(f"{request.name!r} was made by an earlier version, and cannot search. Give another name.")
    others = _combinations(request, search, backfill)
    repeat, had = options.repeat or 1, {each.key: each for each in (searches.read(old) if old else ())}
    asked = dict.fromkeys(others, (search.n, repeat))
    check_others(request, asked)
    stored = Package(search, list(others.values()), request.space.names, bool(options.repeat), options.rules)
    manifest = package.pack({"search": stored}, blobs)
    name = f"search:{hashlib.sha256(manifest).hexdigest()[:16]}"
    terms = _shared_terms(request) | dict(_distributions(search))
    varying = [each for each in stored.others[0] if len({digest(own[each]) for own in stored.others}) > 1]
    ranges = {each: (str(own.kind), own.low, own.high) for each, own in search.dimensions.items()}
    derived = _derived_terms(request, search)
    ours = []
    for position, (key, params) in enumerate(others.items()):
        label = describe_params({each: params[each] for each in varying})
        new = StoredSearch(
            key=key, label=label, package=name, position=position, terms=terms, ranges=ranges, n=search.n, repeat=repeat
        )
        new = replace(new, terms=terms | derived.get(key, {}))
        ours.append(_continued(request, had[key], new) if key in had else new)
    # A search that was cancelled does not come back with this one, but with a retry.
    rest = [each for key, each in had.items() if key not in others]
    if old and not old.header.unproposed:
        rest = [each.set_aside() for each in rest]
    unproposed = sum(each.lacking for each in (*rest, *ours))
    total = (old.header.total if old else 0) + unproposed
    if total > MOST_TRIALS:
        raise InputError(f"A batch with a search has at most {MOST_TRIALS:,} points, and this would have {total:,}.")
    request.recipe.admit(total)
    settings: BatchSettings = {"searched": True, "unproposed": unproposed or None, "search_failed": None}
    if unproposed or not any(each.is_cut_short for each in ours):
        settings["search_note"] = None
    cut = [replace(each, n=search.n) for each in ours]
    factors = [plural(len(ours), "combination")] if len(ours) > 1 else []
    factors.append(plural(search.n, "trial"))
    if repeat > 1:
        factors.append(f"repeat {repeat}")
    return Searching(
        asked=asked,
        package=name,
        view=searches.view_of(cut),
        to_come=sum(each.lacking for each in cut),
        shape="a search of " + " x ".join(factors),
        data={name: manifest, searches.RECORD: searches.encode([*rest, *ours])}
        | examples(name, request.space, blobs, {}),
        settings=settings,
    )


def examples(name: str, space: Space, blobs: Blobs, more: Mapping[str, list[Any]]) -> dict[str, bytes]:
    """The data from which a stage learns the classes of its values to come. `name` is that of the package."""
    values = [(column, value) for column, value, _ in objects(space)]
    values += [(column, value) for column, own in more.items() for value in own]
    encoder, packed = Encoder(blobs, pickling.dumps_argument), dict[str, list[bytes]]()
    for column, value in {(column, id(value)): (column, value) for column, value in values}.values():
        packed.setdefault(column, []).append(encoder.pack(value))
    return {searches.examples_name(name): msgpack.packb(packed)} if packed else {}


def _combinations(request: Request, search: Search, backfill: Backfill) -> dict[str, dict[str, object]]:
    """By key, each combination of the parameters that are not searched. A backfilled value leaves a key as it was."""
    left_out, filled = {*search.names, REPEAT}, backfill.parameters
    neutral = {(name, cell_key(from_cell(cell))) for name, cell in filled.items()}
    found: dict[str, dict[str, object]] = {}
    for point in request.space:
        params = {name: value for name, value in point.items() if name not in left_out}
        same = {name for name in filled.keys() & params if (name, listed(name, [params[name]]).keys[0]) in neutral}
        found.setdefault(digest({name: params[name] for name in params if name not in same}).hex()[:24], params)
        if len(found) > _MOST_SEARCHES:
            raise InputError(
                f"Each combination of the other axes is a search of its own, and a sweep has at most "
                f"{_MOST_SEARCHES:,}. Move axes into the search as choices, or make several batches."
            )
    return found


def _derived_terms(request: Request, search: Search) -> dict[str, dict[str, str]]:
    """By key, what is derived for the examples. It shows a changed formula, or another base config of `vary`."""
    left_out = {*search.names, REPEAT}
    found: dict[str, dict[str, str]] = {}
    for point in request.space if search.derivations else ():
        key = digest({name: value for name, value in point.items() if name not in left_out}).hex()[:24]
        values = {each.name: point[each.name] for each in search.derivations}
        terms = {f"an example of the derived {name}": f"#{digest(value).hex()[:8]}" for name, value in values.items()}
        found.setdefault(key, terms)
    return found


def _shared_terms(request: Request) -> dict[str, str]:
    return {GOAL: searches.goal(request.options), PARAMETERS: searches.listing(request.space.names)}


def _distributions(search: Search) -> Iterator[tuple[str, str]]:
    for name, each in search.dimensions.items():
        are_plain = all(isinstance(value, int | float | None) for value in each.choices)
        is_whole = are_plain or all(isinstance(value, str) and repr(value) in str(each) for value in each.choices)
        yield f"the distribution of {name}", str(each) if is_whole else f"{each} #{digest(each.choices).hex()[:6]}"


def _continued(request: Request, had: StoredSearch, new: StoredSearch) -> StoredSearch:
    """The search with the earlier trials that stand. Raises CodeChangedError if that is for the user to say."""
    assert request.old
    going_on = replace(new, trials=had.trials, is_unchecked=had.is_unchecked)
    if had.terms | {PARAMETERS: new.terms[PARAMETERS]} == new.terms:
        # A smaller n does not cut short what an earlier sweep waits for, unless that has ended.
        n = max(had.n, new.n) if request.old.header.unproposed else new.n
        return replace(going_on, n=n, is_exhausted=had.is_exhausted and new.n <= had.n)
    if request.options.if_changed == "rerun":
        return new
    done = had.trials and BatchView(request.old, searches.view_of([had])).counts()["done"]
    if request.options.if_changed == "keep":
        return going_on
    if not done:
        return new
    changed = [name for name in had.terms | new.terms if had.terms.get(name) != new.terms.get(name)]
    listing = "".join(
        f"\n  {name} was {had.terms.get(name, 'none')}, and is {new.terms.get(name, 'none')}" for name in changed
    )
    raise CodeChangedError(
        f"The search of {request.name!r} has changed since {plural(done, 'point')} finished:{listing}\n"
        "Nothing was submitted. Say what becomes of its trials:\n"
        "  --if-changed keep    they stay and count, and only the others are proposed in the new way\n"
        f"  --if-changed rerun   the search starts over, with {plural(new.n, 'trial')}\n"
        "In Python that is options(if_changed=...). Another --name keeps the two tables apart."
    )

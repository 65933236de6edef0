"""A preview: what a submission would do. Making one stores nothing, and makes no home."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweepery.tasks.base.blobs import BlobFolder, Bytes
from sweepery.tasks.base.checksums import is_intact
from sweepery.tasks.base.outcomes import CANCELLED, DONE, FAILED
from sweepery.tasks.batches.view import in_parts
from sweepery.tasks.client.client import Client
from sweepery.tasks.code.reach import trial_imports
from sweepery.tasks.errors import CodeChangedError, InputError
from sweepery.tasks.layout import seeds
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.programs.command import Command
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.staged import with_absolute_files
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.spaces import REPEAT, Space
from sweepery.tasks.spaces.columns import ABSENT, Listed
from sweepery.tasks.stand_ins import preview as shown
from sweepery.tasks.submitting import reporting, stale
from sweepery.tasks.submitting.planning import Plan, make_plan
from sweepery.tasks.submitting.request import Request
from sweepery.tasks.submitting.submission import asked_for

_VALUES, _EXAMPLES = 5, 3


@dataclass(frozen=True, kw_only=True)
class Parameter:
    name: str
    types: list[str]  # the names of its values' types
    values: list[str]  # the first few, as Python spells them
    last: str | None  # its last value, if it has more than those
    is_passed: bool  # or else it is only a column


@dataclass(frozen=True, kw_only=True)
class Example:
    """One of the first points."""

    params: dict[str, str]  # as Python spells them
    command: str | None  # of a program, as a shell would be given it
    templates: dict[str, str]  # filled in, by name


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Each point that was asked for is in one of these."""

    new: int
    reused: int = 0
    stale: int = 0  # computed again, since their code or an input has changed
    to_parse: int = 0  # parsed again; their program does not run
    to_retry: int = 0  # failed or cancelled
    unfinished: int = 0  # pending or running already


@dataclass(frozen=True, kw_only=True)
class Preview:
    name: str  # of the batch
    shape: str  # as in `lr 2 x depth 7`
    points: int
    earlier: int | None  # how many points the batch has already. None if it would be a new one.
    counts: Counts
    parameters: list[Parameter]
    examples: list[Example]
    warnings: list[str]  # about how the points meet those of the batch
    refusal: str | None  # why it would be refused until `if_changed` is given. The counts are then those of "rerun".


def preview(
    client: Client, recipe: Recipe, spaces: Sequence[Any] = (), axes: Mapping[str, Any] | None = None
) -> Preview:
    """Takes what `submit` takes, and raises what it would, apart from CodeChangedError."""
    recipe, space, drawn = asked_for(client, recipe, spaces, axes or {})
    with trial_imports(), tempfile.TemporaryDirectory(prefix="sweepery-preview-") as folder:
        request, refusal = replace(Request.of(client, recipe, space, only_looking=True), drawn=drawn), None
        blobs = _Scratch(request, Path(folder))
        try:
            plan = make_plan(request, blobs)
        except CodeChangedError as error:
            rerunning = replace(request.recipe, options=replace(request.options, if_changed="rerun"))
            plan, refusal = make_plan(replace(request, recipe=rerunning), blobs), str(error)
        shown = _with_examples(plan, blobs) if plan.searching else plan
        return Preview(
            name=request.name,
            shape=plan.shape,
            points=plan.points,
            earlier=request.old.header.total if request.old else None,
            counts=_counts(plan),
            parameters=[_parameter(request, name) for name in space.names if name != REPEAT],
            examples=[_example(shown, position) for position in range(min(_EXAMPLES, shown.view.size))],
            warnings=list(reporting.twins(plan)),
            refusal=refusal,
        )


class _Scratch:
    """Blobs that are written to a temporary folder, and read from there or from the batch."""

    def __init__(self, request: Request, folder: Path) -> None:
        self._new = BlobFolder(folder / "new")
        self._home = Store(request.client.ledger, request.id)
        self._fetched = Store(request.client.ledger, request.id, folder)

    def put(self, parts: Iterable[Bytes]) -> str:
        return self._new.put(parts)

    def path(self, digest: str) -> Path:
        if digest in self._new:
            return self._new.path(digest)
        return path if is_intact(path := self._home.local(digest)) else self._fetched.path(digest)


class _Unknown:
    """In place of a value that a point gets only when it runs."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __str__(self) -> str:
        return f"@{self._name}@"

    def __format__(self, spec: str) -> str:
        return str(self)


def _with_examples(plan: Plan, blobs: _Scratch) -> Plan:
    """Of a search: a plan for points that it might propose."""
    return make_plan(replace(plan.request, search=None, old=None), blobs)


def _counts(plan: Plan) -> Counts:
    if not (old := plan.request.old) or plan.new_points == plan.points:
        return Counts(new=plan.new_points)
    import numpy as np

    from sweepery.tasks.batches.reading import states

    again, to_parse = np.zeros((2, plan.before.total), bool)
    for marks, parts in ((again, stale.to_start_over(plan, old)), (to_parse, stale.to_parse_again(plan, old))):
        for part in parts:
            marks[part[part < len(marks)]] = True
    tallies = np.zeros(5, np.int64)
    for part in in_parts(plan.view):
        state = states(old, known := part[part < plan.before.total])
        done = state == DONE
        kinds = [done & again[known], done & to_parse[known], done, (state == FAILED) | (state == CANCELLED)]
        tallies += np.bincount(np.select(kinds, [0, 1, 2, 3], 4), minlength=5)
    redone, parsed, reused, failed, others = tallies.tolist()
    rewired = min(reused, plan.connections.count_again(plan.request)) if plan.connections else 0
    reused, redone = reused - rewired, redone + rewired
    return Counts(new=plan.new_points, reused=reused, stale=redone, to_parse=parsed, to_retry=failed, unfinished=others)


def parameter_of(space: Space, name: str) -> Parameter:
    """As far as the space alone tells."""
    types: set[type] = set()
    values: dict[str, None] = {}
    has_more = False
    for box in space.boxes:
        column = box.column(name)[0]
        start = column.values(0, min(column.size, 1000))
        types |= column.types if isinstance(column, Listed) else {type(start[0])}
        values |= {shown(value): None for value in start if value is not ABSENT}
        has_more = has_more or column.size > len(start)
    return Parameter(
        name=name,
        types=sorted(each.__name__ for each in types - {type(ABSENT)}),
        values=list(values)[:_VALUES],
        last=shown(column.values(column.size - 1, column.size)[0]) if has_more or len(values) > _VALUES else None,
        is_passed=True,
    )


def _parameter(request: Request, name: str) -> Parameter:
    found, recipe = parameter_of(request.space, name), request.recipe
    if request.search and name in request.search.names:
        dimension = request.search.dimensions.get(name, "derived as trials are proposed")
        found = replace(found, values=[str(dimension)], last=None)
    is_passed = name not in recipe.withheld
    if isinstance(recipe.work, Command):
        is_passed = name in recipe.work.placeholders or name not in recipe.offered
    return replace(found, is_passed=is_passed)


def _example(plan: Plan, position: int) -> Example:
    request, index = plan.request, plan.view.index(position)
    params = {name: shown(value) for name, value in plan.layout.previews(index).items()}
    if not isinstance(command := request.recipe.work, Command):
        return Example(params=params, command=None, templates={})
    import numpy as np

    values = with_absolute_files(plan.layout.params(index, safe=False), request.folder)
    sweep_seed = seeds.of_sweep(request.options.seed, plan.depth)
    seed = plan.layout.seeds(np.array([index]), sweep_seed, request.options.seed_by)[0]
    values |= {"_seed": int(seed), "_index": index, "_attempt": 1}
    values |= {name: _Unknown(name) for name in ("_dir", "_checkpoint", *command.placeholders) if name not in values}
    try:
        return Example(params=params, command=command.filled(values), templates=command.filled_templates(values))
    except ProgramError as error:
        raise InputError(f"Point {index} would fail: {error}") from None

"""The space that a command line describes."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweepery.tasks import spaces
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs.typed import Typed
from sweepery.tasks.inputs.values import shown
from sweepery.tasks.spaces import REPEAT, Space
from sweepery.tasks.spaces.axes import parse_axis, parse_distribution, typed_choices
from sweepery.tasks.spaces.boxes import Box, Factor
from sweepery.tasks.spaces.builders import with_defaults
from sweepery.tasks.spaces.columns import listed as column
from sweepery.tasks.spaces.searching import SearchSpace
from sweepery.tasks.spaces.searching import search as searched

if TYPE_CHECKING:
    from sweepery.tasks.spaces.formulas import Formula

_NAME = r"[^\W\d]\w*(?:[.-]\w+)*"
_ASSIGNMENT = re.compile(rf"({_NAME})=(.*)", re.DOTALL)


def space_from_arguments(
    assignments: Sequence[str],
    *,
    points: Sequence[Path] = (),
    zips: Sequence[str] = (),
    sample: int | None = None,
    search: int | None = None,
    method: str | None = None,
    seed: int = 0,
    derive: Sequence[str] = (),
    where: str | None = None,
    names: Sequence[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    for_program: bool = False,
    join: Callable[[Space], Space] | None = None,
) -> Space:
    """The points of all the files, times the union of the groups of `NAME=VALUES` that a lone `+` separates.

    `names` are the function's parameters, if known, to which the files' headers are matched. `derive` and `where` see
    its `defaults` in the points that leave them out, and the parameters that `join` adds.
    """
    formulas = [_formula(text) for text in derive]
    if names is not None:
        names = list(dict.fromkeys([*names, *(name for each in formulas for name in each.names)]))
    groups = _groups(assignments)
    together = _zips(zips, groups)
    if search and (sample or len(groups) > 1):
        raise InputError(f"--search cannot go with {'--sample' if sample else 'a lone +'}. Run one after the other.")
    if sample is None and not search and method not in (None, "random"):
        raise InputError(f"The method {method!r} is for sampling. Add --sample N, or leave the method out.")
    if sample is not None and sample < 1:
        raise InputError(f"--sample must be at least 1, not {sample}.")
    count = sample or search
    drawn = [
        {name: each for name, text in group.items() if count and (each := _read(parse_distribution, name, text))}
        for group in groups
    ]
    if count and not any(drawn):
        raise InputError(
            f"--{'search' if search else 'sample'} has nothing to draw from. Give a distribution, as in "
            "'x=uniform(0,1)' or choice(a,b)."
        )
    searching = searched(drawn[0], search, method or "tpe", seed) if search else None

    def product(group: dict[str, str], distributions: dict[str, Any]) -> Space:
        """Names that vary together take the place of the first of them."""
        space = spaces.grid()
        for name, text in group.items():
            if name in space.names:
                continue
            if count and name in distributions:
                typed = [each for key in distributions for each in typed_choices(key, group[key])]
                own = searching or spaces.sample(distributions, count, method=method or "random", seed=seed)
                space *= _with_typed(own, typed)
            elif name in together:
                space *= _zipped({key: group[key] for key in group if key in together[name]})
            else:
                space *= _axis(name, text)
        return space

    for distributions in drawn:
        if both := [name for name in distributions if name in together]:
            raise InputError(f"--zip names {both[0]}, which is sampled. Give it a list of values, or leave it out.")
    space = reduce(add, map(product, groups, drawn))
    if points:
        listed = reduce(add, (_from_file(path, names, for_program) for path in points))
        if shared := [name for name in space.names if name in listed.names]:
            raise InputError(f"{shared[0]} is given both by --points and as {shared[0]}=.... Remove one of them.")
        space = listed * space
    if join:
        space = join(space)
    derived = {each.name for each in formulas}
    if where is not None or formulas:
        space = with_defaults(space, {name: value for name, value in (defaults or {}).items() if name not in derived})
    if isinstance(searching, SearchSpace):
        space = SearchSpace(space, searching.search)
    if where is not None and not _names_any(where, derived):  # first, so that it can keep a zero from a formula
        space, where = _filtered(space, where), None
    for formula in formulas:
        space = formula.add_to(space)
    return space if where is None else _filtered(space, where)


def space_of_lines(name: str, lines: Sequence[str], where: str | None) -> Space:
    """A point for each line, in the parameter `name`. Equal lines are repeats of one."""
    seen, repeats = Counter[str](), []
    for line in lines:
        repeats.append(seen[line])
        seen[line] += 1
    columns = {name: column(name, lines)} | ({REPEAT: column(REPEAT, repeats)} if any(repeats) else {})
    space = Space(columns, [Box([Factor(columns)])])
    return space if where is None else _filtered(space, where)


def _formula(text: str) -> "Formula":
    from sweepery.tasks.spaces.formulas import Formula

    found = re.fullmatch(rf"\s*({_NAME})\s*=(?!=)\s*(\S.*)", text, re.DOTALL)
    if not found:
        raise InputError(f"--derive {shown(text)} is not NAME=FORMULA. Write it like --derive 'dt=0.5/nx'.")
    return Formula(found[1], found[2])


def _names_any(condition: str, names: set[str]) -> bool:
    from sweepery.tasks.tables.nested import root_of
    from sweepery.tasks.tables.where import Where

    return any(root_of(name, list(names)) for name in Where(condition).names)


def _groups(assignments: Sequence[str]) -> list[dict[str, str]]:
    groups: list[dict[str, str]] = [{}]
    for argument in assignments:
        if argument == "+":
            groups.append({})
        elif not (assignment := _ASSIGNMENT.fullmatch(argument)):
            raise InputError(
                f"{shown(argument)} is not NAME=VALUES. Write it like lr=0.1,0.01, and quote it if it holds spaces."
            )
        elif assignment[1] in groups[-1]:
            name = assignment[1]
            raise InputError(f"{name} is given twice. List all its values once, as in {name}=1,2,3.")
        else:
            groups[-1][assignment[1]] = assignment[2]
    if len(groups) > 1 and not all(groups):
        raise InputError("A lone + joins two groups of NAME=VALUES, as in a=1 b=1,2 + a=2 b=5. One side is empty.")
    return groups


def _zips(zips: Sequence[str], groups: list[dict[str, str]]) -> dict[str, list[str]]:
    """For each zipped name, all that it varies with."""
    known = [name for group in groups for name in group]
    together: dict[str, list[str]] = {}
    for option in zips:
        names = option.replace(",", " ").split()
        if len(names) < 2:
            raise InputError(f"--zip {shown(option)} needs two or more names, as in --zip a,b.")
        for name in names:
            if name not in known:
                raise InputError(f"--zip names {name!r}, which has no values.{suggest(name, known)} Add {name}=VALUES.")
            if name in together:
                raise InputError(f"--zip names {name!r} twice. Put all that vary together in one --zip.")
            together[name] = names
    return together


def _read(parse: Callable[[str], Any], name: str, text: str) -> Any:
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"In {shown(f'{name}={text}')}: {error}") from None


def _with_typed(space: Space, typed: Sequence[Typed]) -> Space:
    return Space(space.names, space.boxes, space.headers, typed, space.offered, space.derived)


def _axis(name: str, text: str) -> Space:
    values, typed = _read(partial(parse_axis, name), name, text)
    seen = set()
    for value in values if isinstance(values, list) else ():
        key = (type(value), repr(value))
        if key in seen:
            other = next((each.text for each in typed if each.value == value and each.is_rewritten), None)
            advice = f" If {other} is not that number, write text({other})." if other else ""
            raise InputError(
                f"{name} has the value {shown(value)} more than once. Remove one, or use --repeat N to run each "
                f"point several times.{advice}"
            )
        seen.add(key)
    return _with_typed(spaces.grid(**{name: values}), typed)


def _zipped(texts: dict[str, str]) -> Space:
    read = {name: _read(partial(parse_axis, name), name, text) for name, text in texts.items()}
    axes = {name: values for name, (values, _) in read.items()}
    if len(set(map(len, axes.values()))) > 1:
        lengths = ", ".join(f"{name} has {len(values):,}" for name, values in axes.items())
        raise InputError(f"--zip needs lists of one length, but {lengths}. Even them out, or leave out --zip.")
    return _with_typed(spaces.zipped(**axes), [each for _, typed in read.values() for each in typed])


def _from_file(path: Path, names: Sequence[str] | None, for_program: bool) -> Space:
    from sweepery.tasks.inputs.point_files import read_points

    typed: list[Typed] = []
    rows = read_points(path, names, for_program=for_program, typed=typed)
    try:
        return _with_typed(spaces.points(rows), typed)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


def _filtered(space: Space, text: str) -> Space:
    """The points that meet a condition. It works on whole columns, so one pass gathers them and a second filters."""
    from sweepery.tasks.tables.columns import column_of
    from sweepery.tasks.tables.nested import fields_near, root_of, with_nested
    from sweepery.tasks.tables.rows import Role, Rows
    from sweepery.tasks.tables.where import Where

    condition = Where(text)
    read = list(dict.fromkeys(filter(None, (root_of(name, space.names) for name in condition.names))))
    rows: list[tuple[Any, ...]] = []
    space.where(_reading(read, lambda *values: rows.append(values)))
    columns = {name: column_of([row[at] for row in rows]) for at, name in enumerate(read)}
    table = with_nested(Rows(len(rows), columns, dict.fromkeys(read, Role.PARAMETER)), condition.names)
    for name in condition.names:
        if name not in table.columns:
            hint = suggest(name, [*space.names, *fields_near(table, name)])
            raise InputError(f"--where names {name!r}, which is not a parameter.{hint}")
    verdicts = iter(condition(table.plain()).tolist())
    condition.finish()
    kept = space.where(_reading(read, lambda *values: next(verdicts)))
    if not kept.size:
        raise InputError(f"--where {shown(text)} keeps none of the {len(space):,} points. Check the condition.")
    return kept


def _reading(names: list[str], function: Any) -> Callable[..., object]:
    """`function` as a predicate of just these parameters, so that the space's other axes are not listed."""
    if not all(map(str.isidentifier, names)):
        return lambda **point: function(*map(point.get, names))
    only = inspect.Parameter.POSITIONAL_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(name, only) for name in names])
    predicate: Callable[..., object] = function
    return predicate

"""A quick look at a batch: what to draw, chosen from the table where the user does not say."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.tables.targets import check_place, whole_file

if TYPE_CHECKING:
    from sweepery.tasks.tables.query import Query, Selection
    from sweepery.tasks.tables.rows import Source

KINDS = ("line", "heatmap", "scatter")
ENDINGS = (".png", ".svg", ".pdf")
MOST_PANELS = 9

_SPELLINGS = {"lines": "line", "heat": "heatmap"}
_FEW_LINES = 10
_FEW_PANELS = 4
_MANY_VALUES = 5000  # counting distinct values stops here
_JUDGED_ROWS = 200_000
_REPLICATES = ("_repeat", "seed", "rep", "repeat", "replicate", "trial", "fold", "run")


def check_plot(path: Path | str, kind: str | None = None) -> None:
    """Refuses a bad ending, folder or kind, without loading any heavy library."""
    if Path(path).suffix.lower() not in ENDINGS:
        raise InputError(f"Cannot draw to {path}: its ending must be one of {', '.join(ENDINGS)}.")
    if kind is not None and _SPELLINGS.get(kind, kind) not in KINDS:
        raise InputError(f"There is no plot of kind {kind!r}.{suggest(kind, KINDS)} Choose from {', '.join(KINDS)}.")
    check_place(Path(path))


def plot(
    source: "Source",
    query: "Query | None",
    path: Path | str,
    *,
    x: str | None = None,
    y: str | None = None,
    by: str | None = None,
    kind: str | None = None,
    logx: bool | None = None,
    logy: bool | None = None,
    title: str | None = None,
) -> str:
    """Draws results `y` (a panel each) against `x`, and returns a sentence that says what was drawn.

    `by` gives a line for each of its values, a heat map's second axis, or the colour in a scatter plot. In a heat map
    `logy` applies to the colours. A query's `columns` stand for `y`, and its `group` for `x` and `by`.
    """
    check_plot(path, kind)

    from sweepery.tasks.tables.drawing import Plan, draw
    from sweepery.tasks.tables.query import Query, names_in, select, unknown_column

    query = query or Query()
    if (query.group and (x or by)) or (query.columns and y):
        raise InputError("In a plot, --group stands for --x and --by, and --columns for --y. Give one or the other.")
    grouped = names_in(query.group, "--group")
    xs, bys = names_in(x, "--x") or grouped[:1], names_in(by, "--by") or grouped[1:]
    ys = names_in(y or query.columns, "--y")
    query = replace(query, group=None, columns=None)
    selection = select(source, query, also=[*xs, *ys, *bys], others="nothing" if ys else "whole", to_draw=True)
    if not any(rows.whole().any() for rows in selection.parts()):
        raise InputError(f"There is nothing to plot: no point {'that matches ' if query.where else ''}is done.")
    for option, names in (("--x", xs), ("--y", ys), ("--by", bys)):
        for name in names:
            if name not in selection.names:
                raise unknown_column(option, name, selection.names)
    if len(xs) > 1 or set(xs) & set(bys):
        raise InputError("--x takes one column, and --by takes other columns.")
    counts = _count_values(selection, [*xs, *bys])
    ys = _results(selection, ys, [*xs, *bys])
    chosen, x, bys = _arrange(selection, counts, _SPELLINGS.get(kind or "", kind), xs[0] if xs else None, bys)
    others = [name for name, count in counts.items() if count > 1 and name not in (x, *bys)]
    averaged = [name for name in others if not _follows(selection, name, [x, *bys])]
    plan = Plan(chosen, x, ys, bys, [] if chosen == "scatter" else averaged, logx, logy, title)
    with whole_file(Path(path)) as file:
        draw(selection, plan, file, Path(path).suffix.lower()[1:])
    return plan.describe()


def _count_values(selection: "Selection", named: list[str]) -> dict[str, int]:
    """How many distinct values each parameter has, and each named column."""
    from sweepery.tasks.tables.cells import identity
    from sweepery.tasks.tables.rows import Role

    names = [field.name for field in selection.fields if field.role is Role.PARAMETER or field.name in named]
    seen: dict[str, set[object]] = {name: set() for name in names}
    for rows in selection.parts():
        for name, distinct in seen.items():
            if len(distinct) < _MANY_VALUES:
                distinct.update(map(identity, rows[name].ranks()[1][:_MANY_VALUES]))
    return {name: min(len(distinct), _MANY_VALUES) for name, distinct in seen.items()}


def _follows(selection: "Selection", name: str, keys: list[str]) -> bool:
    """Whether the keys settle a column's value, as in zipped or sampled points. Judged by the first rows."""
    from sweepery.tasks.tables.columns import combine
    from sweepery.tasks.tables.rows import join_rows

    held, length = [], 0
    for part in selection.parts():
        held.append(part.only([*keys, name]))
        if (length := length + part.length) >= _JUDGED_ROWS:
            break
    rows = join_rows(held)
    ranks = [rows[each].ranks()[0] for each in (name, *keys)]
    return bool(ranks[0].any()) and len(combine(ranks, length)[0]) == len(combine(ranks[1:], length)[0])


def _results(selection: "Selection", asked: list[str], used: list[str]) -> list[str]:
    from sweepery.tasks.tables.comparable import comparable
    from sweepery.tasks.tables.operations import families
    from sweepery.tasks.tables.rows import Role

    def has_numbers(name: str) -> bool:
        return any("numbers" in families(rows[name].unwrapped) for rows in selection.parts())

    results = [field for field in selection.fields if field.role is Role.RESULT and field.name not in used]
    numeric = [field.name for field in sorted(results, key=lambda f: f.kind.base == "bool") if has_numbers(field.name)]
    others = f"Choose --y from {', '.join([*numeric, '_seconds', '_memory'])}."
    for name in asked:
        if name in used:
            raise InputError(f"--y {name!r} is on another axis already. {others}")
        for rows in selection.parts():
            comparable(rows[name], f"--y names {name!r}")
        if not has_numbers(name):
            raise InputError(f"--y {name!r} holds no single numbers. {others}")
    if not asked and not numeric:
        raise InputError(f"No result is a single number. {others}")
    if len(asked) > MOST_PANELS:
        raise InputError(f"--y names {len(asked)} columns, and a plot has room for {MOST_PANELS}. Name fewer.")
    return asked or numeric[:_FEW_PANELS]


def _arrange(
    selection: "Selection", counts: dict[str, int], kind: str | None, x: str | None, bys: list[str]
) -> tuple[str, str, list[str]]:
    """The kind, `x` and `by`. The numeric parameter with most values goes across; seeds are averaged over."""
    numeric = {field.name for field in selection.fields if field.kind.numeric}
    free = [name for name, count in counts.items() if count > 1 and name != x and name not in bys]
    free.sort(key=lambda name: (name in _REPLICATES, name not in numeric, -counts[name]))
    if x is None:
        x = free.pop(0) if free else next((name for name in counts if name not in bys), "_index")
    real = [name for name in free if name not in _REPLICATES]
    tied = [name for name in real if _follows(selection, name, [x])]
    crossed = [name for name in real if name not in tied]
    if kind is None:
        sampled = x in numeric and counts.get(x, 1) > _FEW_LINES and any(name in numeric for name in tied)
        many = len(bys) <= 1 and any(counts[name] > _FEW_LINES for name in (bys or crossed)[:1])
        kind = "scatter" if sampled and not crossed and len(bys) <= 1 else "heatmap" if many else "line"
    if kind == "heatmap":
        bys = bys or (crossed or free)[:1]
        if len(bys) != 1:
            raise InputError("A heat map needs two columns that vary: one as --x, and one as --by.")
    elif kind == "scatter":
        bys = bys or [name for name in real if name in numeric or counts[name] <= _FEW_LINES][:1]
        if len(bys) > 1:
            raise InputError("A scatter plot is coloured by one column. Give one to --by.")
    elif not bys:
        lines = 1
        for name in sorted(crossed, key=lambda name: name in numeric):  # a mean over methods says least of all
            if lines * counts[name] <= _FEW_LINES and not _follows(selection, name, [x, *bys]):
                bys, lines = [*bys, name], lines * counts[name]
    return kind, x, bys

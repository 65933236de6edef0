"""Lines with error bars, heat maps and scatter plots, with Matplotlib."""

import math
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from sweepery.tasks.base.outcomes import PRUNED
from sweepery.tasks.errors import InputError
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Array, Column, combine
from sweepery.tasks.tables.groups import Groups
from sweepery.tasks.tables.operations import as_float, floats
from sweepery.tasks.tables.rows import Rows, join_rows
from sweepery.tasks.tables.selection import Selection

MOST_LINES = 40
MOST_CELLS = 4_000_000
MOST_DOTS = 100_000

# Users' text is never mathtext, so the ticks of logarithmic axes are formatted here.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "legend.frameon": False,
}
_MARKERS = "os^D"
_MOST_TICKS = 12


@dataclass(frozen=True)
class Plan:
    kind: str
    x: str
    ys: list[str]
    by: list[str]
    averaged: list[str]
    logx: bool | None
    logy: bool | None
    title: str | None

    def describe(self) -> str:
        by = f"{' and' if self.kind == 'heatmap' else ', by'} {', '.join(self.by)}" if self.by else ""
        over = f", averaged over {', '.join(self.averaged)}" if self.averaged else ""
        return cells.printable(f"{', '.join(self.ys)} against {self.x}{by}{over}")


def draw(selection: Selection, plan: Plan, file: BinaryIO, format: str) -> None:
    def fill(panels: list[Axes]) -> list[str]:
        notes = (_draw_rows if plan.kind == "scatter" else _draw_means)(selection, plan, panels)
        if left_out := len(selection) - _count_done(selection):
            why = "Pruned or not done" if PRUNED in selection.names else "Not done"
            notes.append(f"{why}, and left out: {left_out:,} of {len(selection):,} rows.")
        return notes

    draw_panels(plan, fill, file, format)


def draw_panels(plan: Plan, fill: Callable[[list[Axes]], list[str]], file: BinaryIO, format: str) -> None:
    """`fill` draws in a panel for each of the plan's `ys`, and returns the notes to print below them."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        across = math.ceil(math.sqrt(len(plan.ys)))
        down = math.ceil(len(plan.ys) / across)
        figure = Figure(figsize=(2.5 + 4.8 * across, 1.2 + 3.4 * down), dpi=130, layout="constrained")
        panels = [figure.add_subplot(down, across, place + 1) for place in range(len(plan.ys))]
        notes = fill(panels)
        handles, labels = panels[0].get_legend_handles_labels()
        if handles:
            title = ", ".join(map(_label, plan.by))
            figure.legend(handles, labels, title=title, loc="outside right center", ncols=1 + len(labels) // 21)
        if plan.title:
            figure.suptitle(cells.printable(plan.title))
        if notes:
            note = textwrap.fill(cells.printable(" ".join(notes)), 40 + 70 * across)
            figure.supxlabel(note, fontsize="small", color="0.35")
        figure.savefig(file, format=format)


def _count_done(selection: Selection) -> int:
    return sum(int(rows.whole().sum()) for rows in selection.parts())


def _label(value: Any) -> str:
    return "None" if value is None else f"{value:.6g}" if type(value) is float else cells.brief(value, 30)


def numbers_of(column: Column) -> Array:
    numbers = floats(column)
    return np.where(numbers.missing | ~np.isfinite(numbers.data), np.nan, numbers.data)


def _geometric(values: Array) -> bool:
    """Whether sorted, distinct values are spaced more evenly on a logarithmic axis."""
    if len(values) < 3 or values[0] <= 0 or values[-1] < 4 * values[0]:
        return False
    even = np.linspace(0, 1, len(values))
    linear, logarithmic = (np.abs((v - v[0]) / (v[-1] - v[0]) - even).mean() for v in (values, np.log(values)))
    return bool(logarithmic < linear / 2)


def is_logarithmic(values: Array, asked: bool | None, name: str, *, result: bool = False) -> bool:
    finite = np.unique(values[np.isfinite(values)])
    if asked and (not len(finite) or finite[0] <= 0):
        raise InputError(
            f"{name!r} cannot have a logarithmic axis: not all of it is above zero. Narrow it with --where."
        )
    if asked is not None:
        return asked
    return _geometric(finite) and (not result or bool(finite[-1] >= 100 * finite[0]))


def _plain_log_ticks(axis: Any, values: Array) -> None:
    narrow = np.nanmax(values) < 10 * np.nanmin(values)
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(FuncFormatter(lambda value, _: f"{value:g}" if narrow else ""))


def _name_ticks(axis: Any, distinct: list[Any], positions: Array) -> None:
    numeric = all(type(value) in (int, float) for value in distinct)
    step = math.ceil(len(distinct) / (_MOST_TICKS if numeric else 3 * _MOST_TICKS))
    labels = [_label(value) for value in distinct[::step]]
    crowded = axis.axis_name == "x" and len(labels) * (max(map(len, labels)) + 1) > 56
    axis.set_ticks(positions[::step], labels, **({"rotation": 40, "ha": "right"} if crowded else {}))
    axis.set_minor_locator(NullLocator())


def place_x(panel: Axes, column: Column, plan: Plan) -> tuple[Array, bool]:
    """Sets up the horizontal axis. Gives each row's position, and whether the axis is one of numbers."""
    ranks, distinct = column.ranks()
    panel.set_xlabel(_label(plan.x))
    panel.grid(alpha=0.25)
    values = np.array([as_float(value) if type(value) is not bool else None for value in distinct], float)
    if not np.isfinite(values).all():
        if plan.logx:
            raise InputError(f"{plan.x!r} cannot have a logarithmic axis: not all of it is numbers.")
        _name_ticks(panel.xaxis, distinct, np.arange(len(distinct)))
        panel.set_xlim(-0.5, len(distinct) - 0.5)
        return ranks.astype(float), False
    if is_logarithmic(values, plan.logx, plan.x):
        panel.set_xscale("log")
        _plain_log_ticks(panel.xaxis, values)
        if len(distinct) <= _MOST_TICKS:
            _name_ticks(panel.xaxis, distinct, values)
    elif column.kind.base == "int":
        panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return values[ranks], True


def place_y(panel: Axes, name: str, values: Array, plan: Plan) -> None:
    panel.set_ylabel(_label(name))
    if is_logarithmic(values, plan.logy, name, result=True):
        panel.set_yscale("log")
        _plain_log_ticks(panel.yaxis, values)


def _draw_means(selection: Selection, plan: Plan, panels: list[Axes]) -> list[str]:
    keys = [plan.x, *plan.by]
    groups = Groups(keys, plan.ys)
    for rows in selection.parts():
        groups.add(rows.only([*keys, *plan.ys, "_state", PRUNED]))
    summary, notes = groups.summary(), []
    counts = summary[groups.count_name].data
    if counts.max() > 1:
        low, high = counts[counts > 0].min(), counts.max()
        what = "Mean" if plan.kind == "heatmap" else "Mean and standard error"
        over = f" over {', '.join(plan.averaged)}" if plan.averaged else ""
        notes.append(f"{what}{over} (n = {low}{f' to {high}' if high > low else ''}).")
    for panel, name in zip(panels, plan.ys, strict=True):
        if name not in groups.outputs:
            raise InputError(f"No done point has a number in {name!r}. Choose another --y.")
        mean, error = (numbers_of(summary[each]) for each in groups.outputs[name][:2])
        if gaps := int((np.isnan(mean) & (counts > 0)).sum()):
            notes.append(f"{name} is NaN, infinite or missing in {gaps:,} of {len(mean):,} places.")
        if plan.kind == "heatmap":
            _heat_map(panel, summary, name, mean, plan)
        else:
            _lines(panel, summary, name, mean, error, plan)
    return notes


def series_of(rows: Rows, plan: Plan) -> list[tuple[Array, dict[str, Any]]]:
    """For each combination of the `by` values: its rows, and its label, colour and marker."""
    ranked = [rows[name].ranks() for name in plan.by]
    first, which = combine([ranks for ranks, _ in ranked], rows.length)
    if len(first) > MOST_LINES:
        raise InputError(
            f"--by {','.join(plan.by)} gives {len(first):,} series, and a plot has room for {MOST_LINES}. "
            "Use --kind heatmap, or narrow it with --where."
        )
    graded = len(plan.by) == 1 and rows[plan.by[0]].kind.numeric and len(first) > 3
    series = []
    for place, row in enumerate(first):
        style: dict[str, Any] = {"color": f"C{place % 10}", "marker": _MARKERS[place // 10]}
        if graded:
            style = {"color": matplotlib.colormaps["viridis"](0.9 * place / (len(first) - 1)), "marker": "o"}
        if plan.by:  # the space keeps in the legend a label that is empty or starts with _
            style["label"] = " " + ", ".join(_label(distinct[ranks[row]]) for ranks, distinct in ranked)
        series.append((np.flatnonzero(which == place), style))
    return series


def _lines(panel: Axes, summary: Rows, name: str, mean: Array, error: Array, plan: Plan) -> None:
    positions, numeric = place_x(panel, summary[plan.x], plan)
    place_y(panel, name, mean, plan)
    series = series_of(summary, plan)
    for place, (rows, style) in enumerate(series):
        rows = rows[np.argsort(positions[rows])]
        shift = 0 if numeric else 0.5 * (place - (len(series) - 1) / 2) / len(series)
        across, sparse = positions[rows] + shift, len(rows) <= 60
        panel.plot(
            across, mean[rows], linestyle="-" if numeric else "", ms=4.5 if sparse or not numeric else 0, **style
        )
        if np.isnan(error[rows]).all():
            continue
        if sparse or not numeric:
            panel.errorbar(across, mean[rows], error[rows], fmt="none", ecolor=style["color"], capsize=3, lw=1)
        else:
            low, high = mean[rows] - error[rows], mean[rows] + error[rows]
            panel.fill_between(across, low, high, color=style["color"], alpha=0.25, linewidth=0, rasterized=True)


def colour_bar(panel: Axes, image: Any, name: str, values: Array) -> None:
    bar = panel.figure.colorbar(image, ax=panel, label=_label(name))
    if isinstance(image.norm, LogNorm):
        _plain_log_ticks(bar.ax.yaxis, values)


def _heat_map(panel: Axes, summary: Rows, name: str, mean: Array, plan: Plan) -> None:
    """Cells are of one size, and labelled with their values, whatever the spacing."""
    (across, xs), (up, ys) = summary[plan.x].ranks(), summary[plan.by[0]].ranks()
    if plan.logx is not None:
        raise InputError("A heat map gives each value one column, so its horizontal axis has no scale to choose.")
    if len(xs) * len(ys) > MOST_CELLS:
        raise InputError(f"A heat map of {len(xs):,} x {len(ys):,} cells is too large. Use --kind scatter or --where.")
    grid = np.full((len(ys), len(xs)), np.nan)
    grid[up, across] = mean
    norm = LogNorm() if is_logarithmic(mean, plan.logy, name, result=True) else Normalize()
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="0.85")
    image = panel.imshow(grid, colours, norm, aspect="auto", origin="lower", interpolation="nearest")
    colour_bar(panel, image, name, mean)
    _name_ticks(panel.xaxis, xs, np.arange(len(xs)))
    _name_ticks(panel.yaxis, ys, np.arange(len(ys)))
    panel.set(xlabel=_label(plan.x), ylabel=_label(plan.by[0]))
    if len(xs) <= 8 and len(ys) <= 12:
        for row, column in np.argwhere(~np.isnan(grid)).tolist():
            colour = "black" if norm(grid[row, column]) > 0.6 else "white"
            panel.text(column, row, f"{grid[row, column]:.3g}", ha="center", va="center", color=colour, size="small")


def _draw_rows(selection: Selection, plan: Plan, panels: list[Axes]) -> list[str]:
    share, notes = MOST_DOTS / _count_done(selection), []
    random = np.random.default_rng(0)
    rows = join_rows(
        [
            part.only([plan.x, *plan.by, *plan.ys]).take(
                np.flatnonzero(part.whole() & (random.random(part.length) < share))
            )
            for part in selection.parts()
        ]
    )
    if share < 1:
        notes.append(f"A random sample of {rows.length:,} rows.")
    dots: dict[str, Any] = {"s": max(3, min(24, 8000 / rows.length)), "linewidths": 0, "rasterized": rows.length > 5000}
    graded = bool(plan.by) and rows[plan.by[0]].kind.numeric and len(rows[plan.by[0]].ranks()[1]) > 10
    for panel, name in zip(panels, plan.ys, strict=True):
        positions, values = place_x(panel, rows[plan.x], plan)[0], numbers_of(rows[name])
        place_y(panel, name, values, plan)
        if gaps := int(np.isnan(values).sum()):
            notes.append(f"{name} is NaN, infinite or missing in {gaps:,} rows.")
        if graded:
            shades = numbers_of(rows[plan.by[0]])
            norm = LogNorm() if is_logarithmic(shades, None, plan.by[0]) else Normalize()
            colours = matplotlib.colormaps["viridis"].with_extremes(bad="0.7")
            image = panel.scatter(positions, values, c=shades, cmap=colours, norm=norm, plotnonfinite=True, **dots)
            colour_bar(panel, image, plan.by[0], shades)
        else:
            for some, style in series_of(rows, plan):
                panel.scatter(positions[some], values[some], **style, **dots)
    return notes

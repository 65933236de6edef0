"""Drawing curves: a line for each point, and a panel for each reported number."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize

from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import InputError
from sweepery.tasks.tables import cells, drawing
from sweepery.tasks.tables.columns import Array, combine
from sweepery.tasks.tables.plots import MOST_PANELS
from sweepery.tasks.tables.query import Query, names_in, select, unknown_column
from sweepery.tasks.tables.rows import Role, Rows, RowSource, join_rows
from sweepery.tasks.tables.targets import whole_file

MOST_CURVES = 2000
_FEW_PANELS = 4
_FEW_COLOURS = 10


def plot_curves(
    source: RowSource,
    where: str | None,
    path: str,
    *,
    x: str,
    y: str | None = None,
    by: str | None = None,
    logx: bool | None = None,
    logy: bool | None = None,
    title: str | None = None,
) -> str:
    """Returns a sentence that says what was drawn. `by` colours the lines; by default, the first parameter to vary."""
    ys, bys = names_in(y, "--y"), names_in(by, "--by")
    selection = select(source, Query(where=where), also=[x, *ys, *bys], to_draw=True)
    if not len(selection):
        raise InputError(f"There is nothing to plot: no point {'that matches ' if where else ''}has reported a number.")
    for option, names in (("--x", [x]), ("--y", ys), ("--by", bys)):
        for name in names:
            if name not in selection.names:
                raise unknown_column(option, name, selection.names)
    if len(ys) > MOST_PANELS:
        raise InputError(f"--y names {len(ys)} columns, and a plot has room for {MOST_PANELS}. Name fewer.")
    rows = join_rows(list(selection.parts()))
    roles = {field.name: field.role for field in selection.fields if field.name != x}
    ys = ys or [name for name, role in roles.items() if role is Role.RESULT][:_FEW_PANELS]
    if not ys:
        raise InputError(f"Only {x!r} was reported, so it cannot be --x too.")
    firsts = np.flatnonzero(np.diff(rows["_index"].flat().data, prepend=-1))
    points = rows.take(firsts)
    varying = (name for name, role in roles.items() if role is Role.PARAMETER and points[name].ranks()[0].any())
    plan = drawing.Plan("line", x, ys, bys or [*varying][:1], [], logx, logy, title)
    drawn = np.unique(np.linspace(0, len(firsts) - 1, min(len(firsts), MOST_CURVES)).round().astype(int))
    spans = [slice(*np.append(firsts, rows.length)[at : at + 2]) for at in drawn.tolist()]

    def fill(panels: list[Axes]) -> list[str]:
        for panel, name in zip(panels, ys, strict=True):
            _panel(panel, rows, spans, name, plan)
        return [f"{len(drawn):,} of {len(firsts):,} curves."] if len(drawn) < len(firsts) else []

    with whole_file(Path(path)) as file:
        drawing.draw_panels(plan, fill, file, Path(path).suffix.lower()[1:])
    return cells.printable(f"{plan.describe()}, for {plural(len(drawn), 'point')}")


def _panel(panel: Axes, rows: Rows, spans: Sequence[slice], name: str, plan: drawing.Plan) -> None:
    across, values = drawing.place_x(panel, rows[plan.x], plan)[0], drawing.numbers_of(rows[name])
    if np.isnan(values).all():
        raise InputError(f"--y {name!r} holds no finite number. Choose another.")
    drawing.place_y(panel, name, values, plan)
    has = ~rows[name].absent() & ~rows[plan.x].absent()
    curves = [np.column_stack([across[span], values[span]])[has[span]] for span in spans]
    colours = _colours(panel, rows.take(np.array([span.start for span in spans])), plan)
    panel.add_collection(LineCollection(curves, colors=colours, linewidths=max(0.5, 1.6 - math.log10(len(spans)) / 2)))
    # A dot at each end shows where points were pruned, and is all there is of a single report.
    ends = np.array([curve[-1] if len(curve) else (np.nan, np.nan) for curve in curves])
    panel.scatter(ends[:, 0], ends[:, 1], c=colours, s=8, linewidths=0)


def _colours(panel: Axes, points: Rows, plan: drawing.Plan) -> Array:
    """Of each point. It also adds the colour bar, or what the legend needs."""
    count = len(combine([points[name].ranks()[0] for name in plan.by], points.length)[0])
    if count > _FEW_COLOURS and len(plan.by) == 1 and points[plan.by[0]].kind.numeric:
        shades = drawing.numbers_of(points[plan.by[0]])
        norm = LogNorm() if drawing.is_logarithmic(shades, None, plan.by[0]) else Normalize()
        scale = matplotlib.cm.ScalarMappable(norm, matplotlib.colormaps["viridis"].with_extremes(bad="0.7"))
        colours: Array = np.asarray(scale.to_rgba(np.ma.masked_invalid(shades)))
        drawing.colour_bar(panel, scale, plan.by[0], shades)
        return colours
    colours = np.tile(matplotlib.colors.to_rgba("C0"), (points.length, 1))
    for own, style in drawing.series_of(points, plan) if count <= drawing.MOST_LINES else ():
        colours[own] = matplotlib.colors.to_rgba(style["color"])
        panel.plot([], [], color=style["color"], label=style.get("label"))
    return colours

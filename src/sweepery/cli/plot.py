"""`sweepery plot`."""

from typing import Any

import click

from sweepery.cli import shared
from sweepery.tasks.errors import InputError


@click.command()
@shared.batch_argument
@click.option("--curves", is_flag=True, help="Draw what points have reported, a line for each.")
@click.option("--x", metavar="COLUMN", help="The horizontal axis; by default the parameter with most values.")
@click.option("--y", metavar="COLUMNS", help="Results to draw, a panel each.")
@click.option("--by", metavar="COLUMNS", help="A line for each value, a heat map's other axis, or the colour of dots.")
@click.option("--kind", metavar="KIND", help="line, heatmap or scatter.")
@shared.where_flag("Only the rows that match.")
@click.option("--logx/--no-logx", default=None, help="A logarithmic x axis; by default chosen from the values.")
@click.option("--logy/--no-logy", default=None, help="The same for the results.")
@click.option("--title", metavar="TEXT", help="By default the batch's name.")
@click.option("-o", "--output", metavar="FILE", help="A .png, .svg or .pdf file; by default BATCH.png.")
def plot(name: str, curves: bool, where: str | None, title: str | None, output: str | None, **choices: Any) -> None:
    """Draw a batch's results: means with standard errors as lines, a heat map, or a scatter plot.

    \b
    Examples:
      sweepery plot train
      sweepery plot train --x lr --y loss --by depth -o loss.svg
      sweepery plot train --curves --y loss --by lr
      sweepery plot train --kind heatmap --where 'depth > 2'
    """
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.tables import plots
    from sweepery.tasks.tables.query import Query

    query = Query(where=where)
    batch = shared.open_batch(name)
    path = f"{batch.name}.png" if output is None else output
    title = batch.name if title is None else title
    if curves:
        if choices.pop("kind"):
            raise InputError("--curves draws lines, so it takes no --kind.")
        plots.check_plot(path)
        from sweepery.tasks.batches.curves import curve_source, step_column
        from sweepery.tasks.tables.curve_plots import plot_curves

        choices["x"] = choices["x"] or step_column(batch.stored)
        drawn = plot_curves(curve_source(batch), where, path, title=title, **choices)
    else:
        drawn = plots.plot(batch.source("safe"), query, path, title=title, **choices)
    say(f"{path}: {drawn}")
    shared.mention_mixed_code(batch)

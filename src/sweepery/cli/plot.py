"""`sweepery plot`."""

from typing import Any

import click

from sweepery.cli import shared


@click.command()
@shared.batch_argument
@click.option("--x", metavar="COLUMN", help="The horizontal axis; by default the parameter with most values.")
@click.option("--y", metavar="COLUMNS", help="Results to draw, a panel each.")
@click.option("--by", metavar="COLUMNS", help="A line for each value, a heat map's other axis, or the colour of dots.")
@click.option("--kind", metavar="KIND", help="line, heatmap or scatter.")
@shared.where_flag("Only the rows that match.")
@click.option("--logx/--no-logx", default=None, help="A logarithmic x axis; by default chosen from the values.")
@click.option("--logy/--no-logy", default=None, help="The same for the results.")
@click.option("--title", metavar="TEXT", help="By default the batch's name.")
@click.option("-o", "--output", metavar="FILE", help="A .png, .svg or .pdf file; by default BATCH.png.")
def plot(name: str, where: str | None, title: str | None, output: str | None, **choices: Any) -> None:
    """Draw a batch's results: means with standard errors as lines, a heat map, or a scatter plot.

    \b
    Examples:
      sweepery plot train
      sweepery plot train --x lr --y loss --by depth -o loss.svg
      sweepery plot train --kind heatmap --where 'depth > 2'
    """
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.tables import plots
    from sweepery.tasks.tables.query import Query

    query = Query(where=where)
    batch = shared.open_batch(name)
    path = f"{batch.name}.png" if output is None else output
    drawn = plots.plot(batch.source("safe"), query, path, title=batch.name if title is None else title, **choices)
    say(f"{path}: {drawn}")
    shared.mention_mixed_code(batch)

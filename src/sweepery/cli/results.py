"""`sweepery wait` and `sweepery results`."""

import sys
from typing import TYPE_CHECKING

import click

from sweepery.cli import shared

if TYPE_CHECKING:
    from sweepery.tasks.client.client import OpenBatch
    from sweepery.tasks.tables.rows import Source


@click.command()
@shared.batch_argument
@shared.slots_flag
@shared.format_flag
@shared.output_flag
def wait(name: str, slots: int | None, format: str | None, output: str | None) -> None:
    """Wait until every point of a batch is settled, and print its table.

    With no worker, no pilot and no -j it uses this machine's cores, unless a scheduler is installed.
    The exit status is 1 if some point failed or was cancelled.

    \b
    Examples:
      sweepery wait train
      sweepery wait train -j 4 -o train.parquet
    """
    from sweepery.cli.finishing import current_collators, finish, print_table
    from sweepery.tasks.tables.writers import check_target

    check_target(output, format)
    batch = shared.open_batch(name)
    status = finish(batch, slots, list(current_collators(batch)))
    print_table(batch, None, output, format)
    sys.exit(status)


@click.command()
@shared.batch_argument
@shared.where_flag("Only the rows that match, such as 'loss < 0.1 and depth > 2'.")
@click.option("--best", is_flag=True, help="Only the best point, or the Pareto front, among those that match.")
@click.option("--curves", is_flag=True, help="What points have reported: a row for each step.")
@click.option("--group", metavar="COLUMNS", help="A row for each combination: n, mean and standard error.")
@click.option("--sort", metavar="COLUMNS", help="Such as depth,-loss; a minus sign descends.")
@click.option("--limit", type=shared.Count(0), metavar="N", help="At most this many rows.")
@click.option("--columns", metavar="COLUMNS", help="Only these, in this order.")
@shared.format_flag
@shared.output_flag
def results(
    name: str,
    where: str | None,
    best: bool,
    curves: bool,
    group: str | None,
    sort: str | None,
    limit: int | None,
    columns: str | None,
    format: str | None,
    output: str | None,
) -> None:
    """Print a batch's table as it stands, without waiting.

    \b
    Examples:
      sweepery results train --where 'depth > 2' --sort loss --limit 5
      sweepery results train --group lr,depth --columns loss
      sweepery results train --best
      sweepery results train --curves --where 'step <= 10'
      sweepery results train -o train.xlsx
    """
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.client.progress import summary
    from sweepery.tasks.tables.query import Query
    from sweepery.tasks.tables.writers import check_target, write

    check_target(output, format)
    query = Query(where=None if best else where, sort=sort, columns=columns, group=group, limit=limit)
    batch = shared.open_batch(name)
    counts = batch.counts()
    source = _source(batch, where, best=best, curves=curves)
    shared.mention_previews(batch, write(source, query, sys.stdout if output is None else output, format))
    if group and not curves and batch.stored.prunes:
        say(f"{name}: pruned points are left out of the groups.")
    if counts["done"] < sum(counts.values()):
        say(f"{name}: {summary(counts)}.")
    shared.mention_mixed_code(batch)


def _source(batch: "OpenBatch", where: str | None, *, best: bool, curves: bool) -> "Source":
    from sweepery.cli.best import best_points
    from sweepery.tasks.batches.curves import curve_source
    from sweepery.tasks.batches.reading import Outcomes

    chosen = best_points(batch, where) if best else None
    if curves:
        return curve_source(batch, chosen)
    return batch.source("safe") if chosen is None else lambda: [Outcomes.read(batch.stored, chosen, "safe").chunk()]

"""`sweepery wait` and `sweepery results`."""

import sys

import click

from sweepery.cli import shared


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
@click.option("--group", metavar="COLUMNS", help="A row for each combination: n, mean and standard error.")
@click.option("--sort", metavar="COLUMNS", help="Such as depth,-loss; a minus sign descends.")
@click.option("--limit", type=shared.Count(0), metavar="N", help="At most this many rows.")
@click.option("--columns", metavar="COLUMNS", help="Only these, in this order.")
@shared.format_flag
@shared.output_flag
def results(
    name: str,
    where: str | None,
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
      sweepery results train -o train.xlsx
    """
    from sweepery.cli.finishing import print_table
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.client.progress import summary
    from sweepery.tasks.tables.query import Query
    from sweepery.tasks.tables.writers import check_target

    check_target(output, format)
    query = Query(where=where, sort=sort, columns=columns, group=group, limit=limit)
    batch = shared.open_batch(name)
    counts = batch.counts()
    print_table(batch, query, output, format)
    if counts["done"] < sum(counts.values()):
        say(f"{name}: {summary(counts)}.")
    shared.mention_mixed_code(batch)

"""`sweepery retry`, `cancel`, `delete` and `set`."""

import sys

import click

from sweepery.cli import shared
from sweepery.tasks.base.units import format_seconds, parse_seconds, plural
from sweepery.tasks.errors import InputError


@click.command()
@shared.batch_argument
@shared.where_flag("Start these points over, done and running ones too.")
@shared.slots_flag
def retry(name: str, where: str | None, slots: int | None) -> None:
    """Run a batch's failed and cancelled points again, with its stored code.

    It returns at once, unless given -j. To use code that you have since changed, repeat `sweepery run`.

    \b
    Examples:
      sweepery retry train
      sweepery retry train --where "_host == 'node7'" -j 4
    """
    from sweepery.cli.finishing import current_collators, finish, how_to_run
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.batches.waits import stranded_note
    from sweepery.workers.local import check_fit

    batch = shared.open_batch(name)
    if slots:
        check_fit(name, batch.stored.header.shape, slots)
    if count := batch.retry(where):
        say(f"{name}: {plural(count, 'point')} to run again. {how_to_run(batch) if slots is None else ''}".rstrip())
    elif stranded := stranded_note(batch.stored, batch.parts()):
        say(f"{name}: there is nothing to retry here: {stranded}")
    elif where:
        say(f"{name}: no point that has run matches, so there is nothing to retry.")
    else:
        say(f"{name}: no point is failed or cancelled. To run done points again, choose them with --where.")
    if slots is not None:
        sys.exit(finish(batch, slots, list(current_collators(batch))))


@click.command()
@shared.batch_argument
@shared.where_flag("Only the points that match.")
def cancel(name: str, where: str | None) -> None:
    """Cancel the points that are not settled, stopping those that run. Finished points stay.

    \b
    Examples:
      sweepery cancel train
      sweepery cancel train --where 'lr > 0.1'
    """
    from sweepery.tasks.base.messages import say

    batch = shared.open_batch(name)
    if count := batch.cancel(where):
        say(f"{name}: cancelled {plural(count, 'point')}. {shared.hint('retry', batch)} takes that back.")
    else:
        say(f"{name}: no point {'that matches ' if where else ''}is pending or running, so nothing was cancelled.")


@click.command()
@shared.batch_argument
@shared.where_flag("Drop only what the matching points have, and leave them cancelled.")
def delete(name: str, where: str | None) -> None:
    """Remove a batch with its results, logs and files. This cannot be undone.

    With --where, the chosen points lose their results, logs and files but keep their rows, since indices never move.

    \b
    Examples:
      sweepery delete train
      sweepery delete train --where 'depth > 8'
    """
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.batches import changes

    batch = shared.open_batch(name)
    if where is None:
        size = len(batch)
        batch.delete()
        say(f"Deleted {name}, with its {plural(size, 'point')}.")
    elif parts := batch.matching(where):
        changes.discard(batch.stored, parts)
        say(
            f"{name}: dropped the results, logs and files of {plural(sum(map(len, parts)), 'point')}. "
            f"The rows stay, as cancelled, until {shared.hint('retry', batch)} or a sweep asks for them again."
        )
    else:
        say(f"{name}: no point matches, so nothing was deleted.")


@click.command("set")
@shared.batch_argument
@click.option("--priority", type=shared.Count(0), metavar="N", help="From 0, which goes first, to 9.")
@click.option("--max-running", metavar="N", help="The most points at once, on all workers together; or none.")
@click.option("--expire-after", metavar="TIME", help="Delete the batch this long from now, such as 30d; or never.")
def set_(name: str, priority: int | None, max_running: str | None, expire_after: str | None) -> None:
    """Change a batch's priority, limit or expiry, also while it runs.

    \b
    Examples:
      sweepery set train --priority 0
      sweepery set train --max-running 8
      sweepery set train --expire-after 30d
    """
    if priority is None and max_running is None and expire_after is None:
        raise InputError("Say what to set: --priority N, --max-running N or --expire-after TIME.")
    limit = int(max_running) if max_running and max_running.isdecimal() else None
    if max_running not in (None, "none") and not 0 < (limit or 0) < 2**31:
        raise InputError(f"--max-running must be a whole number of 1 or more, or none, not {max_running!r}.")
    seconds = None if expire_after in (None, "never") else parse_seconds(str(expire_after), "--expire-after")

    from sweepery.tasks.base.messages import say

    batch = shared.open_batch(name)
    if priority is not None:
        batch.set_priority(priority)
        say(f"{name} has priority {priority}.")
    if max_running is not None:
        batch.set_max_running(limit)
        say(f"{name} runs at most {plural(limit, 'point')} at once." if limit else f"{name} has no max_running.")
    if expire_after is not None:
        batch.expire_after(seconds)
        say(f"{name} will be deleted in {format_seconds(seconds)}." if seconds else f"{name} is kept until deleted.")

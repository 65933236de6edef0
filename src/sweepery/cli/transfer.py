"""`sweepery export` and `sweepery import`."""

import shlex
from pathlib import Path

import click

from sweepery.supply import connect
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import format_bytes, plural


@click.command()
@click.argument("batch")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def export(batch: str, file: Path, force: bool) -> None:
    """Write a whole batch to one file: its points, results, logs, code and files.

    With it go the stages that it draws on or feeds. It may be running; its running points are written as pending. For
    only the table, use `sweepery results BATCH -o FILE`.

    \b
    Example:
      sweepery export sim sim.sweepery
    """
    from sweepery.tasks.errors import InputError
    from sweepery.tasks.tables.writers import ENDINGS
    from sweepery.tasks.transfer.exporting import export_batch

    if file.suffix.lower() in ENDINGS or str(file) == "-":
        raise InputError(
            f"An export is not a table, and {file} would not be one. For the table, run `sweepery results "
            f"{shlex.quote(batch)} -o FILE`. To move the batch, name a file such as {Path(batch).name}.sweepery."
        )
    exported = export_batch(connect(), batch, file, overwrite=force)
    lines = [
        f"{each.name}: {plural(each.total, 'point')} ({each.done:,} done, {each.failed:,} failed)" for each in exported
    ]
    if len(lines) > 1:
        lines.append(f"The study's {len(lines)} batches were")
    say("\n".join(lines) + f" written to {file}, {format_bytes(file.stat().st_size)}.")


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--name", metavar="BATCH", help="The batch's name here, if not the one that it had.")
@click.option("--prefix", metavar="TEXT", default="", help="Put this before the name of each batch of a study.")
def import_(file: Path, name: str | None, prefix: str) -> None:
    """Read a batch or a study from a file that `sweepery export` wrote.

    Importing runs nothing, and unfinished points wait until you resume them with `sweepery retry`. Running the batch,
    or loading its values in Python, runs its code: do that only with a file that you trust.

    \b
    Example:
      sweepery import sim.sweepery --name sim-from-cluster
    """
    from sweepery.tasks.base.version import PYTHON
    from sweepery.tasks.transfer.importing import import_batch

    imported = import_batch(connect(), file, name, prefix)
    for header in (each.header for each in imported):
        say(
            f"{header.name}: imported {plural(header.total, 'point')} ({header.done:,} done, {header.failed:,} failed)."
        )
    if unfinished := [shlex.quote(each.header.name) for each in imported if each.unfinished]:
        count, retries = sum(each.unfinished for each in imported), (f"`sweepery retry {each}`" for each in unfinished)
        say(
            f"Its {plural(count, 'unfinished point')} will not run unasked, and count as cancelled until then. "
            f"To resume: {', '.join(retries)}, then `sweepery wait {unfinished[-1]}`; or submit the sweep again."
        )
    if collators := sum(each.collators for each in imported):
        say(f"Its {plural(collators, 'collate function')} will be called again only after its points change.")
    if others := sorted({each.header.shape["python"] for each in imported} - {PYTHON}):
        say(f"Its code needs Python {others[0]}. To run it with {PYTHON}, submit the sweep again.")
    say(
        "Nothing was run. Resuming, retrying or debugging it, or loading its values in Python, runs code from the "
        "file: do that only if you trust where it came from."
    )

"""What the commands about batches share: flags, finding a batch, and writing to the user. Quick to import."""

import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from sweepery.cli.running import INTERRUPTED
from sweepery.tasks.errors import InputError

if TYPE_CHECKING:
    from sweepery.tasks.client.client import Client, OpenBatch

F = TypeVar("F", bound=Callable[..., Any])


class Count(click.IntRange):
    """A whole number, whose bounds stay out of `--help`."""

    name = "whole number"

    def _describe_range(self) -> str:
        return ""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = click.INT.convert(value, param, ctx)
        if self.min is not None and number < self.min:
            self.fail(f"it must be {self.min} or more, not {number}.", param, ctx)
        return number


batch_argument = click.argument("name", metavar="BATCH")
format_flag = click.option("--format", metavar="FORMAT", help="table (the default), csv, tsv, json or jsonl.")
output_flag = click.option(
    "-o", "--output", metavar="FILE", help="Write the table to a file, by its ending: also .parquet and .xlsx."
)
slots_flag = click.option(
    "-j", "--slots", type=Count(0), metavar="SLOTS", help="Run this many points at once on this machine; 0 for none."
)


def where_flag(help: str) -> Callable[[F], F]:
    def not_blank(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
        if text is not None and not text.strip():  # such as an unset shell variable, which must not mean every point
            raise InputError("--where is empty. Give a condition, or leave the option out.")
        return text

    return click.option("--where", metavar="EXPR", callback=not_blank, help=help)


def tidy_warnings() -> None:
    """Print Sweepery's warnings like its other messages, whatever the user's module does to the root logger."""
    import logging

    logger = logging.getLogger("sweepery")
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("sweepery: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.WARNING)
        logger.propagate = False


def open_client() -> "Client":
    from sweepery.supply import connect

    tidy_warnings()
    return connect()


def open_batch(name: str) -> "OpenBatch":
    client = open_client()
    if why := missing_home(client):
        raise InputError(f"There is no batch {name!r}: {why}")
    return client.batch(name)


def missing_home(client: "Client") -> str | None:
    """A sentence saying that there is no home here, if so. That is the usual reason for finding no batch."""
    if client.has_ledger():
        return None
    if os.environ.get("SWEEPERY_HOME"):
        return f"SWEEPERY_HOME names {client.ledger.endpoint.home.path}, which does not exist."
    return (
        f"neither {os.getcwd()} nor a folder above it has a .sweepery. "
        "Change to the folder in which you ran `sweepery run`, or set SWEEPERY_HOME."
    )


def name_of(batch: "OpenBatch") -> str:
    return batch.full_name


def hint(verb: str, batch: "OpenBatch", *more: object) -> str:
    """A command on this batch, ready to paste."""
    return f"`{shlex.join(['sweepery', verb, name_of(batch), *map(str, more)])}`"


def check_index(batch: "OpenBatch", index: int) -> None:
    if index >= (size := len(batch)):
        raise InputError(f"{name_of(batch)} has no point {index}: its points are 0 to {size - 1}.")


def mention_previews(batch: "OpenBatch", columns: list[str]) -> None:
    """Say so if a written table lacks values, since it may be all that is kept of the batch."""
    from sweepery.tasks.base.messages import say

    if columns:
        listed = ", ".join(map(repr, columns[:5])) + (", ..." if columns[5:] else "")
        say(
            f"{name_of(batch)}: warning: the table has only previews of the objects in {listed}, not their values. "
            "`to_pandas()` and `sweepery export` have them whole. For a file, return numbers or NumPy arrays."
        )


def mention_mixed_code(batch: "OpenBatch") -> None:
    """Say so if the results come from several versions of the code, which a filter, mean or plot would hide."""
    from sweepery.tasks.batches.doubts import mixed_code

    batch.warn()
    if line := mixed_code(batch.stored):
        click.echo(f"{name_of(batch)}: {line}", err=True)


def show(text: str = "") -> None:
    """Print an answer that may hold text from points."""
    from sweepery.tasks.base.messages import printable

    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def short_path(path: object) -> str:
    """The path, relative to the working folder if it lies inside."""
    return str(path).removeprefix(os.path.join(os.getcwd(), ""))


def aligned(rows: list[list[str]], right: range = range(0)) -> list[str]:
    """Rows as lines, with the columns in `right` set flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if at in right else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


@contextlib.contextmanager
def interruptible(parting: Callable[[], str]) -> Iterator[None]:
    """Ctrl-C or SIGTERM unwinds the block, which stops its local workers, and exits with these words."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"\n{parting()}" if sys.stderr.isatty() else parting(), err=True)
        sys.exit(INTERRUPTED)

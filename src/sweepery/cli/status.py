"""`sweepery status`."""

import json
import sys
import time
from collections.abc import Callable

import click

from sweepery.cli import shared
from sweepery.tasks.errors import InputError

_TERMINAL_SECONDS, _LOG_SECONDS = 1, 2


@click.command()
@click.argument("name", metavar="[BATCH]", required=False)
@click.option("--watch", is_flag=True, help="Keep showing it: a batch until it settles, the list until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print an object for a batch, or a list of them.")
@click.option("--diff", is_flag=True, help="Print how the batch's source files have changed since it was submitted.")
def status(name: str | None, watch: bool, as_json: bool, diff: bool) -> None:
    """Show every batch, or all about one: counts, rate, time left, workers, options, files and code.

    It also says why nothing is running, when nothing is.

    \b
    Examples:
      sweepery status
      sweepery status train --watch
      sweepery status train --json
      sweepery status train --diff
    """
    if diff and (name is None or watch or as_json):
        raise InputError("--diff takes a batch and no other flag, as in `sweepery status train --diff`.")

    from sweepery.cli.reports import BatchReport, Overview

    report = Overview(shared.open_client()) if name is None else BatchReport(shared.open_batch(name))
    if diff and isinstance(report, BatchReport):
        report.print_diff()
        return

    def look() -> tuple[str, bool]:
        settled = report.read()
        return json.dumps(report.as_json()) if as_json else "\n".join(report.lines()), settled

    if not watch:
        shared.show(look()[0])
    elif sys.stdout.isatty() and not as_json:
        _redraw(look)
    else:
        _append(look, "" if as_json else "\n")


def _redraw(look: Callable[[], tuple[str, bool]]) -> None:
    from rich.live import Live
    from rich.text import Text

    from sweepery.tasks.base.messages import printable

    with Live(auto_refresh=False) as live:
        while True:
            text, settled = look()
            live.update(Text(printable(text)), refresh=True)
            if settled:
                return
            time.sleep(_TERMINAL_SECONDS)


def _append(look: Callable[[], tuple[str, bool]], gap: str) -> None:
    last = None
    while True:
        text, settled = look()
        if text != last:
            shared.show(text + gap)
            sys.stdout.flush()
        if settled:
            return
        last = text
        time.sleep(_LOG_SECONDS)

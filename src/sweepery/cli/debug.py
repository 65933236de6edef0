"""`sweepery debug`."""

import sys

import click

from sweepery.cli import shared


@click.command()
@shared.batch_argument
@click.argument("index", type=shared.Count(0))
@click.option("--current", is_flag=True, help="Use the function's file as it is now, not the stored code.")
@click.option("--function", metavar="FILE.py:FUNCTION", help="The same, naming the function.")
def debug(name: str, index: int, current: bool, function: str | None) -> None:
    """Run one point in this process, with its stored code and seed, and open pdb where it raises.

    Ctrl-C opens pdb too, for a point that hangs. For a program it prints the command, and runs it in a scratch folder.
    The batch does not change. The exit status is 1 if the point fails here.

    \b
    Examples:
      sweepery debug train 17
      sweepery debug train 17 --current
      echo 'p locals()' | sweepery debug train 17
    """
    from sweepery.cli.debugging import debug_point

    batch = shared.open_batch(name)
    shared.check_index(batch, index)
    sys.exit(debug_point(batch, index, current=current, function=function))

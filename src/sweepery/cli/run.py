"""`sweepery run`."""

import sys
from typing import Any

import click

from sweepery.cli import shared
from sweepery.cli.run_flags import SectionedCommand
from sweepery.tasks.errors import InputError

_ONLY_WITH = {
    "command": ("input", "template", "collect", "shell"),
    "spawn": ("backend", "profile"),
}
_NOT_WITH_COMMANDS = (
    "scratch",
    "command",
    "input",
    "template",
    "collect",
    "points",
    "zip",
    "sample",
    "derive",
    "search",
)


@click.command(cls=SectionedCommand)
@click.argument("words", nargs=-1, metavar="FILE.py:FUNCTION [NAME=VALUES]...")
def run(words: tuple[str, ...], **flags: Any) -> None:
    """Run a function or a program for each combination of values, and print the table.

    Running the same again skips what is done and retries what failed. The function may also be MODULE:FUNCTION. If it
    is a Sweepery task, its options hold unless a flag overrides them.

    \b
    Examples:
      sweepery run sim.py:f a=1..20 b=0.1,0.2 -j 4
      sweepery run sim.py:f 'a=uniform(0,1)' --sample 100 --method sobol -o f.csv
      sweepery run sim.py:f --points cases.xlsx --repeat 10 --spawn 50 --detach
      sweepery run model.m:f a=1..100
      sweepery run --command './sim --alpha {alpha}' alpha=0..1:0.1 --collect '*.h5'

    \b
    VALUES:
      0.1,0.01   1..10   0..1:0.1   linspace(0,1,5)   logspace(-4,-1,4)   files(raw/*.h5)
      With --sample or --search: uniform(0,1)   loguniform(1e-4,1)   integer(1,9)   choice(a,b)
      A lone + joins two grids: a=1 b=1,2 + a=2 b=5
    """
    flags = {name: value for name, value in flags.items() if value is not None and value != ()}
    _check_together(flags)

    from sweepery.tasks.base import collecting
    from sweepery.workers.base import standby

    if flags.get("slots") and not flags.get("dry_run"):
        standby.start()
    with collecting.lasting():
        from sweepery.cli.finishing import ReservedOutput, finish, how_to_run, print_table
        from sweepery.cli.submitting import preview_sweep, submit_sweep
        from sweepery.tasks.base.messages import say
        from sweepery.tasks.tables.writers import check_target

    check_target(flags.get("output"), flags.get("format"))
    shared.tidy_warnings()
    stdout = ReservedOutput()
    if flags.get("dry_run"):
        from sweepery.cli import previewing

        preview = preview_sweep(words, flags)
        with stdout.opened():
            shared.show("\n".join(previewing.lines(preview)))
        return
    with shared.interruptible(lambda: "Interrupted while submitting. The same command takes up whatever was stored."):
        batch, collate = submit_sweep(words, flags)
    if flags.get("detach"):
        if collate or batch.counts()["pending"]:
            say(f"{batch.name}: {how_to_run(batch)}")
        with stdout.opened():
            shared.show(batch.name)
        return
    status = finish(batch, flags.get("slots"), collate)
    with stdout.opened():
        print_table(batch, None, flags.get("output"), flags.get("format"))
    sys.exit(status)


def _check_together(flags: dict[str, Any]) -> None:
    for name in _NOT_WITH_COMMANDS if "commands" in flags else ():
        if name in flags:
            raise InputError(f"With --commands the lines say all that is to run, so it cannot honour --{name}.")
    if "method" in flags and not {"sample", "search"} & flags.keys():
        raise InputError("--method has a meaning only with --sample or --search. Add one, or leave it out.")
    for needed, dependants in _ONLY_WITH.items():
        for name in dependants:
            if name in flags and needed not in flags:
                raise InputError(f"--{name} has a meaning only with --{needed}. Add that, or leave it out.")
    for name, flag in (("slots", "-j"), ("output", "-o"), ("format", "--format")):
        if "detach" in flags and name in flags:
            raise InputError(
                f"--detach returns before any point has run, so it cannot honour {flag}. "
                f"Leave one of them out; `sweepery wait BATCH` takes {flag} later."
            )
    if "where" in flags and not flags["where"].strip():
        raise InputError("--where is empty. Give a condition, or leave the option out.")

"""`sweepery troy`."""

import contextlib
import json
import sys
from typing import TYPE_CHECKING

import click

from sweepery.cli.running import SOME_POINT_FAILED
from sweepery.cli.shared import aligned, interruptible, open_client, show, slots_flag
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.errors import InputError

if TYPE_CHECKING:
    from sweepery.hpc.troy.running import Outcome
    from sweepery.hpc.troy.stages import Stages


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--show", "only_show", is_flag=True, help="Print every stage as JSON, and run nothing.")
@slots_flag
@click.option("--backend", metavar="URL", help="Where a derived overlay goes, such as slurm:// or fork://localhost.")
@click.option("--profile", metavar="NAME", help="The hpc-spawn profile for the overlay's pilots.")
@click.option("--planner", metavar="FILE.py:FUNCTION", help="What turns the application into a workload.")
@click.option(
    "--if-changed",
    type=click.Choice(["error", "keep", "rerun"]),
    default="error",
    help="What becomes of finished units whose program or inputs have changed.",
)
def troy(
    files: tuple[str, ...],
    only_show: bool,
    slots: int | None,
    backend: str | None,
    profile: str | None,
    planner: str | None,
    if_changed: str,
) -> None:
    """Run TROY descriptions: an application, a workload or units, with or without an overlay.

    What is not given is derived. With -j the units run here, and no pilot is started.

    \b
    Examples:
      sweepery troy application.json -j 4
      sweepery troy workload.json overlay.json
      sweepery troy workload.json --backend ssh+slurm://login.example.org --show
    """
    from sweepery.hpc.troy.documents import OVERLAY, read_descriptions
    from sweepery.hpc.troy.groups import group_units
    from sweepery.hpc.troy.provision import Provision, profile_url
    from sweepery.hpc.troy.running import measured
    from sweepery.hpc.troy.stages import resolve
    from sweepery.tasks.code.loading import load_function

    if slots is not None and (backend or profile):
        raise InputError("With -j no pilot is started, so --backend and --profile have no meaning. Leave one out.")
    given = read_descriptions(files)
    if slots is None and OVERLAY not in given:
        backend = backend or profile_url(open_client(), profile)
    with contextlib.redirect_stdout(sys.stderr):
        stages = resolve(given, load_function(planner) if planner else None, backend)
    if only_show:
        click.echo(json.dumps(stages.describe(measured(open_client(), group_units(stages))), indent=2))
    elif stages.units:
        with interruptible(lambda: "Interrupted. The finished units are kept: the same command runs the rest."):
            sys.exit(_run(stages, slots, profile, if_changed))
    elif slots is not None:
        raise InputError("An overlay has nothing to run. Give an application, a workload or units with it.")
    else:
        Provision(open_client(), stages, profile).start()


def _run(stages: "Stages", slots: int | None, profile: str | None, if_changed: str) -> int:
    from sweepery.hpc.troy.running import run
    from sweepery.tasks.base.messages import say

    finished = run(open_client(), stages, slots, profile, if_changed)
    outcomes = list(finished.outcomes())
    _print(outcomes)
    if undone := [each for each in outcomes if each.state != "done"]:
        failed = next((each for each in undone if each.state == "failed"), None)
        why = f" `sweepery errors {failed.batch}` shows why." if failed else ""
        say(f"{len(undone):,} of {plural(len(outcomes), 'unit')} did not finish.{why} The same command tries again.")
        return SOME_POINT_FAILED
    if stages.finish and (message := stages.finish(finished.folders())) is not None:
        say(str(message))
    return 0


def _print(outcomes: "list[Outcome]") -> None:
    rows = [["unit", "state", "time", "memory", "batch", "result"]]
    for each in outcomes:
        result = each.result["stdout"] if isinstance(each.result, dict) and "stdout" in each.result else each.result
        words = " ".join((json.dumps(result, default=str) if isinstance(result, dict) else str(result or "")).split())
        rows.append(
            [
                *(each.unit.id, each.state),
                "" if each.seconds is None else format_seconds(each.seconds),
                format_bytes(each.memory_bytes) if each.memory_bytes else "",
                *(each.batch, words if len(words) <= 100 else words[:97] + "..."),
            ]
        )
    show("\n".join(aligned(rows, right=range(2, 4))))

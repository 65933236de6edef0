"""The `hpc-spawn` command. What each part needs is imported when it runs, so that `--help` is quick."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from sweepery import __version__
from sweepery.cli.running import run_command
from sweepery.hpc.base.backends import BACKENDS
from sweepery.tasks.base import collecting
from sweepery.tasks.errors import InputError

if TYPE_CHECKING:
    from sweepery.tasks.ledger.ledger import Ledger

F = TypeVar("F", bound=Callable[..., Any])

_TYPED = click.core.ParameterSource.COMMANDLINE
_backend = click.option("--backend", type=click.Choice(BACKENDS), help="Only the pilots of this back end.")
_JOB_OPTIONS = (
    click.option("--backend", metavar="|".join(BACKENDS), help="The scheduler. By default it is detected."),
    click.option("--cores", type=int, metavar="N", help="Cores of each job."),
    click.option("--memory", metavar="SIZE", help="Memory of each job, such as 512M or 1.5G."),
    click.option("--time", metavar="TIME", help="Walltime, such as 30m, 2h, 1d or HH:MM:SS."),
    click.option("--partition", "--queue", "queue", metavar="NAME", help="The scheduler's partition or queue."),
    click.option("--account", metavar="NAME", help="The account or project to charge."),
    click.option("--setup", multiple=True, metavar="LINE", help="A line of bash to run first. May be repeated."),
    click.option("--option", multiple=True, metavar="RAW", help="Arguments for the submit command. May be repeated."),
    click.option("--profile", metavar="NAME", help="Take defaults from [profile.NAME] in sweepery.toml."),
    click.option("--via", metavar="HOST", help="Submit through ssh to this login node."),
)
_gpus = click.option("--gpus", type=int, metavar="N", help="GPUs of each job.")
_hosts = click.option("--hosts", metavar="FILE", help="The machines of the ssh back end, as [[node]] tables.")


def job_options(command: F) -> F:
    for option in reversed(_JOB_OPTIONS):
        command = option(command)
    return command


@click.group(
    "hpc-spawn",
    invoke_without_command=True,
    no_args_is_help=False,
    subcommand_metavar="[COMMAND]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.option("-n", "--pilots", "n", type=int, metavar="PILOTS", help="How many; with --auto, the most at once.")
@click.option(
    "--nodes", type=int, metavar="N", help="Nodes of each pilot. Cores, memory and GPUs are then for each node."
)
@job_options
@_gpus
@_hosts
@click.option("--after-job", metavar="ID", help="Start when this job has ended.")
@click.option("--idle", metavar="TIME", help="A pilot leaves after this long without work.  [default: 60s]")
@click.option("--auto/--no-auto", default=None, help="Keep as many pilots as the backlog needs, until it is done.")
@click.option("-A", "--app", metavar="APP", help="Run `celery -A APP worker`, for any Celery app.")
@click.option("-Q", "--celery-queues", metavar="NAMES", help="The Celery queues to serve, with commas.")
@click.option("--dry-run", is_flag=True, help="Print the job script, and submit nothing.")
@click.version_option(__version__, prog_name="hpc-spawn")
@click.pass_context
def hpc_spawn(context: click.Context, /, **options: Any) -> None:
    """Start pilots: scheduler jobs that each run a worker, drain the waiting batches, and leave when idle.

    Cores, memory and GPUs that are left out follow the waiting batches.

    \b
    Examples:
      hpc-spawn --backend slurm -n 50
      hpc-spawn -n 4 --cores 32 --memory 64G --time 2h --setup 'module load gcc'
      hpc-spawn -n 1 --nodes 4 --cores 64 --setup 'module load openmpi'
      hpc-spawn --auto -n 100 --time 1h
      hpc-spawn --hosts lab.toml
      hpc-spawn -n 8 -A proj -Q images
      hpc-spawn status
    """
    given = {name: value for name, value in options.items() if context.get_parameter_source(name) is _TYPED}
    if command := context.invoked_subcommand:
        if given:
            raise InputError(f"Options go after the command's name. See `hpc-spawn {command} --help`.")
        return
    from sweepery.hpc.spawning import spawn

    pilots = spawn(**given)
    if pilots and not sys.stdout.isatty():
        click.echo("\n".join(pilot.id for pilot in pilots))


def _ledger() -> "Ledger | None":
    from sweepery.tasks.ledger.ledger import Ledger
    from sweepery.tasks.server.endpoint import Endpoint

    endpoint = Endpoint()
    return Ledger(endpoint) if endpoint.home.exists or not endpoint.embedded else None


@hpc_spawn.command()
@_backend
@click.option("--all", "everything", is_flag=True, help="List every pilot, however many.")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
def status(backend: str | None, everything: bool, as_json: bool) -> None:
    """Show each pilot's state, with the reason, and core-hours used and idle."""
    from sweepery.cli.hpc_spawn_status import report
    from sweepery.hpc.tracking.pilots import list_pilots

    ledger = _ledger()
    pilots = [each for each in (list_pilots(ledger) if ledger else ()) if backend in (None, each.backend)]
    if as_json:
        click.echo(json.dumps([pilot.as_json() for pilot in pilots]))
    else:
        click.echo(report(ledger, pilots, backend, everything))


@hpc_spawn.command()
@click.argument("ids", nargs=-1)
@_backend
def cancel(ids: tuple[str, ...], backend: str | None) -> None:
    """End these pilots; without IDS, all of this project's, and --auto.

    Their points run again elsewhere, and spend no retry.
    """
    from sweepery.hpc.base.records import OVER
    from sweepery.hpc.tracking import cancelling
    from sweepery.hpc.tracking.pilots import list_pilots
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.base.units import plural

    if not (ledger := _ledger()):
        cancelling.choose({}, ids)
        say("There are no pilots here.")
        return
    list_pilots(ledger)
    before = cancelling.choose(cancelling.own_pilots(ledger), ids, backend)
    for auto in () if ids else cancelling.stop_autos(ledger, backend):
        say(f"Stopped --auto on {auto.title}.")
    chosen = before if ids else cancelling.choose(cancelling.own_pilots(ledger), ids, backend)
    cancelling.cancel(ledger, [name for name, record in chosen.items() if not record.get("gone")])
    count = sum(record["state"] not in OVER for record in (chosen | before).values())
    say(f"Cancelled {plural(count, 'pilot')}." if count else "No pilot was queued or running.")


@hpc_spawn.command()
@click.argument("ids", nargs=-1)
@_backend
@click.option("-n", "--lines", type=click.IntRange(1), metavar="N", help="Only the last N lines of each.")
def logs(ids: tuple[str, ...], backend: str | None, lines: int | None) -> None:
    """Print these pilots' logs; without IDS, the ends of the latest ones.

    The id `auto` means the log of --auto. What points print is in `sweepery logs`.
    """
    from sweepery.cli.hpc_spawn_status import print_logs

    print_logs(_ledger(), ids, backend, lines)


@hpc_spawn.command()
@job_options
@_gpus
@_hosts
@click.option("--wait", default="10m", show_default=True, metavar="TIME", help="How long the probe may be queued.")
def doctor(wait: str, **options: Any) -> None:
    """Send one probe job, and report what would keep pilots from working.

    It takes a pilot's options. The exit status is 2 if a check fails.
    """
    from sweepery.cli.running import BAD_INPUT
    from sweepery.hpc.doctor import examine
    from sweepery.tasks.base.messages import printable
    from sweepery.tasks.base.units import parse_seconds

    findings = examine(parse_seconds(wait, "--wait"), **options)
    click.echo(printable("\n".join(map(str, findings))))
    if any(each.verdict == "FAIL" for each in findings):
        sys.exit(BAD_INPUT)


def main() -> None:
    collecting.skip_at_exit()
    run_command(hpc_spawn)

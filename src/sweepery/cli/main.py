"""The `sweepery` command. Each subcommand's module is imported only when it is used, so that `--help` is quick."""

import importlib

import click

from sweepery import __version__
from sweepery.cli.running import run_command
from sweepery.tasks.base import collecting

# Name: the module that defines the click command of that name, and its line for `--help`.
SECTIONS = {
    "Run": {
        "run": ("run", "Run a function or a program over parameters, and print the table."),
        "wait": ("results", "Wait for a batch, and print its table."),
        "worker": ("worker", "Run points on this machine until stopped."),
    },
    "Look": {
        "status": ("status", "Show counts, rate, time left and workers."),
        "results": ("results", "Print a batch's table as it stands: filtered, sorted or grouped."),
        "plot": ("plot", "Draw a batch's results as lines or a heat map."),
        "errors": ("errors", "Group a batch's failures by cause."),
        "logs": ("logs", "Show, follow or search the output of points."),
        "debug": ("debug", "Run one point here, and open pdb where it fails."),
        "monitor": ("monitor", "Serve Flower, with pages for batches and pilots."),
    },
    "Change": {
        "retry": ("changes", "Run failed, cancelled or chosen points again."),
        "cancel": ("changes", "Stop a batch, or chosen points."),
        "delete": ("changes", "Remove a batch and all that it holds."),
        "set": ("changes", "Change a batch's priority or expiry."),
        "export": ("transfer", "Write a whole batch to one file."),
        "import": ("transfer", "Read a batch from such a file."),
    },
    "Machines and workloads": {
        "server": ("server", "Start, stop or inspect the home's Redis."),
        "pool": ("pool", "Share workers: owners' weights, published tasks and submitters' tokens."),
        "plan": ("plan", "Divide equal jobs among unequal machines."),
        "troy": ("troy", "Run a TROY workload description."),
    },
}
COMMANDS = {name: module for section in SECTIONS.values() for name, (module, _) in section.items()}
_RUN_USER_CODE = ("run", "debug", "pool")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            from sweepery.tasks.errors import suggest

            raise click.UsageError(f"There is no command {cmd_name!r}.{suggest(cmd_name, COMMANDS)}", ctx)
        module = importlib.import_module(f"sweepery.cli.{COMMANDS[cmd_name]}")
        return next(each for each in vars(module).values() if isinstance(each, click.Command) and each.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(7), text) for name, (_, text) in section.items()])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="sweepery")
@click.pass_context
def sweepery(context: click.Context) -> None:
    """Run a function or a program over many parameter combinations, and get one table back.

    \b
    Examples:
      sweepery run sim.py:f a=1..20 b=0.1,0.2 -j 4
      sweepery run --command './sim --alpha {alpha}' alpha=0..1:0.1 -j 4 -o table.csv
      sweepery run sim.py:f a=1..2000 --detach && hpc-spawn --backend slurm -n 50
      sweepery results f --where 'a > 10' --group b
    """
    if context.invoked_subcommand not in _RUN_USER_CODE:
        collecting.skip_at_exit()


def main() -> None:
    run_command(sweepery)

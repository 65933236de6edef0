"""The flags of `sweepery run`, in the sections that its help shows."""

from typing import Any

import click

from sweepery.cli.shared import Count

FUNCTION = "FILE.py:FUNCTION"


def _flag(names: str, metavar: str | None, help: str, **more: Any) -> click.Option:
    if metavar is None:
        return click.Option(names.split(), is_flag=True, default=None, help=help)
    return click.Option(names.split(), metavar=metavar, help=help, **more)


def _count(names: str, help: str, least: int = 1, metavar: str = "N") -> click.Option:
    return _flag(names, metavar, help, type=Count(least))


def _choice(names: str, choices: str, help: str) -> click.Option:
    return _flag(names, choices, help, type=click.Choice(choices.split("|")))


# A flag that has the name of a field of `Options` sets it.
SECTIONS = {
    "Running": [
        _flag("--name", "BATCH", "The batch's name; by default the function's or program's."),
        _count("-j --slots", "Run this many points at once on this machine; 0 for none.", 0, "SLOTS"),
        _flag("--detach", None, "Submit, print the batch's name and return."),
        _flag("--dry-run", None, "Show the points and first commands, and submit nothing."),
        _count("--first", "Submit only the first N points, as a trial."),
        _count("--spawn", "Ask the scheduler for this many pilots that fit a point.", metavar="PILOTS"),
        _flag("--backend", "NAME", "With --spawn: the scheduler, as for hpc-spawn."),
        _flag("--profile", "NAME", "With --spawn: a profile of hpc-spawn's options."),
        _flag("--format", "FORMAT", "table (the default), csv, tsv, json or jsonl."),
        _flag("-o --output", "FILE", "Write the table to a file: also .parquet and .xlsx."),
        _flag("--collate", FUNCTION, "Have a worker call this on the table, a DataFrame."),
    ],
    "Points": [
        _flag("--points", "FILE", "Rows of a CSV, TSV, xlsx, JSON, YAML or TOML file.", multiple=True),
        _flag("--zip", "NAMES", "Vary these together, as in a,b.", multiple=True),
        _count("--sample", "Draw this many points from the distributions given."),
        _flag("--method", "NAME", "For --sample: random, sobol, lhs. For --search: tpe, cmaes, gp, nsga2."),
        _flag("--derive", "NAME=EXPR", "A column computed from others, as in 'dt=0.5/nx'.", multiple=True),
        _flag("--where", "EXPR", "Only the points that match, such as 'a < b'."),
        _count("--repeat", "Run each point this often, with different seeds."),
        _count("--seed", "Seed each point from its parameters, and --sample or --search.", 0),
        _flag("--seed-by", "NAMES", "Let only these parameters decide a point's seed."),
        _flag("--prepare", FUNCTION, "Call this once in a runner, for current().prepared."),
        _flag("--isolate", None, "Run each point in a process of its own."),
    ],
    "Finding the best": [
        _count("--search", "Propose this many points from the results so far."),
        _flag("--minimize", "COLUMNS", "The result, or results, in which less is better."),
        _flag("--maximize", "COLUMNS", "The same, where more is better."),
        _choice("--prune", "asha|median", "End points early whose reports are poor."),
    ],
    "Stages": [
        _flag("--result-of", "NAME=BATCH", "A point for each of that batch's, given its result.", multiple=True),
        _flag("--folder-of", "NAME=BATCH", "The same, given the path of its folder.", multiple=True),
        _flag("--table-of", "NAME=BATCH[:COLUMNS]", "A point for each group of its rows, given those.", multiple=True),
    ],
    "Running again": [
        _choice("--if-changed", "error|keep|rerun", "What becomes of points that other code finished."),
        _flag("--backfill", "NAME=VALUE", "What the old points had for a new parameter.", multiple=True),
        _flag("--depends-on", "PATH", "A file, folder or glob that counts as code.", multiple=True),
        _flag("--keep-checkpoints", None, "Let checkpoints outlive a change of code."),
    ],
    "Programs": [
        _flag("--command", "TEXT", "Run this program, with {NAME} for each value."),
        _flag("--input", "FILE", "Put this file or folder in each point's folder.", multiple=True),
        _flag("--template", "SOURCE:NAME", "The same, with each {NAME} in it filled in.", multiple=True),
        _flag("--collect", "GLOB", "Files that each point must write, which are kept.", multiple=True),
        _flag("--interpreter", "PROGRAM", "What runs FILE.m or FILE.R, such as matlab."),
        _flag("--shell", None, "Allow pipes and redirection. Values stay text."),
        _flag("--parse", FUNCTION, "Call this on each point's folder for its result."),
        _flag("--commands", "FILE", "Run each line as a shell command; - is standard input."),
    ],
    "What a point needs (with a placeholder, as in --memory '{gb}G', for each point)": [
        _flag("--cores", "N", "Cores, which also sets BLAS and OpenMP threads."),
        _flag("--ranks", "N", "Run it under MPI. The other amounts are for each rank."),
        _flag("--memory", "SIZE", "Such as 512M or 1.5G. A point that uses more fails."),
        _flag("--max-memory", "SIZE", "Retry such a point with more, up to this."),
        _flag("--gpus", "N", "GPUs, or a fraction to share one."),
        _flag("--time-limit", "TIME", "Such as 90s, 30m or 2h. A point is killed after it."),
        _flag("--soft-time-limit", "TIME", "Raise SoftTimeLimitExceeded in a point after this."),
        _flag("--scratch", None, "Work on the node's own disk, and keep only --collect."),
    ],
    "Failures": [
        _count("--retries", "Try a failed point again this often.", 0),
        _count("--max-failures", "Stop the batch when this many points have failed."),
        _choice("--diary", "always|error|warning|never", "Which points' output to print at the end."),
        _flag("--before-point", FUNCTION, "Call this with the parameters before each point."),
        _flag("--after-point", FUNCTION, "Call this with the parameters and the result."),
        _flag("--validate", FUNCTION, "Fail a point if this rejects its result."),
    ],
    "Placing": [
        _flag("-Q --queue", "QUEUE", "The Celery queue whose workers may run it."),
        _count("--priority", "From 0, which goes first, to 9; by default 5.", 0),
        _count("--max-running", "The most points at once, on all workers together."),
        _flag("--after", "BATCH", "Start when this batch has finished.", multiple=True),
        _choice("--after-failure", "cancel|run", "What to do if that batch, or a table, has failures."),
        _count("--stack", "Points in one Celery task; by default measured."),
        _flag("--stragglers", None, "Start second copies of the last slow points."),
        _flag("--expire-after", "TIME", "Delete the batch after this long, such as 30d."),
    ],
    "Verifying": [
        _count("--verify", "Run each point on this many workers, and compare."),
        _count("--quorum", "How many results must agree."),
        _count("--max-replicas", "The most copies to run for an agreement."),
        _flag("--compare", "HOW", f"bitwise, a tolerance such as 1e-9, or {FUNCTION}."),
        _flag("--homogeneous", None, "Compare only results from machines of one class."),
        _flag("--adaptive", None, "Check workers with a good record less often."),
    ],
}


class SectionedCommand(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [flag for flags in SECTIONS.values() for flag in flags]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            name = error.option_name.lstrip("-").replace("-", "_")
            if name in ("columns", "group", "sort", "limit"):
                advice = f"`sweepery results BATCH` takes {error.option_name}."
            else:
                advice = f"A parameter of your own takes no dashes: {name if name.isidentifier() else 'NAME'}=VALUES"
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, flags in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([record for flag in flags if (record := flag.get_help_record(ctx))], col_max=24)

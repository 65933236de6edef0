"""`sweepery plan`."""

import itertools
import json
from dataclasses import asdict
from decimal import Decimal, InvalidOperation

import click

from sweepery.hpc import planning
from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import InputError


@click.command()
@click.option("--hosts", required=True, metavar="FILE", help="TOML: a [[node]] table for each machine.")
@click.option("--jobs", required=True, metavar="N", help="How many equal jobs there are.")
@click.option("--json", "as_json", is_flag=True, help="Print the makespan, and the jobs of every slot, as JSON.")
def plan(hosts: str, jobs: str, as_json: bool) -> None:
    """Divide equal jobs among unequal machines, so that the last one ends as early as it can.

    A node has cpus / threads_per_job slots, and a slot of weight w takes n / w for n jobs.

    \b
    Example, with hosts.toml holding
      [[node]]
      name = "alpha"
      cpus = 8
      threads_per_job = 2  # 1 if left out
      weight = 1.5         # relative speed; 1 if left out
    \b
      sweepery plan --hosts hosts.toml --jobs 1000
    """
    count = _count(jobs)
    made = planning.plan(hosts, count)
    if as_json:
        click.echo(json.dumps(asdict(made)))
        return
    rows = [("node", "slots", "jobs", "jobs by slot")]
    for node in made.nodes:
        runs = ", ".join(f"{len(list(same))} x {each:,}" for each, same in itertools.groupby(node.jobs))
        rows.append((node.name, f"{node.slots:,}", f"{sum(node.jobs):,}", runs))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for name, slots, total, runs in rows:
        click.echo(f"{name:{widths[0]}}  {slots:>{widths[1]}}  {total:>{widths[2]}}  {runs}")
    click.echo(f"{plural(count, 'job')}, makespan {made.makespan:,.12g} (one job takes 1 on a slot of weight 1)")


def _count(text: str) -> int:
    try:
        number = Decimal(text)
        # 1.000 is a thousand in some countries, so a point needs an exponent, as in 2.5e6.
        if 0 <= number < 10**100 and number == int(number) and ("." not in text or "e" in text.lower()):
            return int(number)
    except InvalidOperation:
        pass
    raise InputError(f"--jobs must be a whole number, zero or more, like 1000 or 1e9, not {text!r}.")

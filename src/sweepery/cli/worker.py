"""`sweepery worker`."""

import contextlib
import signal
import subprocess
import sys
from typing import TYPE_CHECKING

import click

from sweepery.cli import shared
from sweepery.cli.running import INTERRUPTED
from sweepery.tasks.errors import InputError, SweeperyError

if TYPE_CHECKING:
    from sweepery.tasks.ledger.ledger import Ledger
    from sweepery.workers.base.settings import Settings


@click.command()
@click.option("-j", "--slots", type=shared.Count(1), metavar="SLOTS", help="Points at once; by default one a core.")
@click.option("--cores", type=shared.Count(1), metavar="N", help="Cores that they share; by default one a slot.")
@click.option("--memory", metavar="SIZE", help="Memory that they share, such as 16G; by default all.")
@click.option("--gpus", type=shared.Count(0), metavar="N", help="How many of the visible GPUs to use; by default all.")
@click.option("-Q", "--queues", metavar="QUEUES", help="Celery queues to serve, with commas; by default celery.")
@click.option("--idle", metavar="TIME", help="Leave after this long without work, such as 5m.")
@click.option("--grace", metavar="TIME", help="When stopped, kill running points after this; by default they finish.")
def worker(
    slots: int | None,
    cores: int | None,
    memory: str | None,
    gpus: int | None,
    queues: str | None,
    idle: str | None,
    grace: str | None,
) -> None:
    """Run the points of every batch, and plain Celery tasks, on this machine until stopped.

    Ctrl-C or SIGTERM lets running points finish. A second one ends them at once, and they run again elsewhere.

    \b
    Examples:
      sweepery worker -j 8
      sweepery worker --cores 16 --memory 64G --gpus 2 -Q celery,gpu --idle 10m
    """
    from sweepery.tasks.base.units import parse_bytes, parse_seconds
    from sweepery.tasks.recipes.options import check_name
    from sweepery.workers.base import resources
    from sweepery.workers.base.resources import MOST_SLOTS
    from sweepery.workers.base.settings import Settings

    slots = slots or cores or resources.machine_cores()
    if slots > MOST_SLOTS:
        raise InputError(f"A worker has at most {MOST_SLOTS} slots, not {slots}. Give -j, or start several.")
    if cores and cores < slots:
        raise InputError(f"-j {slots} needs {slots} cores, since every point takes one. Raise --cores, or lower -j.")
    devices = resources.machine_gpus()
    if gpus and gpus > len(devices):
        raise InputError(
            f"--gpus {gpus} is more than the {len(devices)} that are visible here. "
            "Ask for fewer, or name the devices in CUDA_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES or ZE_AFFINITY_MASK."
        )
    settings = Settings(
        slots=slots,
        cores=cores,
        memory=None if memory is None else parse_bytes(memory, "--memory"),
        gpus=None if gpus is None else devices[:gpus],
        queues=None if queues is None else [check_name(each.strip(), "A queue's name") for each in queues.split(",")],
        idle_seconds=None if idle is None else parse_seconds(idle, "--idle"),
        grace_seconds=None if grace is None else parse_seconds(grace, "--grace"),
    )
    ledger = shared.open_client().ledger
    ledger.open()
    _serve(ledger, settings)


def _serve(ledger: "Ledger", settings: "Settings") -> None:
    from sweepery.tasks.base.messages import say
    from sweepery.tasks.base.units import plural
    from sweepery.workers.launch import WorkerProcess

    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: received.append(number))
    child = WorkerProcess(ledger, settings)
    try:
        queues = ", ".join(settings.queues or ["celery"])
        say(
            f"Worker {settings.id}: {plural(settings.slots or 0, 'slot')} for {queues} in {ledger.endpoint.describe()}."
        )
        stopping = False
        while child.process.poll() is None and len(received) < 2:
            if received and not stopping:
                stopping = True
                child.stop()
                say("Stopping when the running points end. Press Ctrl-C again to end them now.")
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(0.2)
    finally:
        status = child.end()
    if signal.SIGINT in received or len(received) > 1:
        sys.exit(INTERRUPTED)
    if status and not received:
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise SweeperyError(f"The worker {how}. Its points will run again; start another worker.")

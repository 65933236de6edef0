"""`sweepery.hpc.spawn`, which is also what `hpc-spawn` does."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.launching import sizing
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.launching.options import Lines, Time, combine
from sweepery.hpc.schedulers.base.jobs import SubmitLimitError
from sweepery.hpc.tracking.pilots import Pilot, list_pilots
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.recipes.options import DEFAULT_QUEUE
from sweepery.tasks.server.endpoint import Endpoint

if TYPE_CHECKING:
    from sweepery.tasks.app import LedgerApp


def spawn(
    n: int | None = None,
    *,
    backend: str | None = None,
    nodes: int | None = None,
    cores: int | None = None,
    memory: str | None = None,
    gpus: int | None = None,
    time: Time | None = None,
    queue: str | None = None,
    account: str | None = None,
    setup: Lines | None = None,
    option: Lines | None = None,
    after_job: str | None = None,
    idle: Time | None = None,
    auto: bool | None = None,
    profile: str | None = None,
    via: str | None = None,
    hosts: str | os.PathLike[str] | None = None,
    app: "str | LedgerApp | None" = None,
    celery_queues: Lines | None = None,
    dry_run: bool = False,
    **aliases: Any,
) -> list[Pilot]:
    """Submit `n` pilots, and return them at once. The keywords are `hpc-spawn`'s options.

    `pilots`, `partition` and `options` also stand for `n`, `queue` and `option`. `app` is the name of a Celery app, as
    for -A, or a `sweepery.App` with a home or URL of its own, whose batches the pilots are to drain.
    """
    if app is None or isinstance(app, str):
        ledger = Ledger(Endpoint())
    elif hasattr(app, "sweepery_client"):
        ledger, app = app.sweepery_client.ledger, None
    else:
        raise InputError("Pilots must import a Celery app themselves, so give its name, as in app='proj.celery'.")
    options = combine(
        ledger.endpoint.home, profile, n=n, backend=backend, cores=cores, memory=memory, gpus=gpus, time=time,
        queue=queue, account=account, setup=setup, option=option, after_job=after_job, idle=idle, auto=auto, via=via,
        hosts=hosts, app=app, celery_queues=celery_queues, nodes=nodes, **aliases,
    )  # fmt: skip
    return launch(ledger, options, dry_run=dry_run)


def prepare(ledger: Ledger, celery_queue: str, **written: Any) -> Profile:
    """For `run --spawn`: options for `launch`, checked in silence before the batch on this queue is submitted."""
    options = combine(ledger.endpoint.home, **written)
    if celery_queue not in (served := options.celery_queues or (DEFAULT_QUEUE,)):
        options = replace(options, celery_queues=(*served, celery_queue))
    launcher = Launcher(ledger, options)
    launcher.scheduler.render(launcher.request(1, sizing.size_for(options, launcher.backend, [])))
    return options


def launch(ledger: Ledger, options: Profile, *, dry_run: bool = False) -> list[Pilot]:
    if not (options.pilots or options.hosts):
        raise InputError("Say how many pilots, as in `hpc-spawn -n 10`; with --auto, that is the most at once.")
    launcher = Launcher(ledger, options)
    places = sum(node.cpus // (options.cores or node.cpus) for node in launcher.nodes)
    count = options.pilots or places // (options.nodes or 1) or 1
    waiting = sizing.demands(ledger, ledger.headers()) if not launcher.is_plain and has_ledger(ledger) else []
    size = sizing.size_for(options, launcher.backend, waiting)
    if not options.auto and not options.hosts:
        count = _within_limit(launcher, count, size, waiting)
    submissions = launcher.scheduler.render(launcher.request(count if dry_run else 1, size))
    for warning in sizing.warnings(options, waiting):
        say(f"Warning: {warning}")
    if dry_run:
        print("\n".join(map(str, submissions)), end="", flush=True)
        return []
    if options.auto:
        from sweepery.hpc.scaling.starting import begin

        jobs = begin(launcher, count)
    else:
        jobs, failure = launcher.submit(count, size)
        if failure and not jobs:
            raise failure
        ids = jobs[0].id + (f" to {jobs[-1].id}" if len(jobs) > 1 else "")
        granted = str(launcher.granted(size))
        each = f", each with {granted}" if granted else ""
        say(f"Submitted {plural(len(jobs), 'pilot')} to {launcher.title} ({ids}){each}. See `hpc-spawn status`.")
        if failure:
            advice = " With --auto, more are submitted as these end." if isinstance(failure, SubmitLimitError) else ""
            say(f"Warning: {count - len(jobs)} of {count} were not submitted. {failure}{advice}")
    names = {job.name for job in jobs}
    return [pilot for pilot in list_pilots(ledger, refresh=False) if pilot.name in names]


def _within_limit(launcher: Launcher, count: int, size: sizing.Size, waiting: Sequence[sizing.Demand]) -> int:
    served = [each for each in waiting if not sizing.misfit(launcher.options, each)]
    if not (most := sizing.most_pilots(served, launcher.granted(size))) or most >= count:
        return count
    names = ", ".join(dict.fromkeys(each.header.name for each in served))
    say(f"Asking for {plural(most, 'pilot')}, not {count}: the max_running of {names} would leave more idle.")
    return most


def has_ledger(ledger: Ledger) -> bool:
    """Whether there is a ledger to read. Opening one that does not exist would make a home and start a server."""
    return not ledger.endpoint.embedded or ledger.endpoint.home.exists

"""Turning options into jobs: the request, the way to the server, and a record for each job."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from sweepery.hpc import schedulers
from sweepery.hpc.base import records
from sweepery.hpc.base.orders import IDLE_SECONDS, SERVER_SECONDS, Orders, walltime_reserve
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.base.records import PILOTS, PilotRecord, SizeRecord
from sweepery.hpc.launching.sizing import Size
from sweepery.hpc.schedulers.base.jobs import Job, Request, SubmitError
from sweepery.hpc.schedulers.base.shell import Shell
from sweepery.hpc.schedulers.local import on_each
from sweepery.hpc.tracking.sites import Site
from sweepery.tasks.base.units import parse_seconds
from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.programs.mpi.placement import LAUNCHER_VARIABLE
from sweepery.tasks.server.endpoint import SECRET_VARIABLES

PILOT = "sweepery.hpc.pilot"
_SHORTEST_WARNED_SECONDS = 600  # a warning may come a minute early, which in a shorter job could be during its set-up
# Celery reads these itself, and they usually hold passwords.
_CELERY_SECRETS = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND")
# No pilot needs these, and a scheduler would keep them with the job.
_OTHER_SECRETS = ("FLOWER_BASIC_AUTH", "SWEEPERY_TOKEN", "SWEEPERY_REDIS_PASSWORD", "SWEEPERY_MONITOR_PASSWORD")
_CARRIED = (
    "SWEEPERY_LEASE_SECONDS",
    "SWEEPERY_BIND",
    LAUNCHER_VARIABLE,
    "CELERY_CONFIG_MODULE",
    "DJANGO_SETTINGS_MODULE",
)
_LOAD_APP = """
import sys
from celery.app.utils import find_app
app = find_app(sys.argv[1])
app.conf.broker_url
print("takes points:", hasattr(app, "sweepery_client"))
"""


class Launcher:
    """Submits pilots with one set of options. Making one finds the scheduler, and changes nothing."""

    def __init__(self, ledger: Ledger, options: Profile) -> None:
        from sweepery.hpc.base.hosts import read_hosts

        self.ledger, self.options, self._home = ledger, options, ledger.endpoint.home
        self.nodes = read_hosts(options.hosts) if options.hosts else []
        self.scheduler = schedulers.get(options.backend, options, hosts={node.name: node.cpus for node in self.nodes})
        self.backend = self.scheduler.name
        self.folder = options.folder or os.getcwd()
        self._remote = bool(options.via or self.nodes)
        elsewhere = f"{options.folder}/.sweepery" if options.folder and self._remote else None
        self._their_home = options.home or elsewhere or str(self._home.path)
        self._secrets = {name: os.environ[name] for name in _CELERY_SECRETS if name in os.environ and options.app}

    @cached_property
    def is_plain(self) -> bool:
        """Whether -A names an app that is not Sweepery's, and so takes no points. InputError if it cannot be loaded.

        That is known only where the pilots' surroundings are these: set-up lines or another machine may change them.
        """
        options = self.options
        if not options.app or options.setup or options.via or options.hosts or options.python or options.folder:
            return False
        tried = subprocess.run(
            [sys.executable, "-c", _LOAD_APP, options.app], capture_output=True, text=True, errors="replace"
        )
        if tried.returncode:
            cause = "".join(tried.stderr.splitlines()[-1:])
            raise InputError(
                f"Cannot load the Celery app {options.app!r}: {cause}. Name it as for `celery -A`, from here."
            )
        return "takes points: False" in tried.stdout

    @cached_property
    def site(self) -> Site:
        return Site.of(self.scheduler, self._home)

    @property
    def title(self) -> str:
        return self.backend + (f" via {self.options.via}" if self.options.via else "")

    def request(self, count: int, size: Size, module: str = PILOT, logs: str = "pilots") -> Request:
        options = self.options
        environment = {name: os.environ[name] for name in _CARRIED if name in os.environ}
        environment |= self.ledger.endpoint.environment() | {"SWEEPERY_HOME": self._their_home}
        if options.launcher:
            environment[LAUNCHER_VARIABLE] = options.launcher
        if (size.nodes or 1) > 1 and self.is_plain:
            raise InputError(f"--nodes is for points of sweeps, and {options.app} takes none. Ask for more pilots.")
        return Request(
            argv=[options.python or sys.executable, "-P", "-m", module, self._orders().encode()],
            folder=self.folder,
            logs=f"{self._their_home}/logs/{logs}",
            count=count,
            nodes=size.nodes or 1,
            cores=size.cores,
            memory_bytes=size.memory if options.memory_bytes or options.ask_memory else None,
            memory_is_least=not options.memory_bytes,
            gpus=size.gpus,
            seconds=size.seconds,
            warning_seconds=self._warning_seconds(size.seconds),
            queue=options.queue,
            account=options.account,
            setup=options.setup,
            options=options.options,
            after_job=options.after_job,
            environment=environment,
            scrub=[*SECRET_VARIABLES, *(name for name in (*_CELERY_SECRETS, *_OTHER_SECRETS) if name in os.environ)],
        )

    def _warning_seconds(self, seconds: float | None) -> float:
        """A pilot keeps its own deadline. The warning is for when the scheduler ends the job sooner than it said."""
        if not seconds or seconds < _SHORTEST_WARNED_SECONDS:
            return 0
        return min(sum(walltime_reserve(seconds)), self.scheduler.longest_warning_seconds)

    def granted(self, size: Size) -> Size:
        """What a pilot that asks for this size will have to work with, which is more where jobs get whole nodes."""
        if self.options.memory_bytes or not (node := self.scheduler.whole_node(self.request(1, size))):
            return size
        memory = size.memory and max(size.memory, node.memory_bytes)
        return replace(size, cores=max(size.cores or 1, node.cores), memory=memory)

    def _orders(self) -> Orders:
        options, patience = self.options, os.environ.get("SWEEPERY_SERVER_PATIENCE")
        home = self._home.id if self._home.exists else "(not made yet)"
        app = hashlib.sha256(os.fsencode(f"{home} {self.folder} {options.app}")).hexdigest()[:16]
        return Orders(
            backend=self.backend,
            home=home,
            idle_seconds=options.idle_seconds or IDLE_SECONDS,
            replaceable=bool(options.auto),
            server_seconds=parse_seconds(patience, "SWEEPERY_SERVER_PATIENCE") if patience else SERVER_SECONDS,
            queues=list(options.celery_queues) or None,
            app=options.app,
            ticket=f"{self._their_home}/tickets/{home}" if self._remote or options.home else None,
            secrets=f"{self._their_home}/tickets/app-{app}" if self._secrets else None,
            nodes={node.name: (node.threads_per_job, float(node.weight)) for node in self.nodes},
        )

    def open_server(self) -> None:
        """Have the server listen, and put its credentials where the nodes will look."""
        endpoint = self.ledger.endpoint
        self.ledger.open()
        self._home.ensure()
        if self.backend != "local" or self._remote:
            endpoint.expose()
        orders = self._orders()
        if orders.ticket and not self._all_see_home():
            self.scheduler.place_secret(orders.ticket, endpoint.ticket().decode())
        if orders.secrets:
            self.scheduler.place_secret(orders.secrets, json.dumps(self._secrets))

    def _all_see_home(self) -> bool:
        def sees(host: str) -> bool:
            shell: Shell = self.scheduler.shell.to(host) if host else self.scheduler.shell
            return self._home.id in shell.run(["cat", f"{self._their_home}/home.json"]).out

        return all(on_each([node.name for node in self.nodes] or [""], sees)[0].values())

    def submit(
        self, count: int, size: Size, auto: str | None = None, avoid: Sequence[str] = ()
    ) -> tuple[list[Job], SubmitError | None]:
        """The jobs that went in, and why the others did not. Slurm can be told to `avoid` nodes."""
        self.scheduler.render(self.request(1, size))  # bad input is refused before the server is opened to the network
        self.open_server()
        request = self.request(count, size)
        if avoid and self.backend == "slurm" and not re.search(r"(^| )(-x|--exclude)", " ".join(request.options)):
            request = replace(request, options=[*request.options, f"--exclude={','.join(avoid)}"])
        failure, now = None, self.ledger.now()
        granted = self.granted(size)
        facts = PilotRecord(
            backend=self.backend,
            site=self.site.encode(),
            submitted=now,
            asked=_size_record(granted),
            auto=auto,
            queues=self.options.celery_queues,
            app=self.options.app,
            plain=self.is_plain,
        )
        try:
            jobs: Sequence[Job] = self.scheduler.submit(request)
        except SubmitError as error:
            jobs, failure = error.jobs, error
        for job in jobs:
            self.ledger.update_record(PILOTS, job.name, partial(_entered, facts | {"id": job.id, "log": job.log}))
        records.prune(self.ledger, records.pilots(self.ledger), now)
        return list(jobs), failure


def _size_record(size: Size) -> SizeRecord:
    nodes = size.nodes or 1
    cores, memory = size.cores and nodes * size.cores, size.memory and nodes * size.memory
    return SizeRecord(cores=cores, memory=memory, gpus=nodes * size.gpus, seconds=size.seconds, nodes=nodes)


def _entered(facts: PilotRecord, old: PilotRecord | None) -> PilotRecord:
    """Add the submitter's fields to a record, which the pilot may have started already."""
    return PilotRecord(state="pending", reason="") | (old or PilotRecord()) | facts

"""Detached processes on this machine. An id is `PID.START`: the start time keeps a recycled pid from matching."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from sweepery.hpc.schedulers.base.jobs import (
    Job,
    JobState,
    JobStatus,
    Request,
    Submission,
    SubmitError,
    SubmitLimitError,
)
from sweepery.hpc.schedulers.base.nodes import GrantedNode, encode
from sweepery.hpc.schedulers.base.scheduler import Scheduler, job_name, job_of
from sweepery.hpc.schedulers.base.scripts import TEMPLATES, fill
from sweepery.hpc.schedulers.base.shell import Reply, Shell, quote
from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import InputError, SchedulerError

T = TypeVar("T")


@dataclass
class _Host:
    """A machine, less what this project's running jobs have taken."""

    name: str
    cores: int | None
    devices: list[str]
    used_cores: int = 0
    jobs: int = 0

    def has_room(self, request: Request) -> bool:
        cores_fit = self.cores is None or self.used_cores + (request.cores or self.cores) <= self.cores
        return cores_fit and len(self.devices) >= request.gpus

    def take(self, request: Request) -> GrantedNode:
        devices, self.devices = self.devices[: request.gpus], self.devices[request.gpus :]
        self.used_cores += (cores := request.cores or self.cores or 1)
        return GrantedNode(self.name, cores, ",".join(devices))


class Local(Scheduler):
    name = "local"
    id_form = r"[1-9]\d*\.\w+"
    own_id = "$SWEEPERY_JOB_ID"
    own_index = "1"
    has_nodes = False
    unsupported: ClassVar[Mapping[str, str]] = {
        "queue": "it has no queues",
        "account": "it has no accounts",
        "options": "it has no submit command to give them to",
    }

    def _places(self) -> Mapping[str, int | None]:
        """Each host with its cores, if they are limited. The one host of this back end has no name."""
        return {"": None}

    def _shell(self, host: str) -> Shell:
        return self.shell.to(host) if host else self.shell

    def _call(self, host: str, lines: str, unset: Sequence[str] = ()) -> Reply:
        functions = fill(TEMPLATES / "processes.j2", {"grace_seconds": round(self.profile.grace_seconds)})
        return self._shell(host).script(functions + lines, unset)

    def _candidates(self, request: Request) -> dict[str, int | None]:
        self._refuse_unsupported(request)
        places = dict(self._places())
        if request.after_job:
            # A process can be watched only from its own host.
            host = self._checked([request.after_job])[0].rpartition(":")[0]
            places = {host: places.get(host)} | (places if request.nodes > 1 else {})
        fitting = {host: cores for host, cores in places.items() if cores is None or cores >= (request.cores or 1)}
        if not fitting:
            raise InputError(f"No host has {request.cores} cores. Ask for fewer, or correct the hosts file.")
        if len(fitting) < request.nodes:
            raise InputError(
                f"--nodes {request.nodes} needs that many hosts with {plural(request.cores or 1, 'core')}, and the "
                f"hosts file has {len(fitting)}. Ask for fewer, or add hosts."
            )
        return fitting

    def render(self, request: Request) -> list[Submission]:
        hosts = list(self._candidates(request).items())
        submissions = []
        for part in range(request.count):
            host, cores = hosts[part % len(hosts)]
            name = job_name(request, part + 1)
            script = self._script(replace(request, cores=request.cores or cores), name, 1)
            submissions.append(Submission(name, 1, ["ssh", host, "bash"] if host else ["bash"], script))
        return submissions

    def submit(self, request: Request) -> list[Job]:
        self.render(replace(request, count=1))
        jobs: list[Job] = []
        try:
            places = self._candidates(request)
            surveyed, failures = on_each(places, lambda name: self._survey(request, name, places[name]))
            hosts = list(surveyed.values())
            while len(jobs) < request.count:
                free = [host for host in hosts if host.has_room(request)]
                if len(free) < request.nodes or sum(host.jobs for host in hosts) >= (
                    self.profile.max_queued or math.inf
                ):
                    kind = SubmitError if failures else SubmitLimitError
                    full = [f"There is no room for {plural(request.count - len(jobs), 'more pilot')}."] if hosts else []
                    raise kind("\n".join([*full, *failures.values()]))
                awaited = (request.after_job or "").rpartition(":")[0]
                free.sort(key=lambda host: (host.name != awaited, host.used_cores / (host.cores or 1)))
                jobs.append(self._start(request, job_name(request, len(jobs) + 1), free[: request.nodes]))
        except SchedulerError as error:
            failure = error if isinstance(error, SubmitError) else SubmitError(str(error))
            failure.jobs = jobs
            raise failure from None
        for name, why in failures.items():
            logging.getLogger(__name__).warning("No pilot was started on %s. %s", name, why)
        return jobs

    def _survey(self, request: Request, name: str, cores: int | None) -> _Host:
        self._prepare(self._shell(name), request)
        lines = f"{'devices' if request.gpus else 'echo'}\ntaken {quote(request.logs)}"
        devices, *taken = self._call(name, lines).checked().out.splitlines()
        host = _Host(name, cores, [device for device in devices.split(",") if device])
        if len(host.devices) < request.gpus:
            raise SchedulerError(
                f"{name or 'This machine'} has {plural(len(host.devices), 'GPU')}, going by CUDA_VISIBLE_DEVICES "
                f"or nvidia-smi, and a pilot asks for {request.gpus}."
            )
        for id, used_cores, used_devices in (line.split(" ") for line in taken):
            # A job that waits for another takes over its place.
            if id != (request.after_job or "").rpartition(":")[2]:
                host.jobs += 1
                host.used_cores += int(used_cores)
                host.devices = [device for device in host.devices if device not in used_devices.split(",")]
        return host

    def _start(self, request: Request, name: str, hosts: Sequence[_Host]) -> Job:
        """On the first of the hosts. Its pilot reaches the others itself."""
        host, nodes = hosts[0], [each.take(request) for each in hosts]
        cores, devices = request.cores or host.cores, nodes[0].devices
        host.jobs += 1
        if len(nodes) > 1:
            request = replace(request, environment={**request.environment, "SWEEPERY_JOB_HOSTS": encode(nodes)})
        prefix = f"{host.name}:" if host.name else ""
        arguments = [
            f"{request.logs}/{name}.pid",
            prefix,
            cores or 1,
            devices,
            request.seconds or "",
            (request.after_job or "").rpartition(":")[2],
            self._script(replace(request, cores=cores), name, 1),
        ]
        # Starting is idempotent, so a call that was cut off is simply repeated.
        for _ in range(2):
            reply = self._call(host.name, f"start {' '.join(map(quote, arguments))}", request.scrub)
            if reply.status is not None:
                break
        if reply.status != 0 or not reply.out.strip():
            raise SubmitError(f"Cannot start {name} on {host.name or 'this machine'}: {reply.words or 'no answer'}")
        return job_of(request, name, 1, prefix + reply.out.split()[0])

    def _query(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        hosts = _by_host(ids)

        def poll(host: str) -> list[str]:
            return self._call(host, "\n".join(f"state {id}" for id in hosts[host].values())).checked().out.split()

        answers, failures = on_each(hosts, poll)
        statuses = {id: JobStatus(JobState.UNKNOWN, why) for host, why in failures.items() for id in hosts[host]}
        for host, states in answers.items():
            statuses |= {id: JobStatus(JobState(state)) for id, state in zip(hosts[host], states, strict=True)}
        return statuses

    def _cancel(self, ids: Sequence[str]) -> None:
        hosts = _by_host(ids)
        _, failures = on_each(
            hosts, lambda host: self._call(host, f"cancel {' '.join(hosts[host].values())}").checked()
        )
        if failures:
            raise SchedulerError(
                "\n".join(f"{', '.join(hosts[host])} may still be running: {why}" for host, why in failures.items())
            )


def on_each(hosts: Iterable[str], action: Callable[[str], T]) -> tuple[dict[str, T], dict[str, str]]:
    """Results and failures by host. Hosts are asked side by side, so that dead ones cost one time-out in all."""
    with ThreadPoolExecutor(8) as pool:
        futures = {host: pool.submit(action, host) for host in hosts}
    results, failures = {}, {}
    for host, future in futures.items():
        try:
            results[host] = future.result()
        except SchedulerError as error:
            failures[host] = str(error)
    return results, failures


def _by_host(ids: Sequence[str]) -> dict[str, dict[str, str]]:
    hosts: dict[str, dict[str, str]] = {}
    for id in ids:
        host, _, process = id.rpartition(":")
        hosts.setdefault(host, {})[id] = process
    return hosts

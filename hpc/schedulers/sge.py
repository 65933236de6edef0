"""Grid Engine. An id is `54`, or `54.3` in an array."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from xml.etree import ElementTree

from sweepery.hpc.schedulers.base.jobs import JobState, JobStatus, Request
from sweepery.hpc.schedulers.base.queued import Listed, QueuedScheduler, is_plain
from sweepery.tasks.errors import InputError, SchedulerError

# The first match wins: a state such as `dr` or `hqw` is several letters at once.
_STATES = {
    "d": JobState.ENDING,
    "E": JobState.HELD,
    "[sSTN]": JobState.SUSPENDED,
    "[rt]": JobState.RUNNING,
    "h": JobState.HELD,
    "q": JobState.PENDING,
}


class Sge(QueuedScheduler):
    name = "sge"
    id_form = r"[1-9]\d*(\.\d+)?"
    own_id = "$JOB_ID.$SGE_TASK_ID"
    own_index = "$SGE_TASK_ID"
    inherits_environment = False
    array_limit = 75_000
    accepted = r"(?:Your job(?:-array)? )?(\d+)(?:\.\d+-\d+:\d+)?(?: \(.*\) has been submitted)?"
    full = r"jobs are allowed per (user|cluster)"
    too_large = r"more than \d+ tasks"
    reserved = ("-N", "-t", "-sync", "-b", "-verify")

    def _command(self, request: Request, name: str, count: int) -> list[str]:
        log = f"{request.logs}/{name}.{'$TASK_ID' if count > 1 else 1}.log" if is_plain(request.logs) else "/dev/null"
        return ["qsub", "-terse", "-N", name, *(["-t", f"1-{count}"] if count > 1 else []), "-j", "y", "-o", log]

    def _body(self, request: Request, name: str, count: int) -> str:
        if resource := self.profile.gpu_resource:  # it names the variable that lists the job's devices
            request = replace(request, environment={**request.environment, "SWEEPERY_JOB_GPU_RESOURCE": resource})
        return super()._body(request, name, count)

    def _own_id(self, request: Request, count: int) -> str:
        return self.own_id if count > 1 else "$JOB_ID"

    def _values(self, request: Request, name: str, count: int) -> dict[str, object]:
        cores = request.cores or 1
        memory = self._memory_asked(request)
        slots = 1 if self.profile.memory_per_core is False else cores
        environment = None
        if request.nodes * cores > 1 and "-pe" not in self._flags(request.options):
            environment = self._across_hosts(cores) if request.nodes > 1 else self._parallel_environment
        return super()._values(request, name, count) | {
            "pe": environment,
            "memory_resource": self.profile.sge_memory,
            "slot_memory_mb": memory and math.ceil(memory / slots / 2**20),
            "gpu_resource": self.profile.gpu_resource or "gpu",
        }

    @cached_property
    def _parallel_environment(self) -> str:
        """The parallel environment: the profile's, or the site's only one that keeps all slots on one host."""
        if self.profile.sge_pe:
            return self.profile.sge_pe
        lines = "for pe in $(qconf -spl); do qconf -sp $pe | grep -q 'allocation_rule.*pe_slots' && echo $pe; done"
        names = self.shell.script(lines).out.split()
        if len(names) == 1 or "smp" in names:
            return names[0] if len(names) == 1 else "smp"
        choice = f"This site has {', '.join(names)}" if names else "`qconf -spl` shows none for a single host"
        raise InputError(f"More than one core needs a parallel environment. {choice}. Set sge_pe in a profile.")

    def _across_hosts(self, cores: int) -> str:
        """The parallel environment for several nodes: the profile's, or else one that gives each host these cores.

        Failing that, one that spreads slots as it likes will do, since a pilot works with the hosts that it gets.
        """
        if self.profile.sge_mpi_pe:
            return self.profile.sge_mpi_pe
        for rule in (str(cores), "$fill_up", "$round_robin"):
            if names := [name for name, own in self._rules_across_hosts.items() if own == rule]:
                return names[0]
        raise InputError(
            f"--nodes needs a parallel environment with control_slaves TRUE, whose allocation_rule is {cores} (the "
            "--cores of each node), $fill_up or $round_robin. `qconf -spl` shows none. Set sge_mpi_pe in a profile."
        )

    @cached_property
    def _rules_across_hosts(self) -> dict[str, str]:
        """The allocation rule of each parallel environment whose jobs may start processes on their other hosts."""
        listing = self.shell.script("for pe in $(qconf -spl); do qconf -sp $pe; done").out
        each = (dict(re.findall(r"^(\w+) +(\S+)", text, re.MULTILINE)) for text in re.split("(?=pe_name)", listing))
        return {pe["pe_name"]: pe["allocation_rule"] for pe in each if pe.get("control_slaves", "").upper() == "TRUE"}

    def _ids(self, array: str, count: int) -> list[str]:
        return [f"{array}.{index}" for index in range(1, count + 1)] if count > 1 else [array]

    def _qstat(self) -> Iterator[tuple[str, str, str]]:
        """Id, name and state letters. The options override a site's sge_qstat file, which may hide jobs."""
        reply = self.shell.run(["sh", "-c", 'exec qstat -xml -g d -s prs -u "$(id -un)"']).checked()
        try:
            root = ElementTree.fromstring(reply.out[max(reply.out.find("<?xml"), 0) :])
        except ElementTree.ParseError:
            root = None
        if root is None or root.tag != "job_info":
            raise SchedulerError(f"qstat did not give a list of jobs: {reply.words[:500] or 'it said nothing'}")
        for job in root.iter("job_list"):
            id = ".".join(filter(None, (job.findtext("JB_job_number"), job.findtext("tasks"))))
            yield id, job.findtext("JB_name", ""), job.findtext("state", "")

    def _mine(self, request: Request) -> list[Listed]:
        return [Listed(id.partition(".")[0], name, _state(letters)) for id, name, letters in self._qstat()]

    def _query(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        listed = {id: letters for id, _, letters in self._qstat()}
        return {id: self._status(id, listed[id]) if id in listed else JobStatus(JobState.ENDED) for id in ids}

    def _status(self, id: str, letters: str) -> JobStatus:
        state, number = _state(letters), id.partition(".")[0]
        if state is JobState.UNKNOWN:
            return JobStatus(state, letters)
        if state is JobState.PENDING:
            verdict = self._detail(("qalter", "-w", "v", number), letters)
            return JobStatus(state, "no queue can run it as requested" if "no suitable queues" in verdict else "")
        if state is not JobState.HELD:
            return JobStatus(state)
        detail = self._detail(("qstat", "-j", number), letters)
        if "E" in letters:
            error = re.search(r"^error reason.*?:\s+(?:.*?\]: )?(.*)", detail, re.MULTILINE)
            return JobStatus(state, f"{letters}: {error[1] if error else f'see `qstat -j {number}`'}")
        if awaited := re.search(r"^jid_predecessor_list:\s+(.*)", detail, re.MULTILINE):
            return JobStatus(JobState.PENDING, f"waiting for job {awaited[1]}")
        return JobStatus(state, f"{letters}: release it with `qrls {number}`")

    def _cancel(self, ids: Sequence[str]) -> None:
        self._delete(["qdel", *ids], r"does not exist|has deleted|for deletion|already in deletion", ids)


def _state(letters: str) -> JobState:
    return next((state for pattern, state in _STATES.items() if re.search(pattern, letters)), JobState.UNKNOWN)

"""Slurm. An id is `21`, or `21_3` in an array, with `;CLUSTER` after it if sbatch named one."""

import contextlib
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from sweepery.hpc.schedulers.base.jobs import JobState, JobStatus, Request, Submission, WholeNode, exit_reason
from sweepery.hpc.schedulers.base.queued import Listed, QueuedScheduler
from sweepery.tasks.errors import SchedulerError

_STATES = {
    JobState.PENDING: "PENDING CONFIGURING REQUEUED REQUEUE_FED EXPEDITING",
    JobState.RUNNING: "RUNNING RESIZING SIGNALING",
    JobState.HELD: "REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT",
    JobState.SUSPENDED: "SUSPENDED STOPPED",
    JobState.ENDING: "COMPLETING STAGE_OUT",
    JobState.ENDED: "COMPLETED CANCELLED FAILED TIMEOUT OUT_OF_MEMORY NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE REVOKED",
}
# These variables filter what squeue shows and what scancel touches.
_FILTERS = [
    f"{command}_{filter}"
    for command in ("SQUEUE", "SCANCEL")
    for filter in ("ACCOUNT", "PARTITION", "QOS", "NAME", "NAMES", "STATE", "STATES", "USER", "USERS", "LICENSES")
] + ["SCANCEL_BATCH", "SCANCEL_FULL", "SCANCEL_INTERACTIVE", "SCANCEL_WCKEY"]
# These beat the script's directives, so they go when the request has its own value.
_DEFAULTS = {
    "queue": ["SBATCH_PARTITION"],
    "account": ["SBATCH_ACCOUNT"],
    "seconds": ["SBATCH_TIMELIMIT"],
    "memory_bytes": ["SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"],
    "gpus": ["SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE"],
    "warning_seconds": ["SBATCH_SIGNAL"],
}
# Newer versions write it in the second way.
_WHOLE_NODES = re.compile(r" OverSubscribe=EXCLUSIVE| Exclusive=(NODE|TOPO)")


class Slurm(QueuedScheduler):
    name = "slurm"
    id_form = r"[1-9]\d*(_\d+)?(;[\w.-]+)?"
    own_id = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    own_index = "$SLURM_ARRAY_TASK_ID"
    accepted = r"(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )([\w.-]+))?"
    full = (
        r"(Max|Grp)SubmitJob|MaxJobCount limit|job queue full"
        r"|temporarily unable to accept job|Resource temporarily unavailable"
    )
    too_large = r"Invalid job array specification"
    reserved = ("-J", "--job-name", "-a", "--array", "-W", "--wait", "--wrap", "--test-only", "-Q", "--quiet")

    def _command(self, request: Request, name: str, count: int) -> list[str]:
        # Slurm adds its own last words, such as the limit that was exceeded, to the pilot's log.
        log = f"{request.logs}/{name}.{'%a' if count > 1 else 1}.log"
        output = "/dev/null" if re.search(r"[%\\]", request.logs) else log
        array = [f"--array=1-{count}"] if count > 1 else []
        return ["sbatch", "--parsable", f"--job-name={name}", *array, f"--output={output}", "--open-mode=append"]

    def _submission(self, request: Request, name: str, count: int) -> Submission:
        """Leave out each directive that a raw option states in another way, since sbatch refuses the two together."""
        request = self._with_memory_flag(request)
        if self._option(request, "--cpus-per-gpu"):
            request = replace(request, cores=None)
        gres = self._option(request, "--gres")
        if "gpu" in gres or self._option(request, "-G", "--gpus", "--gpus-per-node", "--gpus-per-task"):
            request = replace(request, gpus=0)
        elif gres and request.gpus:  # a second --gres replaces the first
            request = replace(request, options=[*request.options, f"--gres={gres},gpu:{request.gpus}"])
        return super()._submission(request, name, count)

    def _with_memory_flag(self, request: Request) -> Request:
        """Where the template's `--mem` will not do, ask for memory by a flag, or not at all."""
        if not (memory := self._memory_asked(request)):
            return request
        flags = []
        if not self._option(request, "--mem", "--mem-per-cpu", "--mem-per-gpu"):
            node = self.whole_node(request) if request.memory_is_least else None
            if node and node.memory_bytes >= memory:
                # An amount for each CPU would be multiplied by all that the node has, so it is left to the site.
                flags = [] if self.profile.memory_per_core else ["--mem=0"]
            elif self.profile.memory_per_core:
                flags = [f"--mem-per-cpu={math.ceil(memory / (request.cores or 1) / 2**20)}M"]
            else:
                return request
        return replace(request, memory_bytes=None, options=[*request.options, *flags])

    def _option(self, request: Request, *names: str) -> str:
        """The last value that the raw options give to a flag with one of these names, or nothing."""
        flag = "|".join(f"{name}[= ]" if name.startswith("--") else f"{name} ?" for name in names)
        values = re.findall(rf"(?:^| )(?:{flag})(\S+)", " ".join(self._flags(request.options)))
        return str(values[-1]) if values else ""

    def whole_node(self, request: Request) -> WholeNode | None:
        inherited = {} if self.shell.host else os.environ
        named = self._option(request, "-p", "--partition") or request.queue or inherited.get("SBATCH_PARTITION", "")
        flags = self._flags(request.options)
        exclusive = "--exclusive" in flags or inherited.get("SBATCH_EXCLUSIVE") in ("", "exclusive")
        question = self._clusters(request), named, exclusive
        if question not in self._whole_nodes:
            self._whole_nodes[question] = None
            with contextlib.suppress(SchedulerError):  # the pilot fits itself to its grant in any case
                self._whole_nodes[question] = self._smallest_whole_node(*question)
        return self._whole_nodes[question]

    @cached_property
    def _whole_nodes(self) -> dict[tuple[str, str, bool], WholeNode | None]:
        return {}

    def _smallest_whole_node(self, cluster: str, named: str, exclusive: bool) -> WholeNode | None:
        """The smallest node of the named partitions, or of the default. None unless all give whole nodes."""
        listing = self.shell.run(["scontrol", *_on(cluster), "--all", "--oneliner", "show", "partition"]).checked()
        partitions = dict(re.findall(r"^PartitionName=(\S+)(.*)", listing.out, re.MULTILINE))
        chosen = named.split(",") if named else [name for name in partitions if " Default=YES" in partitions[name]]
        if not chosen or not (exclusive or all(_WHOLE_NODES.search(partitions.get(name, "")) for name in chosen)):
            return None
        command = ["sinfo", *_on(cluster), "--noheader", "--exact", f"--partition={','.join(chosen)}", "--format=%c|%m"]
        nodes = re.findall(r"^(\d+)\|(\d+)$", self.shell.run(command).checked().out, re.MULTILINE)
        if not nodes:
            return None
        return WholeNode(min(int(cores) for cores, _ in nodes), min(int(mb) for _, mb in nodes) * 2**20)

    def _hidden(self, request: Request) -> list[str]:
        overridden = [name for field, names in _DEFAULTS.items() if getattr(request, field) for name in names]
        return [*super()._hidden(request), *overridden, "SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_ERROR"]

    def _own_id(self, request: Request, count: int) -> str:
        cluster = ";$SLURM_CLUSTER_NAME" if self._clusters(request) else ""
        return (self.own_id if count > 1 else "$SLURM_JOB_ID") + cluster

    def _clusters(self, request: Request) -> str:
        if named := self._option(request, "-M", "--cluster", "--clusters"):
            return named
        return "" if self.shell.host else os.environ.get("SLURM_CLUSTERS", "")

    def _array(self, accepted: re.Match[str]) -> str:
        return ";".join(filter(None, accepted.groups()))

    def _ids(self, array: str, count: int) -> list[str]:
        number, semicolon, cluster = array.partition(";")
        return [f"{number}_{index}{semicolon}{cluster}" for index in range(1, count + 1)] if count > 1 else [array]

    def _squeue(self, cluster: str) -> Iterator[tuple[str, str, JobStatus]]:
        """Id, name and status of all the user's jobs. Asking by id fails once Slurm has forgotten one."""
        columns = "JobArrayID:64|,State:32|,exit_code:16|,Reason:256|,Name:128"
        command = ["squeue", "--me", "--all", "--noheader", "--array", "--states=all", f"--Format={columns}"]
        reply = self.shell.run([*command, *_on(cluster)], unset=_FILTERS).checked()
        for line in reply.out.splitlines():
            fields = [field.strip() for field in line.split("|", 4)]
            if len(fields) == 5:
                id, state, exit_code, reason, name = fields
                yield id + (f";{cluster}" if cluster else ""), name, _status(state, exit_code, reason)

    def _mine(self, request: Request) -> list[Listed]:
        return [
            Listed(re.sub(r"^(\d+)_[^;]*", r"\1", id), name, status.state)
            for cluster in self._clusters(request).split(",")
            for id, name, status in self._squeue(cluster)
        ]

    def _query(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        listed = {id: status for cluster in _by_cluster(ids) for id, _, status in self._squeue(cluster)}
        return {id: listed.get(id, JobStatus(JobState.ENDED)) for id in ids}

    def _cancel(self, ids: Sequence[str]) -> None:
        for cluster, numbers in _by_cluster(ids).items():
            self._delete(["scancel", *_on(cluster), *numbers], r"Invalid job id|already complet", ids, _FILTERS)


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _by_cluster(ids: Sequence[str]) -> dict[str, list[str]]:
    clusters: dict[str, list[str]] = {}
    for id in ids:
        number, _, cluster = id.partition(";")
        clusters.setdefault(cluster, []).append(number)
    return clusters


def _status(word: str, exit_code: str, reason: str) -> JobStatus:
    state = next((state for state, words in _STATES.items() if word in words.split()), JobState.UNKNOWN)
    reason = "" if reason == "None" else reason
    if state is JobState.PENDING and re.search(r"JobHeld|held|DependencyNeverSatisfied", reason):
        state = JobState.HELD
    if reason == "NonZeroExitCode":
        reason = _exit_words(exit_code) or reason
    if state in (JobState.ENDED, JobState.UNKNOWN):
        reason = f"{word}: {reason}" if reason else word
    return JobStatus(state, reason)


def _exit_words(exit_code: str) -> str:
    """An exit code in words.

    Since 23.02 squeue prints `STATUS:SIGNAL`. Before, it printed the wait status as one number.
    """
    if not (found := re.fullmatch(r"(\d+)(?::(\d+))?", exit_code)):
        return ""
    status, signal = (int(found[1]), int(found[2])) if found[2] else divmod(int(found[1]), 256)
    return exit_reason(status) or f"signal {signal & 127}"

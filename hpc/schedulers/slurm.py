"""Slurm. An id is `21`, or `21_3` in an array, with `;CLUSTER` after it if sbatch named one."""

import os
import re
from collections.abc import Iterator, Sequence

from sweepery.hpc.schedulers.base.jobs import JobState, JobStatus, Request, exit_reason
from sweepery.hpc.schedulers.base.queued import Listed, QueuedScheduler

_STATES = {
    JobState.PENDING: "PENDING CONFIGURING REQUEUED REQUEUE_FED",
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


class Slurm(QueuedScheduler):
    name = "slurm"
    id_form = r"[1-9]\d*(_\d+)?(;[\w.-]+)?"
    own_id = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    own_index = "$SLURM_ARRAY_TASK_ID"
    accepted = r"(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )([\w.-]+))?"
    full = r"MaxSubmitJob|temporarily unable to accept job|Resource temporarily unavailable"
    too_large = r"Invalid job array specification"
    reserved = ("-J", "--job-name", "-a", "--array", "-W", "--wait", "--wrap", "--test-only", "-Q", "--quiet")

    def _command(self, request: Request, name: str, count: int) -> list[str]:
        # Slurm adds its own last words, such as the limit that was exceeded, to the pilot's log.
        log = f"{request.logs}/{name}.{'%a' if count > 1 else 1}.log"
        output = "/dev/null" if re.search(r"[%\\]", request.logs) else log
        array = [f"--array=1-{count}"] if count > 1 else []
        return ["sbatch", "--parsable", f"--job-name={name}", *array, f"--output={output}", "--open-mode=append"]

    def _hidden(self, request: Request) -> list[str]:
        overridden = [name for field, names in _DEFAULTS.items() if getattr(request, field) for name in names]
        return [*super()._hidden(request), *overridden, "SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_ERROR"]

    def _own_id(self, request: Request, count: int) -> str:
        cluster = ";$SLURM_CLUSTER_NAME" if self._clusters(request) else ""
        return (self.own_id if count > 1 else "$SLURM_JOB_ID") + cluster

    def _clusters(self, request: Request) -> str:
        if flag := re.search(r"(?:^| )(?:-M ?|--clusters?[= ])(\S+)", " ".join(self._flags(request.options))):
            return flag[1]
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
                id, state, wait_status, reason, name = fields
                yield id + (f";{cluster}" if cluster else ""), name, _status(state, wait_status, reason)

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


def _status(word: str, wait_status: str, reason: str) -> JobStatus:
    state = next((state for state, words in _STATES.items() if word in words.split()), JobState.UNKNOWN)
    reason = "" if reason == "None" else reason
    if state is JobState.PENDING and re.search(r"JobHeld|held|DependencyNeverSatisfied", reason):
        state = JobState.HELD
    if reason == "NonZeroExitCode" and wait_status.isdigit():
        status, signal = divmod(int(wait_status), 256)
        reason = exit_reason(status) or f"signal {signal & 127}"
    if state in (JobState.ENDED, JobState.UNKNOWN):
        reason = f"{word}: {reason}" if reason else word
    return JobStatus(state, reason)

"""PBS Professional and OpenPBS. An id is `19.server`, or `19[3].server` in an array."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from sweepery.hpc.schedulers.base.jobs import JobState, JobStatus, Request, exit_reason
from sweepery.hpc.schedulers.base.queued import Listed, QueuedScheduler, is_plain
from sweepery.tasks.errors import SchedulerError

_STATES = {
    **dict.fromkeys("QWT", JobState.PENDING),
    **dict.fromkeys("RB", JobState.RUNNING),
    **dict.fromkeys("SU", JobState.SUSPENDED),
    **dict.fromkeys("FXC", JobState.ENDED),
    "H": JobState.HELD,
    "E": JobState.ENDING,
}
# qstat cuts the server's name short, so rows are matched by what comes before it.
_ROW = re.compile(r"^(\d+(?:\[\d*\])?)\S* +\S+ +(\S+) +\S+ +([A-Z]) +\S+ *$", re.MULTILINE)
_GONE = r"Unknown Job Id(?: Error)? (\d+)|(\d+)\S* Job has finished"


class Pbs(QueuedScheduler):
    name = "pbs"
    id_form = r"\d+(\[\d+\])?(\.[\w.-]+)?"
    own_id = "$PBS_JOBID"
    own_index = "$PBS_ARRAY_INDEX"
    inherits_environment = False
    array_limit = 10_000
    accepted = r"(\d+(?:\[\])?(?:\.[\w.-]+)?)"
    full = r"Maximum number of jobs|would exceed .*limit"
    too_large = r"Array job exceeds|array.* too large|maximum array size"
    reserved = ("-N", "-J", "-t", "-I", "-z")
    array_flag: ClassVar[str] = "-J"
    history_flags: ClassVar[Sequence[str]] = ("-x",)
    limits: ClassVar[Mapping[int, str]] = {-29: "walltime", -28: "CPU time", -27: "memory", -26: "virtual memory"}

    def _command(self, request: Request, name: str, count: int) -> list[str]:
        # PBS overwrites its output file when the job ends, so that cannot be the pilot's log.
        output = f"{request.logs}/" if is_plain(request.logs) else "/dev/null"
        return ["qsub", "-N", name, *([self.array_flag, f"1-{count}"] if count > 1 else []), "-j", "oe", "-o", output]

    def _submit_folder(self, request: Request) -> str:
        return request.folder if is_plain(request.folder) else "/"

    def _values(self, request: Request, name: str, count: int) -> dict[str, object]:
        return super()._values(request, name, count) | {
            "gpu_resource": self.profile.gpu_resource or "ngpus",
            # A dependency can name an array, but not one of its elements.
            "after_job": request.after_job and _whole(request.after_job),
        }

    def _ids(self, array: str, count: int) -> list[str]:
        number, dot, server = array.replace("[]", "").partition(".")
        return [f"{number}[{index}]{dot}{server}" for index in range(1, count + 1)] if count > 1 else [array]

    def _mine(self, request: Request) -> list[Listed]:
        user = self.shell.run(["id", "-un"]).checked().out.strip()
        rows = _ROW.findall(self.shell.run(["qstat", "-t"]).checked().out)
        mine = {id: letter for id, owner, letter in rows if user.startswith(owner.rstrip("*")) and "[]" not in id}
        # Only the full form has whole names and ids. One element speaks for its array.
        examples = {_whole(id): id for id in mine}
        reply = self.shell.run(["qstat", "-f", *examples.values()]) if mine else None
        if reply and (reply.status is None or (reply.status and not re.search(_GONE, reply.err))):
            raise SchedulerError(str(reply))
        records = {_whole(id): record for id, record in _records(reply.out if reply else "").items()}
        return [
            Listed(_whole(record["id"]), self._name(record), _STATES.get(letter, JobState.UNKNOWN))
            for id, letter in mine.items()
            if (record := records.get(_whole(id)))
        ]

    def _name(self, record: Mapping[str, str]) -> str:
        return record.get("job_name", "")

    def _query(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        reply = self.shell.run(["qstat", "-t", *dict.fromkeys(map(_whole, ids))])
        letters = {id: letter for id, _, letter in _ROW.findall(reply.out)}
        answered = {_number(id) for id in letters} | {"".join(found) for found in re.findall(_GONE, reply.err)}
        if reply.status is None or not answered:
            raise SchedulerError(str(reply))
        known = {id: letters.get(_short(id), "F") for id in ids if _number(id) in answered}
        # The elements of a held array still show as queued.
        known |= {id: "H" for id in known if known[id] == "Q" and letters.get(_short(_whole(id))) == "H"}
        records: dict[str, dict[str, str]] = {}
        for letter in set(known.values()) - {"R", "E"}:
            history = self.history_flags if _STATES.get(letter) is JobState.ENDED else ()
            arrays = dict.fromkeys(_whole(id) for id in known if known[id] == letter)
            members = " ".join(id for id in known if known[id] == letter)
            records |= _records(self._detail(("qstat", *history, "-f", "-t", *arrays), letter + members))
        return {
            id: self._status(letter, records.get(_short(id), {}), records.get(_short(_whole(id)), {}))
            for id, letter in known.items()
        }

    def _status(self, letter: str, record: Mapping[str, str], array: Mapping[str, str]) -> JobStatus:
        state = _STATES.get(letter, JobState.UNKNOWN)
        if state is JobState.ENDED:
            status = int(record["exit_status"]) if re.fullmatch(r"-?\d+", record.get("exit_status", "")) else 0
            return JobStatus(
                state, f"over its {self.limits[status]} limit" if status in self.limits else exit_reason(status)
            )
        if state in (JobState.RUNNING, JobState.ENDING):
            return JobStatus(state)
        record = {**array, **record}
        # A dependency shows as a hold, which the server lifts by itself.
        if (
            state is JobState.HELD
            and record.get("depend", "").startswith("after")
            and "u" not in record.get("hold_types", "")
        ):
            return JobStatus(JobState.PENDING, f"waiting for {record['depend'].partition(':')[2].partition('@')[0]}")
        usual = {JobState.HELD: "held: release it with qrls", JobState.UNKNOWN: f"state {letter}"}
        return JobStatus(state, record.get("comment") or usual.get(state, ""))

    def _cancel(self, ids: Sequence[str]) -> None:
        self._delete(["qdel", *ids], r"Unknown Job Id|has finished|nonexistent job|COMPLETE", ids)


def _number(id: str) -> str:
    return re.split(r"\D", id)[0]


def _short(id: str) -> str:
    return id.partition(".")[0]


def _whole(id: str) -> str:
    return re.sub(r"\[\d+\]", "[]", id)


def _records(text: str) -> dict[str, dict[str, str]]:
    """`qstat -f`, whose long values go on after a tab. Its JSON form is invalid when a value has odd characters."""
    blocks = text.replace("\n\t", "").split("Job Id: ")[1:]
    return {
        _short(id := block.split()[0]): {"id": id}
        | {key.lower(): value for key, value in re.findall(r"^ +(\S+) = (.*)$", block, re.MULTILINE)}
        for block in blocks
        if block.strip()
    }

"""IBM's LSF, and OpenLava. An id is `117`, or `117[3]` in an array."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from sweepery.hpc.base.profiles import LSF_UNITS
from sweepery.hpc.schedulers.base.jobs import JobLog, JobState, JobStatus, Request, Submission, exit_reason
from sweepery.hpc.schedulers.base.queued import Listed, QueuedScheduler, is_plain
from sweepery.hpc.schedulers.base.shell import Reply
from sweepery.tasks.errors import InputError, SchedulerError

_STATES = {
    **dict.fromkeys(("PEND", "WAIT", "PROV"), JobState.PENDING),
    **dict.fromkeys(("USUSP", "SSUSP"), JobState.SUSPENDED),
    **dict.fromkeys(("DONE", "EXIT", "POST_DONE", "POST_ERR"), JobState.ENDED),
    "RUN": JobState.RUNNING,
    "PSUSP": JobState.HELD,
    "ZOMBI": JobState.ENDING,
}
_ROW = re.compile(r"^(\d+)(\[\d+\])? +\S+ +([A-Z_]+) (.*)\n?((?:[ \t]+\S.*\n?)*)", re.MULTILINE)
# It quotes the job script, and may be cut short if LSF is still writing it.
_REPORT = re.compile(
    r"^(?:-{20,}\n)?Sender: \w+ System\b.*?(?:^The output \(if any\)[^\n]*\n(?:\s*PS:\s+[^\n]*)?\s*|\Z)",
    re.MULTILINE | re.DOTALL,
)


class Lsf(QueuedScheduler):
    name = "lsf"
    id_form = r"[1-9]\d*(\[[1-9]\d*\])?"
    own_id = "${LSB_JOBID}[$LSB_JOBINDEX]"
    own_index = "$LSB_JOBINDEX"
    accepted = r"Job <(\d+)> is submitted to .*"
    full = r"pending job threshold|job slot limit|too many jobs"
    too_large = r"array index too large"
    reserved = ("-J", "-K", "-I", "-Ip", "-Is")
    # The warning reaches every process of the job and ends most programs, which should have their grace first.
    longest_warning_seconds = 60
    report_lines = 400

    def split_log(self, text: str) -> JobLog:
        report = "".join(_REPORT.findall(text)[-1:])
        if limit := re.search(r"^TERM_\w+: .*?(?=\.?$)", report, re.MULTILINE):
            verdict = limit[0]
        else:
            status = re.search(r"^Exited with exit code (\d+)", report, re.MULTILINE)
            verdict = exit_reason(int(status[1])) if status else ""
        return JobLog(_REPORT.sub("", text), verdict)

    def _command(self, request: Request, name: str, count: int) -> list[str]:
        # LSF appends its report, with the reason for the end, to the pilot's log. Without -o it would mail it.
        log = f"{request.logs}/{name}.{'%I' if count > 1 else 1}.log" if is_plain(request.logs) else "/dev/null"
        return ["bsub", "-J", f"{name}[1-{count}]" if count > 1 else name, "-o", log]

    def _submission(self, request: Request, name: str, count: int) -> Submission:
        submission = super()._submission(request, name, count)
        if self.profile.lsf_stdin:
            return submission
        path = f"{request.logs}/{name}.sh"
        return replace(submission, command=[*submission.command, path], script="", files={path: submission.script})

    def _hidden(self, request: Request) -> list[str]:
        return [*super()._hidden(request), "BSUB_QUIET", "BSUB_STDERR"]

    def _submit_folder(self, request: Request) -> str:
        return request.folder if is_plain(request.folder) else "/"

    def _own_id(self, request: Request, count: int) -> str:
        return self.own_id if count > 1 else "$LSB_JOBID"

    @cached_property
    def _version(self) -> tuple[int, ...]:
        """LSF's version. Empty for OpenLava, which has no unit suffixes, warning signals or -gpu."""
        words = self.shell.run(["bsub", "-V"]).words
        found = re.search(r"LSF\D*(\d+(?:\.\d+)+)", words)
        return () if "openlava" in words.lower() else tuple(map(int, found[1].split("."))) if found else (10, 1)

    @cached_property
    def _units(self) -> tuple[str, str] | None:
        """The units of bare numbers in -M and in rusage, or None where a suffix makes them needless."""
        unit = self.profile.lsf_unit
        if not unit and self._version >= (10, 1, 0, 2):
            return None
        if not unit:
            conf = self.shell.script('cat "${LSF_ENVDIR:-/etc}/lsf.conf"')
            if conf.status != 0 and self._version:
                raise InputError(
                    "This site's unit of memory is unknown, as lsf.conf cannot be read. Ask for its "
                    'LSF_UNIT_FOR_LIMITS, and set it in a profile, as in lsf_unit = "MB".'
                )
            setting = re.findall(r"""^\s*LSF_UNIT_FOR_LIMITS\s*=\s*["']?([KMGT])""", conf.out.upper(), re.MULTILINE)
            unit = f"{setting[-1]}B" if setting else "KB"
        return unit, self.profile.lsf_reserve_unit or ("MB" if unit == "KB" else unit)

    def _values(self, request: Request, name: str, count: int) -> dict[str, object]:
        limit, usage = None, []
        if memory := self._memory_asked(request):
            size = memory / ((request.cores or 1) if self.profile.memory_per_core else 1)
            limit, reserved = (math.ceil(size / 1024 ** (LSF_UNITS.index(u) + 1)) for u in self._units or ("MB", "MB"))
            suffix = "" if self._units else "MB"
            is_scoped = self._version >= (10, 1, 0, 9) and self.profile.memory_per_core is None
            scope = "" if not is_scoped else "/host" if request.nodes > 1 else "/job"
            usage.append(f"mem={reserved}{suffix}{scope}")
        if request.gpus and self.profile.gpu_resource:
            usage.append(f"{self.profile.gpu_resource}={request.gpus}")
        elif request.gpus and not self._version:
            raise InputError("OpenLava cannot honour --gpus until a profile names the site's gpu_resource.")
        values = super()._values(request, name, count)
        warning = math.ceil(request.warning_seconds / 60) if values["warning_seconds"] and self._version else 0
        return values | {
            "memory_limit": limit and f"{limit}{suffix}",
            "rusage": ":".join(usage),
            "gpu_resource": self.profile.gpu_resource,
            "warning_minutes": warning if warning * 60 < (request.seconds or 0) else 0,
        }

    def _ids(self, array: str, count: int) -> list[str]:
        return [f"{array}[{index}]" for index in range(1, count + 1)] if count > 1 else [array]

    def _bjobs(self, *arguments: str) -> Reply:
        """Run bjobs in its wide text form, which every version has. Status 255 is also how it says "none"."""
        reply = self.shell.run(["bjobs", "-w", *arguments], unset=["LSB_BJOBS_FORMAT"])
        if reply.status is None or not (_ROW.search(reply.out) or re.search(r"No .*job found|not found", reply.words)):
            raise SchedulerError(str(reply))
        return reply

    def _mine(self, request: Request) -> list[Listed]:
        return [
            Listed(id.partition("[")[0], name, _STATES.get(word, JobState.UNKNOWN))
            for id, name, word, _ in _rows(self._bjobs("-a").out)
        ]

    def _query(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        reply = self._bjobs("-a", *dict.fromkeys(id.partition("[")[0] for id in ids))
        words = {id: word for id, _, word, _ in _rows(reply.out)}
        answered = {id.partition("[")[0] for id in words} | set(re.findall(r"Job <(\d+)> is not found", reply.words))
        statuses = {id: JobStatus(JobState.ENDED) for id in ids if id.partition("[")[0] in answered}
        for id in words.keys() & statuses.keys():
            state = _STATES.get(words[id], JobState.UNKNOWN)
            reason = "" if state in (JobState.RUNNING, JobState.PENDING) else words[id]
            if state in (JobState.PENDING, JobState.HELD):
                waiting = _rows(self._detail(("bjobs", "-w", "-p", id.partition("[")[0]), words[id]))
                reason = next((why for _, _, word, why in waiting if word == words[id] and why), reason)
            statuses[id] = JobStatus(state, reason)
        return statuses

    def _cancel(self, ids: Sequence[str]) -> None:
        self._delete(["bkill", *ids], r"already finished|No matching job|is in progress|being terminated", ids)


def _rows(text: str) -> Iterator[tuple[str, str, str, str]]:
    """Id, name, state and any indented reasons. An element's index follows its name, or at some sites its id."""
    for number, index, word, rest, reasons in _ROW.findall(text):
        name = re.search(r"(sweepery-\w+-\d+)", rest)
        index = index or "".join(re.findall(r"\[\d+\]", rest)[-1:])
        yield number + index, name[1] if name else "", word, " ".join(reasons.split()).rstrip(";")

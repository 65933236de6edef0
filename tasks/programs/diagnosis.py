"""Finding, in a failed program's output, the line that tells why it failed."""

import re

from sweepery.tasks.programs.reports import last_report

DIAGNOSED_BYTES, _DIAGNOSED_LINES = 256 * 2**10, 3000  # Java's report of a stack overflow has a thousand lines
PLACE = re.compile(r" \[at ([^\[\]]+:\d+)\]$")  # how a telling line ends if its place is known

_LINE_CHARACTERS, _TELLING_CHARACTERS = 500, 800
_SHOWN_LINES = 10
_NEAR_LINES = 5  # how far from the end a line that is marked as an error still counts
_GAP = " / "

# Colours, and the rank that `mpirun --tag-output` or PyTorch puts before each line.
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|^\[\d+,\d+\]<std(?:out|err)>:|^\[rank\d+\]: ?")
# What follows many different failures, and so tells none from another.
_NOISE_BLOCKS = re.compile(
    r"^-{74}\n(?:Primary job|MPI_ABORT was|ORTE was unable"
    r"|(?:mpirun|mpiexec|prterun|orterun) (?:det|not|has(?! detected an attempt)))(?:.*\n){1,40}?-{74}$"
    r"|^Exception ignored (?:in|on|while).*\nTraceback.*\n(?: .*\n)*.*$",
    re.MULTILINE,
)
# Open MPI's reason for starting nothing: the first sentence of a page.
_REFUSAL = re.compile(r"-{74}\n(?!Primary job|MPI_ABORT|\w+ (?:noticed|detected that|has exited))([^.:]{10,300}[.:])")
_NOISE_LINES = re.compile(
    "|".join(
        [
            r"[^\w]*$",  # rules and frames
            r"(?i:\W*(?:abort|aborting|exiting|quitting|stopping|terminating)\W*$)",
            r"(?:ERROR )?STOP *\d*$|Note: The following floating-point|Error termination\.|#\d+ +0x|\tat |\t\.\.\. \d",
            r"stack backtrace:|note: .*RUST_BACKTRACE|Execution halted",
            r"\[[\w.-]+:\d+\] (?:\*\*\* |Signal|Failing at|\[ ?\d+\] |\[\[|\d+ more process|Set MCA|PMIX ERROR)",
            r"srun: (?:error: \S+: tasks? |Job step aborted|Terminating)|slurmstepd: error: \*\*\* ",
            r"srun: cluster configuration lacks support for cpu binding",
            r"Abort\(\d+\) on node|application called MPI_Abort|\[(?:mpiexec|proxy)[@:]",
            r"=   [A-Z]|YOUR APPLICATION TERMINATED|This typically refers to a problem|Please see the FAQ page",
            r"make(?:\[\d+\])?: (?:\*\*\* \[|Leaving)",
        ]
    )
)
# How a shell or a launcher says that a signal ended its child.
_SIGNAL = re.compile(
    r"(?:^|: line \d+: +\d+ |exited on signal \d+ \(|EXIT STRING: |^srun: error: .*: )"
    r"(Segmentation fault|Bus error|Floating point exception|Illegal instruction|Killed|Aborted)(?:$|\)| \(|  )"
)
_MARKED = re.compile(r"\W*(?:ERROR|FATAL|(?:[Ff]atal|[Ee]rror)(?::| in | error\b))")
_BARE_STOP = re.compile(r"(?:ERROR )?STOP *\d*$")


def evidence(stderr: bytes, stdout: bytes) -> str:
    """What to show of a failed program's output. Its last line is the telling one, by which failures are grouped."""
    errors, output = _lines(stderr), _lines(stdout)
    if telling := _reported(errors) or _reported(output):
        return telling
    if not output and (refusal := _REFUSAL.match("\n".join(errors))):
        return _one_line([refusal[1]])
    said, printed = _without_noise(errors), _without_noise(output)
    words = _last_words(said or printed)
    if said and not _marked(said) and (_marked(printed) or any(map(_BARE_STOP.match, errors))):
        words += _last_words(printed)  # many solvers give their reason on standard output
    words += [match[1] for line in errors + output[-_SHOWN_LINES:] if (match := _SIGNAL.search(line))][-1:]
    shown = said[-_SHOWN_LINES:] or printed[-3:]
    return "\n".join(shown) if words == shown[-1:] else _one_line(words)


def mentions(stderr: bytes) -> str:
    """The last lines, which may name a file that the program missed, without gfortran's mention of its source."""
    return re.sub(r"At line \d+ of file \S+", "", " ".join(_lines(stderr)[-_SHOWN_LINES:]))


def _lines(data: bytes) -> list[str]:
    text = data[-DIAGNOSED_BYTES:].decode(errors="backslashreplace")
    lines = (_DECORATION.sub("", line)[:_LINE_CHARACTERS].rstrip() for line in text.splitlines()[-_DIAGNOSED_LINES:])
    return [line for line in lines if line]


def _reported(lines: list[str]) -> str | None:
    quiet = _NOISE_BLOCKS.sub("", "\n".join(lines))
    if not (report := last_report(quiet)):
        return None
    later = []
    if report.survivable:
        later = [line for line in _without_noise(quiet[report.end :].splitlines()) if not line[0].isspace()]
    if len(later) > _SHOWN_LINES:  # the program went on, and failed of something else
        return None
    telling = _one_line([report.message, *later[-1:]])
    return f"{telling} [at {report.place}]" if report.place else telling


def _without_noise(lines: list[str]) -> list[str]:
    kept = _NOISE_BLOCKS.sub("", "\n".join(lines)).splitlines()
    return [line for line in kept if not _NOISE_LINES.match(line) and not _SIGNAL.search(line)]


def _marked(lines: list[str]) -> list[str]:
    """The last line near the end that calls itself an error, with the next if it ends in a colon."""
    near = lines[-_NEAR_LINES:]
    for at in reversed(range(len(near))):
        if _MARKED.match(near[at]):
            return near[at : at + 2] if near[at].endswith(":") else [near[at]]
    return []


def _last_words(lines: list[str]) -> list[str]:
    return list(dict.fromkeys([*_marked(lines), *lines[-1:]]))


def _one_line(parts: list[str]) -> str:
    return " ".join(_GAP.join(parts).split())[:_TELLING_CHARACTERS]

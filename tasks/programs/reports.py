"""The reports with which languages' runtimes end a program, and how to read the message and the place from each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_LINE = r"[^\n]*"
_INDENTED = rf"(?:[ \t]{_LINE}\n)*"
_PYTHON_FRAME = r'^ +File "(?P<file>[^"\n]+)", line (?P<line>\d+)'
_LIBRARY = re.compile(
    r"/(site|dist)-packages/|/lib/python\d|^<|/sysdeps/|/lib(gfortran|sanitizer)/|^(\./)?(nptl|stdlib|assert|malloc)/"
    r"|^/usr/(include|share)/|/\.julia/packages/"
)


@dataclass(frozen=True)
class Report:
    message: str
    place: str | None  # the user's innermost line, as `solver.f90:12`
    start: int
    end: int
    survivable: bool  # a program may log such a report and go on


@dataclass(frozen=True)
class _Form:
    """The groups of `pattern` make the message, but `file` and `line` the place. Else `frame` finds that."""

    pattern: str
    frame: str | None = None
    innermost_last: bool = False  # then the frames lie inside the match
    survivable: bool = False


_FORMS = {
    "gfortran": _Form(
        rf"^(?:At line (?P<line>\d+) of file (?P<file>[^(\n]*[^(\s]){_LINE}\n)?"
        rf"((?:Fortran runtime error:|Operating system error:|ERROR STOP +[^\d\s]){_LINE})",
        r"^\tat (?P<file>[^\n]+):(?P<line>\d+)$",
    ),
    "gfortran, signal": _Form(
        rf"^(?:({_LINE})\n(?=Program received signal SIGABRT))?(Program received signal SIG{_LINE})",
        r"^\tat (?P<file>[^\n]+):(?P<line>\d+)$",
    ),
    # 69 and 78 are the signals with which a launcher ends the other ranks.
    "Intel Fortran": _Form(
        rf"^(forrtl: (?:severe|error) \((?!69|78){_LINE})",
        r"^\S+ +[0-9A-F]{8,} +\S+ +(?P<line>\d+) +(?P<file>\S+)",
    ),
    "C": _Form(rf"^[^:\n]+: (?P<file>[^:\n]+):(?P<line>\d+): {_LINE}(Assertion {_LINE} failed)\.$"),
    "sanitizers": _Form(
        r"^==\d+==ERROR: (\w+Sanitizer: [\w -]+?)(?: on | \(|:|$)", r"^ +#\d+ [^\n]* (?P<file>\S+?):(?P<line>\d+)"
    ),
    "C++": _Form(rf"^terminate called after throwing an instance of '({_LINE})'(?:\n +what\(\): +({_LINE}))?"),
    "Rust": _Form(
        rf"^thread '[^'\n]*'(?: \(\d+\))? panicked at (?P<file>\S+):(?P<line>\d+):\d+:\n({_LINE})", survivable=True
    ),
    "Rust, returned from main": _Form(rf'^(Error): "({_LINE})"$', survivable=True),
    "Julia": _Form(
        rf"^(?:ERROR: (?:LoadError: )*| +nested task error: )({_LINE}(?:(?<=:)\n{_LINE})?)"
        rf"(?=\n(?:(?!ERROR: ){_LINE}\n){{0,30}}? *Stacktrace:)",
        r"^ +@ (?!Base|Core)(?:[\w.]+ )?(?P<file>[/~][^\n]*):(?P<line>\d+)",
    ),
    "Julia, signal": _Form(
        r"^(?:\[\d+\] )?signal \(?\d+(?:\.-?\d+)?\)?(?: \(-?\d+\))?: ((?!Terminated)[A-Z][a-z ]+)$",
        r"^in expression starting at (?P<file>[^\n]+):(?P<line>\d+)",
    ),
    "R": _Form(
        rf"^(Error\b{_LINE}(?:\n(?!Error\b|Calls: |In addition: |Backtrace:){_LINE}){{0,10}}?)"
        rf"(?:\n(?:Calls: |In addition: |Backtrace:){_LINE}(?:\n(?!Error\b){_LINE})*?)?\nExecution halted$"
    ),
    "Octave": _Form(
        rf"^(error: {_LINE}(?:\n(?!error: ){_LINE}){{0,10}})\nerror: called from$",
        r"^ +(?P<file>\S+) at line (?P<line>\d+)",
    ),
    "Octave, syntax": _Form(rf"^(error: parse error|parse error near line {_LINE}):?\n +({_LINE})"),
    "Java": _Form(
        rf'^(?:Exception in thread "[^"\n]*" |Caused by: )((?:[\w$]+\.)*[\w$]+(?:: {_LINE})?)'
        rf"(?=\n(?:[^\t\n]{_LINE}\n){{0,10}}\t(?:at|\.\.\.) )",
        r"^\tat (?!java\.|jdk\.|sun\.)\S+\((?P<file>[^:()\n]+):(?P<line>\d+)\)",
        survivable=True,
    ),
    "Python": _Form(
        rf"^Traceback \(most recent call last\):\n{_INDENTED}(\S{_LINE})",
        _PYTHON_FRAME,
        innermost_last=True,
        survivable=True,
    ),
    "Python, in a group": _Form(r"^ {4,}\| ((?:\w+\.)*[A-Z]\w*(?:Error|Exception)\b[^\n]*)", survivable=True),
    "Python, crash": _Form(rf"^(Fatal Python error: {_LINE})", _PYTHON_FRAME),
    "Open MPI": _Form(rf"\*\*\* An error occurred in (MPI_\w+)\n(?:{_LINE}\n){{0,3}}?{_LINE}\*\*\* (MPI_ERR_{_LINE})"),
    "MPICH": _Form(r"\b(Fatal error in \w+: [^,\n]+), error stack:"),
}


def last_report(text: str) -> Report | None:
    """`text` has no blank lines."""
    found = ((match, form) for form in _FORMS.values() for match in re.finditer(form.pattern, text, re.MULTILINE))
    match, form = max(found, key=lambda each: each[0].start(), default=(None, None))
    if match is None or form is None:
        return None
    named = match.re.groupindex.values()
    parts = [part for number, part in enumerate(match.groups(), 1) if part and number not in named]
    return Report(": ".join(parts), next(_places(match, form), None), match.start(), match.end(), form.survivable)


def _places(match: re.Match[str], form: _Form) -> Iterator[str]:
    """The innermost first. A file goes by its name alone, since each worker has its own copy of a script."""
    frames = [match] if match.groupdict().get("file") else []
    if form.frame and form.innermost_last:
        frames += reversed(list(re.finditer(form.frame, match[0], re.MULTILINE)))
    elif form.frame:
        frames += re.finditer(form.frame, match.string[match.end() :], re.MULTILINE)
    for frame in frames:
        if not _LIBRARY.search(frame["file"]):
            yield f"{frame['file'].rpartition('/')[2]}:{frame['line']}"

"""A command line as a bash script that reads its values from variables."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.programs.placeholders import Field, Text
from sweepery.tasks.programs.syntax import HOLE, Scan, Word

# With pipefail, `sort big | head -1` would fail by chance: a stage that only lost its reader has not failed.
_FORGIVE_SIGPIPE = """
set -- "$?" "${PIPESTATUS[@]}"
[ "$1" = 141 ] && [ "${!#}" = 0 ] || exit "$1"
for stage; do [ "$stage" = 0 ] || [ "$stage" = 141 ] || exit "$stage"; done
"""


@dataclass(frozen=True)
class Script:
    source: str
    variables: dict[str, Text]
    whole_numbers: tuple[Field, ...]

    @property
    def argv(self) -> list[str]:
        return ["bash", "--norc", "-o", "pipefail", "-c", self.source]

    def check(self, values: Mapping[str, Any]) -> None:
        for field in self.whole_numbers:
            if not re.fullmatch(r"[-+]?[0-9]+", text := field.fill(values)):
                raise ProgramError(f"{field} is in shell arithmetic, so it must be a whole number, not {text!r:.80}.")
            if re.match(r"[-+]?0[0-9]", text):
                raise ProgramError(f"{field} is in shell arithmetic, which reads {text:.80} as octal. Drop its zeros.")

    def environment(self, values: Mapping[str, Any]) -> dict[str, str]:
        self.check(values)
        return {name: text.fill(values) for name, text in self.variables.items()}


def compile_script(source: str, fields: Sequence[Field], found: Scan, replaced: Sequence[tuple[Word, Text]]) -> Script:
    """`source` with a variable in place of each hole and of each word in `replaced`."""
    holes = dict(zip((at for at, character in enumerate(source) if character == HOLE), fields, strict=True))
    edits = [(at, at + 1, found.references.get(at, "%s"), Text((field,))) for at, field in holes.items()]
    edits += [(word.start, word.end, '"${%s}"', text) for word, text in replaced]
    variables = {}
    for start, end, reference, text in sorted(edits, key=lambda edit: -edit[0]):
        name = f"_SWEEPERY_{start}"
        variables[name] = text
        source = source[:start] + reference % name + source[end:]
    checked = _bash("-n", "-c", source)
    if checked.returncode:
        raise InputError(f"bash cannot read the command: {checked.stderr.strip().splitlines()[0]}. Correct it.")
    if {"|", "|&"} & set(found.operators):
        source += _FORGIVE_SIGPIPE
    return Script(source, variables, tuple(holes[at] for at in sorted(found.arithmetic)))


def filled(source: str, fields: Sequence[Field], found: Scan, values: Mapping[str, Any]) -> str:
    """`source` with the values themselves in its holes, quoted so that it does what the script does."""
    remaining = iter(fields)

    def quoted(hole: re.Match[str]) -> str:
        text, reference = next(remaining).fill(values), found.references.get(hole.start(), "")
        if shlex.quote(text) == text:
            return text
        if '"${%s}"' in reference:
            return reference.replace('"${%s}"', shlex.quote(text))
        return re.sub(r'[\\$`"]', r"\\\g<0>", text)

    return re.sub(HOLE, quoted, source)


def is_known(name: str) -> bool:
    """Whether bash can run `name`: a program, a builtin, a keyword or an exported function such as `module`."""
    return _bash("-c", 'type -t -- "$0"', name).returncode == 0


def _bash(*arguments: str) -> subprocess.CompletedProcess[str]:
    bash = shutil.which("bash") or shutil.which("bash", path=os.defpath)
    if not bash:
        raise InputError("--shell needs bash, which is not on PATH. Install it, or put the command in a script.")
    return subprocess.run(
        [bash, "--norc", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )

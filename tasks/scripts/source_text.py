"""A script's text, and the names and quoted texts in it."""

import re
from dataclasses import dataclass
from pathlib import Path

from sweepery.tasks.base.messages import say
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.decoding import decode

_M_TOKEN = re.compile(
    r"""(?P<comment>^[ \t]*[%\#]\{[ \t]*\n(?s:.*?)^[ \t]*[%\#]\}[ \t]*$ | [%\#].* | \.\.\..*\n(?:[ \t]*[%\#].*\n)*)
    | (?<![\w)\]}.'"])'(?P<single>(?:[^'\n]|'')*)' | "(?P<double>(?:[^"\\\n]|\\.|"")*)" """,
    re.MULTILINE | re.VERBOSE,
)
_R_TOKEN = re.compile(
    r"""(?P<comment>\#.*) | `[^`\n]*` | '(?P<single>(?:[^'\\]|\\(?s:.))*)' | "(?P<double>(?:[^"\\]|\\(?s:.))*)" """,
    re.VERBOSE,
)
QUOTED = re.compile(r"\0(\d+)\0")


@dataclass(frozen=True)
class SourceText:
    content: bytes  # in UTF-8, with plain line ends
    code: str  # without comments and continuations, and with a match of QUOTED for each quoted text
    texts: tuple[str, ...]

    @staticmethod
    def read(path: str, *, is_r: bool) -> "SourceText":
        try:
            text = decode(read_bytes(path), lambda doubt: say(f"warning: {path}: {doubt}"))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        text = re.sub(r"\r\n?", "\n", text)
        texts: list[str] = []

        def replacement(found: re.Match[str]) -> str:
            if found.lastgroup in (None, "comment"):
                return " " if found.lastgroup else found[0]
            texts.append(found[found.lastgroup])
            return f"\0{len(texts) - 1}\0"

        code = (_R_TOKEN if is_r else _M_TOKEN).sub(replacement, text)
        return SourceText(text.encode(), code, tuple(texts))

    def texts_in(self, code: str) -> list[str]:
        return [self.texts[int(number)] for number in QUOTED.findall(code)]

    def spelled(self, code: str) -> str:
        """With its texts put back, each in single quotes."""
        return QUOTED.sub(lambda found: f"'{self.texts[int(found[1])]}'", code)

    def calls(self, names: str) -> list[str]:
        """What stands in the brackets of each call of a function that the pattern `names` matches."""
        found = []
        for call in re.finditer(rf"(?<![\w.$])(?:{names})\s*\(", self.code):
            depth, end = 1, call.end()
            while depth and end < len(self.code):
                depth += {"(": 1, ")": -1}.get(self.code[end], 0)
                end += 1
            found.append(self.code[call.end() : end - 1].strip())
        return found


def read_bytes(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None

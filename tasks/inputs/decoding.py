"""A file's bytes as text, however its editor saved them."""

import re
from collections.abc import Callable
from contextlib import suppress

from sweepery.tasks.errors import InputError

_FENCE = re.compile(r"\A(\s*)```\w*[ \t]*(\n.*\n)```\s*\Z", re.DOTALL)


def decode(data: bytes, warn: Callable[[str], None]) -> str:
    """The text, with `\\n` for every line end."""
    text = _characters(data, warn)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"line {line} holds a NUL character, so this is not plain text. Save it as UTF-8 text.")
    return _FENCE.sub(r"\1\2", text)


def invisible(text: str, line: int) -> str:
    """A sentence for a syntax error, if its line holds a character that looks like a space and is not one."""
    lines = text.split("\n")[max(line - 2, 0) : line]
    odd = re.search("[\xa0\u2000-\u200b\u202f\u3000]", "".join(lines))
    return f" It has the unusual space {odd[0]!r} there: type a plain one." if odd else ""


def _characters(data: bytes, warn: Callable[[str], None]) -> str:
    is_wide = b"\0" in data[:4]
    if not is_wide:
        with suppress(UnicodeDecodeError):
            return data.decode()  # needs no guess, and a guess takes UTF-8 that is rich in symbols for something else

    import charset_normalizer

    # A table holds too little prose to choose among code pages: left free, the library takes °C for Chinese.
    candidates = ["utf_16", "utf_32", *(["utf_16_le", "utf_16_be"] if is_wide else ["cp1252"])]
    match = charset_normalizer.from_bytes(data, cp_isolation=candidates, threshold=10 if is_wide else 0.2).best()
    if match and match.encoding != "cp1252":
        return str(match)
    word = re.search(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,20}", str(match or ""))
    if word is None or re.fullmatch(r"[À-ÿ]{3,}", word[0]):  # Cyrillic or Greek, too short for the library to judge
        line = next((number for number, each in enumerate(data.splitlines(), 1) if not each.isascii()), 1)
        raise InputError(
            f"line {line} is in an encoding that is neither Unicode nor Windows-1252, and cannot be told for sure. "
            "Save the file as UTF-8 (in Excel, 'CSV UTF-8')."
        )
    warn(f"it is not UTF-8 and was read as Windows-1252, giving {word[0]!r}. If that is wrong, save it as UTF-8.")
    return str(match)

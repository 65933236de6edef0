"""A file's bytes as text, however its editor saved them."""

import codecs
import re
from collections.abc import Callable

from sweepery.tasks.errors import InputError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ACCENTED = "À-ÖØ-öø-ÿŠšŽžŒœ"
_LETTER = f"A-Za-z{_ACCENTED}"
# What text in another code page, or partly in UTF-8, turns into when it is read as Western European.
_NOT_WESTERN = re.compile(
    rf"[^\x00-\x7f{_ACCENTED}\xa0°µ±€£¥²³¼½¾§·©®™«»¿¡ªº\xd7\u2013\u2014\u2018\u2019“”„…•‰]"
    rf"|[{_ACCENTED}]{{4}}|(?<![{_LETTER}])[{_ACCENTED}]{{2,}}(?![{_LETTER}])"
    rf"|[£¥²³¼½¾ªº©®][{_LETTER}]|[{_LETTER}][£¥¼½¾¿¡±][{_LETTER}]|[ÂÃ][\xa0-\xbf]|[\xa1-\xbf]{{3}}"
)
_FENCE = re.compile(r"\A(\s*)```\w*[ \t]*(\n.*\n)```\s*\Z", re.DOTALL)


def decode(data: bytes, warn: Callable[[str], None]) -> str:
    """The text, with `\\n` for every line end."""
    marked = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
    encoding = marked or _unmarked(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if marked or encoding != "utf-8":
            line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
            raise InputError(f"line {line} is not valid {encoding.upper()}. Save the file again as UTF-8.") from None
        text = _western(data, warn)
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


def _unmarked(data: bytes) -> str:
    head = data[:400]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 4 and min(even, odd) <= len(head) // 40:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _western(data: bytes, warn: Callable[[str], None]) -> str:
    text = data.decode("cp1252", errors="replace")
    if odd := _NOT_WESTERN.search(text):
        line = len(re.findall(r"\r\n?|\n", text[: odd.start()])) + 1
        raise InputError(
            f"line {line} is in an encoding that is neither UTF-8 nor Windows-1252, and cannot be told for sure. "
            "Save the file as UTF-8 (in Excel, 'CSV UTF-8')."
        )
    if word := re.search(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,20}", text):
        warn(f"it is not UTF-8 and was read as Windows-1252, giving {word[0]!r}. If that is wrong, save it as UTF-8.")
    return text

"""The one rule by which text becomes a value, on the command line and in files."""

import math
import re
from typing import Any

from sweepery.tasks.errors import InputError

NUMBER = r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"

_NUMBER = re.compile(NUMBER)
_NOT_FINITE = re.compile(r"nan|NaN|NAN|[-+]?(inf|Inf|INF|Infinity)")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
# The typographic minus, and the full-width forms of East Asian keyboards.
_TYPOGRAPHY = {0x2212: "-", 0x2013: "-"} | {ord(character) + 0xFEE0: character for character in "0123456789+-.eE"}


def parse_value(text: str) -> int | float | bool | str:
    """An integer, a float, true or false, or else the text itself. A leading zero, as in `007`, makes it text."""
    plain = text if text.isascii() else plain_digits(text)
    if _NUMBER.fullmatch(plain):
        if not plain.lstrip("+-").isdigit():
            return parse_float(plain)
        if len(plain) > 1000:
            raise InputError(f"{shown(text)} has more than 1,000 digits. Put it in single quotes if it is text.")
        return int(plain)
    if _NOT_FINITE.fullmatch(plain):
        return float(plain)
    return _BOOLEANS.get(text, text)


def parse_float(text: str) -> float:
    number = float(text)
    if math.isinf(number) or (number == 0 and re.match(r"[^eE]*[1-9]", text)):
        raise InputError(f"{shown(text)} is beyond the range of a float. Correct it, or quote it if it is text.")
    return number


def plain_digits(text: str) -> str:
    return text.translate(_TYPOGRAPHY)


def unify_numbers(values: list[Any]) -> list[Any]:
    """The values with their integers as floats, if there is a float among them."""
    if not {int, float} <= set(map(type, values)):
        return values
    for value in values:
        if type(value) is int and abs(value) > 2**53 and (abs(value) > 1e308 or float(value) != value):
            raise InputError(
                f"{shown(value)} would lose digits as a float, which the floats beside it would make it. "
                "Write them all as integers, or it as a float."
            )
    return [float(value) if type(value) is int else value for value in values]


def shown(value: object) -> str:
    """A value for a message: short, and with nothing in it that could drive a terminal."""
    text = repr(value)
    return text if len(text) <= 70 else text[:67] + "..."

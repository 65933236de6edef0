"""Times and sizes, as users write and read them."""

import math
import re
from datetime import timedelta

from sweepery.tasks.errors import InputError

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def parse_seconds(value: str | float | timedelta, what: str = "time") -> float:
    """Seconds from `90s`, `30m`, `2h`, `1h30m`, `1d`, `HH:MM:SS` or `D-HH:MM:SS`.

    A Python number means seconds, as in Celery. A bare number in text is refused: schedulers disagree about it.
    """
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str):
        seconds = _seconds_from_text(value.strip().lower(), what)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = float(value)
    else:
        raise InputError(f"{what} must be a number of seconds or text such as '30m', not {value!r}.")
    if not 0 < seconds < math.inf:
        raise InputError(f"{what} must be more than zero and finite, not {value!r}.")
    return seconds


def _seconds_from_text(text: str, what: str) -> float:
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    term = rf"{_NUMBER}\s*(ms|min|[smhd])\s*"
    if re.fullmatch(f"(?:{term})+", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(term, text))
    problem = "is ambiguous" if re.fullmatch(rf"{_NUMBER}|\d+:\d+", text) else "is not a time"
    raise InputError(f"{what} {text!r} {problem}. Write it like 90s, 30m, 2h, 1d or HH:MM:SS.")


def parse_bytes(value: str, what: str = "memory") -> int:
    """Bytes from `512M` or `1.5G` (powers of 1024, rounded up). A bare number is refused."""
    text = str(value).strip().lower()
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(?:i?b)?|b)", text)
    if not match:
        problem = "is ambiguous" if re.fullmatch(_NUMBER, text) else "is not a size"
        raise InputError(f"{what} {value!r} {problem}. Write it with a unit, like 512M or 1.5G.")
    size = math.ceil(float(match[1]) * _BYTES[match[2] or ""])
    if size == 0:
        raise InputError(f"{what} must be more than zero, not {value!r}.")
    return size


def format_seconds(seconds: float) -> str:
    """A time to two units, such as `1.2s`, `3m 05s` or `2d 04h`."""
    if seconds < 0.995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d {hour:02}h"
    return f"{hour}h {minute:02}m" if hours else f"{minute}m {second:02}s"


def format_bytes(size: float) -> str:
    """A size in the form that `parse_bytes` reads, such as `512M` or `1.5G`."""
    for unit in "tgmk":
        if size >= _BYTES[unit]:
            return f"{size / _BYTES[unit]:.1f}".removesuffix(".0") + unit.upper()
    return f"{size:.0f}B"


def plural(count: int, noun: str) -> str:
    """`1 point`, `2,000 points`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("ch", "sh", "s")) else "s")

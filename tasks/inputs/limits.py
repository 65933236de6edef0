"""How large and how deep a points file may be, and how its faults and doubts are reported."""

import logging
import re
from itertools import islice

from sweepery.tasks.errors import InputError

MAX_BYTES = 64 * 2**20  # also of a workbook or a Parquet file once unpacked
MAX_SLOW_BYTES = 8 * 2**20  # YAML and TOML, whose parsers are slow
MAX_POINTS = 1_000_000
MAX_COLUMNS = 1_000
MAX_VALUES = 10_000_000
MAX_DEPTH = 20

log = logging.getLogger("sweepery.inputs")


def too_much(what: str) -> InputError:
    return InputError(f"it has {what}, which is the limit. Split it, or describe the points with ranges or in Python.")


def too_deep(place: str) -> InputError:
    return InputError(f"{place} is nested more than {MAX_DEPTH} deep, which is the limit. Flatten it.")


def check_lines(text: str) -> None:
    """Refuses a file with a line for each point before any of it is parsed."""
    if text.count("\n") - text.count("\n\n") > MAX_POINTS + 100:  # allows for a title and a header
        raise too_much(f"more than {MAX_POINTS:,} lines")


def check_words(text: str) -> None:
    """Refuses a table with spaces between its cells before any of it is parsed."""
    if len(text) > 2 * MAX_VALUES and next(islice(re.finditer(r"\S+", text), MAX_VALUES + MAX_COLUMNS, None), None):
        raise too_much(f"more than {MAX_VALUES:,} values")


def check_size(points: int, columns: int) -> None:
    if points > MAX_POINTS:
        raise too_much(f"more than {MAX_POINTS:,} points")
    if columns > MAX_COLUMNS:
        raise too_much(f"more than {MAX_COLUMNS:,} columns")
    if points * columns > MAX_VALUES:
        raise too_much(f"more than {MAX_VALUES:,} values")

"""CSV and its kin as rows of text cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs import limits
from sweepery.tasks.inputs.sheet import SPACES, Row, Sheet
from sweepery.tasks.inputs.spaced import is_table, spaced_rows

_SEPARATORS = "\t;,|"  # on a tie the earlier wins, since commas also stand in numbers and prose


def read_delimited(text: str, names: Sequence[str], *, may_be_spaced: bool) -> Sheet:
    limits.check_lines(text)
    whole = text
    # R quotes all text, the header too, and so its bare NA is never text.
    is_from_r = text.startswith('"') and '"NA"' not in text
    # Comments may hold stray quotes and separators. Only those at the top are sure not to be inside a quoted cell.
    if remarks := re.match(r"(?:(?:#.*)?\n)+(?=#.*\n)", text):
        text = "\n" * remarks[0].count("\n") + text[remarks.end() :]
    previous = csv.field_size_limit(limits.MAX_BYTES)
    try:
        if declared := re.match(r'"?sep=(.)"?[ \t,;]*(?=\n)', text, re.IGNORECASE):
            separator, text = declared[1], text[declared.end() :]
        else:
            separator = _separator(text[: 2**18])
            if may_be_spaced and _is_spaced(whole[: 2**18], separator, names):
                limits.check_words(whole)
                return Sheet(spaced_rows(whole.split("\n"), names), "line", SPACES, is_from_r)
        if text.count(separator) > 2 * limits.MAX_VALUES:
            raise limits.too_much(f"more than {limits.MAX_VALUES:,} values")
        return Sheet(list(_rows(text, separator, strict=True)), "line", separator, is_from_r)
    finally:
        csv.field_size_limit(previous)


def _rows(text: str, separator: str, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line, gap = 1, False
    try:
        for fields in reader:
            cells = [field.strip() or None for field in fields]
            if any(cells):
                yield Row(line, cells, gap)
            line, gap = reader.line_num + 1, not any(cells)
    except csv.Error:
        raise InputError(
            f"line {line} has a quote that is not closed, or text after a closing quote. "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def _merit(rows: Sequence[Row]) -> tuple[bool, int]:
    """Whether there is a row of names, and how many rows have its width."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    named = [row for row in rows[:30] if len(row.cells) > 1 and row.is_words()]
    return bool(named), max((widths[len(row.cells)] for row in named), default=sum(widths.values()))


def _is_spaced(text: str, separator: str, names: Sequence[str]) -> bool:
    """Whether spaces give a better table than `separator` does."""
    lines = text.split("\n")[:200]
    spaced = spaced_rows(lines, names)
    if not is_table(spaced, lines, names):
        return False
    numbers = {row.number for row in spaced}
    others = [row for row in _rows("\n".join(lines), separator, strict=False) if row.number in numbers]
    return _merit(spaced) > _merit(others)


def _separator(text: str) -> str:
    """The one that gives the most rows of one width, the first of them a row of names."""

    def merit(separator: str) -> tuple[bool, int]:
        return _merit(list(islice(_rows(text, separator, strict=False), 200)))

    # Under a lone name, a separator in a few of the cells is text. The comma keeps its meaning, and is reported.
    lines = text.split("\n", 200)[:200]
    filled = sum(bool(line.strip()) for line in lines)
    usual = [each for each in _SEPARATORS if each in lines[0] or sum(each in line for line in lines) > 1 or filled < 3]
    best = max(usual or ",", key=merit)
    return best if merit(best)[1] and (merit(best)[0] or best != "|") else ","

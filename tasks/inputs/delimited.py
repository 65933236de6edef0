"""CSV and its kin as rows of text cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs import limits
from sweepery.tasks.inputs.sheet import Row, Sheet

_SEPARATORS = "\t;,|"  # on a tie the earlier wins, since commas also stand in numbers and prose


def read_delimited(text: str) -> Sheet:
    limits.check_lines(text)
    # Comments may hold stray quotes and separators. Only those at the top are sure not to be inside a quoted cell.
    if remarks := re.match(r"(?:(?:#.*)?\n)+(?=#.*\n)", text):
        text = "\n" * remarks[0].count("\n") + text[remarks.end() :]
    previous = csv.field_size_limit(limits.MAX_BYTES)
    try:
        if declared := re.match(r'"?sep=(.)"?[ \t,;]*(?=\n)', text, re.IGNORECASE):
            separator, text = declared[1], text[declared.end() :]
        else:
            separator = _separator(text[: 2**18])
        if text.count(separator) > 2 * limits.MAX_VALUES:
            raise limits.too_much(f"more than {limits.MAX_VALUES:,} values")
        return Sheet(list(_rows(text, separator, strict=True)), "line", separator)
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


def _separator(text: str) -> str:
    """The one that gives the most rows of one width, the first of them a row of names."""

    def merit(separator: str) -> tuple[bool, int]:
        rows = list(islice(_rows(text, separator, strict=False), 200))
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        named = [row for row in rows[:30] if len(row.cells) > 1 and row.is_words()]
        return bool(named), max((widths[len(row.cells)] for row in named), default=sum(widths.values()))

    # Under a lone name, a separator in a few of the cells is text. The comma keeps its meaning, and is reported.
    lines = text.split("\n", 200)[:200]
    filled = sum(bool(line.strip()) for line in lines)
    usual = [each for each in _SEPARATORS if each in lines[0] or sum(each in line for line in lines) > 1 or filled < 3]
    best = max(usual or ",", key=merit)
    return best if merit(best)[1] and (merit(best)[0] or best != "|") else ","

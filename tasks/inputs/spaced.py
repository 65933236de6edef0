"""Tables with spaces between their columns, as NumPy, R, Fortran, gnuplot and Dakota write them."""

import re
from collections.abc import Iterator, Sequence

from sweepery.tasks.inputs.names import fold
from sweepery.tasks.inputs.sheet import Row, is_numeric

_WORD = re.compile(r"""(?<!\S)[#%!](?!\S).*|"((?:[^"]|"")*)"(?!\S)|('[^']*'(?!\S)|\S+)""")
_COMMENT = re.compile(r"\s*[#%!]+")
_RULE = re.compile(r"[-=\s]*[-=]{3}[-=\s]*")


def spaced_rows(lines: Sequence[str], names: Sequence[str]) -> list[Row]:
    """The header and the data. Of the comments, only one that looks like a row of data is kept."""
    rows = list(_rows(lines))
    start = next((at for at, row in enumerate(rows) if not _is_comment(row, lines)), len(rows))
    above, data = rows[:start], rows[start:]
    if not data:
        return []
    width = len(data[0].cells)
    if header := _commented_header(above, data[0], names):
        data = [header, *(row for row in above if row.number > header.number), *data]
    data[1:] = [row for row in data[1:] if not _is_comment(row, lines) or _is_data(row, width)]
    if _has_row_numbers(data, lines):
        data[0] = data[0]._replace(cells=[None, *data[0].cells])
    return data


def is_table(rows: Sequence[Row], lines: Sequence[str], names: Sequence[str]) -> bool:
    """Whether the spaces separate columns, and are not part of the text in a single column."""
    header = next((row for row in rows if len(row.filled()) > 1), None)
    if header is None:
        return False
    words = [str(header.cells[column]) for column in header.filled()]
    known = set(map(fold, names))
    if fold("".join(words)) in known or re.search("[,;|]", "".join(words)):
        return False
    below = [row for row in rows if row.number > header.number]
    if known.issuperset(map(fold, words)):
        return True
    is_prose = all(row.is_words() and not re.search(r'^[#%!"]|\S(  |\t)\s*\S', lines[row.number - 1]) for row in rows)
    return (bool(known) or not is_prose) and 2 * sum(len(row.cells) > 1 for row in below) > len(below)


def _rows(lines: Sequence[str]) -> Iterator[Row]:
    gap = False
    for number, line in enumerate(lines, 1):
        if _RULE.fullmatch(line):
            continue
        mark = _COMMENT.match(line)
        cells = _cells(line[mark.end() :] if mark else line)
        if any(cells):
            yield Row(number, [f"#{cells[0]}", *cells[1:]] if mark else cells, gap)
        gap = not line.strip()


def _cells(line: str) -> list[str | None]:
    if not re.search("[\"'#%!]", line):
        return list(line.split())
    words = (word for word in _WORD.finditer(line) if word.lastindex)  # the rest is a comment after the cells
    return [word[2] or word[1].replace('""', '"') or None for word in words]


def _is_comment(row: Row, lines: Sequence[str]) -> bool:
    return bool(_COMMENT.match(lines[row.number - 1]))


def _uncommented(row: Row) -> Row:
    return row._replace(cells=[row.cells[0][1:], *row.cells[1:]])


def _is_data(comment: Row, width: int) -> bool:
    return len(comment.cells) == width and not _uncommented(comment).is_words()


def _commented_header(comments: Sequence[Row], first: Row, names: Sequence[str]) -> Row | None:
    """The comment that names the columns, unless the `first` row below the comments does."""
    known = set(map(fold, names))

    def parameters_in(row: Row) -> int:
        return sum(fold(str(cell)) in known for cell in row.cells)

    fitting = [row for row in map(_uncommented, comments) if len(row.cells) == len(first.cells) and row.is_words()]
    header = max(reversed(fitting), key=parameters_in, default=None)
    return header if header and (not first.is_words() or parameters_in(header) > parameters_in(first)) else None


def _has_row_numbers(rows: Sequence[Row], lines: Sequence[str]) -> bool:
    """R and pandas write no name over them. R quotes them, and those of pandas count from zero."""
    header, data = rows[0], rows[1:]
    if not data or not all(len(row.cells) == len(header.cells) + 1 and is_numeric(row.at(0)) for row in data):
        return False
    return all(row.at(0) == str(at) or lines[row.number - 1].startswith('"') for at, row in enumerate(data))

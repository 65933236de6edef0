"""CSV, TSV, JSON and JSON Lines."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import numpy as np

from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Column, objects
from sweepery.tasks.tables.rows import Rows
from sweepery.tasks.tables.selection import Selection
from sweepery.tasks.tables.terminal import write_table
from sweepery.tasks.tables.weights import pieces

_BYTES_AT_ONCE = 2 * 2**20


def write_text(selection: Selection, stream: TextIO, format: str) -> None:
    if format == "table":
        write_table(selection, stream)
    elif format in ("csv", "tsv"):
        _write_delimited(selection, stream, "," if format == "csv" else "\t")
    elif format == "jsonl":
        for lines in _json_lines(selection):
            stream.write("\n".join(lines) + "\n")
    else:
        before = "[\n"
        for lines in _json_lines(selection):
            stream.write(before + ",\n".join(lines))
            before = ",\n"
        stream.write("\n]\n" if len(selection) else "[]\n")


def _pieces(selection: Selection) -> Iterator[Rows]:
    """Few enough rows that their text, at some 60 bytes a number, stays small."""
    return (piece for rows in selection.parts() for piece in pieces(rows, _BYTES_AT_ONCE))


def _texts(column: Column, render: Callable[[Any], str]) -> list[str]:
    """`render` of each cell. It must agree with `repr` on finite numbers, which take a faster way."""
    data = column.data
    if data.dtype.kind not in "if":
        return column.each(render)
    if column.codes is None and data.dtype.kind == "i" and data.min() == data.max() and not column.missing.any():
        return [repr(int(data[0]))] * len(data)
    texts = objects(list(map(repr, data.tolist())))
    texts[column.missing] = render(None)
    for place in np.flatnonzero(~np.isfinite(data)).tolist():
        texts[place] = render(float(data[place]))
    return list(column.spread(texts).tolist())


def _write_delimited(selection: Selection, stream: TextIO, delimiter: str) -> None:
    special = re.compile(f'[{delimiter}"\r\n]|^\\s|\\s$|^$').search
    on_terminal, names = stream.isatty(), selection.names
    missing = '""' if len(names) == 1 else ""  # readers skip a blank line

    def render(cell: Any) -> str:
        if cell is None:
            return missing
        text = (cells.printable if on_terminal else cells.encodable)(cells.text(cell))
        return '"' + text.replace('"', '""') + '"' if special(text) else text

    stream.write(delimiter.join(map(render, names)) + "\n")
    for rows in _pieces(selection):
        lines = zip(*(_texts(rows[name], render) for name in names), strict=True)
        stream.write("\n".join(map(delimiter.join, lines)) + "\n")


def _json_lines(selection: Selection) -> Iterator[list[str]]:
    names = selection.names
    template = "{" + ", ".join(cells.to_json(name).replace("%", "%%") + ": %s" for name in names) + "}"
    for rows in _pieces(selection):
        yield [template % row for row in zip(*(_texts(rows[name], cells.to_json) for name in names), strict=True)]

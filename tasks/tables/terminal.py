"""The table for a reader: aligned columns, and only the `_` columns that tell something."""

from collections.abc import Callable, Iterator
from typing import Any, TextIO

import numpy as np

from sweepery.tasks.base.outcomes import META, PRUNED
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.rows import Role, Rows
from sweepery.tasks.tables.selection import Selection
from sweepery.tasks.tables.survey import Field

MOST_ROWS = 100  # on a terminal; a longer table shows its first and last END_ROWS
END_ROWS = 20
_WIDEST_PADDING = 80


def telling_fields(selection: Selection) -> list[Field]:
    """All but the `_` columns that the query does not name and that say nothing about these rows."""
    seen: dict[str, set[Any]] = {name: set() for name in ("_state", "_error", "_host", "_code")}
    most = dict.fromkeys(("_attempts", "_seconds", "_memory"), 0.0)
    in_place, start = True, 0
    for rows in selection.parts():
        for name, distinct in seen.items():
            if len(distinct) < 2:
                distinct.update(set(rows[name].tolist()) - {None})
        for name in most.keys() & rows.columns.keys():
            if not rows[name].boxed:
                most[name] = max(most[name], float(rows[name].data.max()))
        in_place = in_place and np.array_equal(rows["_index"].flat().data, np.arange(start, start + rows.length))
        start += rows.length
    unfinished = bool(seen["_state"] - {"done"})
    tells = {
        "_index": unfinished or not in_place,
        "_state": unfinished,
        "_error": bool(seen["_error"]),
        PRUNED: True,
        "_attempts": most["_attempts"] > 1,
        "_seconds": most["_seconds"] >= 1,
        "_memory": most["_memory"] >= 2**30,
        "_host": len(seen["_host"]) > 1,
        "_code": len(seen["_code"]) > 1,
    }
    fields = [f for f in selection.fields if f.role is not Role.META or f.name in selection.named or tells.get(f.name)]
    return fields or selection.fields


def renderer(field: Field, *, cut: bool) -> Callable[[Any], str]:
    """How a column's cells are shown. The user's numbers keep every digit; our own measurements get units."""

    def render(cell: Any) -> str:
        if cell is None:
            return "None" if field.role is Role.PARAMETER else ""
        if field.name in META and type(cell) in (int, float):
            if field.name == "_seconds":
                return format_seconds(cell)
            if field.name == "_memory":
                return format_bytes(cell)
        if isinstance(cell, str) and field.kind.base == "mixed":
            cell = cells.to_json(cell, strict=False)  # so that "1" does not pass for 1
        return cells.brief(cell, 100 if field.name == "_error" else 60) if cut else cells.printable(cells.text(cell))

    return render


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


class _Aligner:
    """Text to the left; numbers on their decimal points, which keeps a column of full-length floats readable."""

    def __init__(self, field: Field, encoding: str, *, cut: bool) -> None:
        self.name = field.name
        self._encoding = encoding
        self._render = renderer(field, cut=cut)
        self._numeric = field.kind.numeric
        self._pointed = field.kind.base == "float" and field.name not in META
        self.title = self._encodable(cells.printable(f"{field.name} [{field.unit}]" if field.unit else field.name))
        self._before = self._after = 0

    def _encodable(self, text: str) -> str:
        return text if text.isascii() else text.encode(self._encoding, "backslashreplace").decode(self._encoding)

    def _parts(self, cell: Any) -> tuple[str, int, int]:
        """The text, and its width before and after the place that is aligned."""
        text = self._encodable(self._render(cell))
        if not self._numeric:
            return text, 0, _width(text)
        whole = len(text.partition(".")[0].partition("e")[0] if self._pointed and cell is not None else text)
        return text, whole, len(text) - whole

    def measure(self, rows: Rows) -> None:
        for _, before, after in rows[self.name].each(self._parts):
            self._before, self._after = max(self._before, before), max(self._after, min(after, _WIDEST_PADDING))

    @property
    def width(self) -> int:
        return max(self._before + self._after, _width(self.title))

    def heading(self) -> str:
        padding = " " * (self.width - _width(self.title))
        return padding + self.title if self._numeric else self.title + padding

    def texts(self, rows: Rows) -> list[str]:
        left = self.width - self._after if self._numeric else 0
        right = self.width - left

        def padded(cell: Any) -> str:
            text, before, after = self._parts(cell)
            return " " * (left - before) + text + " " * (right - after)

        return rows[self.name].each(padded)


def _between(selection: Selection, start: int, stop: int) -> Iterator[Rows]:
    for rows in selection.parts():
        if stop <= 0:
            break
        if start < rows.length:
            yield rows.take(slice(max(start, 0), stop))
        start, stop = start - rows.length, stop - rows.length


def write_table(selection: Selection, stream: TextIO) -> None:
    """Rows and cells are cut only on a terminal, and rows only if no limit was asked for."""
    cut, total = stream.isatty(), len(selection)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    aligners = [_Aligner(field, encoding, cut=cut) for field in telling_fields(selection)]
    shortened = cut and total > MOST_ROWS and not selection.limited
    spans = [(0, END_ROWS), (total - END_ROWS, total)] if shortened else [(0, total)]
    for span in spans:
        for rows in _between(selection, *span):
            for aligner in aligners:
                aligner.measure(rows)
    stream.write("  ".join(aligner.heading() for aligner in aligners).rstrip() + "\n")
    stream.write("  ".join("-" * aligner.width for aligner in aligners) + "\n")
    for start, stop in spans:
        if start:
            stream.write("...\n")
        for rows in _between(selection, start, stop):
            lines = zip(*(aligner.texts(rows) for aligner in aligners), strict=True)
            stream.write("".join("  ".join(line).rstrip() + "\n" for line in lines))
    if shortened:
        stream.write(f"Showing {2 * END_ROWS} of {plural(total, 'row')}. For all, use -o FILE or pipe into less.\n")

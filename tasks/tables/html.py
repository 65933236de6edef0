"""The first rows as HTML, for Jupyter."""

from html import escape

from sweepery.tasks.base.units import plural
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.query import Query, select
from sweepery.tasks.tables.rows import Source
from sweepery.tasks.tables.terminal import renderer, telling_fields

MOST_COLUMNS = 40


def preview(source: Source, rows: int = 10, total: int | None = None) -> str:
    """A table of the first `rows`. Pass the number of points as `total` to have it mentioned."""
    selection = select(source, Query(limit=rows))
    fields = telling_fields(selection)
    shown = fields[:MOST_COLUMNS]
    head = "".join(f"<th>{escape(cells.brief(field.name))}</th>" for field in shown)
    body = []
    for part in selection.parts():
        texts = [part[field.name].each(renderer(field, cut=True)) for field in shown]
        body += ["".join(f"<td>{escape(text)}</td>" for text in row) for row in zip(*texts, strict=True)]
    notes = []
    if selection.matched > rows or (total or 0) > rows:
        notes.append(
            f"The first {plural(len(selection), 'row')}" + (f" of {plural(total, 'point')}." if total else ".")
        )
    if len(fields) > len(shown):
        notes.append(f"{plural(len(fields) - len(shown), 'more column')} not shown.")
    # The classes keep a notebook from typesetting text between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><table class="dataframe">'
        f"<thead><tr>{head}</tr></thead><tbody>{''.join(f'<tr>{row}</tr>' for row in body)}</tbody></table>"
        + (f"<p>{' '.join(notes)}</p>" if notes else "")
        + "</div>"
    )

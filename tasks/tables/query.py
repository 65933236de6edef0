"""Choosing, grouping and ordering rows: where, then group, sort, offset and limit, and columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sweepery.tasks.errors import InputError
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.groups import Groups
from sweepery.tasks.tables.previews import time_of
from sweepery.tasks.tables.rows import Role, Rows, Source, in_order
from sweepery.tasks.tables.scan import Others, Scan, unknown_column
from sweepery.tasks.tables.selection import Selection
from sweepery.tasks.tables.sorting import Order, in_sorted_parts, sort_rows, sortable
from sweepery.tasks.tables.where import Where

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = [
    "Order",
    "Query",
    "Selection",
    "Source",
    "json_rows",
    "matching",
    "page",
    "select",
    "sort_rows",
    "unknown_column",
]


@dataclass(frozen=True)
class Query:
    """The options of `sweepery results`, as they were typed. Making one checks their syntax."""

    where: str | None = None
    sort: str | None = None
    columns: str | None = None
    group: str | None = None
    limit: int | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        for option, number in (("--limit", self.limit), ("--offset", self.offset)):
            if number is not None and number < 0:
                raise InputError(f"{option} must be zero or more, not {number}.")
        if self.where:
            Where(self.where)
        order_in(self.sort)
        names_in(self.columns, "--columns")
        names_in(self.group, "--group")


def _items(text: str | None, option: str) -> list[str]:
    if not text:
        return []
    items = [item.strip() for item in re.findall(r"(?:`[^`]*`|[^,])+", text) if item.strip()]
    if not items:
        raise InputError(f"{option} {text!r} names no column. Write names with commas between, such as lr,loss.")
    return items


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if len(name) > 1 and name[0] == name[-1] == "`" else name


def names_in(text: str | None, option: str) -> list[str]:
    return list(dict.fromkeys(map(_unquoted, _items(text, option))))


def order_in(text: str | None) -> Order:
    order = []
    for item in _items(text, "--sort"):
        name, direction = item, "desc" if item[0] == "-" else "asc"
        if suffix := re.search(r"[:\s](asc|desc)$", item, re.IGNORECASE):
            name, direction = item[: suffix.start()], suffix[1].lower()
        elif item[0] in "+-":
            name = item[1:]
        order.append((_unquoted(name.strip()), direction == "desc"))
    return order


def select(
    source: "Source | pa.Table",
    query: Query | None = None,
    *,
    count: bool = False,
    scratch: Path | None = None,
    also: Sequence[str] = (),
    others: Others = "whole",
    to_draw: bool = False,
) -> Selection:
    """Reads the source once. Memory stays bounded, except for groups.

    With a limit alone, reading stops once there are enough rows, unless `count` asks for the number that match.
    Nested fields are among the columns only if the query's columns or `also` name them.
    `others` is what the caller needs of the results that are not named, if the query does not choose columns.
    With `to_draw`, arrays of one element come as numbers.
    """
    query = query or Query()
    order, columns = order_in(query.sort), names_in(query.columns, "--columns")
    keys, asked = names_in(query.group, "--group"), [*columns, *(name for name, _ in order), *also]
    if keys:
        asked += [re.sub(r"_(mean|sem|n)$", "", name) for name in asked]
    others = "nothing" if columns else "whole" if keys else others
    scan, selection = Scan(source, query.where, [*keys, *asked], others), Selection(scratch, to_draw=to_draw)
    end = None if query.limit is None else query.offset + query.limit
    selection.named = {*columns, *(name for name, _ in order), *(scan.where.names if scan.where else ())}
    selection.limited = end is not None
    if keys:
        rows, columns = _grouped(scan, keys, asked, order, columns)
        selection.matched = rows.length
        selection.named.update(rows.columns)
        selection.add(rows.take(slice(query.offset, end)))
        selection.fields = selection.survey.fields(columns)
        return selection
    parts = ((rows.only(selection.named) if columns else rows).plain() for rows in scan)
    if order:
        for rows in in_sorted_parts(_counted(parts, selection), order, slice(query.offset, end), scratch):
            selection.add(rows)
    else:
        for rows in parts:
            seen = selection.matched
            selection.matched += rows.length
            window = slice(max(query.offset - seen, 0), None if end is None else max(end - seen, 0))
            selection.add(rows.take(window))
            enough = end is not None and selection.matched >= end and not count
            if enough and all(map(scan.has, selection.named)):
                break
    scan.check_where()
    scan.check("--sort", (name for name, _ in order))
    scan.check("--columns", columns)
    selection.keys = scan.naming.keys
    nested = [name for name in also if name not in scan.roles]
    scan.check("The plot", (name for name in nested if "." in name))
    selection.fields = selection.survey.fields(columns or [*in_order(scan.roles), *filter(scan.has, nested)])
    return selection


def _counted(parts: Iterable[Rows], selection: Selection) -> Iterator[Rows]:
    for rows in parts:
        selection.matched += rows.length
        yield rows


def _grouped(scan: Scan, keys: list[str], asked: list[str], order: Order, columns: list[str]) -> tuple[Rows, list[str]]:
    """`loss` stands for `loss_mean` in an order, and for all its statistics among the columns."""
    groups = Groups(keys, [name for name in asked if name not in (*keys, "n")])
    for own in scan:
        _check_keys(rows := own.plain(), keys)
        groups.add(rows)
    scan.check_where()
    scan.check("--group", keys)
    summary = groups.summary()

    def resolve(option: str, name: str) -> list[str]:
        if name in summary.columns or name in groups.outputs:
            return [name] if name in summary.columns else groups.outputs[name]
        if not scan.any_done or (scan.has(name) and not summary[groups.count_name].data.any()):
            return [name]
        if name in groups.refusals:
            raise InputError(f"{option} names {name!r}, which has no mean: {groups.refusals[name]}.")
        scan.check(option, [name] if "." in name and not re.search(r"_(mean|sem|n)$", name) else [])
        raise unknown_column(option, name, summary.columns)

    chosen = [each for name in columns for each in resolve("--columns", name)]
    if not chosen:
        chosen = list(summary.columns)
    elif any(name in groups.outputs for name in columns):
        chosen = list(dict.fromkeys([*keys, groups.count_name, *chosen]))
    order = [(resolve("--sort", name)[0], descending) for name, descending in order]
    return sort_rows(sortable(summary, order), [*order, *((key, False) for key in keys)]), chosen


def _check_keys(rows: Rows, keys: list[str]) -> None:
    """Previews may name groups only while each stands for one value of a parameter, or for a time."""
    for key in keys:
        column = rows[key]
        previews = (
            [cell for cell in column.data if type(cell) is cells.Preview and time_of(cell) is None]
            if column.boxed
            else []
        )
        # Cells of a nested field repeat, as several values of its parameter share them.
        has_lookalikes = "." not in key and column.codes is not None and len(set(previews)) < len(previews)
        if previews and (rows.roles[key] is not Role.PARAMETER or has_lookalikes):
            raise InputError(
                f"--group names {key!r}, which holds objects such as {cells.brief(previews[0])}. A table has only "
                "their previews, and different objects may have the same. Group by a number or a name."
            )


def matching(source: Source, where: str) -> Iterator[NDArray[np.int64]]:
    """The `_index` of each point with a row that matches, once.

    Everything is read and checked before this returns, since the caller changes those points.
    """
    if not where.strip():
        raise InputError("--where is empty. Give a condition, or leave the option out.")
    scan = Scan(source, where, others="nothing")
    found = [np.unique(rows["_index"].data) for rows in scan if rows.length]
    scan.check_where(strict=bool(found))  # a misspelt `x is None` must not pick every point
    return iter(found)


def page(source: "Source | pa.Table", query: Query) -> "tuple[pa.Table, int]":
    """The rows within the query's offset and limit, and how many there are without those."""
    selection = select(source, query, count=True)
    return selection.to_arrow(), selection.matched


def json_rows(table: "pa.Table") -> list[dict[str, Any]]:
    """The rows as `--format json` gives them: mixed columns decoded, and nothing that strict JSON lacks."""
    from sweepery.tasks.tables.arrow import rows_from

    records = []
    for rows in rows_from(table):
        lists = [column.each(lambda cell: cells.from_json(cells.to_json(cell))) for column in rows.columns.values()]
        records += [dict(zip(rows.columns, row, strict=True)) for row in zip(*lists, strict=True)]
    return records

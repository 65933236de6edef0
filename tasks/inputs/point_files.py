"""Files of points: the same points however the file was saved, or a message that names the cause and the line."""

import datetime
import json
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs import limits
from sweepery.tasks.inputs.cells import Place, exported_value, typed_columns, with_foreign_numbers
from sweepery.tasks.inputs.decoding import decode
from sweepery.tasks.inputs.delimited import read_delimited
from sweepery.tasks.inputs.documents import Record, not_a_point, read_json, read_toml
from sweepery.tasks.inputs.names import is_exported, match_names, parameters_among, tidy, without_dakotas_own
from sweepery.tasks.inputs.sheet import Sheet, find_table, is_numeric
from sweepery.tasks.inputs.typed import Typed, examples
from sweepery.tasks.inputs.values import shown, unify_numbers

__all__ = ["match_names", "read_points"]

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat"), "table"),
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".yaml", ".yml"), "yaml"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    ".json": "json",
    ".toml": "toml",
    "": "table",
}
_LOOKS_NUMERIC = re.compile(r"(?!0\d)[-+($€£]?\d[\d,]*(\.\d+)?([eE][-+]?\d+)?(\s\S{1,4}|[-%)])?")
_ANSWERS = {"yes", "no", "on", "off"}
_ABSENT = object()  # a key that a record lacks

Columns = dict[str, list[Any]]
Warn = Callable[[str], None]


@dataclass(frozen=True)
class _Content:
    found: list[str]  # the names in the file; none if it has no points
    columns: Columns  # by parameter
    place: Place
    cells: Columns = field(default_factory=dict)  # the columns as they were typed, where that is known


def read_points(
    path: str | os.PathLike[str],
    names: Sequence[str] | None = None,
    *,
    for_program: bool = False,
    typed: list[Typed] | None = None,
) -> list[dict[str, Any]]:
    """The points in a file. `names` are the function's parameters, if they are known.

    With `for_program`, `1.0d-3` and `NA` stay as they were typed. Examples of the values are added to `typed`.
    What was read in a way that the user may not expect is logged as a warning, on `sweepery.inputs`.
    """
    file = Path(path).expanduser()
    doubts: list[str] = []
    try:
        content = _read(file, names, doubts.append, for_program=for_program)
        found, columns = content.found, content.columns
        if not found:
            raise InputError("it holds no points. Add a row or an object for each.")
        if not columns:
            raise InputError(f"none of its columns is a parameter: {shown(found)}. Check that it is the right file.")
        if names and not set(columns) & set(names):
            doubts.append("its first row names no parameter. If that row is a point, put a header above it.")
        for name, values in columns.items():
            columns[name] = _finish(name, values, content.place, doubts.append)
            if typed is not None:
                pairs = zip(content.cells.get(name, values), columns[name], strict=True)
                unquoted = ((cell, value) for cell, value in pairs if type(value) is not str or cell == value)
                typed += examples(name, unquoted, in_file=True)
            if names is not None and name not in names:
                doubts.append(f"the column {shown(name)} is not one of the parameters.{suggest(name, names)}")
    except InputError as error:
        raise InputError(f"Cannot read points from {file}: {error}") from None
    points = [
        {name: value for name, value in zip(columns, row, strict=True) if value is not _ABSENT}
        for row in zip(*columns.values(), strict=True)
    ]
    if is_exported(found):  # a point has a row for each repeat, and for each row of its result
        points = list({repr(point): point for point in points}.values())
        if names is None:
            doubts.append(f"it is a batch's table, read with the parameters {', '.join(columns)}. Remove any result.")
    for doubt in doubts:
        limits.log.warning("%s: %s", file, doubt)
    return points


def _read(file: Path, names: Sequence[str] | None, warn: Warn, *, for_program: bool) -> _Content:
    format = _FORMATS.get(file.suffix.lower())
    data = _bytes(file, limits.MAX_SLOW_BYTES if format in ("yaml", "toml") else limits.MAX_BYTES)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("it is an old .xls workbook, or has a password. Save it as plain .xlsx or CSV.")
    if format is None:
        raise InputError(
            f"its ending is not one of {' '.join(filter(None, _FORMATS))}. Save it in one of those formats."
        )
    if format == "workbook" or data.startswith(b"PK\x03\x04"):
        from sweepery.tasks.inputs.workbook import read_workbook

        return _from_sheet(read_workbook(data, warn), names, warn, for_program=for_program)
    if format == "parquet":
        return _from_records(_read_parquet(data, names), names)
    text = decode(data, warn)
    if format == "yaml":
        from sweepery.tasks.inputs.yaml_documents import read_yaml

        spellings: dict[int, str] = {}
        content = _from_records(read_yaml(text, spellings), names)
        for name, values in content.columns.items():
            content.cells[name] = [spellings.get(id(each)) if type(each) is float else each for each in values]
        return content
    if format == "toml":
        return _from_records(read_toml(text), names)
    if format != "table" or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _from_records(read_json(text, lines=format != "json"), names)
    sheet = read_delimited(text, names or (), may_be_spaced=file.suffix.lower() != ".csv")
    return _from_sheet(sheet, names, warn, for_program=for_program)


def _bytes(file: Path, limit: int) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(limit + 1)
    except FileNotFoundError:
        near = suggest(file.name, os.listdir(file.parent) if os.access(file.parent, os.R_OK) else ())
        raise InputError(f"there is no such file.{near or ' Check the path.'}") from None
    except OSError as error:
        raise InputError(f"{str(error.strerror).lower()}. Give a file that you can read.") from None
    if len(data) > limit:
        raise limits.too_much(f"more than {format_bytes(limit)}")
    return data


def _read_parquet(data: bytes, names: Sequence[str] | None) -> list[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from sweepery.tasks.tables.arrow import field_of
    from sweepery.tasks.tables.kinds import MIXED

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        found = file.schema_arrow.names
        ours = {own.name: own.kind for field in file.schema_arrow if (own := field_of(field))}
        wanted = [*parameters_among(found, names), *(name for name in found if is_exported([name]))]
        limits.check_size(file.metadata.num_rows, len(wanted))
        records: list[Record] = []
        size = 0
        for batch in file.iter_batches(1024, columns=wanted):
            if (size := size + batch.nbytes) > 4 * limits.MAX_BYTES:
                raise limits.too_much(f"more than {format_bytes(4 * limits.MAX_BYTES)} once unpacked")
            records += [(f"row {number}", row) for number, row in enumerate(batch.to_pylist(), len(records) + 1)]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is not readable Parquet ({error!s:.100}). Write it again.") from None
    for name in ours.keys() & set(wanted):  # what Sweepery had to write in another type
        for _, row in records:
            if row[name] is not None and (ours[name] == MIXED or isinstance(row[name], Decimal)):
                row[name] = json.loads(row[name]) if ours[name] == MIXED else int(row[name])
    return records


def _from_sheet(sheet: Sheet, names: Sequence[str] | None, warn: Warn, *, for_program: bool) -> _Content:
    positions, rows = find_table(sheet, names, warn)
    found = list(positions)

    def place(at: int) -> str:
        return sheet.place(rows[at])

    if len(found) == 1 and (gap := next((row for row in rows if row.after_gap), None)):
        warn(f"the blank before {sheet.place(gap)} was skipped, and is not a point with an empty value.")
    wanted = parameters_among(without_dakotas_own(found, names), names)
    columns = cells = {name: [row.at(positions[column]) for row in rows] for column, name in wanted.items()}
    if not is_exported(found) or sheet.separator == ";":
        columns = typed_columns(cells, place, sheet.separator, warn)
        if not for_program:
            columns = {
                name: with_foreign_numbers(cells[name], values, is_from_r=sheet.is_from_r)
                for name, values in columns.items()
            }
    elif sheet.separator:
        columns = {name: list(map(exported_value, each)) for name, each in cells.items()}
    return _Content(found if rows else [], columns, place, cells)


def _from_records(records: list[Record], names: Sequence[str] | None) -> _Content:
    found: dict[str, None] = {}
    columns: Columns = {}
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    for at, (place, record) in enumerate(records):
        if not isinstance(record, dict) or not record:
            raise not_a_point(place, record)
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = _layout(keys, names, place)
            found |= dict.fromkeys(keys)
            limits.check_size(len(records), len(found))
            columns |= {name: [_ABSENT] * len(records) for name in layouts[keys].values() if name not in columns}
        for key, name in layouts[keys].items():
            value = record[key]
            columns[name][at] = value if type(value) in (int, float, str) else _plain(value, place, 1)
    return _Content(list(found), columns, lambda at: records[at][0])


def _layout(keys: tuple[str, ...], names: Sequence[str] | None, place: str) -> dict[str, str]:
    by_name = {tidy(key): key for key in keys}
    if len(by_name) < len(keys):
        raise InputError(f"{place} has two keys that differ only in spaces. Remove one.")
    if odd := [name for name in by_name if not name or (name[0].isdigit() and is_numeric(name))]:
        raise InputError(f"{place} has the key {shown(odd[0])}, which is not a name. Write decimals with a point.")
    try:
        return {by_name[column]: name for column, name in parameters_among(list(by_name), names).items()}
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _plain(value: Any, place: str, depth: int) -> Any:
    """A copy with dates as ISO text, as every other format gives them."""
    if isinstance(value, list | dict) and depth > limits.MAX_DEPTH:
        raise limits.too_deep(place)
    if isinstance(value, list):
        return [_plain(item, place, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, place, depth + 1) for key, item in value.items()}
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value


def _finish(name: str, values: list[Any], place: Place, warn: Warn) -> list[Any]:
    def note(value: Any, remark: str) -> None:
        warn(f"{place(values.index(value))}, column {shown(name)}: {remark}")

    kinds = set(map(type, values))
    if None in values:
        note(None, f"the value is empty ({values.count(None):,} in all), so the function gets None.")
    texts = list(dict.fromkeys(value for value in values if type(value) is str))
    words = [text for text in texts if not text.isdigit()]
    if _ABSENT in values:
        note(_ABSENT, "the key is missing, so the function's default applies.")
    if words and kinds & {int, float}:
        note(words[0], f"{shown(words[0])} is text, among numbers.")
    elif texts and all(map(_LOOKS_NUMERIC.fullmatch, texts)):
        note(texts[0], f"{shown(texts[0])} is text, not a number.")
    elif texts and all(text.lower() in _ANSWERS for text in texts):
        note(texts[0], f"{shown(texts[0])} is text. Write true or false for a boolean.")
    if hidden := next((text for text in texts if re.search("[\0\x1b\xa0\u200b\ufffd]", text)), None):
        note(hidden, f"{shown(hidden)} holds an invisible or damaged character, which was kept.")
    # macOS stores an accent apart from its letter. A file's name must stay as it is spelt on disk.
    apart = {text for text in texts if not unicodedata.is_normalized("NFC", text) and not os.path.exists(text)}
    if apart:
        values = [unicodedata.normalize("NFC", v) if type(v) is str and v in apart else v for v in values]
    try:
        return unify_numbers(values)
    except InputError as error:
        raise InputError(f"column {shown(name)}: {error}") from None

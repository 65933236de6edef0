"""Writing the table to a file or a stream. Importing this module, and `check_target`, load no heavy library."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.tables.targets import check_place, is_device, whole_file

if TYPE_CHECKING:
    import pyarrow as pa

    from sweepery.tasks.tables.query import Query, Selection
    from sweepery.tasks.tables.rows import Source

TEXT_FORMATS = ("table", "csv", "tsv", "json", "jsonl")
FORMATS = (*TEXT_FORMATS, "parquet", "xlsx")
ENDINGS = {f".{name}": name for name in FORMATS[1:]} | {".ndjson": "jsonl", ".pq": "parquet", ".txt": "table"}

_UNWRITTEN = (".gz", ".bz2", ".xz", ".zst", ".zip", ".xls", ".ods", ".h5", ".hdf5", ".nc", ".pkl", ".feather", ".npz")


def check_target(path: Path | str | None, format: str | None = None) -> None:
    """Refuses a format, ending or folder that `write` would refuse. No path means a stream."""
    _format_for(None if path is None else Path(path), format)
    if path is not None:
        check_place(Path(path))


def _format_for(path: Path | None, format: str | None) -> str:
    if format is not None and format not in FORMATS:
        raise InputError(f"There is no format {format!r}.{suggest(format, FORMATS)} Choose from {', '.join(FORMATS)}.")
    if path is None:
        if format not in (None, *TEXT_FORMATS):
            raise InputError(f"The format {format} cannot be printed. Write it to a file: -o results.{format}")
        return format or "table"
    ending = path.suffix.lower()
    implied = ENDINGS.get(ending)
    if format and implied and format != implied and ending != ".txt":
        raise InputError(f"--format {format} contradicts the ending of {path}. Leave out --format, or rename the file.")
    chosen = format or implied or ("table" if is_device(path) else None)
    if chosen is None or ending in _UNWRITTEN:
        known = [f".{name}" for name in FORMATS[1:]]
        raise InputError(
            f"Cannot write a table to {path}: its ending must be one of {', '.join(known)}.{suggest(ending, known)}"
        )
    return chosen


def write(
    source: "Source | pa.Table", query: "Query | None", target: Path | str | TextIO, format: str | None = None
) -> list[str]:
    """Nothing is written until all rows have been read, so an error in the query leaves no partial output.

    Returns the results that a format meant for programs got only previews of.
    """
    from sweepery.tasks.tables.query import select
    from sweepery.tasks.tables.text import write_text

    if not isinstance(target, Path | str):
        chosen = _format_for(None, format)
        is_preview = chosen == "table" and target.isatty()
        selection = select(source, query, others="labels" if is_preview else "whole")
        write_text(selection, target, chosen)
        target.flush()
        return _previewed(selection, chosen)
    path = Path(target)
    chosen = _format_for(path, format)
    check_place(path)
    selection = select(source, query, scratch=None if is_device(path) else path.resolve().parent)
    with whole_file(path) as file:
        if chosen == "parquet":
            from sweepery.tasks.tables.shards import write_parquet

            write_parquet(selection.schema, selection, file)
        elif chosen == "xlsx":
            from sweepery.tasks.tables.xlsx import write_xlsx

            write_xlsx(selection, file)
        else:
            stream = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
            write_text(selection, stream, chosen)
            stream.detach()
    return _previewed(selection, chosen)


def _previewed(selection: "Selection", format: str) -> list[str]:
    return [] if format == "table" else [name for name in selection.names if name in selection.survey.previewed]

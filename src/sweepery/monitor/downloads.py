"""A batch's table as a file, with every value in full, exactly as `sweepery results -o` writes it."""

import tempfile
from pathlib import Path
from typing import IO

import pyarrow.parquet as pq

from sweepery.tasks.client.client import OpenBatch
from sweepery.tasks.tables.arrow import field_of
from sweepery.tasks.tables.query import Query
from sweepery.tasks.tables.rows import Role
from sweepery.tasks.tables.writers import write

TYPES = {
    "csv": "text/csv; charset=UTF-8",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def open_table(batch: OpenBatch, format: str, query: Query) -> IO[bytes]:
    if format == "parquet" and query == Query() and (collated := batch.table_path) and not _has_previews(collated):
        return collated.open("rb")
    # In the home, since a login node's /tmp is small. The open file outlives its name.
    with tempfile.TemporaryDirectory(dir=batch.ledger.endpoint.home.folder("monitor")) as folder:
        path = Path(folder, f"table.{format}")
        write(batch.source("safe"), query, path)
        return path.open("rb")


def _has_previews(collated: Path) -> bool:
    """They may stand for results that were too large to collate."""
    fields = map(field_of, pq.read_schema(collated))
    return any(field and field.opaque and field.role is Role.RESULT for field in fields)

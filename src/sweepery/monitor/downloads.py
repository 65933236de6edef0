"""A batch's table as a file, with every value in full, exactly as `sweepery results -o` writes it."""

import tempfile
from pathlib import Path
from typing import IO

from sweepery.tasks.client.client import OpenBatch
from sweepery.tasks.tables.query import Query
from sweepery.tasks.tables.writers import write

TYPES = {
    "csv": "text/csv; charset=UTF-8",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def open_table(batch: OpenBatch, format: str, query: Query) -> IO[bytes]:
    if format == "parquet" and query == Query() and (collated := batch.table_path):
        return collated.open("rb")
    # In the home, since a login node's /tmp is small. The open file outlives its name.
    with tempfile.TemporaryDirectory(dir=batch.ledger.endpoint.home.folder("monitor")) as folder:
        path = Path(folder, f"table.{format}")
        write(batch.source("safe"), query, path)
        return path.open("rb")

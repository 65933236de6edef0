"""A settled batch's Parquet as the ledger's pages: several times quicker than reading those."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sweepery.tasks.base.outcomes import Labels
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.tables.arrow import column_from, field_of
from sweepery.tasks.tables.columns import Column, column_of_labels, dense, objects
from sweepery.tasks.tables.kinds import MIXED, Kind
from sweepery.tasks.tables.rows import Rows
from sweepery.tasks.tables.shards import keys_in
from sweepery.tasks.tables.survey import Field

_NUMBERS = {pa.int64(): "int64", pa.float64(): "float64"}


def read_pages(store: Store, blob: str, most_bytes: int) -> list[Rows] | None:
    """Read a batch's pages from its Parquet file.

    None if the file is gone, damaged or too large, or has lists or objects, which the ledger gives better.
    """
    try:
        path = store.path(blob)
        with pq.ParquetFile(path) as file:
            fields = [own for field in file.schema_arrow if (own := field_of(field))]
            size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
            if max(size, 8 * file.metadata.num_rows * len(fields)) > most_bytes:
                return None
            if any(field.kind.depth or field.kind == MIXED or field.opaque or field.unit for field in fields):
                return None
        texts = [field.name for field in fields if field.kind == Kind("text")]
        with pq.ParquetFile(path, read_dictionary=texts) as file:
            table = file.read()
    except (OSError, pa.ArrowException, SweeperyError):
        return None
    index = np.concatenate([_column(chunk, None).data for chunk in table["_index"].chunks])
    bounds = np.searchsorted(index, np.arange(0, int(index[-1]) + PAGE + 1, PAGE)).tolist()
    roles, keys = {field.name: field.role for field in fields}, keys_in(table.schema)
    return [
        Rows(
            stop - start, {f.name: _column(table[f.name][start:stop].combine_chunks(), f) for f in fields}, roles, keys
        )
        for start, stop in pairwise(bounds)
    ]


def _column(array: pa.Array, field: Field | None) -> Column:
    if pa.types.is_dictionary(array.type):
        labels = objects([*array.dictionary.to_pylist(), None]) if len(array.dictionary) <= PAGE else None
        if labels is None:
            return column_from(array.dictionary_decode(), field)
        codes = np.where(_nulls(array), len(labels) - 1, _data(array.indices, "int32"))
        used = column_of_labels(Labels(labels, codes))
        assert used.codes is not None
        return Column(used.data, used.missing, used.codes.astype(np.uint16))
    if array.type in _NUMBERS:
        return dense(_data(array, _NUMBERS[array.type]), _nulls(array) if array.null_count else None)
    return column_from(array, field)


def _data(array: pa.Array, dtype: str) -> np.ndarray:
    """The array's numbers, taken from its buffer because `to_numpy` imports pandas."""
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def _nulls(array: pa.Array) -> np.ndarray:
    if not array.null_count:
        return np.zeros(len(array), bool)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return np.asarray(bits[array.offset : array.offset + len(array)] == 0)

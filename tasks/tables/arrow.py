"""Rows to and from Arrow.

Arrays are made from buffers, because `pa.array` and `Array.to_numpy` import pandas, which would cost a small sweep
more than all the rest of its collation.

Each field's metadata has the key `sweepery`: a JSON object with the column's `role`, `kind`, `depth`, `low`, `high`,
`gaps`, `unit` and `opaque` (see `Field` and `Kind`). A column of kind `mixed` holds each cell as JSON text.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from sweepery.tasks.base.outcomes import META
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Array, Column, column_of, dense, objects
from sweepery.tasks.tables.kinds import MIXED, Kind
from sweepery.tasks.tables.rows import Role, Rows
from sweepery.tasks.tables.survey import Field

BATCH_ROWS = 65_536
LARGEST_OFFSET = 2**31 - 1

_KEY = b"sweepery"
_TYPES = {"null": pa.null(), "bool": pa.bool_(), "float": pa.float64(), "bytes": pa.binary()}
_NULLABLE = {pa.int64(): "Int64", pa.uint64(): "UInt64", pa.bool_(): "boolean"}
_DTYPES = {pa.int64(): np.int64, pa.uint64(): np.uint64, pa.float64(): np.float64, pa.bool_(): np.bool_}


def type_of(kind: Kind) -> pa.DataType:
    if kind.depth:
        return pa.list_(type_of(kind._replace(depth=kind.depth - 1)))
    if kind.base != "int":
        return _TYPES.get(kind.base, pa.string())
    if kind.low >= -(2**63) and kind.high < 2**63:
        return pa.int64()
    return pa.uint64() if kind.low >= 0 and kind.high < 2**64 else pa.decimal128(38, 0)


def schema_of(fields: Sequence[Field]) -> pa.Schema:
    described, nullable = [], []
    for name, role, kind, gaps, unit, opaque in fields:
        name, type_ = _utf8(name).decode(), type_of(kind)
        facts = {"role": role.name.lower(), "kind": kind.base, "depth": kind.depth, "low": kind.low, "high": kind.high}
        facts |= {"gaps": gaps, "unit": unit, "opaque": opaque}
        described.append(pa.field(name, type_, metadata={_KEY: json.dumps(facts)}))
        if gaps and type_ in _NULLABLE:
            types = {"pandas_type": str(type_), "numpy_type": _NULLABLE[type_]}
            nullable.append({"name": name, "field_name": name, "metadata": None} | types)
    # Without this note, pandas reads integers beside missing values as floats.
    note = {"index_columns": [], "column_indexes": [], "columns": nullable}
    return pa.schema(described, metadata={"pandas": json.dumps(note)} if nullable else None)


def field_of(field: pa.Field) -> Field | None:
    """None for a column that was made elsewhere."""
    if not field.metadata or _KEY not in field.metadata:
        return None
    facts = json.loads(field.metadata[_KEY])
    kind = Kind(facts["kind"], facts["depth"], facts["low"], facts["high"])
    role = Role[facts["role"].upper()]
    opaque = facts.get("opaque", role is not Role.META and kind.base in ("text", "mixed"))  # format 1 does not say
    return Field(field.name, role, kind, facts["gaps"], facts.get("unit", ""), opaque)


def batches_of(rows: Rows, fields: Sequence[Field], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    try:
        arrays = [array_of(rows[field.name], field.kind) for field in fields]
    except _TooLargeError:
        if rows.length == 1:
            raise
        yield from batches_of(rows.take(slice(rows.length // 2)), fields, schema)
        yield from batches_of(rows.take(slice(rows.length // 2, None)), fields, schema)
    else:
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)


class _TooLargeError(SweeperyError):
    pass


def array_of(column: Column, kind: Kind) -> pa.Array:
    """A plain column as `kind`, which must cover its own."""
    type_, length, absent = type_of(kind), len(column), column.absent()
    if absent.all():
        return pa.nulls(length, type_)
    validity = _bits(~absent) if absent.any() else None
    if kind.depth:
        lists = [() if cell is None else cell for cell in column.tolist()]
        offsets = _offsets(np.fromiter(map(len, lists), np.int64, length))
        items = array_of(_items(lists), kind._replace(depth=kind.depth - 1))
        return pa.Array.from_buffers(type_, length, [validity, offsets], children=[items])
    if type_ in _DTYPES:
        data = np.where(column.missing, 0, column.data) if column.boxed else column.data
        data = np.ascontiguousarray(column.spread(data.astype(_DTYPES[type_], copy=False)))
        buffers = [_bits(data) if kind.base == "bool" else pa.py_buffer(data)]
    elif kind.base == "int":
        numbers = column.each(lambda cell: (cell or 0).to_bytes(16, "little", signed=True))
        buffers = [pa.py_buffer(b"".join(numbers))]
    else:
        encode = _as_json if kind == MIXED else _utf8 if kind.base == "text" else bytes
        labels = [b"" if cell is None else encode(cell) for cell in column.entries()]
        offsets = _offsets(column.spread(np.fromiter(map(len, labels), np.int64, len(labels))))
        content = labels[0] * length if len(labels) == 1 else b"".join(column.spread(objects(labels)).tolist())
        buffers = [offsets, pa.py_buffer(content)]
    return pa.Array.from_buffers(type_, length, [validity, *buffers])


def _items(lists: list[Any]) -> Column:
    filled = [each for each in lists if len(each)]
    if filled and all(type(each) is np.ndarray and each.ndim == 1 for each in filled):
        for letter, dtype in (("f", np.float64), ("i", np.int64), ("u", np.uint64), ("b", np.bool_)):
            if all(each.dtype.kind == letter for each in filled):
                return dense(np.concatenate(filled, dtype=dtype))
    return column_of(list(chain.from_iterable(filled)))


def _utf8(string: str) -> bytes:
    return string.encode(errors="backslashreplace")


def _as_json(cell: Any) -> bytes:
    return _utf8(cells.to_json(cell, strict=False))


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _offsets(lengths: Array) -> pa.Buffer:
    if lengths.sum() > LARGEST_OFFSET:
        raise _TooLargeError("A cell is over 2G, too large for Arrow and Parquet. Read it with batch.values().")
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.py_buffer(offsets)


def column_from(array: pa.Array, field: Field | None) -> Column:
    """The plain column that an Arrow array holds."""
    if array.type in (pa.int64(), pa.float64()) and len(array) and not array.null_count:
        return dense(np.frombuffer(array.buffers()[1], _DTYPES[array.type], len(array), array.offset * 8))
    items = array.to_pylist()
    if field and field.kind == MIXED:
        items = [None if item is None else cells.from_json(item) for item in items]
    elif field and field.kind.base == "int" and pa.types.is_decimal(type_of(field.kind._replace(depth=0))):
        items = _integers(items)
    return column_of(items).plain()


def _integers(items: list[Any]) -> list[Any]:
    return [_integers(item) if isinstance(item, list) else None if item is None else int(item) for item in items]


def rows_from(table: pa.Table) -> Iterator[Rows]:
    fields = {field.name: field_of(field) for field in table.schema}
    roles = {
        name: field.role if field else Role.META if name in META else Role.RESULT for name, field in fields.items()
    }
    if not table.num_rows:
        yield Rows(0, {name: column_of([]) for name in fields}, roles)
    for batch in table.to_batches(BATCH_ROWS):
        columns = {name: column_from(batch.column(name), field) for name, field in fields.items()}
        yield Rows(batch.num_rows, columns, roles)

"""Parquet: the shards of a collation, and their merger."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.stand_ins import Measure
from sweepery.tasks.tables.arrow import BATCH_ROWS, array_of, column_from, field_of, schema_of
from sweepery.tasks.tables.columns import Column, column_of
from sweepery.tasks.tables.kinds import MIXED
from sweepery.tasks.tables.naming import Key, Naming
from sweepery.tasks.tables.query import select
from sweepery.tasks.tables.rows import Role, Source
from sweepery.tasks.tables.survey import Field, Survey
from sweepery.tasks.tables.targets import whole_file

_GROUP_BYTES = 16 * 2**20
_KEYS = b"sweepery.keys"  # in the metadata of a shard or a collated table: `Naming.keys`, as JSON


def write_parquet(schema: pa.Schema, batches: Iterable[pa.RecordBatch], file: BinaryIO) -> None:
    # Results and seeds seldom repeat, and trying a dictionary on them doubles the time.
    repeating = [
        field.name
        for field in schema
        if field.type == pa.string() or ((own := field_of(field)) and own.role is Role.PARAMETER)
    ]
    with pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=repeating) as writer:
        held: list[pa.RecordBatch] = []
        rows = size = 0
        for batch in batches:  # gathered, since small row groups make a file large and slow to open
            held.append(batch)
            rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
            if rows >= BATCH_ROWS or size >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(held, schema))
                held, rows, size = [], 0, 0
        if held:
            writer.write_table(pa.Table.from_batches(held, schema))


def write_shard(source: Source, path: Path) -> None:
    """The table of `source` as Parquet. The only shard of a batch is its table, and needs no merging."""
    path.parent.mkdir(parents=True, exist_ok=True)
    selection = select(source, scratch=path.parent)
    with whole_file(path) as file:
        write_parquet(_with_keys(selection.schema, selection.keys), selection, file)


def merge_shards(paths: Sequence[Path], target: Path) -> None:
    """The shards' rows in order, with every column in a type that holds all its cells."""
    survey, naming, owns = Survey(), Naming(), []
    for path in paths:
        with _open(path) as shard:
            owns.append(own := _fields_of(shard, path, naming))
            survey.add_fields((field._replace(name=name) for name, field in own.items()), shard.metadata.num_rows)
    fields = survey.fields()
    schema = _with_keys(schema_of(fields), naming.keys)
    batches = (batch for path, own in zip(paths, owns, strict=True) for batch in _conformed(path, own, fields, schema))
    target.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(target) as file:
        write_parquet(schema, batches, file)


def keys_in(schema: pa.Schema) -> dict[str, Key]:
    """The `Naming.keys` of a shard or a collated table."""
    return {name: Key(*key) for name, key in json.loads((schema.metadata or {}).get(_KEYS, "{}")).items()}


def _with_keys(schema: pa.Schema, keys: dict[str, Key]) -> pa.Schema:
    return schema.with_metadata((schema.metadata or {}) | {_KEYS: json.dumps(keys)}) if keys else schema


def _open(path: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path, pre_buffer=False)
    except (OSError, pa.ArrowInvalid) as error:
        raise SweeperyError(f"Cannot read the shard {path}: {error}. Collate the batch again.") from error


def _fields_of(shard: pq.ParquetFile, path: Path, naming: Naming) -> dict[str, Field]:
    """By the names that they have in the whole table."""
    fields = {field.name: own for field in shard.schema_arrow if (own := field_of(field))}
    if len(fields) != len(shard.schema_arrow):
        raise SweeperyError(f"{path} is not a shard of a table. Collate the batch again.")
    results = [name for name, field in fields.items() if field.role in (Role.RESULT, Role.FILLER)]
    new = naming.of_part(results, keys_in(shard.schema_arrow), fields.keys() - results)
    return {new.get(name, name): field for name, field in fields.items()}


def _conformed(path: Path, own: dict[str, Field], fields: list[Field], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    with _open(path) as shard:
        for group in range(shard.num_row_groups):  # one at a time, which bounds what the reader holds
            for batch in shard.iter_batches(BATCH_ROWS, row_groups=[group], use_threads=False):
                arrays = []
                for field, type_ in zip(fields, schema.types, strict=True):
                    if field.name not in own:
                        arrays.append(pa.nulls(batch.num_rows, type_))
                        continue
                    was = own[field.name]
                    array = batch.column(was.name)
                    same = array.type == type_ and (was.kind == MIXED) == (field.kind == MIXED)
                    if was.unit != field.unit:
                        array = array_of(_with_unit(column_from(array, was), was.unit), field.kind)
                    elif not same:
                        array = array_of(column_from(array, was), field.kind)
                    arrays.append(array)
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _with_unit(column: Column, unit: str) -> Column:
    """For a shard whose numbers have another unit than the rest of the table."""
    return column_of([cell if cell is None or not unit else Measure.of(cell, unit).preview for cell in column.tolist()])

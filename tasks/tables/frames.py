"""The whole table in memory, for Arrow or pandas."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sweepery.tasks.base.scalars import scalar_of
from sweepery.tasks.errors import InputError
from sweepery.tasks.stand_ins import is_pandas
from sweepery.tasks.tables import cells
from sweepery.tasks.tables.columns import Column, column_of, concatenate
from sweepery.tasks.tables.kinds import Kind
from sweepery.tasks.tables.query import names_in
from sweepery.tasks.tables.rows import Role, Rows, Source, in_order
from sweepery.tasks.tables.scan import Scan
from sweepery.tasks.tables.survey import META_KINDS, Survey, confusable

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

__all__ = ["Source", "to_arrow", "to_pandas"]


Names = str | Iterable[str] | None


class Chosen(NamedTuple):
    parts: list[Rows]  # with their own objects
    names: list[str]
    roles: dict[str, Role]
    parameters: list[str]  # of the points, whether they are among the names or not
    scanned: int  # rows, before any condition


def choose(
    source: Source, columns: Names, where: str | None, *, keep: Callable[[str, Role], bool] | None = None
) -> Chosen:
    """The rows that match `where`, with the named columns and those that `keep` wants, or else with all."""
    if where is not None and (not isinstance(where, str) or not where.strip()):
        raise InputError(f'where takes a condition as text, such as "depth > 2", not {where!r}.')
    names = _names(columns)
    try:
        scan = Scan(source, where, names, "nothing" if names else "whole")
        parts = [
            rows.only([*names, *(name for name in rows.columns if keep and keep(name, rows.roles[name]))])
            if names
            else rows
            for rows in scan
        ]
        scan.check_where()
        scan.check("columns", names)
    except InputError as error:
        raise InputError(re.sub("^--where", "where", str(error))) from None
    roles = dict.fromkeys(names, Role.RESULT)
    for part in parts:
        roles |= {name: part.roles[name] for name in names if name in part.columns}
    parameters = [name for name, role in scan.roles.items() if role is Role.PARAMETER]
    return Chosen(parts, names or in_order(scan.roles), scan.roles | roles, parameters, scan.length)


def _names(columns: Names) -> list[str]:
    if columns is None:
        return []
    names = names_in(columns, "columns") if isinstance(columns, str) else columns
    if not isinstance(names, Iterable) or not (names := list(names)) or not all(isinstance(n, str) for n in names):
        raise InputError(f'columns takes a list of names, such as ["lr", "loss"], not {columns!r}.')
    return list(dict.fromkeys(names))


def to_arrow(source: Source, columns: Names = None, where: str | None = None) -> "pa.Table":
    import pyarrow as pa

    from sweepery.tasks.tables.arrow import batches_of, schema_of

    chosen = choose(source, columns, where)
    parts = [part.plain() for part in chosen.parts]
    survey = Survey()
    for part in parts:
        survey.add(part)
    fields = survey.fields(chosen.names)
    schema = schema_of(fields)
    batches = [batch for part in parts for batch in batches_of(survey.unwrap(part), fields, schema)]
    return pa.Table.from_batches(batches, schema)


def to_pandas(source: Source, columns: Names = None, where: str | None = None) -> "pd.DataFrame":
    """Arrays, tuples and other objects stay as they are."""
    import pandas as pd

    parts, names, roles, *_ = choose(source, columns, where)
    series = {}
    for name in names:
        series[name] = _series(without_tensors(concatenate([part[name] for part in parts])), name, roles[name])
        for part in parts:
            part.columns.pop(name, None)
    return pd.DataFrame(series, copy=False)


def without_tensors(column: Column) -> Column:
    """A column of objects as numbers, if each is a tensor of one element or the like.

    What a float would lose keeps its object: a Decimal's digits, a unit, or the dimensions of a NumPy array.
    """
    if not column.boxed or cells.SCALARS.issuperset(map(type, column.data)):
        return column
    numbers = []
    for cell in column.data:
        if cell is not None and type(cell) not in (bool, int, float):
            is_tensor = hasattr(cell, "dtype") and not is_pandas(cell)
            if isinstance(cell, np.ndarray | np.generic):
                is_tensor = not cell.ndim and cell.dtype.char != "g"
            if not is_tensor or not (scalar := scalar_of(cell)) or scalar.unit:
                return column
            cell = scalar.number
        numbers.append(cell)
    bare = column_of(numbers)
    return Column(bare.data, bare.missing, column.codes)


def narrowed(column: Column) -> Column:
    """Boxed numbers in the one NumPy type that holds them all exactly, if there is one."""
    if not column.boxed:
        return column
    types = set(map(type, column.data)) - {type(None)}
    dtype: Any = None
    if types == {complex}:
        dtype = np.complex128
    elif types and types <= {int, float}:
        kind = column.kind
        if kind.base == "float":
            dtype = np.float64
        elif kind.base == "int" and kind.low >= 0 and kind.high < 2**64:
            dtype = np.int64 if kind.high < 2**63 else np.uint64
    if dtype is None:
        return column
    return Column(np.where(column.missing, 0, column.data).astype(dtype), column.missing, column.codes)


def _series(column: Column, name: str, role: Role) -> "pd.Series":
    import pandas as pd

    types = set(map(type, column.data)) - {type(None)} if column.boxed else set()
    known = META_KINDS.get(name) if column.missing.all() else None
    if types == {str} or known == Kind("text"):
        try:
            labels = pd.array(column.data, dtype=pd.Series([""]).dtype)  # `str` from pandas 3, `object` before
            return pd.Series(labels if column.codes is None else labels.take(column.codes), copy=False)
        except UnicodeEncodeError:
            pass
    elif known:
        column = Column(np.zeros(len(column), float if known.base == "float" else np.int64), column.absent())
    elif not (role is Role.PARAMETER and types == {int, float} and confusable(column)):
        column = narrowed(column)
    flat = column.flat()
    if flat.boxed or not flat.missing.any():
        return pd.Series(flat.data, dtype=flat.data.dtype, copy=column.codes is None and not flat.boxed)
    if flat.data.dtype.kind in "fc":
        return pd.Series(np.where(flat.missing, np.nan, flat.data), copy=False)
    masked = pd.arrays.BooleanArray if flat.data.dtype == bool else pd.arrays.IntegerArray
    return pd.Series(masked(flat.data, flat.missing), copy=False)

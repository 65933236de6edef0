"""The whole table in memory, for Arrow or pandas."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sweepery.tasks.tables.columns import Column, concatenate
from sweepery.tasks.tables.kinds import Kind
from sweepery.tasks.tables.rows import Role, Source, in_order, merge_roles, rows_of
from sweepery.tasks.tables.survey import META_KINDS, Survey, confusable

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

__all__ = ["Source", "to_arrow", "to_pandas"]


def to_arrow(source: Source) -> "pa.Table":
    import pyarrow as pa

    from sweepery.tasks.tables.arrow import batches_of, schema_of

    parts = [rows_of(chunk).plain() for chunk in source()]
    survey = Survey()
    for part in parts:
        survey.add(part)
    fields = survey.fields()
    schema = schema_of(fields)
    return pa.Table.from_batches([batch for part in parts for batch in batches_of(part, fields, schema)], schema)


def to_pandas(source: Source) -> "pd.DataFrame":
    """Arrays, tuples and other objects stay as they are."""
    import pandas as pd

    parts = [rows_of(chunk) for chunk in source()]
    roles: dict[str, Role] = {}
    for part in parts:
        merge_roles(roles, part.roles)
    series = {}
    for name in in_order(roles):
        series[name] = _series(concatenate([part[name] for part in parts]), name, roles[name])
        for part in parts:
            part.columns.pop(name, None)
    return pd.DataFrame(series, copy=False)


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

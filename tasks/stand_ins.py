"""How an object shows in a table or a message: as a plain value that stands in for it, or as a short text."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from sweepery.tasks.base.configs import fields_of
from sweepery.tasks.base.scalars import scalar_of

PREVIEW_CHARACTERS = 200
_READABLE = ("pathlib", "datetime", "decimal", "fractions", "uuid")
_TIMES = ("Timestamp", "Timedelta", "Period", "Interval", "datetime64", "timedelta64")
_SERIES_KEYS = 1000  # a longer Series gives rows, not columns


@dataclass(frozen=True)
class Opaque:
    """Stands for an object that was not loaded."""

    preview: str

    def __str__(self) -> str:
        return self.preview


@dataclass(frozen=True)
class Measure(Opaque):
    """Stands for a number with a unit, or with none if format 1 stored it as text."""

    number: int | float
    unit: str

    @staticmethod
    def of(number: int | float, unit: str) -> "Measure":
        return Measure(f"{number!r} {unit}", number, unit)


class Fields(dict[str, Any]):
    """Stands for a config. As a result it stays one cell, where a dict or a dataclass gives a column for each key."""


@dataclass(frozen=True, eq=False)
class Distinct:
    """Holds the stand-in of a dict's key, where that equals another key or cannot be one."""

    shown: Any

    def __repr__(self) -> str:
        return repr(self.shown)


def with_distinct_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """A dict that has all these pairs."""
    with contextlib.suppress(TypeError):
        if len(whole := dict(pairs)) == len(pairs):
            return whole
    whole = {}
    for key, value in pairs:
        try:
            whole[Distinct(key) if key in whole else key] = value
        except TypeError:
            whole[Distinct(key)] = value
    return whole


def preview(value: object) -> str:
    """Short text for any object, even one whose `repr` fails."""
    try:
        library = _library(value)
        if callable(value) and hasattr(value, "__qualname__"):
            text = str(value.__qualname__)
        elif library in _READABLE or (library in ("pandas", "numpy") and type(value).__name__ in _TIMES):
            text = str(value)
        else:
            text = repr(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= PREVIEW_CHARACTERS else text[: PREVIEW_CHARACTERS - 3] + "..."


def describe_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={preview(value)[:60]}" for name, value in params.items())


def stand_in(value: object) -> Any:
    """The plain value that an object shows in a table: a dict, a list of dicts or a scalar. None if it has none."""
    if (plain := _common_stand_in(value)) is not None:
        return plain
    if _library(value) == "omegaconf" and isinstance(value, Sequence):
        return list(value)
    if scalar := scalar_of(value):
        return Measure.of(*scalar) if scalar.unit else scalar.number
    return None if (named := fields_of(value)) is None else Fields(named)


def stand_in_of_format_1(value: object) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return str(value) if _library(value) in ("decimal", "fractions") else _common_stand_in(value)


def _common_stand_in(value: object) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return fields_of(value)
    if isinstance(value, Mapping):
        return dict(value)
    if is_pandas(value):
        return _from_pandas(value)
    if isinstance(value, set | frozenset):
        return tuple(sorted(value, key=preview))
    if _library(value) == "pathlib":  # a preview could cut it short
        return str(value).encode(errors="backslashreplace").decode()
    if isinstance(value, tuple | list):
        return tuple(value) if isinstance(value, tuple) else list(value)
    if isinstance(value, str):
        return str.encode(value, errors="backslashreplace").decode()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return None


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _from_pandas(value: Any) -> Any:
    """An index is kept unless it only numbers the rows."""
    index = value.index
    labelled = any(name is not None for name in index.names) or (len(index) > 0 and index.dtype.kind not in "iu")
    if value.ndim == 1:
        if not labelled and not (isinstance(value.name, str) and value.name in ("count", "proportion")):  # value_counts
            return tuple(_cells(value))
        if len(index) <= _SERIES_KEYS and index.is_unique and all(isinstance(each, str) for each in index):
            return dict(zip(index, _cells(value), strict=True))
        value, labelled = value.to_frame("result" if value.name is None else value.name), True
    own = [(name, _cells(column)) for name, column in value.items()]
    levels = [(name, _cells(index.get_level_values(at))) for at, name in enumerate(index.names if labelled else ())]
    given = {name for name, _ in [*levels, *own]}  # a name that we make up must be none of these
    columns: dict[Any, list[Any]] = {}
    for at, (name, cells) in enumerate([*levels, *own]):
        is_unnamed = name is None and at < len(levels)
        if is_unnamed:
            name = f"level_{at}" if index.nlevels > 1 else "index"
        key, number = name, 0
        while key in columns or ((number or is_unnamed) and key in given):  # as pandas numbers a repeated header
            number += 1
            key = f"{name}.{number}"
        columns[key] = cells
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _cells(column: Any) -> list[Any]:
    pandas = sys.modules["pandas"]
    cells = column.tolist()
    if column.dtype.kind == "O" and any(type(cell) is str for cell in cells):  # pandas marks missing text with NaN
        cells = [None if type(cell) is float and cell != cell else cell for cell in cells]
    return [None if cell is pandas.NA or cell is pandas.NaT else cell for cell in cells]

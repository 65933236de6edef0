"""Python's values, written for an interpreter. What it could not hold exactly is refused by name."""

import os
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sweepery.tasks.codec import File
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.scripts import wire
from sweepery.tasks.scripts.wire import Cells
from sweepery.tasks.stand_ins import is_pandas, preview, stand_in

_KINDS = {name: kind for kind, name in wire.NUMBERS.items()}
_EXACT = 2**53  # a double holds every whole number up to this


class Sender:
    """Collects the bytes of values. `where` names a value in errors."""

    def __init__(self, *, for_r: bool) -> None:
        self.parts: list[bytes] = []
        self._for_r = for_r

    def add(self, value: Any, where: str = "") -> None:
        if value is None:
            self._head(wire.NOTHING, ())
        elif isinstance(value, str | os.PathLike):
            data = self._encoded(os.path.abspath(value) if type(value) is File else os.fspath(value), where)
            self._head(wire.TEXT, [len(data)], data)
        elif isinstance(value, np.ndarray | np.generic):
            self._array(np.asanyarray(value), where)
        elif isinstance(value, float) or (type(value) is int and abs(value) <= _EXACT):
            self._head(wire.DOUBLES, [1], struct.pack("d", value))
        elif isinstance(value, int | complex):
            self._array(np.array(value) if isinstance(value, bool) else self._numbers([value], where), where)
        elif isinstance(value, Mapping):
            self._struct([value], [1], where)
        elif isinstance(value, Cells):
            self._shaped(value, where)
        elif isinstance(value, list | tuple | range):
            self._list(list(value), where)
        elif type(value).__module__.startswith("pandas"):
            self._pandas(value, where)
        elif isinstance(plain := stand_in(value), dict | list):
            self.add(plain, where)
        else:
            raise self._refusal(where, f"has the type {type(value).__name__}")

    def cells(self, items: Sequence[tuple[str, Any]]) -> None:
        """A row of cells, from each one's name and value."""
        self._head(wire.CELLS, [len(items)])
        for where, item in items:
            self.add(item, where)

    def _refusal(self, where: str, problem: str) -> ProgramError:
        return ProgramError(
            f"The argument {where} {problem}, which {'R' if self._for_r else 'Octave'} cannot be given."
        )

    def _head(self, kind: int, shape: Sequence[int], data: bytes = b"") -> None:
        self.parts += [struct.pack(f"{2 + len(shape)}d", kind, len(shape), *shape), data]

    def _encoded(self, text: str, where: str) -> bytes:
        if self._for_r and "\0" in text:
            raise self._refusal(where, "holds a NUL character")
        return text.encode(errors="surrogateescape")

    def _numbers(self, items: list[Any], where: str) -> Any:
        """Whole numbers become doubles, as if they were typed there: integer arithmetic would round or overflow."""
        large = [item for item in items if isinstance(item, int) and abs(item) > _EXACT]
        if large and not self._for_r and all(isinstance(item, int) for item in items):
            for dtype in (np.int64, np.uint64):
                if np.iinfo(dtype).min <= min(items) and max(items) <= np.iinfo(dtype).max:
                    return np.array(items, dtype)
        for number in large:
            if abs(number) > sys.float_info.max or float(number) != number:
                raise self._refusal(where, f"holds {preview(number)}, a whole number with more digits than a double")
        missing = np.frombuffer(wire.NA_DOUBLE)[0]
        kind = complex if any(isinstance(item, complex) for item in items) else float
        return np.array([missing if item is None else item for item in items], kind)

    def _array(self, array: Any, where: str) -> None:
        name, shape = array.dtype.str[1:], array.shape or (1,)
        if np.ma.isMaskedArray(array):
            raise self._refusal(where, "is a masked array")
        if array.dtype.kind in "UO":
            items = array.ravel("F").tolist()
            if not array.shape:
                return self.add(items[0], where)
            if not items and self._for_r:
                return self._head(wire.STRINGS, shape)
            return self._vector(items, shape, where)
        if name == "i8" or (self._for_r and array.dtype.kind in "iu" and name != "i4"):
            if array.size and max(-int(array.min()), int(array.max())) > _EXACT:
                array = self._numbers(array.ravel().tolist(), where).reshape(shape)
            else:
                array = array.astype(float)
        elif self._for_r and name == "i4" and (array == wire.NA_INTEGER).any():
            array = array.astype(float)
        elif name == "f2" or (self._for_r and name in ("f4", "c8")):
            array = array.astype(complex if name == "c8" else float)
        if (name := array.dtype.str[1:]) not in _KINDS:
            raise self._refusal(where, f"has the type {array.dtype}")
        if self._for_r and name == "b1":
            return self._head(wire.LOGICALS, shape, array.astype("i4").tobytes("F"))
        return self._head(_KINDS[name], shape, array.astype(name, copy=False).tobytes("F"))

    def _list(self, items: list[Any], where: str) -> None:
        shape, flat = [len(items)], items
        while flat and all(type(row) in (list, tuple) and len(row) == len(flat[0]) > 0 for row in flat):
            shape.append(len(flat[0]))
            flat = [item for row in flat for item in row]
        if len(shape) > 1 and all(isinstance(item, int | float | complex | np.number) for item in flat):
            order = np.arange(len(flat)).reshape(shape).ravel("F")
            self._vector([flat[at] for at in order], shape, where)
        else:
            self._vector(items, shape[:1], where)

    def _vector(self, items: list[Any], shape: Sequence[int], where: str) -> None:
        items = [item.item() if isinstance(item, np.number | np.bool_) else item for item in items]
        kind = wire.vector_type(items, for_r=self._for_r)
        if kind is float:
            self._array(self._numbers(items, where).reshape(shape, order="F"), where)
        elif kind is bool and self._for_r:
            flags = [wire.NA_INTEGER if item is None else item for item in items]
            self._head(wire.LOGICALS, shape, np.array(flags, "i4").tobytes())
        elif kind is bool:
            self._array(np.array(items).reshape(shape, order="F"), where)
        elif kind is str:
            paths = [os.path.abspath(item) if type(item) is File else item for item in items]
            texts = [None if text is None else self._encoded(text, where) for text in paths]
            lengths = np.array([-1 if text is None else len(text) for text in texts], "i4")
            self._head(wire.STRINGS, shape, lengths.tobytes() + b"".join(filter(None, texts)))
        elif kind is dict:
            self._struct(items, shape, where)
        else:
            self._cells(items, shape, where)

    def _cells(self, items: Sequence[Any], shape: Sequence[int], where: str) -> None:
        self._head(wire.CELLS, shape)
        for at, item in enumerate(items):
            self.add(item, f"{where}[{at}]")

    def _shaped(self, value: Cells, where: str) -> None:
        shape, flat = value.shape or (len(value),), list(value)
        for _ in range(1, len(shape) if sum(size != 1 for size in shape) > 1 else 0):
            flat = [item for row in flat for item in row]
        flat = [flat[at] for at in np.arange(len(flat)).reshape(shape).ravel("F")]
        (self._struct if value.is_struct and not self._for_r else self._cells)(flat, shape, where)

    def _struct(self, items: Sequence[Mapping[Any, Any]], shape: Sequence[int], where: str) -> None:
        names = list(items[0]) if items else []
        self._names(names, shape, where)
        for item in items:
            for name in names:
                self.add(item[name], f"{where}.{name}" if where else name)

    def _names(self, names: list[Any], shape: Sequence[int], where: str) -> None:
        if len(set(map(str, names))) < len(names):
            raise self._refusal(where, "has one name twice")
        self._head(wire.STRUCT, shape)
        self._cells(list(map(str, names)), [len(names)], where)

    def _pandas(self, value: Any, where: str) -> None:
        import pandas as pd

        if value is pd.NA:
            self.add([None] if self._for_r else np.nan, where)
        elif isinstance(value, pd.DataFrame):
            self._frame(value, where)
        elif is_pandas(value) and isinstance(labelled := stand_in(value), dict):
            self.add(labelled, where)
        elif isinstance(value, pd.Series | pd.Categorical):
            self._column(pd.Series(value), where)
        else:
            raise self._refusal(where, f"has the type {type(value).__name__}")

    def _frame(self, frame: Any, where: str) -> None:
        index, rows = frame.index, None
        if self._for_r and index.name is None and index.is_unique and index.inferred_type == "string":
            rows = list(index)
        elif any(index.names) or (len(index) and index.dtype.kind not in "iu"):
            frame = frame.reset_index(allow_duplicates=True)
        if self._for_r:
            self._head(wire.FRAME, [len(frame)])
        self._names(list(frame.columns), [1], where)
        for name, column in frame.items():
            self._column(column, f"{where}.{name}")
        if self._for_r:
            self.add(rows, where)

    def _column(self, column: Any, where: str) -> None:
        shape = [len(column)] if self._for_r else [len(column), 1]
        if column.dtype == "category" and self._for_r:
            self._head(wire.FACTOR, shape)
            self._array(column.cat.codes.to_numpy("i4") + np.int32(1), where)
            self._array(np.array(list(map(str, column.cat.categories)), object), where)
            self.add(bool(column.cat.ordered))
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
            self._array(column.to_numpy().reshape(shape), where)
        else:
            items = [None if gap else item for item, gap in zip(column.tolist(), column.isna(), strict=True)]
            if not self._for_r and wire.vector_type(items, for_r=True) is float:
                self._array(self._numbers(items, where).reshape(shape), where)
            else:
                self._vector(items, shape, where)

"""An interpreter's values, read as Python's."""

import math
import struct
from typing import Any

import numpy as np

from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.scripts import wire
from sweepery.tasks.scripts.wire import Cells

Shape = tuple[int, ...]


class Receiver:
    def __init__(self, data: bytes, *, from_r: bool) -> None:
        self._data, self._at, self._from_r = data, 0, from_r

    def value(self, *, is_whole: bool = False) -> Any:
        """The next value. Unless it `is_whole`, one number with a name, as R's `coef(fit)[2]`, is just that number."""
        kind, shape = self._head()
        if kind == wire.NOTHING:
            return None
        if kind == wire.TEXT:
            return _text(self._take(shape[0]))
        if kind == wire.CELLS:
            return self._arranged([self.value() for _ in range(math.prod(shape))], shape, is_struct=False)
        if kind == wire.STRUCT:
            names = self._names()
            items = [{name: self.value() for name in names} for _ in range(math.prod(shape))]
            return items[0] if len(items) == 1 else self._arranged(items, shape, is_struct=True)
        if kind == wire.FRAME:
            return self._frame()
        if kind == wire.LABELLED:
            return self._labelled(is_whole or bool(shape))  # a table keeps its names, however few its groups
        return self._plain(self._elements(kind, shape))

    def _take(self, size: int) -> bytes:
        self._at += size
        return self._data[self._at - size : self._at]

    def _head(self) -> tuple[int, Shape]:
        kind, rank = map(int, struct.unpack("2d", self._take(16)))
        shape = tuple(map(int, struct.unpack(f"{rank}d", self._take(8 * rank))))
        return kind, shape[1:] if not self._from_r and rank == 2 and shape[0] == 1 else shape

    def _numbers(self, dtype: str, count: int) -> Any:
        return np.frombuffer(self._take(count * np.dtype(dtype).itemsize), dtype).copy()

    def _elements(self, kind: int, shape: Shape) -> Any:
        """An array. It holds objects if it has text, or whole numbers or logicals of which one is NA."""
        count = math.prod(shape)
        if kind == wire.FACTOR:
            codes, levels, _ = self._factor()
            array = np.array([None, *levels], object)[codes]
        elif kind == wire.STRINGS:
            lengths = self._numbers("i4", count).tolist()
            array = np.array([None if size < 0 else _text(self._take(size)) for size in lengths], object)
        else:
            stored = self._numbers("i4" if kind == wire.LOGICALS else wire.NUMBERS[kind], count)
            array = stored.astype(bool) if kind == wire.LOGICALS else stored
            if self._from_r and stored.dtype == "i4" and (gaps := stored == wire.NA_INTEGER).any():
                array = array.astype(object)
                array[gaps] = None
        return array.reshape(shape, order="F")

    def _factor(self) -> tuple[Any, list[str], bool]:
        return self._elements(*self._head()), self._elements(*self._head()).tolist(), self.value()

    def _plain(self, array: Any) -> Any:
        if array.shape == (1,):
            is_na = self._from_r and array.dtype == "f8" and math.isnan(array[0]) and array.view("u4")[0] == 1954
            return None if is_na else array.item()
        if array.shape == (0, 0) and array.dtype == "f8" and not self._from_r:
            return None
        if array.dtype != "O":
            return array
        if array.ndim == 1 and array.size:
            return array.tolist()
        return array.astype(str) if all(isinstance(item, str) for item in array.flat) else array

    def _arranged(self, items: list[Any], shape: Shape, *, is_struct: bool) -> list[Any]:
        if len(shape) == 1 and wire.vector_type(items, for_r=self._from_r) is (dict if is_struct else None):
            return items
        if sum(size != 1 for size in shape) > 1:
            holder = np.empty(len(items), object)
            for at, item in enumerate(items):
                holder[at] = item
            items = holder.reshape(shape, order="F").tolist()
        cells = Cells(items)
        cells.shape, cells.is_struct = shape if len(shape) > 1 else None, is_struct
        return cells

    def _names(self) -> list[str]:
        return _distinct(self.value())

    def _labelled(self, is_whole: bool) -> Any:
        array = self._elements(*self._head())
        labels = [self._labels() for _ in range(self._head()[1][0])]
        if array.ndim == 2:
            import pandas as pd

            return pd.DataFrame(array, index=labels[0], columns=labels[1])
        if array.size == 1 and not is_whole:
            return self._plain(array)
        return {name: self._plain(array[at : at + 1]) for at, name in enumerate(_distinct(labels[0] or []))}

    def _labels(self) -> list[str] | None:
        kind, shape = self._head()
        return None if kind == wire.NOTHING else self._elements(kind, shape).tolist()

    def _frame(self) -> Any:
        import pandas as pd

        self._head()
        columns = {name: self._column() for name in self._names()}
        return pd.DataFrame(columns, index=self._labels())

    def _column(self) -> Any:
        import pandas as pd

        kind, shape = self._head()
        if kind == wire.FACTOR:
            codes, levels, is_ordered = self._factor()
            return pd.Categorical.from_codes(codes - 1, levels, is_ordered)
        if kind == wire.CELLS:
            return pd.Series([self.value() for _ in range(shape[0])], dtype=object).array
        array = self._elements(kind, shape)
        if array.dtype == "O" and kind != wire.STRINGS:
            return pd.array(array, "boolean" if kind == wire.LOGICALS else "Int32")
        return array


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _distinct(given: list[str]) -> list[str]:
    """An element with no name goes by its position."""
    names = [name or str(at) for at, name in enumerate(given, start=1)]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ProgramError(f"The result has two elements named {twice!r}. Give each a name of its own.")
    return names

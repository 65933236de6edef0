"""Loading a snapshot in a project that has been moved or copied: paths into the old project lead into the new one."""

import io
import os
import pickle
from collections.abc import Callable
from pathlib import PurePath
from types import CodeType
from typing import IO, Any

from sweepery.tasks.base import names
from sweepery.tasks.base.places import Move


def moved(value: Any, move: Move) -> Any:
    """Text or a path that points into the old project, or code from a file there, for the new. Else `value` itself."""
    if type(value) is CodeType:
        constants = tuple(moved(each, move) if type(each) is CodeType else each for each in value.co_consts)
        return value.replace(co_filename=move(value.co_filename), co_consts=constants)
    if issubclass(type(value), str | PurePath) and (path := move(old := os.fspath(value))) != old:
        return type(value)(path)
    return value


def _then_move(load: Callable[[Any], None]) -> Callable[[Any], None]:
    def load_and_move(unpickler: Any) -> None:
        load(unpickler)
        unpickler.stack[-1] = moved(unpickler.stack[-1], unpickler.move)

    return load_and_move


class MovingUnpickler(pickle._Unpickler):
    """Moves each path as it is made, such as a global that was derived from `__file__`, however deep in a value.

    Only Python's own, slower unpickler can be followed step by step, so this is used only after a move.
    """

    dispatch = pickle._Unpickler.dispatch | {
        code[0]: _then_move(pickle._Unpickler.dispatch[code[0]])
        for code in (pickle.SHORT_BINUNICODE, pickle.BINUNICODE, pickle.REDUCE)
    }

    def __init__(self, file: IO[bytes], move: Move, **options: Any) -> None:
        super().__init__(file, **options)
        self.move = move

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(names.present_module(module, name), name)


def loads(data: bytes, move: Move) -> Any:
    return MovingUnpickler(io.BytesIO(data), move).load() if move else names.loads(data)

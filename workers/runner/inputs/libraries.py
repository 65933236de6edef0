"""Uses of files that raise no audit event: libraries' compiled readers, and tests for existence. They are wrapped."""

import functools
import genericpath
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from sweepery.workers.runner import hooks, own_code

# Called with a path, whether it is to be written, and the caller's frame.
Report = Callable[[str, bool, FrameType], None]

# By module: functions and classes whose first argument is a path, or a list of paths, to read.
_READERS = {
    "cv2": ("imread",),
    "h5py": ("File",),
    "polars": ("read_csv", "read_ipc", "read_ndjson", "read_parquet", "scan_csv", "scan_ipc", "scan_parquet"),
    "pyarrow": ("input_stream", "memory_map"),
    "pyarrow.csv": ("open_csv", "read_csv"),
    "pyarrow.dataset": ("dataset",),
    "pyarrow.feather": ("read_feather", "read_table"),
    "pyarrow.ipc": ("open_file", "open_stream"),
    "pyarrow.json": ("read_json",),
    "pyarrow.orc": ("ORCFile", "read_table"),
    "pyarrow.parquet": ("ParquetDataset", "ParquetFile", "read_table"),
    "rasterio": ("open",),
    "safetensors.numpy": ("load_file",),
    "safetensors.torch": ("load_file",),
    "soundfile": ("read",),
    "tables": ("open_file",),
    "torch.jit": ("load",),
    "xarray": ("open_dataarray", "open_dataset"),
}
_WRITING_MODES = ("w", "a", "x", "r+", "w-", "wb", "r+b", "w+")


def wrap_readers(report: Report) -> None:
    for module in _READERS:
        hooks.when_imported(module, "readers", functools.partial(_wrap_module, report))


def wrap_existence_tests(report: Callable[[str, FrameType], None]) -> None:
    """Report the files that the user's own code asks for in vain."""

    def reporting(test: Callable[..., bool]) -> Callable[..., bool]:
        @functools.wraps(test)
        def tested(path: Any, **how: Any) -> bool:
            found = test(path, **how)
            if not found and isinstance(path, str | os.PathLike):
                frame = sys._getframe(1)
                if own_code.is_own_file(frame.f_code.co_filename):
                    report(os.fsdecode(path), frame)
            return found

        return tested

    for name in ("exists", "isfile"):
        test = reporting(getattr(os.path, name))
        setattr(os.path, name, test)
        setattr(genericpath, name, test)  # where pickle looks for it
    for name in ("exists", "is_file"):
        setattr(Path, name, reporting(getattr(Path, name)))


def _wrap_module(report: Report, module: Any) -> None:
    for name in _READERS[module.__name__]:
        reader = getattr(module, name, None)
        if isinstance(reader, type):
            try:
                reader.__init__ = _reporting(reader.__init__, report, place=1)  # type: ignore[misc]
            except TypeError:  # a compiled class cannot be changed
                continue
        elif reader is not None:
            setattr(module, name, _reporting(reader, report, place=0))


def _reporting(reader: Callable[..., Any], report: Report, place: int) -> Callable[..., Any]:
    @functools.wraps(reader)
    def read(*args: Any, **kwargs: Any) -> Any:
        given = [*args[place:], *kwargs.values()]
        writes = any(type(each) is str and each in _WRITING_MODES for each in given[1:])
        for path in given[0] if given and type(given[0]) is list else given[:1]:
            if isinstance(path, str | os.PathLike):
                report(os.fsdecode(path), writes, sys._getframe(1))
        return reader(*args, **kwargs)

    return read

"""Run a function or a program over many parameter combinations, and get one table back.

The public names are those in `__all__`. Each is imported when first used, so that commands start quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sweepery.tasks.base.version import VERSION as _VERSION

if TYPE_CHECKING:
    from sweepery import hpc
    from sweepery.app import App
    from sweepery.pool.submitter import Submitter
    from sweepery.tasks.base.reporting import report
    from sweepery.tasks.batch import Batch
    from sweepery.tasks.context import current
    from sweepery.tasks.errors import (
        CodeChangedError,
        InputError,
        PointError,
        SchedulerError,
        ServerError,
        SweeperyError,
    )
    from sweepery.tasks.point import Point
    from sweepery.tasks.recipes.references import folder_of, result_of, table_of
    from sweepery.tasks.spaces import (
        Space,
        choice,
        chunk,
        file,
        files,
        fixed,
        grid,
        integer,
        loguniform,
        points,
        sample,
        search,
        uniform,
        vary,
        zipped,
    )

__version__ = _VERSION

_MODULES = {
    "app": ("App",),
    "pool.submitter": ("Submitter",),
    "tasks.base.reporting": ("report",),
    "tasks.batch": ("Batch",),
    "tasks.context": ("current",),
    "tasks.errors": ("CodeChangedError", "InputError", "PointError", "SchedulerError", "ServerError", "SweeperyError"),
    "tasks.point": ("Point",),
    "tasks.recipes.references": ("folder_of", "result_of", "table_of"),
    "tasks.spaces": (
        *("Space", "choice", "chunk", "file", "files", "fixed", "grid", "integer", "loguniform", "points", "sample"),
        *("search", "uniform", "vary", "zipped"),
    ),
}

__all__ = [
    "App", "Batch", "CodeChangedError", "InputError", "Point", "PointError", "SchedulerError", "ServerError", "Space",
    "Submitter", "SweeperyError", "choice", "chunk", "current", "file", "files", "fixed", "folder_of", "grid", "hpc",
    "integer", "loguniform", "points", "report", "result_of", "sample", "search", "table_of", "uniform", "vary",
    "zipped",
]  # fmt: skip


def _load(name: str) -> Any:
    if name == "hpc":
        return importlib.import_module("sweepery.hpc")
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = value = getattr(importlib.import_module(f"sweepery.{module}"), name)
            return value
    raise AttributeError(f"module 'sweepery' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""The files in which a pilot's worker says what it is doing, and how it ended."""

import contextlib
import json
from pathlib import Path
from typing import Any, TypedDict

from sweepery.workers.base.settings import Settings


class Progress(TypedDict, total=False):
    busy: int  # slots
    busy_seconds: float  # core seconds so far
    points: int  # or tasks, for a plain app
    reason: str | None  # why it ended


def live_file(settings: Settings) -> str:
    """Where the worker of an app given by -A says what it is doing."""
    return f"{settings.report}.live"


def read_json(path: str) -> Any:
    """The object in the file, or an empty one if the file is missing or half written."""
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(Path(path).read_bytes()))
    return {}

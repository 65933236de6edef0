"""A point, its log and its files, as the API describes them."""

import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypedDict

import numpy as np

from sweepery.monitor.batches import shell_name
from sweepery.monitor.handlers import NotFoundError
from sweepery.monitor.values import as_json, as_text
from sweepery.tasks.batches import observed
from sweepery.tasks.batches.reading import Outcomes
from sweepery.tasks.batches.stored_point import StoredPoint
from sweepery.tasks.client.client import OpenBatch
from sweepery.tasks.layout import View
from sweepery.tasks.layout.views import Part

LOG_CHARACTERS = 200_000
MOST_FILES = 500
_MOST_KEYS = 200
_WIDTH = 5000
_MOST_PICTURES = 24
_PICTURE_BYTES = 20 * 2**20
# A page shows them as `img`, in which an SVG runs no script and loads nothing. Opened alone, they are downloads.
_PICTURE_TYPES = {f".{each}": f"image/{each}" for each in ("png", "jpeg", "gif", "webp")}
_PICTURE_TYPES |= {".jpg": "image/jpeg", ".svg": "image/svg+xml"}


class LogReply(TypedDict):
    text: str
    cut: bool  # only its end is given


class FileReply(TypedDict):
    name: str  # relative to the point's folder
    bytes: int


class PictureReply(TypedDict):
    name: str
    modified: float


class FilesReply(TypedDict):
    folder: str | None
    files: list[FileReply]
    pictures: list[PictureReply]  # the first few
    cut: bool  # there are more


def find(batch: OpenBatch, index: str) -> StoredPoint:
    total = batch.stored.header.total
    if batch.stored.header.transient:
        raise NotFoundError(f"{batch.name} keeps no points: its outcomes are handed over and freed as they come.")
    if len(index) > 18 or int(index) >= total:
        raise NotFoundError(f"{batch.name} has no point {index}: its points are 0 to {total - 1}.")
    return batch.point(int(index))


def alone(batch: OpenBatch, point: StoredPoint) -> OpenBatch:
    """The view of one point, to retry or cancel it by."""
    return batch.client.open(batch.stored.header, View([Part.consecutive(point.index, 1)]))


def details(batch: OpenBatch, point: StoredPoint, *, text: bool) -> dict[str, object]:
    header, state, value = batch.stored.header, point.state, point.shown()
    params = batch.stored.layout().previews(point.index)
    fields = ("ending", "error", "traceback", "seconds", "memory", "host", "worker", "ended", "ranks", "nodes")
    return {
        "batch": header.name,
        "owner": header.owner,
        "total": header.total,
        "index": point.index,
        "id": point.id,
        "state": state,
        "params": _texts(params) if text else as_json(params),
        "value": _texts(value if isinstance(value, dict) and value else {"result": value}) if text else as_json(value),
        "error": point.error,
        "seed": str(point.seed) if text else point.seed,
        "attempts": point.attempts,
        "history": [{name: getattr(attempt, name) for name in fields} for attempt in point.history],
        "pruned": Outcomes.read(batch.stored, np.array([point.index]), "none").pruned.get(0),
        "in_study": bool(header.references or header.feeds),
        "debug": f"sweepery debug {shell_name(header)} {point.index}",
    }


def _texts(named: dict[Any, Any]) -> list[list[str]]:
    pairs = [[as_text(name), as_text(value, _WIDTH)] for name, value in itertools.islice(named.items(), _MOST_KEYS)]
    if len(named) > _MOST_KEYS:
        pairs.append(["...", f"{len(named) - _MOST_KEYS:,} more"])
    return pairs


def doubts(point: StoredPoint) -> dict[str, list[str]]:
    changed, findings = observed.about_point(point.batch, point.index) if point.state == "done" else ([], [])
    return {"changed": [each.label for each in changed], "findings": [each.text for each in findings]}


def log(point: StoredPoint) -> LogReply:
    text = point.log
    return {"text": text[-LOG_CHARACTERS:], "cut": len(text) > LOG_CHARACTERS}


def files(point: StoredPoint) -> FilesReply:
    folder = point.folder()
    found = list(itertools.islice(_walk(folder), MOST_FILES + 1)) if folder else []
    pictures = [(name, status) for name, status in found if picture_type(name) and 0 < status.st_size <= _PICTURE_BYTES]
    return {
        "folder": str(folder) if folder else None,
        "files": [{"name": name, "bytes": status.st_size} for name, status in found[:MOST_FILES]],
        "pictures": [{"name": name, "modified": status.st_mtime} for name, status in pictures[:_MOST_PICTURES]],
        "cut": len(found) > MOST_FILES,
    }


def picture_type(name: str) -> str | None:
    return _PICTURE_TYPES.get(Path(name).suffix.lower())


def _walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for name in sorted(names):
            path = Path(parent, name)
            try:
                status = path.lstat()
            except OSError:  # the point is still at work
                continue
            if stat.S_ISREG(status.st_mode):
                yield str(path.relative_to(folder)), status


def open_file(point: StoredPoint, name: str) -> IO[bytes]:
    """Open a plain file inside the point's folder. Links that lead out of it are refused."""
    try:
        if folder := point.folder():
            path = (folder / name).resolve()
            if path.is_relative_to(folder.resolve()) and path.is_file():
                return path.open("rb")
    except (OSError, ValueError, RuntimeError):
        pass
    raise NotFoundError(f"Point {point.index} has no file {name!r}.")

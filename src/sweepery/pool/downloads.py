"""What a submitter takes away: a batch's table, logs and output files. Nothing here unpickles."""

import os
import shutil
import stat
import tempfile
import zipfile
from pathlib import Path
from typing import IO, TypedDict

from sweepery.pool.refusals import NotFoundError
from sweepery.tasks.batches.logs import logs
from sweepery.tasks.batches.stored_point import StoredPoint
from sweepery.tasks.client.client import OpenBatch
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.values import shown
from sweepery.tasks.tables.writers import FORMATS, write

TABLE_FORMATS = FORMATS[1:]


def table(batch: OpenBatch, format: str, offset: int, limit: int | None) -> IO[bytes]:
    """The batch's table as a file. `offset` and `limit` count points."""
    if format not in TABLE_FORMATS:
        raise InputError(f"There is no format {shown(format)}. Choose from {', '.join(TABLE_FORMATS)}.")
    with tempfile.TemporaryDirectory(dir=_scratch(batch), prefix=".download-") as folder:
        path = Path(folder, f"table.{format}")
        write(batch.source("safe", offset, None if limit is None else offset + limit), None, path)
        return path.open("rb")


def all_logs(batch: OpenBatch) -> IO[bytes]:
    file = tempfile.TemporaryFile(dir=_scratch(batch))  # noqa: SIM115 - the caller sends it, then closes it
    for log in logs(batch):
        file.write(f"== point {log.index} ({log.state})\n{log.text.rstrip()}\n".encode())
    return file


def all_outputs(batch: OpenBatch) -> IO[bytes]:
    """A zip archive with a folder for each point that left files."""
    file = tempfile.TemporaryFile(dir=_scratch(batch))  # noqa: SIM115 - as above
    with zipfile.ZipFile(file, "w") as archive:
        for each in batch:
            for name, path in _outputs(each).items():
                with _opened(path) as source, archive.open(f"{each.index}/{name}", "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)
    return file


class OutputReply(TypedDict):
    name: str
    size: int  # bytes


class PointReply(TypedDict):
    index: int
    state: str
    attempts: int
    error: str | None
    log: str
    files: list[OutputReply]


def point(batch: OpenBatch, index: int) -> PointReply:
    """A point as its submitter may see it: without the traceback, which would show the owner's code."""
    chosen = _point(batch, index)
    return {
        "index": index,
        "state": chosen.state,
        "attempts": chosen.attempts,
        "error": chosen.error,
        "log": chosen.log,
        "files": [{"name": name, "size": path.lstat().st_size} for name, path in _outputs(chosen).items()],
    }


def output(batch: OpenBatch, index: int, name: str) -> IO[bytes]:
    if not (path := _outputs(_point(batch, index)).get(name)):
        raise NotFoundError(f"Point {index} of {batch.name} left no file {shown(name)}.")
    return _opened(path)


def _point(batch: OpenBatch, index: int) -> StoredPoint:
    if index >= len(batch):
        raise NotFoundError(f"{batch.name} has no point {index}: its points are 0 to {len(batch) - 1}.")
    return batch.point(index)


def _outputs(point: StoredPoint) -> dict[str, Path]:
    """The plain files of a point that has ended.

    A link may lead anywhere on this machine. The owner's inputs and templates are still in the folder of a program
    that is running or was killed, which a submitter can bring about with a low limit.
    """
    folder = point.folder() if point.state in ("done", "failed") else None
    found = {}
    for parent, _, names in os.walk(folder) if folder else ():
        for path in (Path(parent, name) for name in names):
            if folder and stat.S_ISREG(path.lstat().st_mode):
                found[os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace")] = path
    if found and (failure := point.failure()):
        for part in point.batch.code(failure.code).parts:
            kind, _, name = part.partition(" ")
            if kind in ("input", "template"):
                found.pop(name, None)
    return dict(sorted(found.items()))


def _opened(path: Path) -> IO[bytes]:
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb")


def _scratch(batch: OpenBatch) -> Path:
    """A temporary file in the home, since a login node's /tmp is often small, or memory."""
    return batch.stored.ledger.endpoint.home.folder("sandboxes")

"""The steps of a collation. Unlike a point, they read the ledger themselves."""

import contextlib
import functools
import os
from pathlib import Path
from typing import TypedDict

from sweepery.tasks.base import folders
from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.base.file_times import file_clock
from sweepery.tasks.base.places import Place
from sweepery.tasks.batches import collators
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.batches.working_folders import WorkingFolders
from sweepery.tasks.client.client import Client
from sweepery.tasks.codec import Encoder
from sweepery.tasks.layout import View
from sweepery.tasks.ledger.header import BatchGoneError
from sweepery.tasks.recipes import marked
from sweepery.tasks.server.endpoint import Endpoint
from sweepery.workers.runner.failures import ResultError


@functools.cache
def _client() -> Client:
    return Client(Endpoint(may_start=False))


def _open(batch: str, root: str | None, view: View | None = None) -> BatchView:
    if not (header := _client().ledger.header(batch)):
        raise BatchGoneError
    return BatchView(StoredBatch(_client().ledger, header, Path(root) if root else None), view)


def doubt_inputs(batch: str, root: str | None) -> marked.Marks | None:
    """New marks for the batch's input files, if any was written while its points ran."""
    stored = _open(batch, root).stored
    header, known = stored.header, stored.value("files", {})
    with contextlib.suppress(OSError):
        if header.started and header.settled:
            skew = file_clock(stored.ledger.endpoint.home.path) - stored.ledger.now() if known else 0
            marks = marked.doubt(known, header.started, header.settled, skew, WorkingFolders(stored).locate)
            return None if marks == known else marks
    return None


def write_shard(batch: str, root: str | None, start: int, stop: int, path: str) -> None:
    from sweepery.tasks.tables import shards

    folders.make_in_batch(Path(path).parent)
    shards.write_shard(_open(batch, root).source("bounded", start, stop), Path(path))


def merge_shards(batch: str, root: str | None, paths: list[str], target: str) -> None:
    from sweepery.tasks.tables import shards

    folders.make_in_batch(Path(target).parent)
    if len(paths) == 1:
        os.replace(paths[0], target)
    else:
        shards.merge_shards([Path(path) for path in paths], Path(target))


class Collated(TypedDict):
    """What a collate function returned."""

    packed: bytes
    blobs: list[str]


def call_collator(batch: str, root: str | None, name: str) -> Collated:
    from sweepery.tasks.code import manifest, package, pickling
    from sweepery.tasks.tables.frames import to_pandas

    stored = _open(batch, root).stored
    collator = collators.due(stored)[name]
    move = stored.move(Place(collator.folder, collator.home, collator.origin or stored.spec().origin))
    with contextlib.suppress(OSError):
        os.chdir(move(collator.folder))
    function = package.unpack(manifest.after(collator.manifest, move), stored.store)["function"]
    chosen = _open(batch, root, View.decode(collator.view) if collator.view else None)
    value = function(to_pandas(chosen.source("objects")))
    blobs = BlobFolder(stored.store.folder / "blobs", durable=True)
    try:
        return {"packed": Encoder(blobs, pickling.dumps).pack(value), "blobs": blobs.written}
    except Exception as error:
        raise ResultError(
            f"the result of {collator.label}, of type {type(value).__name__}, cannot be stored: {error}"
        ) from None

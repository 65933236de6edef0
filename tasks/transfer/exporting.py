"""Writing a batch to an export file, while it may be running.

Each page is taken at one moment, with its running points as pending. What a page names never changes, but a retry may
remove it; then, or if the batch is submitted again, the export starts over.
"""

import os
import stat
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from sweepery.tasks.base import folders
from sweepery.tasks.base.blobs import PIECE_BYTES
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import Attempt, Block
from sweepery.tasks.ledger.ledger import new_id, unpack
from sweepery.tasks.ledger.pages import HISTORY, BatchGoneError, Page
from sweepery.tasks.transfer import records
from sweepery.tasks.transfer.checking import offsets_of

_TRIES = 3
_AS_EXPORTED = bytes.maketrans(b"rw", b"pp")
_BYTES_AT_ONCE = 4 * 2**20


class _MissingError(Exception):
    """Something went away between being named and being read."""


def export_batch(client: Client, name: str, target: Path, *, overwrite: bool = False) -> dict[str, int]:
    """Returns how many points the file holds: `total`, `done` and `failed`. It appears whole or not at all."""
    batch = StoredBatch(client.ledger, client.header(name))
    if batch.header.transient:
        raise InputError(f"{name} is a stream or an executor, which keeps no results. Only a sweep can be exported.")
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"{target} is not a plain file. Name a file to write, such as {batch.header.name}.sweepery.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another name, or say --force to replace it.")
    draft = target.with_name(f".sweepery-export-{new_id()}")
    try:
        with draft.open("xb") as file:
            counts = _write(batch, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        ours = error.filename in (None, str(draft))
        what = f"write {target}" if ours else f"read {os.fsdecode(error.filename)}"
        raise SweeperyError(f"Cannot {what}: {error.strerror}. Nothing was exported.") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()
    return counts


def _write(batch: StoredBatch, file: IO[bytes]) -> dict[str, int]:
    for _ in range(_TRIES):
        file.seek(0)
        file.truncate()
        writer = records.Writer(file)
        try:
            return _Export(batch, writer).run()
        except _MissingError as error:
            missing = error
        finally:
            writer.close()
    raise SweeperyError(
        f"{batch.header.name} cannot be exported whole: {missing}. If it is being retried or submitted again, export "
        "it afterwards. If files were removed from the home, `sweepery retry BATCH --where EXPR` makes them again."
    )


class _Export:
    def __init__(self, batch: StoredBatch, writer: records.Writer) -> None:
        self._batch, self._ledger, self._store = batch, batch.ledger, batch.store
        self._write = writer.write
        self._blocks: dict[int, array[int]] = {}  # by page
        self._counts = {"done": 0, "failed": 0}

    def run(self) -> dict[str, int]:
        ledger, batch = self._ledger, self._batch
        stored = ledger.read(lambda redis: redis.get(ledger.key(batch.id)))
        if not stored or (header := unpack(stored)).get("deleted"):
            raise BatchGoneError
        progress = ledger.read(lambda redis: redis.lrange(ledger.key(batch.id, "progress"), 0, -1))
        self._write("batch", {key: value for key, value in header.items() if key not in records.LOCAL_FIELDS}, progress)
        for part in records.BATCH_PARTS:
            for name, value in ledger.hash(ledger.key(batch.id, part)).items():
                self._write("field", part, name, value)
        self._segments(header["total"])
        for number in range(-(-header["total"] // PAGE)):
            self._page(number, min(PAGE, header["total"] - number * PAGE))
        self._tree(self._store.checkpoints, b"checkpoints")
        self._blobs()
        self._check_unchanged(header)
        self._write("end")
        return {"total": header["total"], **self._counts}

    def _segments(self, total: int) -> None:
        key, after = self._ledger.key(self._batch.id, "segments"), ["-inf"]
        while found := self._ledger.read(
            lambda redis: redis.zrangebyscore(key, after[0], f"({total}", 0, 32, withscores=True)
        ):
            for data, start in found:
                self._write("segment", int(start), data)
                after[0] = f"({int(start)}"

    def _page(self, number: int, size: int) -> None:
        import numpy as np

        def queue(pipe: Any) -> None:
            for part in ("states", "owners"):
                pipe.get(self._ledger.key(self._batch.id, number, part))
            for part in ("refs", "tries"):
                pipe.hgetall(self._ledger.key(self._batch.id, number, part))
            pipe.hget(self._ledger.key(self._batch.id, number, "blocks"), "last")

        states, owners, refs, tries, last = self._ledger.read_together(queue)
        if not states:
            return
        states, owners = states[:size].translate(_AS_EXPORTED).ljust(size, b"p"), (owners or b"")[: 4 * size]
        self._counts["done"] += states.count(b"d")
        self._counts["failed"] += states.count(b"f")
        self._write("page", number, states, owners)
        page = Page(self._ledger, self._batch.id, number, 0, states, owners, bool(tries))
        owner = np.frombuffer(owners.ljust(4 * size, b"\0"), "<u4") * (np.frombuffer(states, np.uint8) == ord("d"))
        numbers = self._blocks[number] = array("I", sorted(map(int, refs)))
        folder_names: set[str] = set()
        for name, data in self._entries(page, "blocks", list(numbers)):
            block = Block.decode(data)
            offsets = offsets_of(block) if block.notes else []
            for position, note in block.notes.items():
                # A block also holds the old outcomes of points that have since started over.
                if note.get("folder") and offsets[position] < size and owner[offsets[position]] == name:
                    folder_names.add(note["folder"])
            self._write("entry", "refs", str(name), refs[b"%d" % name])
            self._require(unpack(refs[b"%d" % name])[2])
        if last:
            self._write("entry", "blocks", "last", last)
        attempts = []
        for offset, data in tries.items():
            self._write("entry", "tries", offset.decode(), data)
            count = unpack(data)["n"]
            attempts += [f"{offset.decode()}:{each}" for each in range(max(1, count - HISTORY + 1), count + 1)]
        # The oldest attempts of a point that goes on failing are dropped meanwhile, but a failure must have its last.
        wanted = {f"{int(key)}:{unpack(data)['n']}" for key, data in tries.items() if states.startswith(b"f", int(key))}
        for name, data in self._entries(page, "history", attempts, required=False):
            wanted.discard(name)
            folder_names.update(filter(None, [Attempt.decode(data).folder]))
        if wanted:
            raise _MissingError("a failed point started over")
        for _ in self._entries(page, "logs", [*numbers, *attempts], required=False):
            pass
        for folder in sorted(folder_names):
            self._tree(folders.attempt_folder(self._store.folder, folder), b"points/" + folder.encode())

    def _entries(
        self, page: Page, part: str, names: list[Any], *, required: bool = True
    ) -> Iterator[tuple[Any, bytes]]:
        """Write these fields and yield them, fetching few at a time while they are large."""
        at, count = 0, 4
        while some := names[at : at + count]:
            found = page.fields(part, some)
            for name, data in zip(some, found, strict=True):
                if data is not None:
                    self._write("entry", part, str(name), data)
                    yield name, data
                elif required:
                    raise _MissingError("a finished point started over")
            at += count
            count = max(1, min(64, _BYTES_AT_ONCE * len(some) // (1 + sum(len(data or b"") for data in found))))

    def _pieces_in_redis(self, name: str) -> int | None:
        count = self._ledger.read(lambda redis: redis.hget(f"{self._ledger.prefix}blob:{name}", "pieces"))
        return None if count is None else int(count)

    def _require(self, blobs: list[str]) -> None:
        for name in blobs:
            if not self._store.local(name).exists() and self._pieces_in_redis(name) is None:
                raise _MissingError(f"the stored value {self._store.local(name)} is missing")

    def _tree(self, top: Path, name: bytes) -> None:
        """Links are kept as links. What a running point removes meanwhile is left out, as are pipes and sockets."""
        waiting = [(os.fsencode(top), name)]
        while waiting:
            place, name = waiting.pop()
            try:
                status = os.lstat(place)
                if stat.S_ISLNK(status.st_mode):
                    self._write("link", name, os.readlink(place))
                elif stat.S_ISDIR(status.st_mode):
                    inside = sorted(os.listdir(place), reverse=True)
                    self._write("folder", name, stat.S_IMODE(status.st_mode))
                    waiting += [(place + b"/" + each, name + b"/" + each) for each in inside]
                elif stat.S_ISREG(status.st_mode):
                    self._file(place, "file", name, stat.S_IMODE(status.st_mode), status.st_mtime_ns)
            except FileNotFoundError:
                continue

    def _file(self, place: bytes | Path, *record: Any) -> None:
        with open(place, "rb") as file:
            self._write(*record)
            left = os.fstat(file.fileno()).st_size  # a running point may go on writing
            while left > 0 and (piece := file.read(min(left, PIECE_BYTES))):
                self._write("piece", piece)
                left -= len(piece)

    def _blobs(self) -> None:
        """After the pages, so that all they name is here. Files come last, as a blob may become one meanwhile."""
        ledger, cursor = self._ledger, [0]
        while True:
            cursor[0], names = ledger.read(lambda redis: redis.sscan(ledger.key(self._batch.id, "blobs"), cursor[0]))
            for name in map(bytes.decode, names):
                if not self._store.local(name).exists() and (count := self._pieces_in_redis(name)) is not None:
                    self._write("blob", name)
                    for number in range(1, count + 1):
                        self._write("piece", self._piece(name, number))
            if not cursor[0]:
                break
        folder = self._store.folder / "blobs"
        for name in os.listdir(folder) if folder.exists() else ():
            try:
                if not name.startswith("."):
                    self._file(folder / name, "blob", name)
            except FileNotFoundError:  # if it was needed, the check that follows finds out
                continue

    def _piece(self, name: str, number: int) -> bytes:
        piece: bytes | None = self._ledger.read(lambda redis: redis.hget(f"{self._ledger.prefix}blob:{name}", number))
        if piece is None:
            raise _MissingError("a stored value was removed while it was read")
        return piece

    def _check_unchanged(self, then: dict[str, Any]) -> None:
        now = self._batch.refresh()
        if now.layout != then["layout"]:
            raise _MissingError("it was submitted again")
        if then.get("table") and now.table != then["table"]:
            raise _MissingError("its table was written again")
        for number, blocks in self._blocks.items():
            if None in Page(self._ledger, now.id, number, 0, b"", b"", False).block_codes(list(blocks)):
                raise _MissingError("a finished point started over")
        if then.get("table_revision") == then["revision"]:
            self._require([then["table"]] if then.get("table") else [])

"""Writing a batch or a study to an export file, while it may be running.

Each page is taken at one moment, with its running points as pending. What a page names never changes, but a retry may
remove it; then, or if the batch is submitted again, the export starts over.

A stage is taken before its upstream. Its done points' sources are then done too, unless they are reopened meanwhile.
"""

import contextlib
import os
import stat
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from sweepery.tasks.base import folders
from sweepery.tasks.base.blobs import PIECE_BYTES
from sweepery.tasks.base.checksums import is_intact
from sweepery.tasks.base.drafts import replacing
from sweepery.tasks.batches import damage
from sweepery.tasks.batches.stages import study_of
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import Attempt, Block, BlockUse
from sweepery.tasks.ledger.copies import BATCH_PARTS, PageCopy
from sweepery.tasks.ledger.curves import piece_names
from sweepery.tasks.ledger.header import LOCAL_FIELDS, Header
from sweepery.tasks.ledger.ledger import new_id, unpack
from sweepery.tasks.ledger.pages import Page, attempt_name, kept_attempts
from sweepery.tasks.transfer import records

_TRIES = 3
_HELD_SECONDS = 300
_BYTES_AT_ONCE = 4 * 2**20


class _MissingError(Exception):
    """Something went away between being named and being read."""


class Exported(NamedTuple):
    """How many points of one batch the file holds."""

    name: str
    total: int
    done: int
    failed: int


def export_batch(client: Client, name: str, target: Path, *, overwrite: bool = False) -> list[Exported]:
    """With the rest of its study, if any. The file appears whole or not at all."""
    batch = StoredBatch(client.ledger, client.header(name))
    if batch.header.transient:
        raise InputError(f"{name} is a stream or an executor, which keeps no results. Only a sweep can be exported.")
    if os.path.lexists(target) and not target.is_file():
        raise InputError(f"{target} is not a plain file. Name a file to write, such as {batch.header.name}.sweepery.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another name, or say --force to replace it.")
    draft = target.with_name(f".sweepery-export-{new_id()}")
    try:
        with _proposals_held(batch), replacing(target, draft) as file:
            counts = _write(batch, file)
    except OSError as error:
        ours = error.filename in (None, str(draft))
        what = f"write {target}" if ours else f"read {os.fsdecode(error.filename)}"
        raise SweeperyError(f"Cannot {what}: {error.strerror}. Nothing was exported.") from None
    return counts


@contextlib.contextmanager
def _proposals_held(batch: StoredBatch) -> Iterator[None]:
    """A search would otherwise add points all the while."""
    ledger = batch.ledger
    searching = (
        [] if ledger.endpoint.only_reads else [each for each in study_of(ledger, batch.header) if each.unproposed]
    )
    try:
        for header in searching:
            ledger.searches.pause(header.id, _HELD_SECONDS)
        yield
    finally:
        for header in searching:
            ledger.searches.pause(header.id, 0)


def _write(batch: StoredBatch, file: IO[bytes]) -> list[Exported]:
    for _ in range(_TRIES):
        file.seek(0)
        file.truncate()
        writer = records.Writer(file)
        try:
            return _write_study(batch, writer)
        except _MissingError as error:
            missing = error
        finally:
            writer.close()
    raise SweeperyError(
        f"{batch.header.name} cannot be exported whole: {missing}. If it is being retried or submitted again, export "
        "it afterwards. If the home has lost files, `sweepery results BATCH` names the points to compute again."
    )


def _write_study(named: StoredBatch, writer: records.Writer) -> list[Exported]:
    headers = study_of(named.ledger, named.refresh())[::-1]
    ids, names = [each.id for each in headers], [each.name for each in headers]
    if len(set(names)) < len(names):  # the importer will own them all
        names = [f"{each.owner}-{each.name}" for each in headers]
    if len(ids) > 1:
        writer.write("study", names, ids.index(named.id))
    exports = [_Export(StoredBatch(named.ledger, each), writer) for each in headers]
    written = [export.run(header, ids) for export, header in zip(exports, headers, strict=True)]
    for export, header in zip(exports, headers, strict=True):
        export.check_unchanged(header)
    writer.write("end")
    return written[::-1]


class _Export:
    def __init__(self, batch: StoredBatch, writer: records.Writer) -> None:
        self._batch, self._ledger, self._store = batch, batch.ledger, batch.store
        self._write = writer.write
        self._inspector = damage.Inspector(batch)
        self._blocks: dict[int, array[int]] = {}  # by page
        self._counts = {"done": 0, "failed": 0}

    def run(self, header: Header, study: list[str]) -> Exported:
        copies, batch = self._ledger.copies, self._batch.id
        portable = {name: value for name, value in header.stored().items() if name not in LOCAL_FIELDS}
        self._write("batch", portable, copies.progress(batch))
        if references := header.references:
            self._write("references", [each | {"batch": str(study.index(each["batch"]))} for each in references])
        for part in BATCH_PARTS:
            for name, value in copies.part(batch, part).items():
                self._write("field", part, name, value)
        for start, data in self._ledger.batches.each_segment(batch, header.total):
            self._write("segment", start, data)
        for number in range(-(-header.total // PAGE)):
            if copy := copies.page(batch, number, min(PAGE, header.total - number * PAGE)):
                self._page(copy)
        self._tree(self._store.checkpoints, b"checkpoints")
        self._blobs()
        return Exported(header.name, header.total, **self._counts)

    def _page(self, copy: PageCopy) -> None:
        page = copy.page
        self._counts["done"] += int(page.having("done").sum())
        self._counts["failed"] += int(page.having("failed").sum())
        self._write("page", page.number, *copy.stored_states)
        numbers = self._blocks[page.number] = array("I", sorted(copy.refs))
        folder_names = self._accepted(copy, list(numbers))
        attempts, more_folders = self._attempts(copy)
        for _ in self._entries(page, "logs", [*numbers, *attempts], required=False):
            pass
        self._curves(page)
        for folder in sorted(folder_names | more_folders):
            self._tree(folders.attempt_folder(self._store.folder, folder), b"points/" + folder.encode())

    def _curves(self, page: Page) -> None:
        heads = self._ledger.curves.heads(page.batch, page.number)
        for offset, head in heads.items():
            self._write("entry", "curves", str(offset), head.encode())
        for _ in self._entries(page, "pieces", piece_names(heads)):
            pass

    def _accepted(self, copy: PageCopy, numbers: list[int]) -> set[str]:
        """Write a page's blocks. Returns the folders of their points."""
        owner, folder_names, columns = copy.page.accepted_blocks(), set(), set()

        def note_keys(id: str) -> tuple[()]:
            columns.add(id)
            return ()

        for number, data in self._entries(copy.page, "blocks", numbers):
            block = Block.decode(data, note_keys)
            offsets = block.offsets() if block.notes else []
            for position, note in block.notes.items():
                # A block also holds the old outcomes of points that have since started over.
                if (
                    (folder := note.get("folder"))
                    and offsets[position] < len(owner)
                    and owner[offsets[position]] == number
                ):
                    folder_names.add(folder)
            self._write("entry", "refs", str(number), copy.refs[number])
            if problem := self._inspector.problem(block, BlockUse.decode(copy.refs[number])):
                raise _MissingError(problem)
        for _ in self._entries(copy.page, "columns", sorted(columns)):
            pass
        return folder_names

    def _attempts(self, copy: PageCopy) -> tuple[list[str], set[str]]:
        """Write a page's other attempts. Returns their names, and their folders."""
        failed, names, wanted, folder_names = copy.page.having("failed"), [], set(), set[str]()
        for offset, data in copy.tries.items():
            self._write("entry", "tries", str(offset), data)
            count = unpack(data)["n"]
            names += [attempt_name(offset, number) for number in kept_attempts(count)]
            # The oldest attempts of a point that goes on failing are dropped meanwhile, but a failure needs its last.
            if offset < len(failed) and failed[offset]:
                wanted.add(attempt_name(offset, count))
        for name, data in self._entries(copy.page, "history", names, required=False):
            wanted.discard(name)
            folder_names.update(filter(None, [Attempt.decode(data).folder]))
        if wanted:
            raise _MissingError("a failed point started over")
        return names, folder_names

    def _entries(
        self, page: Page, part: str, names: list[Any], *, required: bool = True
    ) -> Iterator[tuple[Any, bytes]]:
        """Write these fields and yield them, fetching few at a time while they are large."""
        at, count = 0, 4
        while some := names[at : at + count]:
            found = self._ledger.copies.entries(page.batch, page.number, part, some)
            for name, data in zip(some, found, strict=True):
                if data is not None:
                    self._write("entry", part, str(name), data)
                    yield name, data
                elif required:
                    raise _MissingError("a finished point started over")
            at += count
            count = max(1, min(64, _BYTES_AT_ONCE * len(some) // (1 + sum(len(data or b"") for data in found))))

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
        from_redis = set()
        for name in self._ledger.blobs.held_by(self._batch.id):
            if not is_intact(self._store.local(name)) and (count := self._ledger.blobs.piece_count(name)) is not None:
                from_redis.add(name)
                self._write("blob", name)
                for number in range(1, count + 1):
                    self._write("piece", self._piece(name, number))
        folder = self._store.folder / "blobs"
        for name in os.listdir(folder) if folder.exists() else ():
            if name.startswith(".") or name in from_redis:
                continue
            if not is_intact(path := folder / name) and path.exists():
                raise _MissingError(f"the stored value {path} is damaged")
            with contextlib.suppress(FileNotFoundError):  # if it was needed, the check that follows finds out
                self._file(path, "blob", name)

    def _piece(self, name: str, number: int) -> bytes:
        piece = self._ledger.blobs.piece(name, number)
        if piece is None:
            raise _MissingError("a stored value was removed while it was read")
        return piece

    def check_unchanged(self, then: Header) -> None:
        now = self._batch.refresh()
        if now.layout != then.layout:
            raise _MissingError("it was submitted again")
        if now.reopened != then.reopened:
            raise _MissingError("a point that others draw on started over")
        if then.table and now.table != then.table:
            raise _MissingError("its table was written again")
        for number, blocks in self._blocks.items():
            if None in self._ledger.points.contents(now.id, number).block_codes(list(blocks)):
                raise _MissingError("a finished point started over")
        if then.table and then.table_revision == then.revision and (problem := self._inspector.missing([then.table])):
            raise _MissingError(problem)

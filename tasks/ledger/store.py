"""Where one batch's blobs and folders are: files in the home where it is shared, else Redis, in pieces."""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sweepery.tasks.base import folders, linux
from sweepery.tasks.base.blobs import PIECE_BYTES, BlobFolder, Bytes, LostValueError, pieces
from sweepery.tasks.base.checksums import DIGEST, is_intact
from sweepery.tasks.base.drafts import replacing
from sweepery.tasks.base.home import UnwritableError, is_unwritable
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.ledger import Ledger

# Inputs go to Redis, where any worker can reach them. Larger ones stay in the home if there is one to share.
INPUT_BYTES_IN_REDIS = 128 * 2**20
_UPLOAD_TRIES = 5

_fetching: dict[tuple[int, Path], threading.Lock] = {}


class Store:
    """`root` stands in for the home's `batches` folder on a worker that does not share it."""

    def __init__(self, ledger: Ledger, batch: str, root: Path | None = None) -> None:
        self._ledger = ledger
        self._batch = batch
        self.shared = ledger.endpoint.shares_home
        self.folder = (root or ledger.endpoint.home.path / "batches") / batch
        # These must outlive the worker, so they stay in its own home, which at least its cluster's pilots share.
        self.checkpoints = ledger.endpoint.home.path / "batches" / batch / "checkpoints"
        self.root = root
        self.uploaded: set[str] = set()  # inputs sent to Redis, which may yet lose them with the end of its log
        self._files = BlobFolder(self.folder / "blobs", durable=self.shared)

    def put(self, parts: Iterable[Bytes]) -> str:
        """Store an input by content."""
        held: list[Bytes] = []
        size, rest = 0, iter(parts)
        for part in rest:
            held.append(part)
            size += memoryview(part).nbytes
            if size > INPUT_BYTES_IN_REDIS:
                self._make_folder()
                digest = self._files.put(each for source in (held, rest) for each in source)
                if not self.shared:
                    self.upload(digest)
                    self.uploaded.add(digest)
                return digest
        content = hashlib.sha256()
        for part in held:
            content.update(part)
        self._upload(content.hexdigest(), lambda: held)
        self.uploaded.add(content.hexdigest())
        return content.hexdigest()

    def local(self, name: str) -> Path:
        """Where the blob is, or would be, on this machine."""
        return self._files.folder / name

    def upload(self, name: str) -> None:
        """Copy a blob that is on this machine to Redis."""
        self._upload(name, lambda: pieces(self.local(name)))

    def _upload(self, name: str, parts: Callable[[], Iterable[Bytes]]) -> None:
        """A Redis that restarts meanwhile may forget the first pieces, and is then sent them all again."""
        blobs = self._ledger.blobs
        if blobs.hold(self._batch, name):
            return
        for _ in range(_UPLOAD_TRIES):
            count = 0
            for count, piece in enumerate(_in_pieces(parts()), 1):
                blobs.put_piece(self._batch, name, count, piece)
            if blobs.finish(self._batch, name, count):
                return
        raise SweeperyError(
            f"Redis lost part of a large value {_UPLOAD_TRIES} times while it was being stored. See why it restarts."
        )

    def path(self, digest: str) -> Path:
        """A file with the blob's content. One that is missing or damaged is fetched, if Redis has the blob."""
        target = self.local(digest)
        if is_intact(target):
            return target
        try:
            return self._fetch_once(digest, target, self._make_folder)
        except (OSError, UnwritableError) as error:
            is_client = self._ledger.endpoint.may_start
            if not is_client or (isinstance(error, OSError) and not is_unwritable(error)):
                raise
        return self._fetch_once(digest, Path(_spare_folder().name, digest), lambda: None)

    def _fetch_once(self, digest: str, target: Path, make_folder: Callable[[], None]) -> Path:
        with _fetching.setdefault((os.getpid(), target), threading.Lock()):  # all of a worker's slots ask at once
            if not is_intact(target):
                self._fetch(digest, target, make_folder)
        _fetching.pop((os.getpid(), target), None)
        return target

    def _fetch(self, digest: str, target: Path, make_folder: Callable[[], None]) -> None:
        count = self._ledger.blobs.piece_count(digest)
        if count is None:
            raise LostValueError(_why_lost(target))
        make_folder()
        with replacing(target) as file:
            for number in range(1, count + 1):
                file.write(self._piece(digest, number))

    def _piece(self, name: str, number: int) -> bytes:
        piece = self._ledger.blobs.piece(name, number)
        if piece is None:
            raise SweeperyError("A stored value was deleted while it was being read.")
        return piece

    def _make_folder(self) -> None:
        if self.root is None:
            self._ledger.endpoint.home.ensure()
        folders.make_in_batch(self._files.folder)

    def forget(self, names: Iterable[str]) -> None:
        """Remove this machine's files of blobs that the ledger has let go."""
        for name in names:
            self.local(name).unlink(missing_ok=True)

    def free_gaps(self, gaps: Iterable[tuple[str, int, int]]) -> None:
        """Give back the space of these stretches of packs, where the file system can."""
        for name, start, size in gaps:
            with contextlib.suppress(OSError), self.local(name).open("r+b") as file:
                if os.fstat(file.fileno()).st_nlink == 1:  # another link may be a backup's
                    linux.punch_hole(file.fileno(), start, size)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _why_lost(path: Path) -> str:
    if not path.exists():
        return (
            f"The stored value {path} is missing: it is neither in Redis nor in this machine's view of the home. "
            "If it was removed, `sweepery retry BATCH --where EXPR` computes its points again."
        )
    if DIGEST.fullmatch(path.name):  # no point made it
        return f"The stored value {path} is damaged. Restore it from a copy, or submit the sweep under another name."
    return f"The stored value {path} is damaged. `sweepery retry BATCH --where EXPR` computes its points again."


@functools.cache
def _spare_folder() -> "tempfile.TemporaryDirectory[str]":
    """Where a client puts what it fetches while the home cannot be written. It goes when the process ends."""
    return tempfile.TemporaryDirectory(prefix="sweepery-read-")


def _in_pieces(parts: Iterable[Bytes]) -> Iterator[bytes]:
    """The same content cut the same way, however it arrives: two writers of one blob may overlap."""
    piece = bytearray()
    for part in parts:
        view = memoryview(part).cast("B") if len(part) else memoryview(b"")
        while view:
            taken = PIECE_BYTES - len(piece)
            piece += view[:taken]
            view = view[taken:]
            if len(piece) == PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
    if piece:
        yield bytes(piece)

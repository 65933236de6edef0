"""Blobs: large byte strings, each stored once under the SHA-256 of its content."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from sweepery.tasks.base.drafts import draft_beside
from sweepery.tasks.base.home import make_folder
from sweepery.tasks.errors import SweeperyError

PIECE_BYTES = 2**20

Bytes = bytes | bytearray | memoryview


class LostValueError(SweeperyError):
    """A stored value is missing or damaged."""


class BlobSink(Protocol):
    def put(self, parts: Iterable[Bytes]) -> str:
        """Store the concatenation of `parts` and return its digest."""


class BlobSource(Protocol):
    def path(self, digest: str) -> Path:
        """A file on this machine with the blob's content. It must not be changed."""


class Blobs(BlobSink, BlobSource, Protocol):
    """A store that can be both read and written."""


def pieces(path: Path) -> Iterator[bytes]:
    """A file's content, a piece at a time."""
    with path.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            yield piece


class BlobFolder:
    """Blobs as files in one folder, which is made when first written."""

    def __init__(self, folder: Path, *, durable: bool = False) -> None:
        self.folder = folder
        self.durable = durable
        self.written: list[str] = []

    def put(self, parts: Iterable[Bytes]) -> str:
        make_folder(self.folder, 3)  # batches/ID/blobs
        draft = draft_beside(self.folder / "blob")
        content = hashlib.sha256()
        try:
            with draft.open("wb") as file:
                for part in parts:
                    content.update(part)
                    file.write(part)
                if self.durable:
                    file.flush()
                    os.fsync(file.fileno())
            digest = content.hexdigest()
            draft.replace(self.folder / digest)
        finally:
            draft.unlink(missing_ok=True)
        self.written.append(digest)
        return digest

    def __contains__(self, digest: str) -> bool:
        return (self.folder / digest).exists()

    def path(self, digest: str) -> Path:
        if digest not in self:
            raise SweeperyError(f"The stored file {self.folder / digest} is missing. Run its points again with retry.")
        return self.folder / digest

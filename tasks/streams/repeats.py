"""Recognising a large value that is given again, such as the data set of every call, without hashing or writing it."""

from collections.abc import Sequence
from pathlib import Path

from sweepery.tasks.base.blobs import PIECE_BYTES, BlobFolder, Bytes

_LARGE_BYTES = 2**20
_REMEMBERED = 8


class Repeats:
    """The latest large blobs. Their content is compared in full, since the user's array may have changed."""

    def __init__(self, files: BlobFolder) -> None:
        self._files = files
        self._sizes: dict[str, int] = {}  # the most recently given comes last
        self.repeated: set[str] = set()  # those of them that were given more than once

    def put(self, parts: Sequence[Bytes]) -> str:
        size = sum(memoryview(part).nbytes for part in parts)
        if size < _LARGE_BYTES:
            return self._files.put(parts)
        alike = [name for name, known in self._sizes.items() if known == size and name in self._files]
        if name := next((name for name in alike if _holds(self._files.path(name), parts)), None):
            self._files.written.append(name)
        else:
            name = self._files.put(parts)
        if self._sizes.pop(name, None):
            self.repeated.add(name)
        self._sizes = dict([*self._sizes.items(), (name, size)][-_REMEMBERED:])
        self.repeated &= self._sizes.keys()
        return name


def _holds(path: Path, parts: Sequence[Bytes]) -> bool:
    views = [memoryview(part).cast("B") for part in parts if len(part)]
    pieces = (view[at : at + PIECE_BYTES] for view in views for at in range(0, len(view), PIECE_BYTES))
    with path.open("rb") as file:
        return all(file.read(len(piece)) == bytes(piece) for piece in pieces)

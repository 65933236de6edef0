"""The points that filters have shown, so that a change acts on those and not on what matches by then."""

import hashlib
import threading
import zlib

import numpy as np

from sweepery.tasks.batches.reading import Indices
from sweepery.tasks.errors import InputError

_MOST_KEPT = 256


class Shown:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], bytes] = {}  # a bit for each point; the longest unused comes first
        self._lock = threading.Lock()

    def keep(self, batch: str, indices: Indices) -> str:
        """Returns a token for these points."""
        marks = np.zeros(int(indices.max(initial=0)) + 1, bool)
        marks[indices] = True
        bits = zlib.compress(np.packbits(marks).tobytes(), 1)
        token = hashlib.blake2b(bits, digest_size=12).hexdigest()
        with self._lock:
            self._kept[batch, token] = self._kept.pop((batch, token), bits)
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return token

    def points(self, batch: str, token: str) -> Indices:
        if (bits := self._kept.get((batch, token))) is None:
            raise InputError("The monitor no longer knows which rows were shown, and changed nothing. Reload the page.")
        return np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(bits), np.uint8)))

import numpy as np
import pytest

from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.codec import Encoder
from sweepery.tasks.layout import Layout, Reader, Segment, View, rows_segment
from sweepery.tasks.layout.backfill import Backfill, with_cells
from sweepery.tasks.spaces import complete


class Batch:
    """Keeps what the ledger would, as bytes, so that every read goes through the stored form."""

    def __init__(self, folder):
        self.blobs = BlobFolder(folder)
        self.encoder = Encoder(self.blobs)
        self.stored = []
        self.backfill = None
        self.total = 0

    @property
    def layout(self):
        return Layout([(start, Segment.decode(data)) for start, data in self.stored], self.backfill, self.blobs)

    def append(self, segments):
        for segment in segments:
            self.stored.append((self.total, segment.data))
            self.total += segment.size

    def sweep(self, space, *, defaults=None, repeat=None, backfill=None):
        if backfill:
            known = Backfill.decode(self.backfill).parameters
            self.backfill = Backfill(with_cells(known, backfill, self.encoder)).encode()
        segments, view = self.layout.extend(complete(space, defaults or {}, repeat), self.encoder, self.blobs)
        self.append(segments)
        return View.decode(view.encode())

    def stream(self, rows):
        self.append([rows_segment(rows, self.encoder, self.blobs)])

    def readers(self):
        return [Reader(data, self.backfill, self.blobs) for _, data in self.stored]

    def rows(self):
        return [row for reader in self.readers() for row in reader.rows(0, reader.size)]

    def seeds(self, seed=0, seed_by=None):
        return self.layout.seeds(np.arange(self.total), seed, seed_by).tolist()


@pytest.fixture(scope="session")
def new_batch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blobs")
    return lambda: Batch(folder)


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path / "blobs")

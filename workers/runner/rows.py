"""Reading the parameters of a stack's points."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.layout import Reader
from sweepery.workers.base.job import Job


class Rows:
    """Keeps the segments that one stack opened for the next."""

    def __init__(self, blobs: BlobSource) -> None:
        self._blobs = blobs
        self._readers: dict[bytes, Reader] = {}
        self._part: tuple[int, int, Reader, int]  # first position, its index, its segment and its offset there

    def parts(self, job: Job) -> Iterator[tuple[Reader, Iterator[dict[str, Any]]]]:
        """The parameters in parts that each lie within one run and one segment, with that segment."""
        segments, position = job.segments, 0
        starts = [start for start, _ in segments]
        known, self._readers = self._readers, {}
        for index, count in zip(job.runs[::2], job.runs[1::2], strict=True):
            while count:
                start, data = segments[bisect_right(starts, index) - 1]
                reader = known.get(key := data + (job.backfill or b""))
                reader = self._readers[key] = reader or Reader(data, job.backfill, self._blobs)
                taken = min(count, start + reader.size - index)
                self._part = position, index, reader, index - start
                yield reader, reader.rows(index - start, taken)
                position, index, count = position + taken, index + taken, count - taken

    def locate(self, position: int) -> tuple[int, Reader, int]:
        """For a point of the latest part: its index, its segment and its offset there."""
        first, index, reader, offset = self._part
        return index + position - first, reader, offset + position - first

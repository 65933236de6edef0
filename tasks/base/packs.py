"""Packs: blobs to which a worker appends the results of one commit after another.

A piece of a pack is an *extent*. Its name says where it lies and what its checksum is, and stands wherever a blob's
name may.
"""

import os
import re
import zlib
from typing import NamedTuple

from sweepery.tasks.base.blobs import BlobSource, LostValueError
from sweepery.tasks.base.checksums import CRC_ENDING, crc_ending


class Extent(NamedTuple):
    pack: str
    start: int
    size: int
    checksum: int

    @property
    def name(self) -> str:
        """All are of one length, so that one can replace a `placeholder` inside a packed value."""
        return f"{self.pack}@{self.start:08x}.{self.size:06x}.{self.checksum:08x}"

    @staticmethod
    def named(name: str) -> "Extent | None":
        """None if that is the name of a whole blob."""
        pack, _, place = name.partition("@")
        return Extent(pack, *(int(number, 16) for number in place.split("."))) if place else None

    def read(self, blobs: BlobSource) -> bytearray:
        content = bytearray(self.size)
        with (path := blobs.path(self.pack)).open("rb") as file:
            file.seek(self.start)
            size = file.readinto(content)
        if size < self.size or zlib.crc32(content) != self.checksum:
            raise LostValueError(
                f"A value in {path} is damaged, or its point has just started over. "
                "`sweepery retry BATCH --where EXPR` computes points again."
            )
        return content


def new_name() -> str:
    return f"{os.urandom(8).hex()}.pack"


def placeholder(content: bytes) -> str:
    """Stands for the name of an extent that is not written yet. It can also name a blob."""
    return f"part-{os.urandom(_RANDOM_DIGITS).hex()[:_RANDOM_DIGITS]}{crc_ending(zlib.crc32(content))}"


_RANDOM_DIGITS = len(Extent(new_name(), 0, 0, 0).name) - len(f"part-{crc_ending(0)}")
PLACEHOLDER = re.compile(f"part-[0-9a-f]{{{_RANDOM_DIGITS}}}{CRC_ENDING}".encode())


class Addition:
    """What one commit appends to the pack `name`, which holds `start` bytes before it."""

    def __init__(self, name: str, start: int) -> None:
        self.name, self.start = name, start
        self.content = bytearray()

    def add(self, data: bytes) -> str:
        """Returns the name of its extent."""
        extent = Extent(self.name, self.start + len(self.content), len(data), zlib.crc32(data))
        self.content += data
        return extent.name

    def whole(self) -> Extent:
        return Extent(self.name, self.start, len(self.content), zlib.crc32(self.content))

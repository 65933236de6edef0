"""Checking a blob's file against its name, which is a SHA-256 digest or ends in a CRC-32.

Other names say nothing of the content: those of packs, whose extents have checksums, of tables and of archives, and of
results that were stored in format 1.
"""

import functools
import hashlib
import os
import re
import zlib
from pathlib import Path

from sweepery.tasks.base.blobs import pieces

DIGEST = re.compile(r"[0-9a-f]{64}")
CRC_ENDING = r"\.crc[0-9a-f]{8}"


def crc_ending(crc: int) -> str:
    return f".crc{crc:08x}"


def is_intact(path: Path) -> bool:
    """Whether the file exists, and holds what its name says. A process reads it again only when it has changed."""
    try:
        status = os.stat(path)
        return _matches_name(path, (status.st_ino, status.st_size, status.st_mtime_ns))
    except (FileNotFoundError, NotADirectoryError):
        return False


@functools.lru_cache(maxsize=4096)
def _matches_name(path: Path, version: tuple[int, ...]) -> bool:
    if DIGEST.fullmatch(path.name):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == path.name
    if not re.fullmatch(CRC_ENDING, path.suffix):
        return True
    crc = 0
    for piece in pieces(path):
        crc = zlib.crc32(piece, crc)
    return crc_ending(crc) == path.suffix

"""The export file: the line `Sweepery export, format N`, then MessagePack records in one or more gzip members.

| Record | Meaning |
|---|---|
| `["study", names, named]` | first, if there are several batches; `named` is the position of the one asked for |
| `["batch", header, progress]` | begins each, a stage before its upstream; without what ties it to one ledger |
| `["references", list]` | of a stage, with positions in the file for the ids of batches |
| `["field", part, name, value]` | of the batch's hashes that `ledger.copies.BATCH_PARTS` lists |
| `["segment", first index, data]` | in order |
| `["page", number, states, owners]` | ascending; a page that is left out is all pending |
| `["entry", part, name, value]` | of the latest page's `blocks`, `refs`, `tries`, `history` or `logs` |
| `["folder", path, mode]`, `["link", path, target]` | in `points/` or `checkpoints/`, depth first |
| `["file", path, mode, time in ns]`, `["blob", name]` | its content follows |
| `["piece", bytes]` | of the latest file or blob |
| `["end"]` | last |

Values are as the ledger stores them. Paths are bytes. gzip's checksums and lengths cover all records.
"""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgpack

from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.block_values import shrinks

FORMAT = 2

_FIRST_LINE = re.compile(rb"Sweepery export, format (\d{1,9})\n")
_LARGE_BYTES = 2**16
_MOST_RECORD_BYTES = 2**29 + 2**20  # what Redis takes as one value


class DamagedError(InputError):
    def __init__(self, path: Path, why: object) -> None:
        super().__init__(f"{path} is damaged: {why}. Nothing was imported. Copy the file again, or export it again.")


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        file.write(b"Sweepery export, format %d\n" % FORMAT)
        self._file = file
        self._begin(level=1)
        self._pack = msgpack.Packer().pack

    def _begin(self, level: int) -> None:
        self._level, self._stream = level, gzip.GzipFile("", "wb", level, self._file, mtime=0)

    def write(self, *record: Any) -> None:
        data = self._pack(record)
        # Trying to compress what hardly shrinks takes over ten times as long as storing it.
        level = 1 if len(data) < _LARGE_BYTES or shrinks(data) else 0
        if level != self._level:
            self.close()
            self._begin(level)
        self._stream.write(data)

    def close(self) -> None:
        self._stream.close()


def read(file: IO[bytes], path: Path) -> Iterator[list[Any]]:
    """The records before the end. That the file is whole is known only once they have all been read."""
    file.seek(0)
    if not (match := _FIRST_LINE.fullmatch(file.readline(64))):
        raise InputError(f"{path} is not a Sweepery export. Such a file is made by `sweepery export BATCH FILE`.")
    if int(match[1]) > FORMAT:
        raise InputError(
            f"{path} has format {int(match[1])}, from a newer Sweepery; this one reads up to format {FORMAT}. "
            "Upgrade Sweepery here. Nothing was imported."
        )
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as stream:
            records = msgpack.Unpacker(stream, max_buffer_size=_MOST_RECORD_BYTES, max_array_len=2**20)
            for record in records:
                if record == ["end"]:
                    if records.read_bytes(1):  # reading to the end also checks the sum
                        raise DamagedError(path, "something follows its end")
                    return
                yield record
    except EOFError:
        pass
    except DamagedError:
        raise
    except (gzip.BadGzipFile, zlib.error, msgpack.UnpackException, ValueError) as error:
        raise DamagedError(path, f"its content is corrupt ({error})") from None
    raise DamagedError(path, "it is cut short")

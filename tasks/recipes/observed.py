"""Observed inputs: the files, modules and packages that a runner saw points use, each with the version that it saw."""

import glob
import json
import os
import stat
import zlib
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from sweepery.tasks.code import sources

# A "listing" is the names in a folder, and a "pattern" those that a glob matches. A "folder" stands for more files than
# are noted one by one.
Kind = Literal["file", "module", "listing", "pattern", "folder", "package"]

ABSENT = "absent"  # the version of a file that a point looked for in vain
UNKNOWN = "unknown"  # the version of a file that changed while a point was using it; it matches none
HASHED_BYTES = 64 * 2**20  # a larger file goes by its size and date
RERUN_FLAGS = " (--isolate --if-changed rerun)"
# A finding that holds this is mended by `isolate=True`, and that with `if_changed="rerun"` runs its points again.
USE_ISOLATE = f"isolate=True{RERUN_FLAGS}"
SAME_DRAWS = "may repeat each other's draws"  # a finding that holds either is about what points do to each other
_BY_DATE = "dated "


class Input(NamedTuple):
    kind: Kind
    name: str  # a path, relative to the project if it lies there; or a package's name
    version: str
    # For a file, its `stamp`: while that is the same, it need not be read again. For a package, the folder that holds
    # it, or nothing if the submitter used the same folder.
    hint: str = ""

    @property
    def goes_by_content(self) -> bool:
        return not self.version.startswith(_BY_DATE)


def encode(inputs: Iterable[Input]) -> str:
    return json.dumps(sorted(inputs), separators=(",", ":"))


def decode(text: str | bytes) -> list[Input]:
    return [Input(*fields[:4]) for fields in json.loads(text)]


def encode_name(name: str) -> str:
    """A path as valid text, whatever bytes it has."""
    return json.dumps(name)


def stamp(path: str) -> str | None:
    """What the file system says of a regular file. `ABSENT` if there is nothing, and None for a folder or a pipe."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except (OSError, ValueError):
        return None
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}" if stat.S_ISREG(found.st_mode) else None


def changed_at(stamp: str) -> float:
    """The `time.time()` of the last change of the file that has this stamp."""
    return 0 if stamp == ABSENT else int(stamp.split()[2]) / 1e9


def version(kind: Kind, path: str) -> str | None:
    """As it is now. None if it cannot be read."""
    try:
        if kind in ("listing", "folder"):
            return _folder_version(path, with_sizes=kind == "folder")
        if kind == "pattern":
            folder, pattern = os.path.split(path)
            return _members_version(sorted(glob.glob(pattern, root_dir=folder)))
        if kind == "module" and (source := sources.on_disk(path)):
            return source.meaning
        return _file_version(path)
    except OSError:
        return None


def _file_version(path: str) -> str | None:
    found, checksum = os.stat(path), 0
    if not stat.S_ISREG(found.st_mode):
        return None
    if found.st_size > HASHED_BYTES:
        return f"{_BY_DATE}{found.st_size} {int(found.st_mtime)}"
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(2**18):
            checksum = zlib.crc32(piece, checksum)  # several times quicker than SHA-256, and edits are not forgeries
    return f"{found.st_size} {checksum:08x}"


def _folder_version(path: str, *, with_sizes: bool) -> str:
    with os.scandir(path) as entries:
        visible = [each for each in entries if not each.name.startswith((".", "__pycache__"))]
    members = sorted((each.name, each.stat().st_size if with_sizes and each.is_file() else 0) for each in visible)
    return _members_version(members)


def _members_version(members: Sequence[object]) -> str:
    return f"{len(members)} {zlib.crc32(ascii(members).encode()):08x}"

"""The places that tables and plots are written to: files, pipes and devices."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sweepery.tasks.base.drafts import replacing
from sweepery.tasks.errors import InputError, SweeperyError


def is_device(path: Path) -> bool:
    """Whether the path is a pipe, /dev/stdout or the like, which must be written to and not replaced."""
    return _descriptor(path) is not None or path.is_fifo() or path.is_char_device()


def _descriptor(path: Path) -> int | None:
    if path.parent == Path("/dev/fd") and path.name.isdecimal():
        return int(path.name)
    return {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


def check_place(path: Path) -> None:
    try:
        if is_device(path):
            return
        folder = Path(os.path.realpath(path)).parent
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
        if not folder.is_dir():
            raise InputError(f"Cannot write {path}: the folder {folder} does not exist. Make it, or choose another.")
        if os.statvfs(folder).f_flag & os.ST_RDONLY:
            raise InputError(f"Cannot write {path}: its file system is read-only. Choose another place.")
        if not os.access(folder, os.W_OK | os.X_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise InputError(f"Cannot write {path}: permission denied. Choose another place.")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well. A link is followed, and permissions are kept."""
    if is_device(path):
        # Opened anew, a redirected stream would have an offset of its own, and later output would overwrite ours.
        descriptor = _descriptor(path)
        with path.open("ab") if descriptor is None else open(descriptor, "wb", closefd=False) as device:
            yield device
        return
    real = Path(os.path.realpath(path))
    try:
        with replacing(real) as file:
            if real.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(real.stat().st_mode))
            yield file
    except OSError as error:
        raise SweeperyError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error

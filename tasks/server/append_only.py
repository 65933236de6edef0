"""Redis's append-only files: mending a torn end, and taking them away from a server that may not be dead."""

import mmap
import os
import re
import shlex
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from sweepery.tasks.errors import ServerError

_COUNT = re.compile(rb"\*([1-9]\d{0,9})\r\n")
_LENGTH = re.compile(rb"\$(\d{1,12})\r\n")
_COMMAND = re.compile(rb"\*\d+\r\n\$\d+\r\n[A-Za-z]+\r\n")


class TornEnd(NamedTuple):
    path: Path
    whole: int  # the bytes before the unfinished write
    size: int


def torn_end(data: Path) -> TornEnd | None:
    """The unfinished write at the end of the newest file, if there is one. Raises for damage before the end."""
    path = next(reversed(files(data, "i")), None)
    if path is None or not path.exists() or not (size := path.stat().st_size):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        whole, stuck = _scan(content)
        if whole == size:
            return None
        if _COMMAND.search(content, stuck + 1):
            raise ServerError(
                f"{path} is damaged at byte {stuck:,} of {size:,}, and later changes follow, so it was left as it is. "
                "Restore it from a backup. Or, to give up every change after the damage, keep a copy and run "
                f"`truncate -s {whole} {shlex.quote(str(path))}`."
            )
    return TornEnd(path, whole, size)


def mend(data: Path) -> str | None:
    """Cut an unfinished write off the newest file, keeping a copy. Says what was done, or None if it is whole."""
    if not (torn := torn_end(data)):
        return None
    path, whole, size = torn
    copy = data.with_name("torn") / f"{time.strftime('%Y%m%d-%H%M%S')}-{size}-{path.name}"
    copy.parent.mkdir(exist_ok=True)
    try:
        _copy(path, copy)
    except OSError:
        copy.unlink(missing_ok=True)
        raise
    os.truncate(path, whole)
    return f"The server's append-only file was torn: its last {size - whole:,} bytes were cut off. A copy is at {copy}."


def files(data: Path, kinds: str = "bi") -> list[Path]:
    """The files of the log, oldest first: the base (`b`), then those with later changes (`i`)."""
    folder = data / "appendonlydir"
    try:
        entries = [line.split() for line in (folder / "appendonly.aof.manifest").read_text("latin-1").splitlines()]
    except FileNotFoundError:
        return []
    return [folder / words[1] for kind in kinds for words in entries if words[4:6] == ["type", kind]]


def _scan(content: mmap.mmap) -> tuple[int, int]:
    """Where the last whole command or transaction ends, and where reading could go no further."""
    whole = at = 0
    in_transaction = False
    while count := _COUNT.match(content, at):
        at, name = count.end(), b""
        for index in range(int(count[1])):
            if not (length := _LENGTH.match(content, at)):
                return whole, at
            end = length.end() + int(length[1])
            if content[end : end + 2] != b"\r\n":
                # What an unfinished value holds is the user's data, even if it looks like commands.
                return whole, len(content) if end + 2 > len(content) else at
            if index == 0:
                name = content[length.end() : end].upper()
            at = end + 2
        in_transaction = name == b"MULTI" or (in_transaction and name != b"EXEC")
        if not in_transaction:
            whole = at
    return whole, at


def is_shared(data: Path) -> bool:
    """Whether a file of the log has another link, as after `cp -al`, so that a change would reach another home."""
    return any(path.exists() and path.stat().st_nlink > 1 for path in files(data))


def fence(data: Path) -> None:
    """Put a copy in the folder's place. A server that wakes up then writes only to files that nobody reads."""
    fresh = data.with_suffix(".fresh")
    try:
        shutil.copytree(data, fresh, copy_function=_copy)
    except OSError:
        shutil.rmtree(fresh, ignore_errors=True)
        raise
    data.rename(data.with_suffix(f".old-{os.urandom(4).hex()}"))
    prepare(data)


def prepare(data: Path) -> None:
    """Make the folder, finishing or undoing a `fence` that was interrupted."""
    fresh = data.with_suffix(".fresh")
    if fresh.exists() and not data.exists():
        fresh.rename(data)
    data.mkdir(exist_ok=True)
    for leftover in (fresh, *data.parent.glob(f"{data.name}.old-*")):
        shutil.rmtree(leftover, ignore_errors=True)


def _copy(source: str | Path, target: str | Path) -> None:
    shutil.copyfile(source, target)
    with open(target, "rb") as file:
        os.fsync(file.fileno())

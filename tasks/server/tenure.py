"""The right to run a home's server, kept without `flock`, which shared file systems often lack or fake.

Claims are files named 1, 2, 3, ... and the highest one holds. Taking over is creating the next number with O_EXCL, so
of any racers one wins, and nobody ever has to break a lock. The highest is never deleted.

A tenure's modification time is its heartbeat, and zero once released. On the holder's own machine its process is
looked at instead, so that a crash there costs no wait. From elsewhere, the age of a heartbeat is only a hint, since
Lustre dates it by the holder's clock. What counts is whether it is seen to move.
"""

import contextlib
import errno
import json
import math
import os
import socket
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from sweepery.tasks.base.file_times import file_clock
from sweepery.tasks.base.home import Home
from sweepery.tasks.server.files import server_path
from sweepery.tasks.server.processes import Process, pid_space

BEAT_SECONDS = 1.0
LEASE_SECONDS = 30.0
STOP_SECONDS = 30.0
_WATCH_SECONDS = 5.0  # for a heartbeat that looks too old


@dataclass(frozen=True)
class Holder:
    """A tenure as others see it. `keeper` and `redis` are known only on the machine where they run."""

    path: Path
    host: str
    keeper: Process | None
    redis: Process | None
    released: bool
    silent_seconds: float

    @property
    def number(self) -> int:
        return int(self.path.name)

    @property
    def alive(self) -> bool:
        if self.released:
            return False
        return self.keeper.alive if self.keeper else self.silent_seconds < LEASE_SECONDS

    @property
    def vanished(self) -> bool:
        """Whether it is silent on another host: probably dead, though nothing proves it."""
        return not (self.released or self.keeper or self.alive)

    def ask_to_stop(self) -> None:
        self.path.with_suffix(".stop").touch(0o600)

    def ask_to_stay(self) -> None:
        """Keep this server from ending when it is idle."""
        self.path.with_suffix(".stay").touch(0o600)


@dataclass(frozen=True)
class _Sighting:
    """The latest heartbeat of a tenure that this process has seen. Moments are by its own monotonic clock."""

    inode: int
    date: float
    after: float  # the last look that showed an earlier beat
    first_seen: float
    last_seen: float


_sightings: dict[Path, _Sighting] = {}


def holder(home: Home) -> Holder | None:
    """The latest tenure. One that seems to have vanished is watched for a few beats first."""
    folder = server_path(home, "claims")
    while numbers := _numbers(folder):
        if found := _read(folder / str(numbers[-1])):
            if not found.vanished or time.monotonic() - _sightings[found.path].first_seen >= _WATCH_SECONDS:
                return found
            time.sleep(BEAT_SECONDS / 10)
    return None


def _numbers(folder: Path) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except FileNotFoundError:
        return []


def _read(path: Path) -> Holder | None:
    try:
        with path.open("rb") as file:
            status, lines = os.fstat(file.fileno()), file.read().splitlines()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return None
        raise
    facts = {}
    for line in lines:
        with contextlib.suppress(ValueError):  # A line that is still being written.
            facts.update(json.loads(line))
    host, released = facts.get("host", "an unknown host"), status.st_mtime == 0
    if facts.get("pid_space") != pid_space():
        return Holder(path, host, None, None, released, 0 if released else _silence(path, status))
    if facts["inode"] != status.st_ino:  # The home is a copy, and these processes serve the original.
        return Holder(path, host, None, None, True, 0)
    redis = Process(*facts["redis"]) if "redis" in facts else None
    return Holder(path, host, Process(*facts["keeper"]), redis, released, 0)


def _silence(path: Path, status: os.stat_result) -> float:
    """The seconds since the last heartbeat: by its date, within the bounds of what this process has seen itself."""
    now, last = time.monotonic(), _sightings.get(path)
    if last and (last.inode, last.date) == (status.st_ino, status.st_mtime):
        seen = replace(last, last_seen=now)
    else:
        after = last.last_seen if last and last.inode == status.st_ino and last.date < status.st_mtime else -math.inf
        seen = _Sighting(status.st_ino, status.st_mtime, after, now, now)
    _sightings[path] = seen
    return min(max(file_clock(path.parent) - seen.date, now - seen.first_seen), now - seen.after)


class Tenure:
    """A tenure as its holder sees it. It beats from a thread until released."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.number = int(path.name)
        self._descriptor = descriptor
        self._inode = os.fstat(descriptor).st_ino
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    @classmethod
    def take(cls, home: Home, *, take_over: bool = False) -> "Tenure | None":
        """Take the home's tenure.

        None if another holds it. With `take_over` a live holder is succeeded, leaving no gap for a third.
        """
        folder = home.folder("server", "claims")
        last = holder(home)
        if last and last.alive and not take_over:
            return None
        path = folder / str(last.number + 1 if last else 1)
        try:
            tenure = cls(path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return None
        try:
            tenure._note(
                host=socket.gethostname(), pid_space=pid_space(), inode=tenure._inode, keeper=Process.of(os.getpid())
            )
            if not tenure.lost():  # A slow racer can get a number that was used and cleared away meanwhile.
                return tenure
        except BaseException:
            tenure.release()
            raise
        tenure.release()
        return None

    def outlast_predecessors(self) -> bool:
        """Wait until no earlier holder runs. True if one only fell silent, and so might still write."""
        doubt = False
        for path in self._earlier():
            # One that was only held up gets the time to beat again, see this tenure and stop.
            patience = time.monotonic() + 3 * BEAT_SECONDS
            while (earlier := _read(path)) and (earlier.alive or (earlier.vanished and time.monotonic() < patience)):
                if earlier.keeper:
                    earlier.keeper.end(2 * STOP_SECONDS)
                time.sleep(0.05)
            if earlier and earlier.redis:
                earlier.redis.end(STOP_SECONDS)
            doubt |= bool(earlier and earlier.vanished)
        return doubt

    def forget_predecessors(self) -> None:
        for path in self._earlier():
            for ending in (".stop", ".stay", ""):
                path.with_suffix(ending).unlink(missing_ok=True)

    def is_asked_to_stay(self) -> bool:
        return os.path.exists(self.path.with_suffix(".stay"))

    def note_redis(self, redis: Process) -> None:
        self._note(redis=redis)

    def lost(self) -> str | None:
        """Why the holder must stop, if it must."""
        try:
            names = os.listdir(self.path.parent)
            if any(name.isdecimal() and int(name) > self.number for name in names):
                return "another server takes over"
            if self.path.stat().st_ino != self._inode:
                return "the home was replaced"
        except OSError as error:
            # Any other error is a passing fault of the file system, during which nobody can take over either.
            gone = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
            return "the home was deleted or moved" if gone else None
        return "asked to stop" if f"{self.number}.stop" in names else None

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with contextlib.suppress(OSError):
            os.fsync(self._descriptor)  # A write that NFS flushed later would stamp the file anew.
            os.utime(self._descriptor, (0, 0))
        os.close(self._descriptor)

    def _earlier(self) -> list[Path]:
        return [self.path.with_name(str(number)) for number in _numbers(self.path.parent) if number < self.number]

    def _note(self, **facts: object) -> None:
        os.write(self._descriptor, json.dumps(facts).encode() + b"\n")
        os.fsync(self._descriptor)

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._descriptor)

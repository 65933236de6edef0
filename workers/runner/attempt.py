"""The running attempt, as the user's code and programs see it through `current()`."""

import contextlib
import itertools
import os
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from sweepery.tasks.base import folders, packs
from sweepery.tasks.base.blobs import BlobSource, Bytes, LostValueError
from sweepery.tasks.base.checksums import crc_ending
from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.codec import decode
from sweepery.tasks.layout import Reader
from sweepery.tasks.ledger.tries import Tries
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base import scratch
from sweepery.workers.base.job import Job
from sweepery.workers.base.journal import PROGRAM_PEAK, RESUMABLE, STOPPING, Journal
from sweepery.workers.base.notes import Note
from sweepery.workers.runner.failures import ResultError

MAX_RESULT_BYTES = 16 * 2**30
PACKED_BYTES = 2 * 2**20  # of one result's large parts go through the journal into a pack; others are files


class RunningStack(NamedTuple):
    """What the attempts of one stack share."""

    job: Job
    spec: Spec
    journal: Journal
    blobs: BlobSource
    prepared: Any


class Traces(NamedTuple):
    """What an attempt has stored so far, as an isolated point's process tells its runner."""

    folder: str | None
    blob_names: list[str]
    blob_bytes: int
    parts: dict[str, bytes]


class RunningAttempt:
    """Made only for a point that asks for it, or whose result is large, so that a short point pays nothing."""

    on_terminal = False

    def __init__(self, stack: RunningStack, index: int, reader: Reader, offset: int, params: dict[str, Any]) -> None:
        self._stack = stack
        self._job = job = stack.job
        self._reader, self._offset = reader, offset
        self._started = stack.journal.clock[0]
        self._name = folders.attempt_name(index, job.token)
        self._dir: str | None = None
        self._scratch = job.scratch and f"{job.scratch}/{self._name}"
        self.checkpoint_path = folders.checkpoint_path(job.checkpoints, stack.spec.checkpoints, index)
        self._blob_names: list[str] = []
        self._blob_bytes = 0
        self._parts: dict[str, bytes] = {}
        self.index = index
        self.placement = job.placement
        self.params = params
        self.saw_stop = False
        self.stop_callback: Callable[[], None] | None = None

    @property
    def seed(self) -> int:
        spec = self._stack.spec
        return self._reader.seed(self._offset, spec.sweep_seed, spec.options.seed_by)

    @property
    def prepared(self) -> Any:
        return self._stack.prepared

    @property
    def traces(self) -> Traces:
        return Traces(self._dir, self._blob_names, self._blob_bytes, self._parts)

    @traces.setter
    def traces(self, traces: Traces) -> None:
        self._dir, self._blob_names, self._blob_bytes, self._parts = traces

    @property
    def attempt(self) -> int:
        return self.tries.get("n", 0) + 1

    @property
    def tries(self) -> Tries:
        return self._job.tries.get(self.index, {})

    @property
    def earlier_folders(self) -> list[str]:
        return (self._job.earlier_folders or {}).get(self.index, [])

    @property
    def batch_folder(self) -> Path:
        return Path(self._job.batch_folder)

    @property
    def folder(self) -> str:
        """`dir` as text. Making `Path` objects would cost a short program a fifth of its time."""
        if self._scratch:
            os.makedirs(self._scratch, exist_ok=True)
            return self._scratch
        if self._dir is None:
            path = folders.attempt_path(self._job.batch_folder, self._name)
            folders.make_attempt(path)
            self._dir = path
        return self._dir

    @property
    def dir(self) -> Path:
        return Path(self.folder)

    def leave_scratch(self, work: Any, *, is_parsed: bool) -> None:
        """Bring back the declared outputs of this function or program, and drop the other files."""
        source, self._scratch, spec = self._scratch, None, self._stack.spec
        if not source or not os.path.isdir(source):
            return
        names = scratch.matching(source, spec.options.scratch)
        if spec.kind == "command":
            own = {"_seed": self.seed, "_index": self.index, "_attempt": self.attempt}
            names |= work.contents.declared(source, self.params | own)
            if is_parsed and not work.contents.outputs:  # a later parser may want any of them
                names.update(os.listdir(source))
        if names:
            scratch.copy_outputs(source, names, self.folder)
        scratch.remove(source)

    @property
    def checkpoint(self) -> Path:
        self._stack.journal.head[RESUMABLE] = 1
        folders.make_checkpoint(self.checkpoint_path, str(self.batch_folder.parent))
        return Path(self.checkpoint_path)

    @property
    def deadline(self) -> float | None:
        options = self._stack.spec.options
        limits = [limit for limit in (self._job.time_limit, options.soft_time_limit) if limit]
        ends = [time.time() - time.monotonic() + self._started + limit for limit in limits]
        return min(filter(None, [*ends, self._job.deadline]), default=None)

    @property
    def stopping(self) -> bool:
        self.saw_stop = self.saw_stop or bool(self._stack.journal.head[STOPPING])
        return self.saw_stop

    @property
    def blobs(self) -> BlobSource:
        return self._stack.blobs

    def on_stop(self, callback: Callable[[], None] | None, /) -> None:
        self.stop_callback = callback

    def note_memory(self, size: int, /) -> None:
        head = self._stack.journal.head
        head[PROGRAM_PEAK] = max(head[PROGRAM_PEAK], size)

    def put(self, parts: Iterable[Bytes]) -> str:
        """Store a large part of the result, under a name that no other attempt has."""
        held: list[Bytes] = []
        rest, room = iter(parts), PACKED_BYTES - sum(map(len, self._parts.values())) if self._job.has_packs else -1
        while room >= 0:
            if (part := next(rest, None)) is None:
                content = b"".join(held)
                self._parts[name := packs.placeholder(content)] = content
                return name
            held.append(part)
            room -= memoryview(part).nbytes
        return self._put_in_file(itertools.chain(held, rest))

    def _put_in_file(self, parts: Iterable[Bytes]) -> str:
        name = f"{self._name}-{len(self._blob_names)}"
        self._blob_names.append(name)
        path = self.batch_folder / "blobs" / name
        folders.make_in_batch(path.parent)
        crc = 0
        with path.open("wb") as file:
            for part in parts:
                self._blob_bytes += memoryview(part).nbytes
                if self._blob_bytes > MAX_RESULT_BYTES:
                    raise ResultError(
                        f"the result is over the limit of {format_bytes(MAX_RESULT_BYTES)}. "
                        "Write it to a file in sweepery.current().dir instead."
                    )
                file.write(part)
                crc = zlib.crc32(part, crc)
            file.flush()
            name += crc_ending(crc)
            path.rename(path.with_name(name))
            self._blob_names[-1] = name
            os.fsync(file.fileno())
        return name

    def compare(self, data: bytes, how: Any) -> Note:
        """Which of the point's earlier candidates this result, with its files, agrees with, and which it cannot see."""
        from sweepery.workers.runner import comparing

        outputs = comparing.folder_digest(self.dir) if self._dir and os.listdir(self._dir) else None

        def agrees_with(their_data: bytes, their_outputs: str | None, their_folder: str | None) -> bool:
            if outputs != their_outputs:
                if not (self._dir and their_outputs and their_folder and isinstance(how, int | float)):
                    return False
                theirs = folders.fetch_folder(self.batch_folder, their_folder, self.blobs)
                if not comparing.folders_close(self.dir, theirs, how):
                    return False
            same = data == their_data and not callable(how)
            return same or comparing.values_agree(decode(their_data, self.blobs), decode(data, self.blobs), how)

        agrees, unseen = [], []
        for number, their_data, their_outputs, their_folder in (self._job.candidates or {}).get(self.index, ()):
            try:
                if agrees_with(their_data, their_outputs, their_folder):
                    agrees.append(number)
            except LostValueError:
                unseen.append(number)
        return {"agrees": agrees, "unseen": unseen, "outputs": outputs}

    def close(self, *, done: bool) -> Note:
        """Tidy up, and say what the attempt leaves behind."""
        note: Note = {}
        if self._dir:
            try:
                os.rmdir(self._dir)
            except OSError:
                note = {"folder": self._name} if os.path.exists(self._dir) else {}
        if os.path.exists(self.checkpoint_path):
            note["checkpoint"] = True
            with contextlib.suppress(OSError):
                os.rmdir(self.checkpoint_path)
                del note["checkpoint"]
        if not done:
            for name in self._blob_names:
                (self.batch_folder / "blobs" / name).unlink(missing_ok=True)
        elif self._blob_names:
            note |= {"blobs": self._blob_names, "blob_bytes": self._blob_bytes}
        if done and self._parts:
            note["parts"] = self._parts
        return note

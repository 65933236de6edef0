"""One point as the ledger holds it. `sweepery.Point` is its public face."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sweepery.tasks import codec
from sweepery.tasks.base import folders
from sweepery.tasks.base.outcomes import STATES, State
from sweepery.tasks.batches import stages
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.errors import PointError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.blocks import Attempt, Block, BlockNote
from sweepery.tasks.ledger.pages import Page, PageChangedError
from sweepery.tasks.stand_ins import describe_params

ID_PREFIX = "sweepery-"


class RemoteTraceback(Exception):
    """The traceback of an exception, as it was where the point ran."""


def raised(attempt: Attempt, batch: StoredBatch, where: str) -> BaseException:
    """What a failed attempt raised, or a PointError if that cannot be raised again here."""
    from sweepery.tasks.code import exceptions

    own = exceptions.unpack(attempt.exception, batch.decoding) if attempt.exception else None
    error = own if isinstance(own, Exception) else PointError(attempt.error)
    if attempt.traceback:
        exceptions.add_first_cause(error, RemoteTraceback(f"on {attempt.host}\n{attempt.traceback.rstrip()}"))
    exceptions.add_note(error, where)
    return error


@dataclass(frozen=True)
class _Reading:
    page: Page
    state: State
    earlier: int  # attempts that are not in a block
    block: Block | None = None
    position: int = 0


class StoredPoint:
    """Each attribute is read from the ledger when asked for."""

    def __init__(self, batch: StoredBatch, index: int) -> None:
        self.batch = batch
        self._offset = index % PAGE
        self.index = index

    def describe(self) -> str:
        """Its parameters for a message, such as `n=4096, tol=0.1`. Nothing is unpickled."""
        return describe_params(self._params(safe=True))

    @property
    def id(self) -> str:
        return f"{ID_PREFIX}{self.batch.id}-{self.index}"

    @property
    def params(self) -> dict[str, Any]:
        return self.batch.decoding(lambda: self._params(safe=False))

    @property
    def seed(self) -> int:
        block = self._read().block
        seeding = self.batch.seeding(block.code if block else None)
        return int(self.batch.layout().seeds(np.array([self.index]), *seeding)[0])

    @property
    def state(self) -> State:
        return STATES[self._page().states[0]]

    @property
    def value(self) -> Any:
        data = self._packed()
        return None if data is None else self.batch.decode(data)

    @property
    def error(self) -> str | None:
        if attempt := self.failure():
            return attempt.error
        return (reason := self.why_stranded()) and f"Cancelled: {reason}"

    def why_stranded(self) -> str | None:
        return stages.why_stranded(self.batch, np.array([self.index]))[0]

    @property
    def attempts(self) -> int:
        reading = self._read()
        return (
            self._note(reading).get("attempts", 1) if reading.block else reading.earlier + (reading.state == "running")
        )

    @property
    def history(self) -> list[Attempt]:
        reading = self._read()
        attempts = list(reading.page.history(self._offset, reading.earlier).values())
        if (block := reading.block) and self._note(reading).get("attempts", 1) > reading.earlier:
            seconds = float(np.frombuffer(block.seconds, "<f4")[reading.position])
            attempts.append(
                Attempt(
                    ending="done",
                    worker=block.worker,
                    host=block.host,
                    code=block.code,
                    ended=block.ended,
                    seconds=seconds,
                    memory=block.memory,
                    ranks=self._note(reading).get("ranks"),
                    nodes=self._note(reading).get("nodes"),
                )
            )
        return attempts

    @property
    def log(self) -> str:
        reading = self._read()
        if reading.state == "running":
            data = self.batch.ledger.work.live_logs(self.batch.id).get(self.index, (0, b""))[1]
        elif reading.block:
            data = reading.page.block_logs(reading.page.owner(self._offset)).get(self._offset, b"")
        else:
            data = reading.page.attempt_log(self._offset, reading.earlier)
        return data.decode(errors="replace")

    @property
    def dir(self) -> Path:
        if folder := self.folder():
            return folder
        empty = folders.attempt_folder(self.batch.store.folder, folders.attempt_name(self.index, "empty"))
        self.batch.ledger.endpoint.home.ensure()
        empty.mkdir(mode=0o700, parents=True, exist_ok=True)
        return empty

    def folder(self) -> Path | None:
        """Like `dir`, but None if the attempt left no folder."""
        reading, store = self._read(), self.batch.store
        if reading.state == "running":
            for lease in self.batch.ledger.work.leases(self.batch.id):
                if (
                    folder := folders.attempt_folder(store.folder, folders.attempt_name(self.index, lease.token))
                ).exists():
                    return folder
            return None
        latest = None if reading.block else reading.page.attempts([(self._offset, reading.earlier)])[0]
        name = self._note(reading).get("folder") or (latest and latest.folder)
        return folders.fetch_folder(store.folder, name, store) if name else None

    def _params(self, *, safe: bool) -> dict[str, Any]:
        return self.batch.layout().params(self.index, safe=safe)

    def _packed(self) -> bytes | None:
        reading = self._read()
        return self.batch.packed_value(reading.block, reading.position) if reading.block else None

    def shown(self) -> Any:
        """The value without unpickling, and without what is large."""
        data = self._packed()
        return None if data is None else codec.decode_safely(data)

    def failure(self) -> Attempt | None:
        """Its last attempt, if it is failed."""
        reading = self._read()
        return reading.page.attempts([(self._offset, reading.earlier)])[0] if reading.state == "failed" else None

    def exception(self) -> BaseException:
        """What to raise when its value is asked for and it has none."""
        name = self.batch.header.name
        where = f"Point {self.index} of {name} ({self.describe()})"
        if attempt := self.failure():
            return raised(attempt, self.batch, f"{where} failed. `sweepery errors {name}` groups all failures.")
        reason = self.why_stranded() or self.batch.refresh().stopped
        return PointError(f"{where} is {self.state}{f': {reason}' if reason else ''}, so it has no value.")

    def _note(self, reading: _Reading) -> BlockNote:
        return reading.block.notes.get(reading.position, {}) if reading.block else {}

    def _page(self) -> Page:
        return self.batch.ledger.points.page(self.batch.id, self.index // PAGE, self._offset, self._offset)

    def _read(self) -> _Reading:
        while True:
            page = self._page()
            earlier = page.tries([self._offset]).get(self._offset, {}).get("n", 0)
            if not page.is_in(self._offset, "done"):
                return _Reading(page, STATES[page.states[0]], earlier)
            try:
                block = self.batch.block(page, page.owner(self._offset))
            except PageChangedError:
                continue
            if (position := block.position(self._offset)) is not None:
                return _Reading(page, "done", earlier, block, position)
            self.batch.forget_blocks()

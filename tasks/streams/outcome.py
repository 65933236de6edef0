"""What came of a streamed point, read whole, since the ledger is about to forget it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sweepery.tasks.base.outcomes import DONE, FAILED, STATES, State
from sweepery.tasks.batches.logs import logs_of_page
from sweepery.tasks.batches.reading import Indices, Outcomes, states
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.stored_point import StoredPoint, raised
from sweepery.tasks.errors import PointError, ServerError, SweeperyError
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.header import BatchGoneError

_NO_PARAMS: dict[str, Any] = {}


@dataclass(slots=True, eq=False)
class Outcome:
    """One settled point of a stream."""

    index: int  # its position in the iterable
    params: dict[str, Any]
    state: State
    value: Any  # None unless it is done
    attempts: int = field(repr=False)
    seconds: float = field(repr=False)
    host: str | None = field(repr=False)
    error: str | None = None  # such as "ValueError: boom"
    exception: BaseException | None = field(default=None, repr=False)  # with the remote traceback as its cause
    log: str = field(default="", repr=False)
    dir: Path | None = field(default=None, repr=False)  # if it left files; removed once the next outcome is asked for

    def result(self) -> Any:
        """The value; or raise why there is none."""
        if self.state == "done":
            return self.value
        raise self.exception or PointError(f"Point {self.index} of the stream was cancelled, so it has no value.")


def read(batch: StoredBatch, indices: Indices, with_folders: Container[int]) -> tuple[dict[int, Outcome], int]:
    """Of those of `indices`, all in one page, that are settled: the outcomes by index, and the bytes that they took."""
    found, weight = _read(batch, indices)
    for index in found if with_folders else ():
        if index in with_folders:
            try:
                found[index].dir = StoredPoint(batch, index).folder()
            except SweeperyError:
                if states(batch, np.array([index]))[0] >= DONE:
                    raise
    # A Redis that restarted between the reads may have forgotten some, and so their logs or files. They run again.
    for index in indices[states(batch, indices) < DONE].tolist():
        found.pop(index, None)
    return found, weight


def _read(batch: StoredBatch, indices: Indices) -> tuple[dict[int, Outcome], int]:
    try:
        part = Outcomes.read(batch, indices, "objects")
    except (ServerError, BatchGoneError):
        raise
    except Exception as error:  # a value that cannot be loaded here must not take its neighbours along
        if len(indices) > 1:
            (first, weight), (second, more) = (_read(batch, half) for half in np.array_split(indices, 2))
            return first | second, weight + more
        part = Outcomes.read(batch, indices, "none")
        found = _outcomes(part)
        for outcome in found.values():
            outcome.state, outcome.exception = "failed", error
            outcome.error = f"{type(error).__name__}: {error} (while loading the result)"
    else:
        found = _outcomes(part)
    _add_failures_and_logs(batch, part, found)
    return found, part.weight + sum(len(each.log) for each in found.values())


def _outcomes(part: Outcomes) -> dict[int, Outcome]:
    hosts = part.host.labels().values
    columns = (each.tolist() for each in (part.index, part.state, part.attempts, part.seconds, part.host.codes))
    return {
        index: Outcome(index, _NO_PARAMS, STATES[state], value, attempts, seconds, hosts[host])
        for value, index, state, attempts, seconds, host in zip(part.values, *columns, strict=True)
        if state >= DONE
    }


def _add_failures_and_logs(batch: StoredBatch, part: Outcomes, found: Mapping[int, Outcome]) -> None:
    ledger, number = batch.ledger, int(part.index[0]) // PAGE
    base = number * PAGE
    has_logs = ledger.points.contents(batch.id, number).has_logs()
    if not (has_logs or part.errors):
        return
    page = ledger.points.page(batch.id, number, last=int(part.index.max()) - base)
    for log in logs_of_page(page, [index - base for index in found], {}) if has_logs else ():
        found[log.index].log = log.text
    failed = (part.index[part.state == FAILED] - base).tolist()
    tries = page.tries(failed)
    attempts = page.attempts((offset, tries.get(offset, {}).get("n", 0)) for offset in failed)
    for row, offset, attempt in zip(np.flatnonzero(part.state == FAILED).tolist(), failed, attempts, strict=True):
        outcome = found[base + offset]
        outcome.error = part.errors[row]
        where = f"It was raised in a point of {batch.header.name}."
        outcome.exception = raised(attempt, batch, where) if attempt else PointError(outcome.error)

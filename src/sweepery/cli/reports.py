"""What `sweepery status` says: about every batch, and about one."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sweepery.cli import studies
from sweepery.cli.finishing import current_collators, how_to_get_workers, verdict
from sweepery.cli.shared import aligned, hint, missing_home, name_of, short_path, show
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.outcomes import State
from sweepery.tasks.base.units import format_bytes, format_seconds, plural
from sweepery.tasks.batches import collators, edits, observed, room
from sweepery.tasks.batches.doubts import Doubts
from sweepery.tasks.batches.status import NO_WORKER, Status
from sweepery.tasks.client import progress
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.code import provenance
from sweepery.tasks.ledger.fleet import Worker
from sweepery.tasks.ledger.header import BatchGoneError
from sweepery.tasks.recipes.size_rules import RESOURCES

if TYPE_CHECKING:
    from sweepery.cli.best import BestSoFar

_COLUMNS: tuple[State, ...] = ("done", "failed", "cancelled", "running", "pending")
_LISTED_WORKERS = 8
_CHECKED_BATCHES = 20  # in the overview, the latest; it takes a look at each of their inputs
_SIZES, _TIMES = ("memory", "max_memory"), ("time_limit", "soft_time_limit")


class Overview:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._statuses: list[Status] = []
        self._workers: list[Worker] = []
        self._doubts: dict[str, Doubts] = {}  # by batch

    def read(self) -> bool:
        """Read the batches and workers again. Returns False, since a whole ledger is never known to be settled."""
        ledger = self._client.ledger
        headers = self._client.headers()
        workers = ledger.workers() if self._client.has_ledger() else []
        self._statuses = [Status.read(ledger, header, workers) for header in headers]
        self._workers = [each for each in workers if not each.overdue]
        return False

    def as_json(self) -> list[dict[str, object]]:
        headers = {status.header.id: status.header for status in self._statuses}
        return [each.as_json() | studies.links_as_json(self._client, each.header, headers) for each in self._statuses]

    def lines(self) -> list[str]:
        rows, notes = [["batch", "total", *_COLUMNS, "rate", "left"]], []
        statuses = {status.header.id: status for status in self._statuses}
        for header, branch in studies.tree(self._client, [status.header for status in self._statuses]):
            status = statuses[header.id]
            name, going = self._client.full_name(status.header), not status.header.settled
            rate = progress.format_rate(status.rate) if status.rate and going else ""
            counts = (
                f"{count:,}" for count in (sum(status.counts.values()), *(status.counts[state] for state in _COLUMNS))
            )
            rows.append([branch, *counts, rate, format_seconds(status.eta) if status.eta else ""])
            own = [note for note in status.notes if self._workers or not note.startswith(NO_WORKER)]
            notes += [f"{name}: {note}" for note in own + _pilots_misfit(self._client, status)]
        notes += self._warnings()
        if why := missing_home(self._client):
            lines = [f"There is no batch: {why}"]
        elif not self._statuses:
            lines = [f"There is no batch in {self._client.ledger.endpoint.describe()}. `sweepery run` makes one."]
        else:
            lines = [*aligned(rows, right=range(1, len(rows[0]))), "", *notes]
        if self._workers:
            return lines + _workers(self._workers)
        return [*lines, NO_WORKER] if self._statuses else lines

    def _warnings(self) -> list[str]:
        headers = sorted((each.header for each in self._statuses), key=lambda each: each.settled or math.inf)
        found = (
            [f"warning: {line}" for line in room.Room.read(self._client.ledger).warnings(headers)] if headers else []
        )
        for header in headers[-_CHECKED_BATCHES:]:
            name = self._client.full_name(header)
            with contextlib.suppress(BatchGoneError):  # as a stream's is at any moment
                doubts = self._doubts.setdefault(header.id, self._client.open(header).doubts)
                found += [f"{name}: warning: {line}" for line in doubts.lines(name)]
        return found


class BatchReport:
    def __init__(self, batch: OpenBatch) -> None:
        self._batch, self._stored = batch, batch.stored
        self._status: Status
        self._best: BestSoFar | None = None  # if the batch has an objective

    def read(self) -> bool:
        """Read the batch again. Returns whether it is settled."""
        self._status = Status.read(self._stored.ledger, self._stored.refresh())
        if not self._stored.spec().options.objectives:
            self._best = None
        elif not self._best:
            from sweepery.cli import best

            self._best = best.BestSoFar(self._batch)
        return bool(self._status.header.settled)

    def as_json(self) -> dict[str, object]:
        table = self._batch.table_path
        return self._status.as_json() | {
            **({"best": self._best.as_json()} if self._best else {}),
            **studies.as_json(self._batch),
            "options": self._options(),
            "table": table and str(table),
            "code": self._status.header.code,
            "provenance": self._stored.code().provenance,
            "changed_files": self._changed_files,
            "changed_inputs": [
                {"name": each.name, "kind": each.kind, "points": each.points}
                for each in observed.changed_inputs(self._stored)
            ],
            "warnings": self._warnings(),
        }

    def lines(self) -> list[str]:
        status, name = self._status, name_of(self._batch)
        going = "" if status.header.settled else progress.pace(status)
        lines = [f"{name}: {', '.join(filter(None, [progress.summary(status.counts), going]))}"]
        facts: dict[str, Sequence[str | None]] = {
            "warning": self._warnings(),
            "note": self._notes(),
            **studies.facts(self._batch),
            "best": self._best.lines() if self._best else [],
            "workers": _workers(status.workers) if status.workers else [],
            "used": [progress.usage(status)],
            "results": [room.describe(status.header)],
            "task": [f"{self._stored.spec().task} from {short_path(self._stored.spec_here().origin)}"],
            "params": [", ".join(self._stored.layout().names)],
            "options": [", ".join(f"{name}={_with_unit(name, value)}" for name, value in self._options().items())],
            "created": [_moment(status.header.created)],
            "expires": [_moment(status.header.expires)] if status.header.expires else [],
            **self._places(),
            "collate": self._collators(),
            "code": self._code(),
        }
        for label, texts in facts.items():
            lines += [f"  {'' if at else label:8} {text}" for at, text in enumerate(filter(None, texts))]
        return lines

    def print_diff(self) -> None:
        if difference := edits.difference(self._stored):
            show(difference.removesuffix("\n"))
        else:
            say(f"No source file of {name_of(self._batch)} has changed since it was submitted.")

    def _warnings(self) -> list[str]:
        crowding = room.Room.read(self._stored.ledger).warnings([self._status.header])
        return [*crowding, *self._batch.doubts.lines(self._batch.full_name)]

    def _notes(self) -> list[str]:
        batch, status = self._batch, self._status
        notes = list(status.notes)
        if any(note.startswith(NO_WORKER) for note in notes):
            supply = batch.client.supply
            if misfit := _pilots_misfit(batch.client, status):
                notes += misfit
            elif supply and supply.pilots_expected(self._stored.ledger):
                notes.append("Pilots are on their way; `hpc-spawn status` says why they have not started.")
            else:
                notes.append(how_to_get_workers(batch))
        if failed := status.counts["failed"]:
            notes.append(f"{hint('errors', batch)} shows why {plural(failed, 'point')} failed.")
        return notes

    def _options(self) -> dict[str, object]:
        """The options that differ from the defaults. Some may have been set since the submission."""
        spec, priority = self._stored.spec(), self._status.header.priority
        options = {name: value for name, value in spec.settings.items() if name not in ("expire_after", "max_running")}
        if self._status.header.max_running:
            options["max_running"] = self._status.header.max_running
        if self._status.header.varied:
            options = {name: value for name, value in options.items() if name not in RESOURCES} | {"size": "per point"}
        return options | ({"priority": priority} if priority != spec.options.priority else {})

    def _places(self) -> dict[str, list[str]]:
        links, table = self._stored.links, self._batch.table_path
        if table and (links / "table.parquet").exists():
            table = links / "table.parquet"
        has_files = links.is_dir() and any(each.name.isdigit() for each in links.iterdir())
        return {
            "table": [short_path(table)] if table else [],
            "files": [f"{short_path(links)}/INDEX/"] if has_files else [],
        }

    def _collators(self) -> list[str]:
        return [
            f"{label} {verdict(outcome[0]) if (outcome := collators.outcome(self._stored, name)) else 'is yet to run'}"
            for name, label in current_collators(self._batch).items()
        ]

    def _code(self) -> list[str]:
        code = self._status.header.code
        lines = [code, *provenance.describe(self._stored.code().provenance)]
        lines += [
            f"{plural(count, 'done point')} came from the earlier code {other}"
            for other, count in self._stored.done_by_code().items()
            if other != code
        ]
        if changed := self._changed_files:
            lines.append(f"changed since: {', '.join(changed)} ({hint('status', self._batch, '--diff')} shows how)")
        return lines

    @property
    def _changed_files(self) -> list[str]:
        return edits.edited_files(self._stored)


def _pilots_misfit(client: Client, status: Status) -> list[str]:
    idle = any(note.startswith(NO_WORKER) for note in status.notes)
    why = client.supply.misfit(client.ledger, status.header) if idle and client.supply else None
    return [why] if why else []


def _workers(workers: list[Worker]) -> list[str]:
    slots, busy = sum(each.slots for each in workers), sum(each.busy for each in workers)
    rows = [
        [each.name, f"{each.busy}/{each.slots} busy", plural(each.points, "point"), _walltime(each)]
        for each in sorted(workers, key=lambda each: each.name.split("@")[::-1])[:_LISTED_WORKERS]
    ]
    more = [f"and {len(workers) - len(rows):,} more"] if len(workers) > len(rows) else []
    head = f"{plural(len(workers), 'worker')}, {busy:,} of {plural(slots, 'slot')} busy"
    return [head, *(f"  {line}" for line in [*aligned(rows, right=range(1, 3)), *more])]


def _walltime(worker: Worker) -> str:
    return f"{format_seconds(max(0, worker.deadline - time.time()))} of walltime left" if worker.deadline else ""


def _with_unit(name: str, value: Any) -> str:
    if name in _SIZES or name in _TIMES:
        return format_bytes(value) if name in _SIZES else format_seconds(value)
    return ",".join(value) if isinstance(value, list) else str(value)


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))

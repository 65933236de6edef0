"""Deciding what becomes of points that have ended, and putting that into one commit."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from sweepery.tasks.ledger.blocks import Attempt, Block, BlockNote, split_values
from sweepery.tasks.ledger.commits import Outcomes
from sweepery.tasks.ledger.conditions import Conditions
from sweepery.tasks.ledger.tries import Tries
from sweepery.tasks.programs.mpi.placement import Placement, nodes_of
from sweepery.tasks.recipes.options import Options
from sweepery.workers.base.notes import Failure, Note

CRASH_LIMIT = 3
KILL_LIMIT = 6  # being killed from outside says less about the point
STOP_LIMIT = 20  # with no checkpoint, each stop is a new start


@dataclass
class Ended:
    """Consecutive points of a lease, as they came out of the runner."""

    runs: list[int]
    seconds: memoryview  # float32
    values: bytes
    notes: dict[int, Note]  # by position
    logs: dict[int, bytes]  # by position
    memory: int

    @property
    def offsets(self) -> list[int]:
        return [
            offset
            for start, count in zip(self.runs[::2], self.runs[1::2], strict=True)
            for offset in range(start, start + count)
        ]


@dataclass(frozen=True)
class Stamp:
    """The worker and the terms under which the points ran."""

    worker: str
    host: str
    code: str
    generation: int
    memory_limit: int  # 0 if there is none
    conditions: Conditions  # under which they were claimed
    cut_by_walltime: bool
    placement: Placement | None = None


@dataclass
class Verdicts:
    """What the ledger is told of the points, and what the worker does with their files afterwards."""

    outcomes: Outcomes = field(default_factory=Outcomes)
    accepted: dict[int, str] = field(default_factory=dict)  # by offset, the folders of points that are done
    links: dict[int, str | None] = field(default_factory=dict)  # by offset, the folder that its link is to show, if any
    spent_checkpoints: list[int] = field(default_factory=list)  # offsets


@dataclass(frozen=True)
class Ruling:
    """What verification makes of a result: one of `canonical`, `failure` and `conditions` for another replica."""

    canonical: Attempt | None = None
    log: bytes | None = None  # of the canonical attempt, if that is an earlier one
    unchecked: bool = False
    failure: Attempt | None = None
    conditions: Conditions = field(default_factory=Conditions)


Weigh = Callable[[int, Tries, Attempt, list[int], list[int]], Ruling]


def judge(ended: Ended, tries: dict[int, Tries], options: Options, stamp: Stamp, weigh: Weigh | None) -> Verdicts:
    """Decide whether each point is done, has failed or runs again. `tries` has their counts so far, by offset."""
    verdicts, size = Verdicts(), len(ended.seconds)
    outcomes = verdicts.outcomes
    one_by_one = bool(ended.notes or tries or weigh or stamp.placement)
    offsets = ended.offsets if one_by_one or ended.logs else []
    values = split_values(ended.values, size) if weigh else [ended.values]
    block_notes: dict[int, BlockNote] = {}
    logs = {} if options.diary == "never" else dict(ended.logs)
    if not one_by_one:
        outcomes.done(size)
    for position, offset in enumerate(offsets if one_by_one else ()):
        note, counts = ended.notes.get(position, Note()), tries.get(offset, Tries()).copy()
        counts["n"] = counts.get("n", 0) + 1
        if "folder" in note or counts["n"] > 1:
            verdicts.links[offset] = note.get("folder")
        if failure := note.get("failure"):
            attempt = _attempt(failure, note, ended.seconds[position], ended.memory, stamp)
            if attempt.ending == "lost" and not note.get("checkpoint"):
                counts["stops"] = counts.get("stops", 0) + 1
                if counts["stops"] >= STOP_LIMIT:
                    attempt = replace(attempt, error=f"Lost: it was stopped {STOP_LIMIT} times with no checkpoint")
            _after_failure(outcomes, offset, counts, attempt, failure, note, options, stamp)
            outcomes.record(offset, counts, attempt, logs.pop(position, b""))
            continue
        counts.pop("stops", None)  # each replica has its own allowance
        if "checkpoint" in note:
            verdicts.spent_checkpoints.append(offset)
        kept = BlockNote()
        if placement := stamp.placement:
            kept["ranks"], kept["nodes"] = len(placement["ranks"]), nodes_of(placement)
        if "folder" in note:
            kept["folder"] = note["folder"]
        if "pruned" in note:
            kept["pruned"] = note["pruned"]
        if "blob_bytes" in note:
            kept["blob_bytes"] = note["blob_bytes"]
        if weigh:
            attempt = _attempt({"ending": "done"}, note, ended.seconds[position], ended.memory, stamp)
            attempt = replace(attempt, value=values[position], outputs=note.get("outputs"))
            ruling = weigh(offset, counts, attempt, note["agrees"], note["unseen"])
            outcomes.votes += 1
            if ruling.canonical is not attempt:
                outcomes.record(offset, counts, ruling.failure or attempt, logs.pop(position, b""))
                values[position], note = b"\xc0", {}
            if not (canonical := ruling.canonical):
                if ruling.failure:
                    outcomes.fail()
                else:
                    outcomes.defer(offset, _lasting(stamp) | ruling.conditions)
                continue
            if canonical is not attempt:
                values[position], logs[position] = canonical.value or b"", ruling.log or b""
                kept = {"worker": canonical.worker, "host": canonical.host, "folder": canonical.folder}
                if canonical.ranks and canonical.nodes:
                    kept["ranks"], kept["nodes"] = canonical.ranks, canonical.nodes
            if ruling.unchecked:
                kept["unchecked"] = True
        outcomes.done()
        outcomes.blobs += note.get("blobs", ())
        if folder := kept.get("folder"):
            verdicts.accepted[offset] = verdicts.links[offset] = folder
        if counts["n"] > 1:
            kept["attempts"] = counts["n"]
        if kept:
            block_notes[position] = kept
    if outcomes.done_count:
        outcomes.block = Block(
            *(ended.runs, stamp.worker, stamp.host, stamp.code, stamp.generation, time.time(), ended.memory),
            *(ended.seconds.tobytes(), b"".join(values), block_notes),
        )
        outcomes.logs = {offsets[at]: log for at, log in logs.items() if log}
    return verdicts


def _lasting(stamp: Stamp) -> Conditions:
    """What a point was found to need, which holds for its other replicas too."""
    lasting = Conditions()
    for name in ("memory", "need"):
        if name in stamp.conditions:
            lasting[name] = stamp.conditions[name]
    return lasting


def _attempt(failure: Failure, note: Note, seconds: float, memory: int, stamp: Stamp) -> Attempt:
    return Attempt(
        ending=failure["ending"],
        worker=stamp.worker,
        host=stamp.host,
        code=stamp.code,
        ended=time.time(),
        seconds=seconds,
        memory=memory,
        error=failure.get("error", "Lost: its worker was stopped" if failure["ending"] == "lost" else None),
        traceback=failure.get("traceback"),
        exception=failure.get("exception"),
        folder=note.get("folder"),
        ranks=len(stamp.placement["ranks"]) if stamp.placement else None,
        nodes=nodes_of(stamp.placement) if stamp.placement else None,
    )


def _after_failure(
    outcomes: Outcomes,
    offset: int,
    counts: Tries,
    attempt: Attempt,
    failure: Failure,
    note: Note,
    options: Options,
    stamp: Stamp,
) -> None:
    """Fail the point or have it run again, and count the attempt against the allowance that it falls under."""

    def allows(counter: Literal["kills", "crashes", "errors"], most: float) -> bool:
        if allowed := bool(counts.get(counter, 0) < most):
            counts[counter] = counts.get(counter, 0) + 1
        return allowed

    conditions = stamp.conditions.copy()
    conditions.pop("probe", None)
    conditions.pop("witness", None)
    if counts.get("stops", 0) >= STOP_LIMIT:
        outcomes.fail()
    elif attempt.ending == "lost":
        if stamp.cut_by_walltime and not note.get("checkpoint"):  # starting over with no more time would be in vain
            conditions["need"] = 1.1 * attempt.seconds
        outcomes.defer(offset, conditions)
    elif attempt.ending == "memory" and stamp.memory_limit < (options.max_memory or 0):
        outcomes.defer(offset, conditions | {"memory": min(2 * stamp.memory_limit, options.max_memory or 0)})
    elif "retry_in" in failure:  # Celery has applied max_retries already
        counts["retries"] = counts.get("retries", 0) + 1
        outcomes.defer(offset, conditions, failure["retry_in"])
    elif (
        attempt.ending == "crash"
        and (allows("kills", KILL_LIMIT - 1) if failure.get("killed") else allows("crashes", CRASH_LIMIT - 1))
    ) or allows("errors", options.retries):
        outcomes.defer(offset, conditions)
    else:
        outcomes.fail()

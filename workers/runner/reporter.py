"""Taking the running point's reports, and ending the point if its pruner says so."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from sweepery.tasks.base.extras import require_search
from sweepery.tasks.base.reporting import Number, Pruned
from sweepery.tasks.base.scalars import scalar_of
from sweepery.tasks.recipes.spec import Spec
from sweepery.workers.base.journal import ENDED, RESUMABLE, Journal
from sweepery.workers.base.reports import Kind, TrialQuery
from sweepery.workers.runner.signals import Signals

if TYPE_CHECKING:
    from sweepery.tasks.search.pruning import Judge

Call = Callable[..., Any]
Ask = Callable[..., list[Any]]  # sends a request to the foreman, and returns its answer

# A point with a checkpoint waits until a report is in the ledger, so that its curve has no gap after its node has
# died. It does so this often on average, and may save up for a while.
_WAITS_A_SECOND, _SAVED_SECONDS = 5, 20
_FRESH_SECONDS = 0.02  # how old a pruner's knowledge of other points may be
_MOST_NEWS = 200  # trials in one answer, after the first
_SAMPLE_SECONDS = 10  # between two fresh samples, in a batch so busy that answers are full


class Reporter:
    """The runner's `Listener`."""

    def __init__(self, journal: Journal, signals: Signals, ask: Ask) -> None:
        self._journal, self._signals, self._ask = journal, signals, ask
        self._warned: set[str] = set()  # in this stack
        self._lock = threading.RLock()
        self._is_program = False
        self._may_have_reported = False  # in an earlier attempt, whose run is only parsed again
        self._next_wait = 0.0
        self._rivals: _Rivals | None = None
        self._pruning: _Pruning | None = None  # of the running point

    def wrap(self, call: Call, spec: Spec, batch: str, pruner: Any, index: Callable[[], int]) -> Call:
        """The call for a stack's points. Without the option `prune`, it is `call` itself."""
        self._is_program = spec.kind == "command"
        self._may_have_reported = bool(spec.program)
        self._warned.clear()
        if not spec.options.prune:
            return call
        if not self._rivals or self._rivals.key != (batch, spec.code):
            self._rivals = _Rivals(batch, spec, pruner or spec.options.prune, self._hand_over)
        rivals = self._rivals

        def pruned(**params: Any) -> Any:
            pruning = self._pruning = _Pruning(rivals, index(), _cohort(spec, params), self._write)
            try:
                value = call(**params)
            except BaseException:
                if self._signals.forked:
                    raise
                if pruning.ended_at is None:
                    self._end(pruning, None, has_failed=True)
                    raise
                value = None
            if not self._signals.forked:
                self._end(pruning, value, has_failed=False)
            return value if pruning.ended_at is None else pruning.latest

        return pruned

    def add(self, step: Number, numbers: dict[str, Number], *, may_prune: bool = True) -> None:
        if self._signals.forked:  # the point's own children would write over each other
            return
        with self._lock:
            pruning = self._pruning
            if pruning and pruning.ended_at is not None:
                raise Pruned
            self._write("numbers", (step, numbers))
            if pruning:
                pruning.add(step, numbers, may_prune=may_prune)
            if (self._is_program or self._journal.head[RESUMABLE]) and (now := time.monotonic()) >= self._next_wait:
                self._next_wait = max(self._next_wait, now - _SAVED_SECONDS) + 1 / _WAITS_A_SECOND
                self._hand_over(None)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._journal.add_observation(self._journal.head[ENDED], {"findings": [text]})

    def _end(self, pruning: "_Pruning", value: Any, *, has_failed: bool) -> None:
        with self._lock:
            self._pruning = None
            if pruning.has_begun:
                pruning.end(value, has_failed=has_failed)
            elif not has_failed and pruning.latest:
                self.warn(
                    f"No report had {pruning.column!r}, so nothing could be pruned. Report it under that name: "
                    f"the points reported {', '.join(pruning.latest):.300}."
                )
            elif not (has_failed or self._may_have_reported or self._journal.head[RESUMABLE]):
                self.warn(
                    "Points ended without a report, so they could not be pruned. Call sweepery.report(step, "
                    f"{pruning.column}=...) as they go, or append to $SWEEPERY_REPORT in a program."
                )

    def _write(self, kind: Kind, content: Any) -> None:
        journal = self._journal
        if not journal.reports.add(journal.head[ENDED], kind, content):
            self._hand_over(None)
            journal.reports.add(journal.head[ENDED], kind, content)

    def _hand_over(self, query: TrialQuery | None) -> Any:
        """Wait until the foreman has sent all reports so far. Returns the trials that were asked for, if it can."""
        return self._ask("reports", query)[0]


def _cohort(spec: Spec, params: Mapping[str, object]) -> str:
    """Each search of a batch is pruned by itself."""
    if not spec.searched:
        return spec.code
    from sweepery.tasks.code.identity import digest

    return spec.code + digest({name: value for name, value in params.items() if name not in spec.searched}).hex()[:16]


class _Rivals:
    """A runner's knowledge of the other points of a batch."""

    def __init__(self, batch: str, spec: Spec, pruner: Any, hand_over: Callable[[TrialQuery | None], Any]) -> None:
        require_search("prune")
        from sweepery.tasks.search import pruning

        self.key = batch, spec.code
        self.column = spec.options.objectives[0].column
        self.judge: Judge = pruning.Judge(spec.options.objectives[0], pruner)
        self.bucket, self._most = pruning.bucket, pruning.MOST_RIVALS
        self.hand_over = hand_over
        self._since: float | None = None  # by the ledger's clock
        self._fresh_until = 0.0
        self._sampled_at, self._sample_due = 0.0, math.inf

    def refresh(self, own: int | None = None) -> bytes | None:
        """Returns the stored record of the point `own`."""
        if own is None and time.monotonic() < self._fresh_until:
            return None
        records = self._sample(own) if self._since is None else self._follow(own)
        if own is not None and time.monotonic() >= self._sample_due:
            records = self._sample(own) or records
        self._fresh_until = time.monotonic() + _FRESH_SECONDS
        return None if own is None else records.get(own)

    def _sample(self, own: int | None) -> dict[int, bytes | None]:
        """Replace all that it knows."""
        records: dict[int, bytes | None] = {}
        if news := self.hand_over(TrialQuery(None, self._most, own)):
            records, self._since = news
            self._sampled_at, self._sample_due = time.monotonic(), math.inf
            self.judge.forget_rivals()
            self.judge.hear(records)
        return records

    def _follow(self, own: int | None) -> dict[int, bytes | None]:
        """Hear what has changed. A full answer may leave out rivals that have started over, so a sample falls due."""
        records: dict[int, bytes | None] = {}
        if news := self.hand_over(TrialQuery(self._since, _MOST_NEWS, own)):
            records, self._since = news
            self.judge.hear(records)
        if len(records) >= _MOST_NEWS:
            shows_some = any(data is None and index != own for index, data in records.items())
            self._sample_due = min(self._sample_due, 0 if shows_some else self._sampled_at + _SAMPLE_SECONDS)
        return records


class _Pruning:
    """One attempt at a point that may be pruned. It is compared with the points of its `cohort`."""

    def __init__(self, rivals: _Rivals, index: int, cohort: str, write: Callable[[Kind, Any], None]) -> None:
        self._rivals, self._judge, self._write = rivals, rivals.judge, write
        self._index, self._cohort = index, cohort
        self._buckets: set[tuple[int, int]] = set()
        self._step: Number | None = None
        self._value = 0.0
        self.column = rivals.column
        self.latest: dict[str, Number] = {}  # all that was reported for the latest step
        self.ended_at: Number | None = None

    @property
    def has_begun(self) -> bool:
        return bool(self._buckets)

    def add(self, step: Number, numbers: dict[str, Number], *, may_prune: bool) -> None:
        self.latest, self._step = self.latest | numbers if step == self._step else numbers, step
        if self.column not in numbers:
            return
        self._value = numbers[self.column]
        if (bucket := self._rivals.bucket(step)) in self._buckets:
            return
        if self.has_begun:
            self._rivals.refresh()
        else:
            self._judge.begin(self._index, self._cohort, step, self._rivals.refresh(self._index))
        self._buckets.add(bucket)
        notes = self._judge.note_count
        if self._judge.gives_up(step, self._value) and may_prune:
            self.ended_at = step
            raise Pruned
        self._write("trial", self._judge.record())
        if self._judge.note_count > notes:  # points that reach a rung together must see each other there
            self._rivals.hand_over(None)

    def end(self, result: Any, *, has_failed: bool) -> None:
        returned = scalar_of(result.get(self.column) if isinstance(result, dict) else result)
        value = None if has_failed else float(returned.number if returned else self._value)
        self._write("trial", self._judge.end(is_pruned=self.ended_at is not None, value=value))
        if self.ended_at is not None:
            self._write("pruned", self.ended_at)

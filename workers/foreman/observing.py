"""Gathering a runner's observations for a commit."""

from collections.abc import Callable

from sweepery.tasks.ledger.observations import Observed
from sweepery.workers.base.journal import Journal


def gather(journal: Journal, first: int, end: int, runs: Callable[[int, int], list[int]]) -> Observed:
    """What concerns the positions from `first` to before `end`. `runs` gives the offsets of such a span."""
    observed = Observed()
    for position, observation in journal.observations(end) if end > first else ():
        onward = runs(max(position, first), end) if observation.keys() & {"findings", "lasting"} else []
        for finding in observation.get("findings", ()):
            observed.add(observed.findings, finding, onward)
        if "lasting" in observation:
            observed.add(observed.inputs, observation["lasting"], onward)
        if position >= first:
            observed.written += observation.get("written", ())
            if "alone" in observation:
                observed.add(observed.inputs, observation["alone"], runs(position, position + 1))
    return observed

"""Setting owners' shares of the pool's slot time. The ledger's `claim` enforces them."""

from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.recipes.options import check_name

# Usage is slot time divided by weight. Beyond these, one owner's would drown the others' in rounding.
LEAST_WEIGHT, MOST_WEIGHT = 0.01, 10_000


def set_share(ledger: Ledger, owner: str, weight: float, cap: int | None = None) -> None:
    """Change an owner's weight or cap, from the next claim on."""
    check_name(owner, "An owner's name")
    if not LEAST_WEIGHT <= weight <= MOST_WEIGHT:
        raise InputError(f"A weight is from {LEAST_WEIGHT} to {MOST_WEIGHT:,}, not {weight:g}. Only ratios matter.")
    if cap is not None and not 1 <= cap <= 10**9:
        raise InputError(f"A cap is from 1 to {10**9:,} points, not {cap}. To stop an owner's batch, cancel it.")
    ledger.durably(lambda: ledger.pool.set_share(owner, weight, cap))

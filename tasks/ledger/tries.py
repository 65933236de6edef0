"""What the ledger counts of a point that has had an attempt outside a block."""

from typing import TypedDict

# A result under verification: its attempt's number, its worker, its host, and the earlier attempts that it agrees with.
Vote = tuple[int, str, str, list[int]]


class Tries(TypedDict, total=False):
    """A count that is absent is 0. `retry` clears all but `n`, which gives the point its allowances again."""

    n: int  # attempts in all
    since: int  # attempts before the latest `retry`
    errors: int  # reruns under the option `retries`
    retries: int  # reruns that a Celery task asked for
    crashes: int  # reruns after its process died
    kills: int  # reruns after its process was killed from outside
    stops: int  # times that its worker stopped it, and it had no checkpoint
    lost: int  # times that its worker went away
    votes: list[Vote]

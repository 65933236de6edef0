"""The exceptions that users meet. Each message names what failed, shows the evidence and says what to do next."""

import difflib
from collections.abc import Iterable


class SweeperyError(Exception):
    """Something that Sweepery can explain. The command line prints the message alone and exits with 2."""


class InputError(SweeperyError, ValueError):
    """The request cannot be honoured as it stands. Nothing was submitted or changed."""


class CodeChangedError(InputError):
    """Finished points came from other code than is being submitted."""


class ServerError(SweeperyError):
    """Redis cannot be started, reached or trusted with the data."""


class SchedulerError(SweeperyError):
    """A scheduler refused a request or did not answer."""


class PointError(SweeperyError):
    """A point has no value, and no exception of its own can be raised in its place."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt name, or nothing if no name is near."""
    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""

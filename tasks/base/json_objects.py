"""Reading JSON objects strictly. Python's parser lets the last of two equal keys win in silence."""

from collections import Counter
from typing import TypeVar

from sweepery.tasks.errors import InputError

T = TypeVar("T")


def without_repeats(pairs: list[tuple[str, T]]) -> dict[str, T]:
    """For `object_pairs_hook`."""
    made = dict(pairs)
    if len(made) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {key!r:.70} appears twice in one object. Remove one.")
    return made

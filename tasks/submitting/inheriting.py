"""The parameters that a stage inherits, also from points to come. Its snapshot must hold their classes."""

import contextlib
from collections.abc import Sequence
from typing import Any

from sweepery.tasks.batches import searches
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.spaces import REPEAT
from sweepery.tasks.submitting.joining import Drawn

_MOST_EXAMPLES = 16  # of each parameter in a table; they may be large


def objects_of(upstream: StoredBatch, names: Sequence[str], most: int | None = None) -> dict[str, list[Any]]:
    """These parameters' values that are no scalars: examples of those to come, and those that its points have."""
    layout, found = upstream.layout(), {}
    examples = [
        upstream.value(name, {})
        for name in {searches.examples_name(each.package) for each in searches.read(upstream) if each.lacking}
    ]
    for name in names:
        packed = [data for each in examples for data in each.get(name, ())]
        packed += [data for forms in layout.objects(name).values() for data in forms]
        if packed:
            found[name] = [upstream.decode(data) for data in list(dict.fromkeys(packed))[:most]]
    return found


def parameters_of(upstream: StoredBatch) -> list[str]:
    """Also of a batch whose points are all to come."""
    names = [*upstream.layout().names]
    if to_come := [each for each in searches.read(upstream) if each.lacking]:
        names += filter(None, to_come[0].terms[searches.PARAMETERS].split(", "))
        names += [REPEAT] if upstream.spec().options.repeat else []
    return list(dict.fromkeys(names))


def objects_in_tables(drawn: Sequence[Drawn]) -> list[Any]:
    """Some of the parameters in the rows that a function gets. Its snapshot must hold their classes."""
    found: list[Any] = []
    for each in drawn:
        for name in parameters_of(each.upstream) if each.reference.kind == "table" else ():
            with contextlib.suppress(ImportError, AttributeError):  # a worker may have what this process lacks
                found += objects_of(each.upstream, [name], _MOST_EXAMPLES).values()
    return found

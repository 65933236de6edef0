"""Collators: the user's functions that are called on a batch's table when it settles."""

import hashlib
from collections.abc import Callable
from typing import Any

from sweepery.tasks.base.places import Place
from sweepery.tasks.batches.stored import StoredBatch, own_home
from sweepery.tasks.batches.view import BatchView
from sweepery.tasks.errors import InputError
from sweepery.tasks.ledger.blocks import Attempt
from sweepery.tasks.ledger.collators import Collator


def check_function(function: Any) -> None:
    import inspect

    if not callable(function):
        raise InputError(f"collate takes a function of the table, not {function!r}.")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise InputError(f"A collate function takes one argument, the table, and this one cannot: {error}.") from None
    except ValueError:
        pass


def register(batch: BatchView, function: Callable[..., Any]) -> str:
    """Returns the id that `AsyncResult` answers for."""
    from sweepery.tasks.batches.stored_point import ID_PREFIX
    from sweepery.tasks.code import package
    from sweepery.tasks.code.fingerprint import callable_digest, origin

    check_function(function)
    stored, ledger = batch.stored, batch.ledger
    view = batch.chosen.encode() if batch.chosen else None
    name = "c" + hashlib.sha256(callable_digest(function, stored.header.format) + (view or b"")).hexdigest()[:12]

    place = Place.here(own_home(ledger), origin(function))

    def store() -> None:
        collator = Collator(
            label=getattr(function, "__name__", type(function).__name__),
            manifest=package.pack({"function": function}, stored.store),
            folder=place.folder,
            home=place.home,
            origin=place.origin,
            view=view,
            layout=stored.refresh().layout,
            registered=ledger.now(),
        )
        ledger.collators.add(stored.id, name, collator)

    ledger.durably(store)
    return f"{ID_PREFIX}{stored.id}-{name}"


def due(batch: StoredBatch) -> dict[str, Collator]:
    """Those that have yet to see the table as it is, oldest first."""
    found = batch.ledger.collators.of(batch.id)
    return {name: collator for name, collator in found.items() if outcome(batch, name) is None}


def outcome(batch: StoredBatch, name: str) -> tuple[Attempt, bytes] | None:
    """What came of a collator, and its output. None while it is due."""
    collator, result = batch.ledger.collators.find(batch.id, name), batch.ledger.collators.collated(batch.id, name)
    if not collator or not result:
        return None
    if result.revision != batch.header.revision and collator.layout == batch.header.layout:
        return None
    return result.attempt, result.log

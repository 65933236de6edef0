"""Deciding which finished points stand when a submission brings other code."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from sweepery.tasks.base.units import plural
from sweepery.tasks.batches.runs import with_program
from sweepery.tasks.batches.stored import StoredBatch
from sweepery.tasks.batches.view import in_parts
from sweepery.tasks.code.fingerprint import changes as code_changes
from sweepery.tasks.errors import CodeChangedError
from sweepery.tasks.layout import Layout, View
from sweepery.tasks.submitting.request import Request

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices


def codes_to_keep(request: Request, view: View, before: Layout, *, gained_fields: bool) -> list[str]:
    """The other versions of the code whose results stand. Points of the view that any further one did run again.

    Raises CodeChangedError if that is for the user to say.
    """
    if not (old := request.old):
        return []
    others = {code: count for code, count in old.done_by_code().items() if code != request.code}
    changed, choice = old.header.code != request.code, request.options.if_changed
    # Naming what the old points had is a way of saying that their results stand.
    backfilled = gained_fields or before.names != old.layout().names
    same_seeds = old.code().parts.get("seed") == request.fingerprint.parts.get("seed")
    # Another parser costs no run of the program, so nobody need be asked.
    to_parse = with_program(old, {*others, old.header.code} - {request.code}, request.recipe.program)
    if choice == "keep" or (choice == "error" and backfilled and same_seeds):
        return [code for code in (*others, old.header.code) if choice == "keep" or code not in to_parse]
    if choice == "rerun":
        return []
    kept: list[str] = [] if changed else old.value("kept", [])
    stale = {code: count for code, count in others.items() if code not in kept and code not in to_parse}
    if stale and (changed or any(len(part) for part in done_with(old, view, stale.keys()))):
        raise _refusal(request, old, stale)
    return kept


def done_with(batch: StoredBatch, view: View, codes: Collection[str]) -> "Iterator[Indices]":
    """The points of the view that were computed by one of these versions of the code."""
    if codes:
        from sweepery.tasks.batches.reading import done_by

        for indices in in_parts(view):
            yield done_by(batch, indices[indices < batch.header.total], set(codes))


def _refusal(request: Request, old: StoredBatch, stale: dict[str, int]) -> CodeChangedError:
    latest = old.header.code if old.header.code in stale else max(stale, key=stale.__getitem__)
    differences = code_changes(old.code(latest).parts, request.fingerprint.parts)
    listing = "".join(f"\n  {line}" for line in differences[:12])
    return CodeChangedError(
        f"The code of {request.name!r} has changed since {plural(sum(stale.values()), 'point')} finished:{listing}\n"
        "Nothing was submitted. Say what becomes of the finished points:\n"
        "  --if-changed keep    they stay, and only the others run the new code\n"
        "  --if-changed rerun   they are computed again\n"
        "In Python that is options(if_changed=...). Another --name keeps the two tables apart."
    )

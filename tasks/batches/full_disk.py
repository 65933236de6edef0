"""Deleting a batch, or some of its points, when the disk is too full to record that."""

from collections.abc import Callable
from typing import TypeVar

from sweepery.tasks.base.home import UnwritableError
from sweepery.tasks.ledger.header import Header
from sweepery.tasks.ledger.ledger import DiskFullError, Ledger
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.server import control, reserve

T = TypeVar("T")

_RECOVERY_SECONDS = 5  # a Redis that could not write tries again each second, and some file systems free space late


def making_room(ledger: Ledger, delete: Callable[[], T], whole: Header | None = None) -> T:
    """Call `delete`. If the disk is full, give up the home's reserve for it.

    If that is not enough and a `whole` batch is to go, its files go first.
    """
    home = ledger.endpoint.home
    try:
        return delete()
    except (UnwritableError, DiskFullError):
        if not ledger.endpoint.embedded or home.is_read_only:
            raise
    reserve.give_up(home)
    try:
        return _patiently(delete)
    except (UnwritableError, DiskFullError):
        # The ledger refuses to delete a batch that feeds a stage, which must then still have its files.
        if not whole or whole.feeds:
            raise
    Store(ledger, whole.id).remove()
    try:
        return _patiently(delete)
    except (UnwritableError, DiskFullError) as error:
        raise UnwritableError(
            f"The files of {whole.name} are deleted, but that left no room to record it, so the batch is still listed. "
            "Free some space, as by deleting a batch with larger files, and then delete it again."
        ) from error


def _patiently(delete: Callable[[], T]) -> T:
    for _ in control.polls(_RECOVERY_SECONDS):
        try:
            return delete()
        except (UnwritableError, DiskFullError):
            continue
    return delete()

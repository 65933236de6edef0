"""Deleting a batch, or some of its points, when the disk is too full to record that."""

from collections.abc import Callable
from functools import partial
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
    ways: list[Callable[[], None]] = [partial(reserve.give_up, home)]
    # The ledger refuses to delete a batch that feeds a stage, which must then still have its files.
    if whole and not whole.feeds:
        ways.append(Store(ledger, whole.id).remove)
    for free in ways:
        free()
        for _ in control.polls(_RECOVERY_SECONDS):
            try:
                return delete()
            except (UnwritableError, DiskFullError):
                continue
    return delete()

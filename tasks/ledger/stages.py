"""The operations that carry a change of some points on to the stages that draw on them."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from sweepery.tasks.ledger.connection import Connection


class Hold(NamedTuple):
    """While one stands, no blocked point is let run. Each change that is made under it renews it."""

    token: str
    seconds: float  # after which it lapses, since its client may have been killed


class HoldNeededError(Exception):
    """Others draw on these points, and no hold has stood since those were withdrawn. Nothing was changed."""


class Stages:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @contextlib.contextmanager
    def holding(self, seconds: float) -> Iterator[Hold]:
        hold = Hold(os.urandom(8).hex(), seconds)
        self._connection.run("hold", token=hold.token, seconds=seconds)
        try:
            yield hold
        finally:
            self._connection.run("review", lift=hold.token)

    def review(self, steps: int | None = None) -> None:
        """Let run the blocked points whose sources are done, and strand those whose sources have failed.

        Workers do this as they claim and commit, so it only keeps the states current while there is none.
        """
        for _ in itertools.islice(itertools.count(), steps):
            if not self._connection.run("review").get("more"):
                return

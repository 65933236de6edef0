"""The public face of one point."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweepery.tasks.base.outcomes import State
from sweepery.tasks.ledger.blocks import Attempt

if TYPE_CHECKING:
    from sweepery.tasks.batches.stored_point import StoredPoint


class Point:
    """Each attribute is read from the ledger when asked for."""

    def __init__(self, stored: "StoredPoint") -> None:
        self._stored = stored
        self.index = stored.index

    def __repr__(self) -> str:
        return f"<Point {self.index} of {self._stored.batch.header.name}: {self._stored.describe()}>"

    @property
    def id(self) -> str:
        """The id for `app.AsyncResult`."""
        return self._stored.id

    @property
    def params(self) -> dict[str, Any]:
        """Its arguments, with the function's defaults."""
        return self._stored.params

    @property
    def seed(self) -> int:
        return self._stored.seed

    @property
    def state(self) -> State:
        return self._stored.state

    @property
    def value(self) -> Any:
        """What it returned. None unless it is done."""
        return self._stored.value

    @property
    def error(self) -> str | None:
        """Why it failed, such as `ValueError: boom`. None unless it has."""
        return self._stored.error

    @property
    def attempts(self) -> int:
        """How often it has been started."""
        return self._stored.attempts

    @property
    def history(self) -> list[Attempt]:
        """Its last 20 ended attempts, each with `ending`, `error`, `traceback`, `seconds`, `memory` and `host`.

        That of an MPI job also has `ranks` and `nodes`.
        """
        return self._stored.history

    @property
    def log(self) -> str:
        """The output of its latest attempt; of a running one, the end so far."""
        return self._stored.log

    @property
    def dir(self) -> Path:
        """The folder of its accepted attempt, or else of its latest."""
        return self._stored.dir

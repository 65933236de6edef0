"""The App that users make."""

from typing import Any

from sweepery.supply import Supply
from sweepery.tasks.app import LedgerApp


class App(LedgerApp):
    """A `celery.Celery` whose tasks can be swept: `App(url=..., home=..., owner=...)`, all optional.

    With no `url` and no `SWEEPERY_URL`, it starts a private Redis for the home when first needed.
    """

    supply = Supply()

    def on_init(self, **_: Any) -> None:
        # By name, so that only a worker imports them.
        self.steps["worker"].add("sweepery.workers.bootsteps:ForemanStep")
        self.steps["consumer"].add("sweepery.workers.bootsteps:ConsumerStep")

"""`/metrics`: Flower's, and the ledger's as they are when asked for."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import prometheus_client
from prometheus_client.core import GaugeMetricFamily, Metric

from sweepery.monitor.flower_internals import Route
from sweepery.monitor.handlers import ApiHandler, Context
from sweepery.tasks.batches.status import Status
from sweepery.tasks.errors import ServerError
from sweepery.tasks.ledger.ledger import Ledger

_OF_BATCHES = {
    "rate": ("sweepery_batch_points_per_second", "Points settled a second, lately."),
    "eta": ("sweepery_batch_eta_seconds", "Estimated time until the batch settles."),
    "compute_seconds": ("sweepery_batch_compute_seconds", "Time that its attempts have taken in all."),
    "slots": ("sweepery_batch_slots", "Live slots that can run its points."),
}


class Metrics(ApiHandler):
    async def get(self) -> None:
        application: Any = self.application
        application.tidy_metrics()
        try:
            families = await self.quickly(lambda: _read(self.client.ledger))
        except ServerError:
            families = []
        up = GaugeMetricFamily("sweepery_up", "Whether the ledger answers.", value=bool(families))
        self.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.finish(prometheus_client.generate_latest() + prometheus_client.generate_latest(_Fixed([up, *families])))


class _Fixed:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def _read(ledger: Ledger) -> list[Metric]:
    workers = ledger.workers()
    points = GaugeMetricFamily("sweepery_batch_points", "Points by state.", labels=["owner", "batch", "state"])
    gauges = {key: GaugeMetricFamily(*words, labels=["owner", "batch"]) for key, words in _OF_BATCHES.items()}
    for header in ledger.headers():
        status = Status.read(ledger, header, workers)
        for state, count in status.counts.items():
            points.add_metric([header.owner, header.name, state], count)
        for key, value in status.as_json().items():
            if key in gauges and isinstance(value, int | float):
                gauges[key].add_metric([header.owner, header.name], value)

    live = [worker for worker in workers if not worker.overdue]
    pilots = GaugeMetricFamily("sweepery_pilots", "Pilots by their last known state.", labels=["state"])
    for name, count in Counter(pilot["state"] for pilot in ledger.records("pilots").values()).items():
        pilots.add_metric([name], count)
    return [
        points,
        *gauges.values(),
        GaugeMetricFamily("sweepery_workers", "Live workers.", value=len(live)),
        GaugeMetricFamily("sweepery_slots", "Slots of live workers.", value=sum(each.slots for each in live)),
        GaugeMetricFamily("sweepery_busy_slots", "Slots in use.", value=sum(each.busy for each in live)),
        pilots,
    ]


def routes(context: Context) -> list[Route]:
    return [("/metrics", Metrics, {"context": context})]

"""How many pilots, of what size, the backlog calls for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from sweepery.hpc.launching import sizing
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.launching.sizing import Demand, Size
from sweepery.hpc.tracking.pilots import Pilot
from sweepery.tasks.recipes.options import DEFAULT_QUEUE

_WORTH_SECONDS = 20  # the least work for which a slot is worth starting


@dataclass
class Need:
    lacking: list[tuple[Size, int]] = field(default_factory=list)  # pilots to add
    spare: list[Pilot] = field(default_factory=list)  # queued pilots that nothing is left for
    work: bool = False  # something that these pilots can do is unfinished
    misfits: list[str] = field(default_factory=list)


class Backlog:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._ledger, self._options = launcher, launcher.ledger, launcher.options

    def need(self, live: Sequence[Pilot]) -> Need:
        """The pilots to add to those that are `live`, and the queued ones that nothing is left for."""
        if self.takes_points:
            self._ledger.stages.review()  # there may be no worker left to do it
        need, headers = Need(), self._ledger.headers() if self.takes_points else []
        asked = sizing.demands(self._ledger, headers)
        need.misfits = [f"these pilots cannot run {each}" for each in sizing.misfits(self._options, asked)]
        waiting = [each for each in asked if not sizing.misfit(self._options, each)]
        tables = [each for each in headers if each.settled and not each.is_collated and not each.collation_error]
        # The table of a batch that was cancelled is not worth a job: any client can write it.
        has_tables = any(sizing.serves(self._options, each) and not each.stopped for each in tables)
        messages = self._messages()
        need.work = bool(waiting or has_tables or messages or any(pilot.busy for pilot in live))
        if any(each.blocked for each in headers):
            unblocked = sizing.demands(self._ledger, headers, blocked=False)
            waiting = [each for each in unblocked if not sizing.misfit(self._options, each)]
        ready = [each for each in waiting if not each.header.blockers and not each.header.stopped]
        # Points without a GPU should not have devices allocated for them, unless the options say so.
        apart = self._options.gpus is None and not self._options.hosts
        for with_gpus in (True, False) if apart else (False,):
            group = [each for each in ready if not apart or bool(each.gpus) == with_gpus]
            pilots = [pilot for pilot in live if not apart or bool(pilot.gpus) == with_gpus]
            size = sizing.size_for(self._options, self._launcher.backend, group)
            granted = self._launcher.granted(size)
            cores = granted.cores or min((node.cpus for node in self._launcher.nodes), default=1)
            wanted = self._wanted(group, replace(granted, cores=cores), pilots)
            if not with_gpus:
                plain = math.ceil((messages + sum(pilot.busy for pilot in pilots)) / cores) if messages else 0
                wanted = max(wanted, plain, has_tables and not live)
            # Pilots that were sized for an earlier batch may be too small for a new one.
            unserved = any(not any(_fits(each, pilot) for pilot in pilots) for each in group if each.startable)
            if lacking := max(wanted - len(pilots), unserved, 0):
                need.lacking.append((size, int(lacking)))
            if not (group or messages or has_tables):
                need.spare += [pilot for pilot in pilots if pilot.state in ("pending", "held")]
        return need

    @property
    def takes_points(self) -> bool:
        return not self._options.app or hasattr(self._app, "sweepery_client")

    def _wanted(self, group: Sequence[Demand], size: Size, pilots: Sequence[Pilot]) -> int:
        """How many pilots of this size the batches can use.

        Points that other workers are running need no pilot, so those running count only as far as ours are busy.
        """
        share = float(sum(pilot.busy / pilot.slots for pilot in pilots))
        for each in group:
            slots = float(each.startable)
            if each.header.mean:
                slots = min(slots, slots * each.header.mean / _WORTH_SECONDS)
            share += slots / max(1, each.at_once(size))
        replicas = max((each.header.replicas or 1 for each in group if each.startable), default=0)
        wanted = max(math.ceil(share - 1e-9), replicas) if replicas else 0
        return min(wanted, sizing.most_pilots(group, size) or wanted)

    def _messages(self) -> int:
        """The number of plain Celery tasks that wait in the queues."""
        names = self._options.celery_queues
        if not self._options.app:
            return sum(self._ledger.broker.lengths(names or [DEFAULT_QUEUE]).values())
        from kombu.exceptions import ChannelError

        count = 0
        with self._app.connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)
            for name in names or list(self._app.amqp.queues):
                try:
                    with connection.channel() as channel:
                        count += channel.queue_declare(name, passive=True).message_count
                except ChannelError:  # an empty queue may not exist
                    continue
        return count

    @cached_property
    def _app(self) -> Any:
        from celery.app.utils import find_app
        from celery.utils.imports import import_from_cwd

        return find_app(self._options.app, imp=import_from_cwd)


def _fits(demand: Demand, pilot: Pilot) -> bool:
    nodes = pilot.nodes
    each = Size(max(1, pilot.cores // nodes), pilot.memory and pilot.memory // nodes, pilot.gpus // nodes, nodes=nodes)
    return demand.at_once(each) > 0

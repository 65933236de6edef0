"""An overlay's pilots: started when there is work for them, and cancelled when the workload ends."""

import contextlib
import io
from collections.abc import Sequence

from sweepery.hpc.base import profiles
from sweepery.hpc.launching.options import combine
from sweepery.hpc.spawning import launch
from sweepery.hpc.tracking.cancelling import cancel
from sweepery.hpc.tracking.pilots import Pilot, list_pilots
from sweepery.hpc.troy.documents import within
from sweepery.hpc.troy.stages import Stages
from sweepery.hpc.troy.units import Unit
from sweepery.tasks.base.version import PYTHON
from sweepery.tasks.batches.status import Status
from sweepery.tasks.client.client import Client
from sweepery.tasks.errors import InputError, SchedulerError
from sweepery.workers.local import check_fit

_IDLE_BETWEEN_ROUNDS = "30m"  # a pilot that left while one unit held up the rest would have to queue again


def profile_url(client: Client, profile: str | None) -> str | None:
    """The backend that a profile has for a derived overlay."""
    found = profiles.load(profile, client.ledger.endpoint.home.path.parent)
    if found.backend in (None, "ssh"):
        return None
    scheme = "fork" if found.backend == "local" else found.backend
    return f"ssh+{scheme}://{found.via}/" if found.via else f"{scheme}://"


def check_local_fit(units: Sequence[Unit], slots: int) -> None:
    for (cores, memory), unit in {(unit.cores, unit.memory_bytes): unit for unit in reversed(units)}.items():
        check_fit(unit.component, {"python": PYTHON, "cores": cores, "memory": memory or 0, "gpus": 0}, slots)


class Provision:
    """Starts and cancels the pilots. Making one is a dry run, so a bad overlay is refused at once."""

    def __init__(self, client: Client, stages: Stages, profile: str | None) -> None:
        self._ledger = client.ledger
        self._names: set[str] = set()
        self._memory = 0
        largest = max(pilot.size for pilot in stages.overlay)
        if wide := next((unit for unit in stages.units if unit.cores > largest), None):
            raise InputError(f"{wide.id} needs {wide.cores} cores, and no pilot has more than {largest}. Raise a size.")
        idle = _IDLE_BETWEEN_ROUNDS if stages.relations else None
        self._options = []
        for pilot in stages.overlay:
            with within(f"pilot {pilot.id!r}"), contextlib.redirect_stdout(io.StringIO()):
                options = combine(
                    self._ledger.endpoint.home, profile, **pilot.request(stages.units), idle=idle, auto=False
                )
                launch(self._ledger, options, dry_run=True)
            self._options.append(options)
        if all(options.backend == "local" and not options.via for options in self._options):
            check_local_fit(stages.units, largest)

    def start(self, memory: int = 0) -> None:
        """Pilots get the memory that the waiting batches ask for, so a wave that needs more `memory` gets new ones."""
        if memory > self._memory or all(pilot.over for pilot in self._pilots()):
            self.close()
            self._memory = memory
            for options in self._options:
                self._names |= {pilot.name for pilot in launch(self._ledger, options)}

    def _pilots(self) -> list[Pilot]:
        return [pilot for pilot in list_pilots(self._ledger) if pilot.name in self._names] if self._names else []

    def check(self, status: Status) -> None:
        """Raises if the units would wait for ever."""
        if not status.workers and (pilots := self._pilots()) and all(pilot.over for pilot in pilots):
            reasons = "; ".join(list(dict.fromkeys(pilot.reason for pilot in pilots if pilot.reason))[:3])
            raise SchedulerError(
                f"The overlay's pilots have ended with units left to run ({reasons}). `hpc-spawn logs` has their "
                "output. The finished units are kept: the same command runs the rest."
            )

    def close(self) -> None:
        names, self._names = self._names, set()
        if names:
            cancel(self._ledger, names)

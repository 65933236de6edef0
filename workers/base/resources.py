"""What a worker has, and which of it is in use."""

import functools
import os
import platform
import resource
import socket
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sweepery.tasks.base import linux
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.crews import Holdings, Node, Part
from sweepery.tasks.ledger.shapes import Needs, Room
from sweepery.tasks.programs.errors import SHARED_VARIABLE
from sweepery.tasks.programs.mpi.placement import Placement, Rank
from sweepery.tasks.programs.mpi.variables import UNBOUND
from sweepery.workers.base import devices as gpu_devices
from sweepery.workers.base.nodes import Vacancy, spread, together
from sweepery.workers.base.settings import Settings

MOST_SLOTS = 1024
_FILES, _FILES_A_SLOT = 48, 16
THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "JULIA_NUM_THREADS"),
    *("LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT"),
)


def machine_cores() -> int:
    quotas = [text.split() for text in linux.cgroup_settings("cpu.max") if not text.startswith("max")]
    return min([linux.allowed_cores(), *(max(1, int(quota) // int(period)) for quota, period in quotas)])


def machine_memory() -> int:
    limits = [int(text) for text in linux.cgroup_settings("memory.max") if text.isdigit()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def machine_gpus() -> list[str]:
    listed = gpu_devices.named(os.environ)
    return gpu_devices.reachable() if listed is None else listed


@functools.cache
def machine_class() -> str:
    """The name of this machine's class. Machines of one class are expected to compute the same bits."""
    if given := os.environ.get("SWEEPERY_MACHINE_CLASS"):
        return given
    return " ".join([platform.system(), platform.machine(), *linux.processor_model().split()])


@dataclass(frozen=True)
class Booking:
    """What one lease holds on its worker's own node. Equal bookings can share a runner."""

    cores: int = 0
    memory: int = 0
    devices: tuple[str, ...] = ()
    device_part: float = 0  # of each of them
    ranks: int = 0  # of an MPI job, those that are on this node
    shared: str | None = None  # as in `Placement`
    placement: Placement | None = field(default=None, compare=False)

    @property
    def memory_of_each(self) -> int:
        """What the option `memory` means: that of each rank, or of the point."""
        return self.memory // (self.ranks or 1)

    @property
    def all_cores(self) -> int:
        return self.placement["cores"] * len(self.placement["ranks"]) if self.placement else self.cores


def allow_files(slots: int) -> None:
    """Raise this process's limit on open files to what a worker needs."""
    needed, (soft, hard) = _FILES + _FILES_A_SLOT * slots, resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        raise SweeperyError(f"`ulimit -n` is {hard}, and the worker needs {needed}. Raise it, or ask for fewer slots.")
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


class Resources:
    """A worker's own node and, in a pilot of several, what it knows of the others."""

    def __init__(self, settings: Settings, slots: int) -> None:
        self.slots = slots
        cores, cpus = settings.cores or slots, linux.allowed_cpus()
        self.node = Node(
            name=settings.host or socket.gethostname(),
            cores=cores,
            memory=settings.memory or machine_memory(),
            devices=machine_gpus() if settings.gpus is None else settings.gpus,
            # With more, nothing says which are its own, and another worker might bind to the same ones.
            cpus=cpus if len(cpus) == cores else [],
        )
        self.mates: list[Holdings] = []
        self._crowded = len(cpus) < cores
        self._shared = settings.shared
        self._hide_devices = settings.gpus is not None
        self._parts: dict[str, list[Part]] = {}  # by lease
        self._lock = threading.Lock()
        self._granted = settings.granted_cores
        self._least_cores = settings.cores or 1

    def resize(self, slots: int) -> None:
        """Change its slots, and with them its cores, unless those were granted."""
        allow_files(slots)
        self.slots, cores, cpus = slots, self._granted or max(slots, self._least_cores), linux.allowed_cpus()
        self.node = self.node._replace(cores=cores, cpus=cpus if len(cpus) == cores else [])
        self._crowded = len(cpus) < cores

    def total(self) -> Room:
        return _room([Vacancy(node) for node in self._nodes(self.mates)])

    def _nodes(self, mates: list[Holdings]) -> list[Node]:
        """Its own first. A node has two workers while one that has died is not known to be lost."""
        others = {mate.node.name: mate.node for mate in mates if mate.node.name != self.node.name}
        return [self.node, *others.values()]

    def free(self) -> Room:
        return _room(self._vacancies())

    def _vacancies(self) -> list[Vacancy]:
        mates, by_node = self.mates, defaultdict(list)
        with self._lock:
            booked = list(self._parts.values())
        for parts in (*booked, *(parts for mate in mates for parts in ([mate.within], *mate.across.values()))):
            for part in parts:
                by_node[part.node].append(part)
        return [Vacancy(node, by_node[node.name]) for node in self._nodes(mates)]

    def held(self) -> tuple[Part, dict[str, list[Part]]]:
        """The bookings within its own node, together, and the others by lease."""
        with self._lock:
            within = together(self.node.name, (parts[0] for parts in self._parts.values() if len(parts) == 1))
            return within, {token: parts for token, parts in self._parts.items() if len(parts) > 1}

    def is_contested(self, token: str) -> bool:
        """Whether a node of this booking has more booked than it has."""
        nodes = {part.node for part in self._parts[token]}
        return any(each.is_overbooked for each in self._vacancies() if each.name in nodes)

    def take(self, token: str, cores: int = 0, memory: int = 0, gpus: float = 0) -> Booking:
        """Book room on its own node, even if that is full."""
        return self._book(token, Needs(python="", cores=cores, memory=memory, gpus=gpus), [(self._vacancies()[0], 1)])

    def take_if_free(self, token: str, needs: Needs) -> Booking | None:
        """Book room for a point. It spans nodes only if this one could never hold it."""
        vacancies = self._vacancies()
        counts = spread(needs, vacancies[:1] if Vacancy(self.node).room.fits(needs) else vacancies)
        return self._book(token, needs, counts) if counts else None

    def _book(self, token: str, needs: Needs, counts: list[tuple[Vacancy, int]]) -> Booking:
        parts, seats = zip(*(vacancy.take(needs, count) for vacancy, count in counts), strict=True)
        with self._lock:
            self._parts[token] = list(parts)
        own = parts[0]
        booking = Booking(own.cores, own.memory, tuple(own.devices), min(needs["gpus"], 1))
        if "ranks" not in needs:
            return booking
        ranks = [
            Rank(node=seat.node, cpus=list(seat.cpus), variables=self._confined(seat.devices))
            for each in seats
            for seat in each
        ]
        shared = self._shared if len(parts) > 1 else None
        placement = Placement(token=token, ranks=ranks, cores=needs["cores"], crowded=self._crowded, shared=shared)
        return replace(booking, ranks=len(seats[0]), shared=shared, placement=placement)

    def give_back(self, token: str) -> None:
        with self._lock:
            self._parts.pop(token, None)

    def environment(self, booking: Booking) -> dict[str, str]:
        """A runner's variables for its booking. It starts with them, since libraries read them on import."""
        variables = dict.fromkeys(THREAD_VARIABLES, str(max(1, booking.cores // (booking.ranks or 1))))
        variables |= {name: value for name, value in UNBOUND.items() if name not in os.environ}
        if booking.shared:
            variables[SHARED_VARIABLE] = booking.shared
        return variables | self._confined(booking.devices)

    def _confined(self, devices: Sequence[str]) -> dict[str, str]:
        return gpu_devices.confine(devices, os.environ) if devices or self._hide_devices else {}


def _room(vacancies: list[Vacancy]) -> Room:
    own, *others = (each.room for each in vacancies)
    return replace(own, nodes=(own, *others)) if others else own

"""What a worker has, and which of it is in use."""

import functools
import os
import platform
import resource
import threading
from dataclasses import dataclass

from sweepery.tasks.base import linux
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.ledger.shapes import Room
from sweepery.workers.base import devices as gpu_devices
from sweepery.workers.base.settings import Settings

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
    """What one lease holds."""

    cores: int = 0
    memory: int = 0
    devices: tuple[str, ...] = ()
    device_part: float = 0  # of each of them


def allow_files(slots: int) -> None:
    """Raise this process's limit on open files to what a worker needs."""
    needed, (soft, hard) = _FILES + _FILES_A_SLOT * slots, resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        raise SweeperyError(f"`ulimit -n` is {hard}, and the worker needs {needed}. Raise it, or ask for fewer slots.")
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


class Resources:
    def __init__(self, settings: Settings, slots: int) -> None:
        self.slots = slots
        self.cores = settings.cores or slots
        self.memory = settings.memory or machine_memory()
        self.devices = machine_gpus() if settings.gpus is None else settings.gpus
        self._hide_devices = settings.gpus is not None
        self._bookings: dict[str, Booking] = {}
        self._lock = threading.Lock()

    def total(self) -> Room:
        return Room(self.cores, self.memory, len(self.devices))

    def free(self) -> Room:
        with self._lock:
            bookings, left = self._bookings.values(), self._device_room().values()
            return Room(
                cores=self.cores - sum(booking.cores for booking in bookings),
                memory=self.memory - sum(booking.memory for booking in bookings),
                gpus=sum(part == 1 for part in left) or max(left, default=0),
            )

    def _device_room(self) -> dict[str, float]:
        bookings = self._bookings.values()
        return {
            name: 1 - sum(booking.device_part for booking in bookings if name in booking.devices)
            for name in self.devices
        }

    def take(self, token: str, cores: int = 0, memory: int = 0, gpus: float = 0) -> Booking:
        with self._lock:
            part, room = min(gpus, 1), self._device_room()
            # Fractions spread over the devices, so that each runs as few points as it can.
            usable = sorted((name for name in room if room[name] + 1e-9 >= part), key=lambda name: -room[name])
            devices = usable[: max(1, int(gpus))] if gpus else []
            booking = self._bookings[token] = Booking(cores, memory, tuple(devices), part)
            return booking

    def give_back(self, token: str) -> None:
        with self._lock:
            self._bookings.pop(token, None)

    def environment(self, booking: Booking) -> dict[str, str]:
        """A runner's variables for its booking. It starts with them, since libraries read them on import."""
        variables = dict.fromkeys(THREAD_VARIABLES, str(max(1, booking.cores)))
        if booking.devices or self._hide_devices:
            variables |= gpu_devices.confine(booking.devices, os.environ)
        return variables

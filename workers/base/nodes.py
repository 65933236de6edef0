"""The room on a worker's nodes, and choosing from it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sweepery.tasks.ledger.crews import Node, Part
from sweepery.tasks.ledger.shapes import Needs, Room

_SLACK = 1e-9


class Seat(NamedTuple):
    """What one rank gets, or one point that is no MPI job."""

    node: str
    cpus: Sequence[int]
    devices: Sequence[str]


class Vacancy:
    """What is left of a node by these parts, of which those on other nodes are ignored."""

    def __init__(self, node: Node, parts: Iterable[Part] = ()) -> None:
        self.name, self._cores, self._memory = node.name, node.cores, node.memory
        self._devices = dict.fromkeys(node.devices, 1.0)
        self._all_cpus, self._bound = node.cpus, list[int]()
        for part in parts:
            if part.node == node.name:
                self._cores -= part.cores
                self._memory -= part.memory
                self._bound += part.cpus
                for name, share in part.devices.items():
                    self._devices[name] = self._devices.get(name, 0) - share

    @property
    def room(self) -> Room:
        left = self._devices.values()
        return Room(self._cores, self._memory, sum(part > 1 - _SLACK for part in left) or max(left, default=0))

    @property
    def is_overbooked(self) -> bool:
        is_bound_twice = len(set(self._bound)) < len(self._bound)
        return is_bound_twice or min(self._cores, self._memory, *self._devices.values()) < -_SLACK

    def take(self, needs: Needs, count: int) -> tuple[Part, list[Seat]]:
        """Room for this many ranks. Only an MPI job's are bound to cores."""
        cores, share, seats = needs["cores"], min(needs["gpus"], 1), []
        bound = set(self._bound)
        cpus = [cpu for cpu in self._all_cpus if cpu not in bound][: count * cores] if "ranks" in needs else []
        left, shares = self._devices.copy(), dict[str, float]()
        for at in range(count):
            # Fractions spread over the devices, so that each runs as few points as it can.
            usable = sorted((name for name in left if left[name] + _SLACK >= share), key=lambda name: -left[name])
            devices = usable[: max(1, int(needs["gpus"]))] if share else []
            for name in devices:
                left[name] -= share
                shares[name] = shares.get(name, 0) + share
            seats.append(Seat(self.name, cpus[at * cores : (at + 1) * cores], devices))
        return Part(self.name, count * cores, count * needs["memory"], shares, cpus), seats


def spread(needs: Needs, vacancies: Sequence[Vacancy]) -> list[tuple[Vacancy, int]]:
    """How many ranks go on which nodes: the first node, and then as few others as will do. Empty if they do not fit."""
    own, *others = vacancies
    left, chosen = needs.get("ranks", 1), []
    for vacancy in [own, *sorted(others, key=lambda each: -each.room.places(needs))]:
        if count := min(left, vacancy.room.places(needs)):
            chosen.append((vacancy, count))
            left -= count
    return [] if left or chosen[0][0] is not own else chosen


def together(node: str, parts: Iterable[Part]) -> Part:
    cores, memory, devices, cpus = 0, 0, dict[str, float](), list[int]()
    for part in parts:
        cores, memory = cores + part.cores, memory + part.memory
        cpus += part.cpus
        for name, share in part.devices.items():
            devices[name] = devices.get(name, 0) + share
    return Part(node, cores, memory, devices, cpus)

"""Crews: the workers of one pilot, one on each of its nodes, who book room on each other's nodes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sweepery.tasks.ledger.connection import Connection


class Node(NamedTuple):
    """What one node has."""

    name: str
    cores: int
    memory: int
    devices: Sequence[str]
    cpus: Sequence[int]  # the system's numbers for its cores; none if ranks cannot be bound to them


class Part(NamedTuple):
    """What is booked on one node."""

    node: str
    cores: int
    memory: int
    devices: dict[str, float]  # the share of each
    cpus: Sequence[int] = ()


class Holdings(NamedTuple):
    """All that a worker tells its crew. Each telling replaces the last, so one that Redis loses does no harm."""

    node: Node
    within: Part  # its bookings that lie within its own node, together
    across: dict[str, list[Part]]  # the others, by lease
    guests: dict[str, int]  # by lease, the bytes that other workers' ranks use on its node
    leases: int  # how many it has had


@dataclass(frozen=True)
class CrewNews:
    mates: dict[str, Holdings]  # by worker, of all the others
    stop: str | None  # why the pilot ends


def _decode(data: str) -> Holdings:
    node, within, across, *rest = json.loads(data)
    parts = {token: [Part(*part) for part in each] for token, each in across.items()}
    return Holdings(Node(*node), Part(*within), parts, *rest)


class Crews:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def exchange(self, crew: str, worker: str, own: Holdings, *, wake: bool, stop: str | None) -> CrewNews:
        """Tell and hear in one step, so that of two workers who book the same room, the second knows it."""
        reply = self._connection.run("crew", json.dumps(own).encode(), crew=crew, worker=worker, wake=wake, stop=stop)
        return CrewNews({id: _decode(data) for id, data in reply.get("mates") or ()}, reply.get("stop"))

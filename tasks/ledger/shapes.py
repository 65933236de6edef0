"""What a point needs, what a worker has, and whether the one fits in the other. `lua/lib/placing.lua` judges alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict


class Needs(TypedDict):
    """What a point needs of a machine. With `ranks`, the amounts are those of each rank."""

    python: str  # the minor version, such as "3.11"
    cores: int
    memory: int  # bytes; 0 if none is declared
    gpus: float
    ranks: NotRequired[int]  # only an MPI job has it


class Shape(Needs):
    """Which workers can run a point, and on whose share. Batches of one shape are in one lane."""

    queue: str
    owner: str


class StoredRoom(TypedDict):
    """A `Room` as the Lua reads it."""

    cores: int
    memory: int
    gpus: float
    nodes: NotRequired[list["StoredRoom"]]


@dataclass(frozen=True)
class Room:
    """An amount of resources: all that a worker has, or what is free."""

    cores: int
    memory: int  # bytes
    gpus: float  # of free room: the unused devices or, if there is none, the largest unused part of one
    nodes: "tuple[Room, ...]" = ()  # what each node has of it, if there are several

    def places(self, needs: Needs) -> int:
        """How many such ranks it holds. A rank, like a point that is no MPI job, lies within one node."""
        if self.nodes:
            return sum(node.places(needs) for node in self.nodes)
        limits = [self.cores // needs["cores"]]
        if needs["memory"]:
            limits.append(self.memory // needs["memory"])
        if gpus := needs["gpus"]:
            shared = gpus < 1 <= self.gpus  # a part does not span two devices
            limits.append(int(self.gpus) * math.floor(1 / gpus + 1e-9) if shared else int(self.gpus / gpus + 1e-9))
        return max(0, min(limits))

    def fits(self, needs: Needs) -> bool:
        return self.places(needs) >= needs.get("ranks", 1)

    def stored(self) -> StoredRoom:
        amounts: StoredRoom = {"cores": self.cores, "memory": self.memory, "gpus": self.gpus}
        return amounts | {"nodes": [node.stored() for node in self.nodes]} if self.nodes else amounts

    @staticmethod
    def restore(stored: Mapping[str, Any]) -> "Room":
        nodes = tuple(map(Room.restore, stored.get("nodes", ())))
        return Room(stored["cores"], stored["memory"], stored["gpus"], nodes)


def all_cores(needs: Needs) -> int:
    """The cores of all a point's ranks."""
    return needs["cores"] * needs.get("ranks", 1)

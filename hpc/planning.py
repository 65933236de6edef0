"""Dividing equal jobs among unequal machines, so that the last one ends as early as it can."""

import heapq
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from sweepery.hpc.base.hosts import Node, as_nodes, read_hosts
from sweepery.tasks.errors import InputError


@dataclass(frozen=True)
class NodePlan:
    name: str
    slots: int
    jobs: list[int]  # a count for each slot


@dataclass(frozen=True)
class Plan:
    makespan: float  # in units of one job's time on a slot of weight 1
    nodes: list[NodePlan]  # in the order given, idle ones included


def plan(hosts: str | os.PathLike[str] | Iterable[Node | Mapping[str, Any]], jobs: int) -> Plan:
    """Assign `jobs` equal jobs to the slots of `hosts` with the least makespan.

    `hosts` is a hosts file, or a list of dicts with its keys. A slot of weight w takes n / w for n jobs.
    """
    if isinstance(jobs, bool) or not isinstance(jobs, numbers.Real) or not 0 <= jobs < math.inf or jobs % 1:
        raise InputError(f"jobs must be a whole number, zero or more, not {jobs!r}.")
    if isinstance(hosts, Mapping) or not isinstance(hosts, str | os.PathLike | Iterable):
        raise InputError(f"hosts must be a file's path or a list of nodes, not {hosts!r}.")
    nodes = read_hosts(hosts) if isinstance(hosts, str | os.PathLike) else as_nodes(hosts)
    # Through text, so that 0.1 is one tenth, as its writer meant, and ties are real ties.
    weights = [Fraction(str(node.weight)) for node in nodes]
    counts = _counts([node.slots for node in nodes], weights, int(jobs))
    try:
        makespan = float(max(each[0] / weight for each, weight in zip(counts, weights, strict=True)))
    except OverflowError:
        raise InputError("The makespan is too large for a float. Check the weights and the number of jobs.") from None
    return Plan(makespan, [NodePlan(node.name, node.slots, each) for node, each in zip(nodes, counts, strict=True)])


def _counts(slots: list[int], weights: list[Fraction], jobs: int) -> list[list[int]]:
    """A slot's k-th job ends at k / weight, and the best plan takes the earliest `jobs` of all those endings.

    No plan ends before jobs / capacity, so every ending up to that time is taken at once. That leaves less than one
    job a slot to place in order, however many jobs there are.
    """
    bound = jobs / sum((count * weight for count, weight in zip(slots, weights, strict=True)), Fraction(0))
    rounds = [math.floor(bound * weight) for weight in weights]
    extra = [0] * len(slots)
    left = jobs - sum(count * each for count, each in zip(slots, rounds, strict=True))
    endings = [((rounds[i] + 1) / weight, -weight, i) for i, weight in enumerate(weights)]  # ties go to the faster
    heapq.heapify(endings)
    while left:
        i = endings[0][2]
        if left < slots[i]:
            extra[i] = left
            break
        left -= slots[i]
        rounds[i] += 1
        heapq.heapreplace(endings, ((rounds[i] + 1) / weights[i], -weights[i], i))
    return [[each + 1] * more + [each] * (count - more) for count, each, more in zip(slots, rounds, extra, strict=True)]

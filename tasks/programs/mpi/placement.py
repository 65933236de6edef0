"""Where the ranks of one MPI job go. It travels from foreman to runner, so it is made of plain values."""

from typing import TypedDict

LAUNCHER_VARIABLE = "SWEEPERY_LAUNCHER"  # a site's own launch line


class Rank(TypedDict):
    node: str
    cpus: list[int]  # those that it is bound to; none if the worker does not have the node's cores to itself
    variables: dict[str, str]  # that show it its own devices


class Placement(TypedDict):
    token: str  # of the lease
    ranks: list[Rank]  # node by node. The first is on the node that starts the launcher.
    cores: int  # of each rank
    crowded: bool  # the worker has more cores on paper than it may run on
    shared: str | None  # only if it spans nodes: their shared folder, with the script `reach`; see `Crew`


def nodes_of(placement: Placement) -> list[str]:
    return list(dict.fromkeys(rank["node"] for rank in placement["ranks"]))

"""`python -m sweepery.hpc.pilot.probe ORDERS`: the job of `hpc-spawn doctor`. It prints what it finds, as JSON."""

import importlib.metadata
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace

from sweepery.hpc.base.orders import PYTHON, Orders
from sweepery.hpc.pilot import checks
from sweepery.hpc.schedulers.allocation import Allocation, allocation
from sweepery.tasks.base.version import VERSION
from sweepery.tasks.errors import SweeperyError

MARK = "probe: "


@dataclass(frozen=True, kw_only=True)
class Report:
    """What the probe found on its node."""

    job: Allocation
    executable: str
    python: str
    version: str
    packages: dict[str, str]
    folder: str
    writable: bool
    sees_home: bool
    addresses: dict[str, str | None]  # each of the server's, with why it does not answer
    # What is wrong, if anything:
    versions: str | None
    node: str | None
    server: str | None

    @staticmethod
    def decode(text: str) -> "Report":
        """The node may have another version of Sweepery, and its report must be readable if only to say so."""
        found = json.loads(text)
        job = {"slots": found["job"]["cores"]} | found["job"]
        found["job"] = Allocation(**{each.name: job[each.name] for each in fields(Allocation) if each.name in job})
        return Report(**{each.name: found[each.name] for each in fields(Report)})


def packages() -> dict[str, str]:
    """The version of each installed package. Of two copies, the one that `import` would find counts."""
    found = reversed(list(importlib.metadata.distributions()))
    return {each.name.lower().replace("_", "-"): each.version for each in found if each.name}


def _reach(orders: Orders) -> tuple[dict[str, str | None], str | None]:
    """Try each of the server's addresses, and then the server itself. Returns what went wrong with each."""
    addresses: dict[str, str | None] = {}
    try:
        from sweepery.tasks.ledger.ledger import Ledger
        from sweepery.tasks.server.dial import dial

        endpoint = checks.find_endpoint(orders)
        route = endpoint._route()
        for host in route.hosts:
            try:
                dial(replace(route, socket=None, hosts=(host,))).close()
                addresses[f"{host}:{route.port}"] = None
            except ConnectionError as error:
                addresses[f"{host}:{route.port}"] = str(error)
        Ledger(endpoint, patience=0).open()
    except (SweeperyError, ImportError) as error:
        return addresses, str(error)
    return addresses, None


def _problem(check: Callable[[], None]) -> str | None:
    try:
        check()
    except SweeperyError as error:
        return str(error)
    return None


def main() -> None:
    orders = Orders.decode(sys.argv[1])
    job = allocation(orders.backend)
    addresses, server = _reach(orders)
    report = Report(
        job=job,
        executable=sys.executable,
        python=PYTHON,
        version=VERSION,
        packages=packages(),
        folder=os.getcwd(),
        writable=os.access(".", os.W_OK),
        sees_home=checks.sees_home(orders),
        addresses=addresses,
        versions=_problem(lambda: checks.check_versions(orders)),
        node=_problem(lambda: checks.check_node(orders, job.slots)),
        server=server,
    )
    print(MARK + json.dumps(asdict(report)), flush=True)


if __name__ == "__main__":
    main()

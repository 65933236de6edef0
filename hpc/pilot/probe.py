"""`python -m sweepery.hpc.pilot.probe ORDERS`: the job of `hpc-spawn doctor`. It prints what it finds, as JSON."""

import importlib.metadata
import json
import os
import sys
from dataclasses import asdict, replace
from typing import Any

from sweepery.hpc.base.orders import PYTHON, Orders
from sweepery.hpc.pilot import checks
from sweepery.hpc.schedulers.allocation import allocation
from sweepery.tasks.base.version import VERSION
from sweepery.tasks.errors import SweeperyError

MARK = "probe: "


def packages() -> dict[str, str]:
    """As `import` would find them: the first on the path wins."""
    found = reversed(list(importlib.metadata.distributions()))
    return {each.name.lower().replace("_", "-"): each.version for each in found if each.name}


def _reach(orders: Orders) -> dict[str, Any]:
    facts: dict[str, Any] = {"addresses": {}, "server": None}
    try:
        from sweepery.tasks.ledger.ledger import Ledger
        from sweepery.tasks.server.dial import dial

        endpoint = checks.find_endpoint(orders)
        route = endpoint._route()
        for host in route.hosts:
            try:
                dial(replace(route, socket=None, hosts=(host,))).close()
                facts["addresses"][f"{host}:{route.port}"] = None
            except ConnectionError as error:
                facts["addresses"][f"{host}:{route.port}"] = str(error)
        Ledger(endpoint, patience=0).open()
    except (SweeperyError, ImportError) as error:
        facts["server"] = str(error)
    return facts


def _problem(check: Any, *arguments: Any) -> str | None:
    try:
        check(*arguments)
    except SweeperyError as error:
        return str(error)
    return None


def main() -> None:
    orders = Orders.decode(sys.argv[1])
    job = allocation(orders.backend)
    facts: dict[str, Any] = {"job": asdict(job), "executable": sys.executable}
    facts |= {"python": PYTHON, "version": VERSION}
    facts |= {"packages": packages(), "sees_home": checks.sees_home(orders), "folder": os.getcwd()}
    facts |= {
        "versions": _problem(checks.check_versions, orders),
        "node": _problem(checks.check_node, orders, job.cores),
    }
    facts["writable"] = os.access(".", os.W_OK)
    print(MARK + json.dumps(facts | _reach(orders)), flush=True)


if __name__ == "__main__":
    main()

"""What a pilot makes sure of before it takes work."""

import contextlib
import json
import os
import resource
import sys
import tempfile
from pathlib import Path

from sweepery.hpc.base.orders import PYTHON, Orders
from sweepery.tasks.base.version import VERSION
from sweepery.tasks.errors import SweeperyError
from sweepery.tasks.server.endpoint import Endpoint

_FILES, _FILES_A_SLOT = 48, 16


class UnfitNodeError(SweeperyError):
    """This node cannot run a pilot, though another may."""


def sees_home(orders: Orders) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return bool(json.loads(Path(os.environ["SWEEPERY_HOME"], "home.json").read_bytes())["id"] == orders.home)
    return False


def find_endpoint(orders: Orders) -> Endpoint:
    """Find the server by the home if this node sees it, so as to follow one that moves; else by the ticket."""
    if orders.ticket and not sees_home(orders):
        os.environ["SWEEPERY_TICKET"] = orders.ticket
    os.environ.pop("SWEEPERY_URL", None)  # a login script may name another server
    return Endpoint(may_start=False)


def check_versions(orders: Orders) -> None:
    remedy = "Name a matching interpreter as `python` in the profile."
    if orders.python != PYTHON and not orders.app:
        raise SweeperyError(
            f"{sys.executable} is Python {PYTHON}, and the submitter has {orders.python}: code cannot travel between "
            f"them. {remedy}"
        )
    if orders.version.split(".")[:2] != VERSION.split(".")[:2]:
        raise SweeperyError(
            f"{sys.executable} has Sweepery {VERSION}, and the submitter has {orders.version}. {remedy}"
        )


def check_node(orders: Orders, slots: int) -> None:
    if not (sees_home(orders) or orders.ticket):
        raise UnfitNodeError(
            f"This node does not see the home {os.environ.get('SWEEPERY_HOME')}. Work in a folder that nodes share."
        )
    try:
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        raise UnfitNodeError(f"Cannot write a temporary file: {error}. Set TMPDIR in a --setup line.") from None
    needed, (soft, hard) = _FILES + _FILES_A_SLOT * slots, resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        raise UnfitNodeError(f"`ulimit -n` is {hard}, and the worker needs {needed}. Raise it, or ask for fewer cores.")
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))

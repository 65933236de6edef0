"""How long the monitor takes to answer all that a page asks for."""

import base64
import contextlib
import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import Any

import optuna

import sweepery
from harness import training
from harness.plan import Figures, Plan, check, timed
from harness.site import BIN, Site

_BATCH = ("", "/progress", "/doubts", "/table?limit=25&text=1", "/map?x=x", "/plot?x=x&y=loss", "/trials")
_POINT = ("?text=1", "/log", "/files", "/curves", "/doubts")


def pages(site: Site, plan: Plan) -> Figures:
    """A search of many short curves, and a grid of a few long ones. Each has a million reports."""
    site.need_worker()
    trials, reports = plan.size(10_000, 40), plan.size(1_000_000, 2000)
    # Drawn at random, since the method changes nothing that the monitor reads.
    space = sweepery.search({"x": sweepery.uniform(0, 1)}, trials, method=optuna.samplers.RandomSampler())
    batches = {
        "search": site.task(training.chatter, minimize="loss").sweep(space, steps=reports // trials),
        "long": site.task(training.chatter, minimize="loss").sweep(x=range(10), steps=reports // 10),
    }
    for batch in batches.values():
        site.await_table(batch.wait(workers=0))

    def visit() -> Figures:
        """With a monitor that has read nothing yet."""
        figures = {}
        with _monitor(site) as ask, ThreadPoolExecutor(6) as browser:
            for shape, batch in batches.items():
                paths = [f"{batch.name}{each}" for each in (*_BATCH, "/curves?y=loss")]
                figures[f"{shape}_seconds"], replies = timed(lambda paths=paths: list(browser.map(ask, paths)))
                check(replies[-2]["scored"] == len(batch) and replies[-1]["curves"], "trials or curves are missing")
                paths = [f"{batch.name}/points/9{each}" for each in _POINT]
                figures[f"{shape}_point_seconds"] = timed(lambda paths=paths: list(browser.map(ask, paths)))[0]
        return figures

    return plan.medians(visit) | {"trials": trials, "reports": reports}


@contextlib.contextmanager
def _monitor(site: Site) -> Iterator[Callable[[str], Any]]:
    """Gives a function that asks about a batch."""
    argv, variables = [BIN / "sweepery", "monitor", "--port", "0"], os.environ | {"SWEEPERY_HOME": str(site.home)}
    with subprocess.Popen(argv, cwd=site.folder, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            address = next(found[1] for line in process.stdout if (found := re.search(r"http://([^/]+)", line)))
            login = base64.b64encode((site.home / "monitor" / "login").read_bytes().strip()).decode()

            def ask(path: str) -> Any:
                with contextlib.closing(HTTPConnection(address)) as connection:
                    connection.request(
                        "GET", f"/api/sweepery/batches/{path}", None, {"Authorization": f"Basic {login}"}
                    )
                    reply = connection.getresponse()
                    check(reply.status == 200, f"{path} gave {reply.status}")
                    return json.load(reply)

            yield ask
        finally:
            process.terminate()

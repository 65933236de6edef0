import contextlib
import json
import sys
from pathlib import Path

import pytest

from support.schedulers import open_site
from support.waiting import until
from sweepery.hpc.schedulers.base.jobs import Request

# Reports what it was given, then waits for a stop signal or for a file called `finish`.
PROBE = """
import dataclasses, json, os, signal, sys, time
from sweepery.hpc.schedulers.allocation import STOP_SIGNALS, allocation

def stop(number, frame):
    os.write(1, f"stopped by {signal.Signals(number).name}\\n".encode())
    os._exit(0)

for number in STOP_SIGNALS:
    signal.signal(number, stop)
seen = {"argv": sys.argv[2:], "folder": os.getcwd(), "environ": dict(os.environ), "pid": os.getpid()}
print("report", json.dumps(dataclasses.asdict(allocation(sys.argv[1])) | seen), flush=True)
end = time.monotonic() + 200
while not os.path.exists("finish") and time.monotonic() < end:
    time.sleep(0.1)
"""


class Bench:
    """A site, with short ways to submit the probe and follow it."""

    def __init__(self, site):
        self.site, self.backend, self.scheduler = site, site.backend, site.scheduler()

    def request(self, arguments=(), **fields):
        folder = fields.pop("folder", self.site.folder)
        defaults = {"argv": [sys.executable, "-c", PROBE, self.backend, *arguments], "logs": f"{folder}/logs"}
        return Request(folder=str(folder), **defaults | fields)

    def submit(self, **fields):
        return self.scheduler.submit(self.request(**fields))

    def log(self, job, containing):
        path = Path(job.log)
        return until(lambda: path.exists() and containing in (text := path.read_text()) and text, repr(containing))

    def report(self, job):
        line = next(line for line in self.log(job, "}\n").splitlines() if line.startswith("report "))
        return json.loads(line.removeprefix("report "))

    def reach(self, state, jobs):
        """Wait until every job is in `state`, and return their statuses."""

        def statuses():
            found = list(self.scheduler.query(job.id for job in jobs).values())
            return all(status.state == state for status in found) and found

        return until(statuses, f"{[job.id for job in jobs]} to be {state}")


@pytest.fixture
def bench_for(monkeypatch):
    with contextlib.ExitStack() as stack:

        def open_bench(backend, **options):
            site = stack.enter_context(open_site(backend, **options))
            for name, value in site.env.items():
                monkeypatch.setenv(name, value)
            return Bench(site)

        yield open_bench


@pytest.fixture
def bench(bench_for, backend):
    return bench_for(backend)

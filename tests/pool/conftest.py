"""A pool with a real monitor below a URL prefix, published tasks, and a worker that does not share the home."""

import http.client
import itertools
import json
import re
import subprocess
from urllib.parse import urlsplit

import pytest

from support import mpi
from support.projects import Project
from sweepery.pool import publishing, tokens
from sweepery.pool.submitter import Submitter
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe

TASKS = '''
import os, pathlib, time
import sweepery

def add(a, b=10, where=pathlib.Path("kept")):
    """Adds <b>two</b> numbers.

    Not this."""
    print("adding", a)
    if a == "bad":
        raise ValueError("<img src=x onerror=alert(1)>")
    return {"sum": a + b if isinstance(a, int | float) else a, "place": str(where)}

def read(data, i=0):
    text = open(data).read()
    folder = sweepery.current().dir
    (folder / "sub").mkdir()
    (folder / "sub" / "copy é.html").write_text(text.upper())
    (folder / "link").symlink_to(data)
    return {"text": text, "name": os.path.basename(data)}

def hold(i):
    time.sleep(600)
'''


class Site(Project):
    _numbers = itertools.count()

    def token(self, owner=None, tasks=None, seconds=None, **limits):
        owner = owner or f"owner{next(self._numbers)}"
        return tokens.issue(self.app.sweepery_client, owner, tasks, tokens.Limits(**limits), seconds)[0]

    def submitter(self, *args, **kwargs):
        return Submitter(self.url, self.token(*args, **kwargs))

    def connection(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)

    def ask(self, token, method, path, body=None, headers=()):
        """Status, headers and body. A path that starts with a slash is below the prefix, any other below the API."""
        connection = self.connection()
        try:
            connection.request(
                method,
                "/p" + (path if path.startswith("/") else f"/api/sweepery/submit/{path}"),
                json.dumps(body) if isinstance(body, dict) else body,
                ({"Authorization": f"Bearer {token}"} if token else {}) | dict(headers),
            )
            reply = connection.getresponse()
            return reply.status, reply.headers, reply.read()
        finally:
            connection.close()


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("submitters")
    with Site(root / "pool") as made:
        source = made.write("secret_model.py", TASKS)
        made.run("sweepery", "pool", "publish", "add", f"{source}:add", "--time-limit", "5m", "--retries", "1")
        made.run("sweepery", "pool", "publish", "read", f"{source}:read", "--file", "data")
        made.run("sweepery", "pool", "publish", "hold", f"{source}:hold")
        source.unlink()

        (ticket := root / "ticket").write_bytes(made.ledger.endpoint.ticket())
        ticket.chmod(0o600)
        made.worker(slots=2, env={"SWEEPERY_TICKET": ticket, "SWEEPERY_HOME": root / "elsewhere", **mpi.VARIABLES})

        made.log = root / "monitor.log"
        with made.log.open("w") as log:
            argv = ("sweepery", "monitor", "--port", "0", "--url-prefix", "/p")
            monitor = made.start(*argv, stdout=subprocess.PIPE, stderr=log)
        found = re.search(r"http://\S+", monitor.stdout.readline())
        assert found, made.log.read_text()
        made.url = found[0]
        yield made
        assert "Traceback" not in made.log.read_text()


@pytest.fixture(scope="module")
def sim(site):
    """The published task `sim`, whose parameters are annotated."""

    def sim(alpha: float, n: int = 10, label: str = "run", **others):
        """A damped oscillator."""
        return alpha * n

    publishing.publish(site.ledger, "sim", Recipe(sim, Options()))
    yield
    publishing.unpublish(site.ledger, "sim")

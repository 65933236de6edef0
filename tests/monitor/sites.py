"""A real monitor, and requests to it."""

import base64
import http.client
import json
import re
import subprocess
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from support.waiting import until

HOSTILE = "<img src=x onerror=window.hacked=1><a href='/x'>&amp;</a>"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Site:
    def __init__(self, url, login):
        self.url, self.login = url.rstrip("/"), login

    def ask(self, path, method="GET", *, login=True, headers=(), body=None, **query):
        """`path` is below the prefix. `login` may also be another USER:PASSWORD, or None."""
        address, login = urlsplit(self.url), self.login if login is True else login
        sent = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
        connection = http.client.HTTPConnection(address.netloc, timeout=120)
        try:
            target = address.path + path + (f"?{urlencode(query)}" if query else "")
            connection.request(method, target, body, sent | dict(headers))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def api(self, path, method="GET", status=200, **how):
        reply = self.ask(f"/api/sweepery/{path}", method, **how)
        assert reply.status == status, reply.body
        return reply.json()

    def worker_names(self):
        """Once Flower has seen a worker, and has been told about it."""
        return until(lambda: [name for name, each in self.ask("/api/workers").json().items() if "conf" in each])


class Monitor(Site):
    def __init__(self, project, *options, env=None):
        self.project, self.log = project, project.folder / f"monitor{len(options)}.log"
        with self.log.open("w") as log:
            argv = ("sweepery", "monitor", "--port", "0", *options)
            self.process = project.start(*argv, env=env, stdout=subprocess.PIPE, stderr=log)
        self.greeting = ""
        for line in self.process.stdout:
            self.greeting += line
            if line.startswith("Ctrl-C"):
                break
        found = re.search(r"https?://\S+", self.greeting)
        assert found, self.log.read_text()
        login = (env or {}).get("FLOWER_BASIC_AUTH") or (project.home / "monitor/login").read_text().strip()
        super().__init__(found[0], login)

    def sweep(self, function, name=None, options=(), **axes):
        options = {"name": name or function.__name__, **dict(options)}
        return self.project.app.task(function).options(**options).sweep(**axes)


def traces(page, chart, key):
    return page.locator(f"#{chart}").evaluate("(node, key) => node.data?.map((trace) => trace[key])", key)

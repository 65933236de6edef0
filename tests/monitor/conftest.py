import os
import re

import pytest
from monitor.sites import Monitor

from support import mpi
from support.browsers import PATIENCE_MS, chromium
from support.projects import Pool

for name in [name for name in os.environ if name.startswith("FLOWER_")]:
    del os.environ[name]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A monitor below a URL prefix, and a two-slot worker that starts after it."""

    class Watched(Pool):
        def worker(self):
            self.monitor = Monitor(self, "--url-prefix", "/a/b")
            return super().worker(env=mpi.VARIABLES)

    with Watched(tmp_path_factory.mktemp("site")) as pool:
        yield pool.monitor
        assert "Traceback" not in pool.monitor.log.read_text()


@pytest.fixture(scope="module")
def browser():
    with chromium() as made:
        yield made


@pytest.fixture
def visit(browser):
    """Opens a page. A console error, or a request to anywhere but the monitor, fails the test."""
    contexts, faults = [], []

    def open_page(site, path, width=1280, expected="$^"):
        user, _, password = site.login.partition(":")
        login, viewport = {"username": user, "password": password}, {"width": width, "height": 900}
        contexts.append(browser.new_context(http_credentials=login, viewport=viewport))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda it: it.type == "error" and not re.search(expected, it.text) and faults.append(it))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda it: it.url.startswith((site.url, "data:", "blob:")) or faults.append(it.url))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(site.url + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults

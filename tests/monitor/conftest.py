import os

import pytest
from monitor.sites import Monitor

from support.projects import Pool

for name in [name for name in os.environ if name.startswith("FLOWER_")]:
    del os.environ[name]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A monitor below a URL prefix, and a two-slot worker that starts after it."""

    class Watched(Pool):
        def worker(self):
            self.monitor = Monitor(self, "--url-prefix", "/a/b")
            return super().worker()

    with Watched(tmp_path_factory.mktemp("site")) as pool:
        yield pool.monitor
        assert "Traceback" not in pool.monitor.log.read_text()

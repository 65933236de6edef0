import os

import pytest

from sweepery.tasks.server import control
from sweepery.tasks.server.endpoint import Endpoint


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("SWEEPERY_") and name != "SWEEPERY_CONDA_CHANNEL"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SWEEPERY_BIND", "127.0.0.1")
    monkeypatch.setenv("SWEEPERY_HOME", str(tmp_path / "h"))


@pytest.fixture
def endpoint_at(own_home, monkeypatch):
    """Makes endpoints whose servers are stopped afterwards. The last one's home is that of child processes too."""
    made = []

    def make(path):
        monkeypatch.setenv("SWEEPERY_HOME", str(path))
        made.append(Endpoint())
        return made[-1]

    yield make
    for endpoint in made:
        control.stop(endpoint.home)


@pytest.fixture
def endpoint(endpoint_at, tmp_path):
    return endpoint_at(tmp_path / "h")


@pytest.fixture
def deep(endpoint_at, tmp_path):
    """An endpoint whose socket does not fit in its home."""
    return endpoint_at(tmp_path / ("deep" * 30))

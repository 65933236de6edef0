import os
import signal
import uuid
from pathlib import Path

import psutil
import pytest

from support.projects import Pool, Project
from support.quick import Quick
from support.waiting import until

SCHEDULER_TESTS = Path(__file__).parent / "hpc"

for name in [name for name in os.environ if name.startswith("SWEEPERY_") and not name.startswith("SWEEPERY_TEST")]:
    del os.environ[name]
os.environ["SWEEPERY_BIND"] = "127.0.0.1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle threads that spin are a third of what importing NumPy costs
# A shell starts its background jobs with these ignored, which the commands under test would inherit.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def no_process_is_left():
    mark = os.environ["SWEEPERY_TEST_SESSION"] = uuid.uuid4().hex

    def survivors():
        found = psutil.process_iter(["environ", "cmdline", "status"])
        marked = [each for each in found if (each.info["environ"] or {}).get("SWEEPERY_TEST_SESSION") == mark]
        # multiprocessing's tracker lives as long as the process that uses it.
        return [
            each.info["cmdline"] for each in marked if "resource_tracker" not in " ".join(each.info["cmdline"] or ())
        ]

    yield
    try:
        until(lambda: not survivors(), timeout=20)
    except AssertionError:
        pytest.fail(f"processes were left behind: {survivors()}")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working folder with a home of its own. Its server and all that it started end with the test."""
    with Project(tmp_path / "project") as made:
        monkeypatch.chdir(made.folder)
        yield made


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """A project with a running two-slot worker, shared by a module's tests, which must name their batches apart."""
    with Pool(tmp_path_factory.mktemp("pool")) as made:
        yield made


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only tests that start no subprocess, or are marked quick")


def pytest_configure(config):
    # Hypothesis would draw constants from whichever modules earlier tests have imported, and so defeat the seeds.
    pytest.MonkeyPatch().setattr("hypothesis.internal.conjecture.providers.is_local_module_file", lambda path: False)
    if config.getoption("--quick"):
        config.pluginmanager.register(Quick())


def pytest_collection_modifyitems(items):
    """Tests of schedulers wait much, so they are spread among those that keep the cores busy, the long ones first."""
    slow = {item.path for item in items if item.get_closest_marker("long")}
    files = sorted(dict.fromkeys(item.path for item in items), key=lambda path: path not in slow)
    waiting = [path for path in files if path.is_relative_to(SCHEDULER_TESTS)]
    busy = [path for path in files if path not in waiting]
    places = {path: at / len(busy) for at, path in enumerate(busy)}
    places |= {path: 0.85 * at / len(waiting) for at, path in enumerate(waiting)}  # so that none ends the run alone
    items.sort(key=lambda item: (places[item.path], item.path in busy))

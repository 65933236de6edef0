"""A runner that is slow to start holds up no thread of its foreman."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.waiting import is_gone, until
from sweepery.workers.base.processes import STOP_SIGNALS
from sweepery.workers.base.resources import Booking
from sweepery.workers.foreman import runners
from sweepery.workers.foreman.runners import Runner, RunnerDiedError


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def runner(gate, monkeypatch):
    """Its warden starts only once the gate exists."""
    wait = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)\n"
    monkeypatch.setattr(runners, "_START", wait + runners._START)
    monkeypatch.setattr(runners, "_WARDEN_SECONDS", 0.2)
    made = Runner("key", Booking(), os.environ)
    yield made
    made.end(gently=False)


def test_a_signal_does_not_wait_for_it(runner):
    runner.signal(signal.SIGTERM)
    assert runner.pid == 0 and runner.receive(0) is None


def test_threads_that_ask_for_its_pid_at_once_all_get_it(runner, gate):
    with ThreadPoolExecutor(4) as threads:
        asked = [threads.submit(until, lambda: runner.pid) for _ in range(4)]
        gate.touch()
        assert {each.result() for each in asked} == {runner.pid}
    assert runner.is_alive()


def test_a_large_message_does_not_wait_for_it(runner, gate):
    runner.send("builtins:dict", {"text": "x" * 2**22})
    gate.touch()
    assert until(lambda: runner.receive(1))[1]["value"] == {"text": "x" * 2**22}


def test_its_death_before_it_has_started_is_told(runner):
    runner.warden.kill()
    with pytest.raises(RunnerDiedError, match="SIGKILL"):
        until(lambda: runner.receive(1))


def test_it_can_be_ended_before_it_has_started(runner):
    runner.end(gently=False)
    runner.signal(signal.SIGTERM)
    assert is_gone(runner.warden.pid)


@pytest.mark.parametrize("number", [signal.SIGIO, *STOP_SIGNALS])
def test_a_signal_that_is_meant_for_its_worker_does_not_kill_it_as_it_starts(runner, gate, number):
    runner.warden.send_signal(number)
    runner.send("builtins:dict", {"x": 1})
    gate.touch()
    assert until(lambda: runner.receive(1))[1]["value"] == {"x": 1}

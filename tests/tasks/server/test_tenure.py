"""A holder on another host whose clock dates the heartbeat, in whole seconds, as on Lustre."""

import json
import os
import threading
import time

import pytest

from support.waiting import until
from sweepery.tasks.base.home import Home
from sweepery.tasks.server import tenure


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / ".sweepery")
    home.ensure()
    return home


@pytest.fixture
def beat(home):
    path = home.folder("server", "claims") / "1"
    path.write_text(json.dumps({"host": "login2", "pid_space": "another"}) + "\n")
    return lambda skew: os.utime(path, (int(time.time() + skew),) * 2)


def test_a_live_holder_whose_clock_is_behind_is_not_taken_over(home, beat):
    def keep_beating():
        while not done.wait(0.2):
            beat(-600)

    beat(-600)
    done, heart = threading.Event(), threading.Thread(target=keep_beating)
    heart.start()
    try:
        assert tenure.Tenure.take(home) is None
        assert tenure.holder(home).alive
    finally:
        done.set()
        heart.join()


@pytest.mark.parametrize("skew", [-600, 600])
def test_a_dead_holder_is_found_out_whatever_its_clock_said(home, beat, monkeypatch, skew):
    monkeypatch.setattr(tenure, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(tenure, "_WATCH_SECONDS", 0.2)
    beat(skew)
    assert until(lambda: tenure.holder(home).vanished)

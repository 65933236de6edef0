"""Which idle runners are kept."""

import os
import time

import pytest

import sweepery
from sweepery.workers.foreman.warmth import Warmth, crowding


def rested(start_seconds, now=1000, resident=None):
    warmth = Warmth(born=now - start_seconds - 7)
    warmth.rest(now, "batch", point_seconds=7)
    warmth.resident = resident
    return warmth


@pytest.mark.parametrize(("start_seconds", "kept_seconds"), [(0.1, 30), (10, 200), (1000, 3600)])
def test_a_runner_is_kept_in_proportion_to_its_start(start_seconds, kept_seconds):
    warmth = rested(start_seconds)
    warmth.rest(5000, "batch")
    assert warmth.until == 5000 + kept_seconds


def test_the_cheaper_runner_gives_up_its_memory():
    dear, cheap, small = rested(60, resident=6), rested(1, now=1010, resident=6), rested(0, resident=1)
    assert crowding([cheap, dear, small], room_bytes=8) == [cheap]


def load():
    time.sleep(2)
    return os.getpid()


def test_what_prepare_loaded_outlasts_other_batches(project):
    project.worker(slots=1)
    dear = project.app.task(lambda x: sweepery.current().prepared, name="dear", prepare=load, memory="300M")
    (first,) = dear.sweep(x=0).values()
    for number in range(4):
        cheap = project.app.task(lambda number=number: os.getpid(), name=f"cheap{number}", memory=f"{200 + number}M")
        assert cheap.sweep().values() != [first]
    assert dear.sweep(x=1).values() == [first]

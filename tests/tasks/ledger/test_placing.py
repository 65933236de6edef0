"""When a slow worker leaves the last points to faster ones."""

import pytest

from support.ledger.desk import LEASE_SECONDS, ROOM


def is_taken(desk, worker="slow", **more):
    return "lease" in desk.claim(worker, **more)


@pytest.mark.parametrize(("speed", "left"), [(1, 0), (1.5, 1), (2, 2), (4, 4)])
def test_a_free_faster_slot_is_left_the_points_that_it_would_end_first(desk, speed, left):
    desk.heartbeat("fast", speed=speed, slots=1)
    desk.heartbeat("slow")
    desk.submit("b", 6, stack=1)
    assert sum(is_taken(desk) for _ in range(6)) == 6 - left


@pytest.mark.parametrize(
    "unfit",
    [
        {"queues": ["elsewhere"]},
        {"python": "4"},
        {"only": ["another"]},
        {"total": ROOM | {"memory": 1}},
        {"deadline": 1_800_000_005},
        {"patience": 0.5},
    ],
    ids=lambda unfit: next(iter(unfit)),
)
def test_nothing_is_left_to_a_faster_worker_that_cannot_take_it(desk, unfit):
    desk.heartbeat("slow")
    desk.heartbeat("fast", speed=10, **unfit)
    desk.submit("b", 1, memory=2, time_limit=10)
    desk.now += 1
    assert is_taken(desk)


def test_nothing_is_left_to_one_that_is_set_aside_or_busy_with_another_batch(desk):
    desk.heartbeat("slow")
    desk.heartbeat("liar", speed=10)
    desk.run("set_aside", worker="liar", reason="it lies")
    desk.heartbeat("busy", speed=10, slots=1)
    desk.submit("other", 1)
    assert is_taken(desk, "busy", speed=10)
    desk.submit("b", 1)
    assert is_taken(desk)


def test_a_faster_worker_is_woken_and_if_it_does_not_come_is_waited_for_only_briefly(desk):
    desk.heartbeat("slow")
    desk.heartbeat("fast", speed=10)
    desk.submit("b", 2, stack=1)
    desk.redis.zadd("s:idle", {"fast": 1})
    assert desk.claim("slow")["look_again"] == 4 and desk.redis.zscore("s:idle", "fast") is None
    desk.now += LEASE_SECONDS / 2
    assert is_taken(desk) and is_taken(desk)


def test_one_that_is_at_work_on_the_batch_is_waited_for(desk):
    desk.heartbeat("slow")
    desk.heartbeat("fast", speed=4, slots=1, patience=1000)
    desk.submit("b", 4, stack=1)
    assert not is_taken(desk) and is_taken(desk, "fast", speed=4)
    desk.now += 500
    assert not is_taken(desk)

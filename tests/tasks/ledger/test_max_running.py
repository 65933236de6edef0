"""`max_running` in the ledger."""

import pytest

from support.ledger.desk import LEASE_SECONDS, ROOM


@pytest.fixture(autouse=True)
def workers(desk):
    desk.heartbeat("w")
    desk.heartbeat("other", patience=1000)


def granted(desk, worker, **more):
    return [reply["lease"] for _ in range(5) if "lease" in (reply := desk.claim(worker, **more))]


def test_a_stack_takes_one_place_until_its_last_point_ends(desk):
    desk.submit("b", 30, stack=3, max_running=2)
    first, _ = granted(desk, "w")
    desk.commit(first, "d", keep=2)
    assert not granted(desk, "other")
    desk.commit(first, "dd", taken=1)
    assert len(granted(desk, "other")) == 1


def test_a_place_that_comes_free_wakes_an_idle_worker(desk):
    desk.submit("b", 3, max_running=1)
    (lease,) = granted(desk, "w")
    assert not granted(desk, "other") and desk.redis.zscore("s:idle", "other")
    desk.commit(lease, "d")
    assert desk.redis.zscore("s:idle", "other") is None


def test_a_lost_workers_places_come_back_once_its_points_have_had_time_to_end(desk):
    desk.submit("b", 9, max_running=2)
    assert len(granted(desk, "w")) == 2
    for _ in range(3):
        desk.now += 9
        desk.run_steps("reap", lease_seconds=LEASE_SECONDS)
    assert desk.header("b")["running"] == 0 and desk.claim("other")["look_again"] == 1
    desk.now += 3
    assert len(granted(desk, "other")) == 2


def test_a_hedge_takes_a_place(desk):
    desk.submit("b", 3, stack=1, hedge=True, max_running=3)
    desk.commit(granted(desk, "w")[0], "d")
    desk.now += 5
    assert ["twin" in lease for lease in granted(desk, "other")] == [True]


def test_a_batch_at_its_limit_keeps_no_room_from_others(desk):
    desk.submit("limited", 3, max_running=1, memory=10)
    granted(desk, "other")
    desk.now += 5
    desk.submit("free", 2, stack=1, priority=9)
    assert [lease["batch"] for lease in granted(desk, "w", free=ROOM | {"memory": 5})] == ["free"] * 2

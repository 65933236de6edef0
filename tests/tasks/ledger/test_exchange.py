"""An exchange grants successors only where claims would have granted the same."""

import pytest

from support.ledger.desk import ROOM


def running(desk, count, size=20, **settings):
    desk.submit("b", size, stack=1, **settings)
    desk.heartbeat("w")
    return [desk.claim("w")["lease"] for _ in range(count)]


def successors(desk, leases, **more):
    accepted, claims = desk.exchange(leases, ["d"] * len(leases), **more)
    assert all(accepted)
    return [claim["lease"] for claim in claims]


def test_each_lease_is_followed_by_the_next_point_and_can_be_committed_in_turn(desk):
    second = successors(desk, running(desk, 4, size=10))
    assert desk.letters("b") == "ddddrrrrpp"
    assert [lease["runs"] for lease in successors(desk, second)] == [[8, 1], [9, 1]]
    assert desk.letters("b") == "ddddddddrr" and not desk.redis.exists("s:lanes")


def test_outcomes_and_their_attachments_stay_with_their_leases(desk):
    desk.exchange(running(desk, 3), ["d", "f", "d"], [b"first", b"none", b"third"])
    assert desk.letters("b").startswith("dfdrrrp")
    assert sorted(desk.redis.hvals("s:b:b:0:blocks")) == [b"first", b"third"]
    assert desk.redis.hgetall("s:b:b:0:history") == {b"1:1": b"attempt"}


def test_a_void_lease_does_not_hold_up_the_others(desk):
    leases = running(desk, 3)
    desk.run("release", tokens=[leases[1]["token"]])
    assert desk.exchange(leases, ["d"] * 3)[0] == [True, False, True]
    assert desk.letters("b").startswith("drdrrp")


def test_a_repeated_request_grants_nothing_more(desk):
    leases, tokens = running(desk, 2), ["x", "y"]
    successors(desk, leases, successors=tokens)
    assert desk.exchange(leases, ["d", "d"], successors=tokens)[1] == []
    assert desk.letters("b").startswith("ddrrp")


@pytest.mark.parametrize("rival", [{"priority": 1}, {"priority": 1, "memory": 1}])
def test_a_more_urgent_batch_is_left_to_a_claim(desk, rival):
    leases = running(desk, 2)
    desk.submit("urgent", 5, **rival)
    assert successors(desk, leases) == []
    assert desk.claim("w")["name"] == "urgent"


def test_a_collation_that_is_due_is_left_to_a_claim(desk):
    leases = running(desk, 2)
    desk.submit("stopped", 1)
    desk.run("stop", batch="stopped", reason="asked")
    assert successors(desk, leases) == []


def test_an_owners_cap_holds(desk):
    leases = running(desk, 4)
    desk.run("share", owner="ann", weight=1, cap=2)
    assert 1 <= len(successors(desk, leases)) <= 2


def test_a_successor_fits_the_room_and_the_time_that_are_left(desk):
    first, second, third = running(desk, 3, memory=100, time_limit=60)
    assert successors(desk, [first], free=ROOM | {"memory": 99}) == []
    assert successors(desk, [second], seconds_left=59) == []
    assert len(successors(desk, [third], free=ROOM | {"memory": 100}, seconds_left=60)) == 1


def test_a_point_that_has_had_an_attempt_comes_with_its_count(desk):
    leases = running(desk, 4)
    desk.commit(leases.pop(), "f")
    desk.move("b", 0, [3, 1], "f", "p")
    claims = desk.exchange(leases, ["d"] * 3)[1]
    assert [(claim["lease"]["runs"][0], bool(claim.get("tries"))) for claim in claims] == [
        (3, True),
        (4, False),
        (5, False),
    ]

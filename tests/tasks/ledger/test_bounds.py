"""What the state machine's histories are too small to reach: work in steps, and the limits on counts."""

import pytest

from support.ledger.desk import LEASE_SECONDS
from sweepery.tasks.ledger import PAGE


def leases(desk, count, stack, size=PAGE):
    desk.submit("b", size, stack=stack)
    desk.heartbeat("w")
    return [desk.claim("w")["lease"] for _ in range(count)]


@pytest.mark.parametrize("how", ["leave", "heartbeat", "reap"])
def test_many_leases_end_in_steps_and_any_worker_finishes_what_one_step_left(desk, how):
    leases(desk, 300, 2)
    if how == "reap":
        desk.heartbeat("other", patience=1000)
        desk.redis.zadd("s:workers", {"w": desk.now})
    first = {"leave": lambda: desk.run("leave", worker="w"), "heartbeat": lambda: desk.heartbeat("w")}
    assert first.get(how, lambda: desk.run("reap", lease_seconds=LEASE_SECONDS))()["more"]
    assert 0 < desk.header("b")["running"] < 600
    assert not desk.heartbeat("w" if how == "heartbeat" else "other")["more"]
    assert desk.letters("b") == "p" * PAGE and not desk.redis.keys("s:lease:*")
    assert desk.redis.hget("s:meta", "slots") == b"2"


def test_a_worker_that_is_set_aside_commits_nothing_even_before_its_leases_have_ended(desk):
    held = leases(desk, 300, 1)
    assert desk.run("set_aside", worker="w", reason="it lies")["more"]
    standing = [lease for lease in held if desk.redis.exists(f"s:lease:{lease['token']}")]
    assert not desk.commit(standing[0], "d").get("accepted")
    tokens = [lease["token"] for lease in standing]
    assert desk.heartbeat("w", tokens)["void"] == tokens
    assert desk.letters("b") == "p" * PAGE


def test_a_scattered_stack_changes_only_its_own_points(desk):
    leases(desk, 0, 100)
    desk.chequer("b", 0)
    lease = desk.claim("w")["lease"]
    assert desk.letters("b") == "cr" * 100 + "cp" * (PAGE // 2 - 100)
    desk.commit(lease, "d" * 40 + "f" * 20, keep=10)
    assert desk.letters("b") == "cd" * 40 + "cf" * 20 + "cr" * 10 + "cp" * (PAGE // 2 - 70)
    assert [desk.header("b")[name] for name in ("done", "failed", "running")] == [40, 20, 10]


def test_a_stop_is_written_out_over_many_pages(desk):
    (lease,) = leases(desk, 1, 3, size=20 * PAGE + 5)
    desk.commit(lease, "dfw")
    desk.run("stop", batch="b", reason="asked")
    desk.run_steps("resume", batch="b")
    assert "".join(desk.letters("b", page) for page in range(21)) == "df" + "c" * (20 * PAGE + 3)
    assert desk.header("b")["cancelled"] == 20 * PAGE + 3


def test_a_broken_node_with_many_slots_leaves_no_failure(desk):
    held = leases(desk, 40, 256)
    desk.heartbeat("good")
    desk.commit(desk.claim("good")["lease"], "d" * 256)
    for lease in held:
        desk.commit(lease, "f" * 256)
    assert "lease" not in desk.claim("w")
    desk.commit(desk.claim("good")["lease"], "d")
    assert desk.header("b")["failed"] == 0 and desk.letters("b").count("p") == PAGE - 257


def test_where_everything_fails_on_every_worker_the_batch_still_settles(desk):
    desk.submit("b", 6000, stack=250)
    for worker in ("w1", "w2"):
        desk.heartbeat(worker)
    for _ in range(12):
        for lease in [desk.claim(worker)["lease"] for worker in ("w1", "w2")]:
            desk.commit(lease, "f" * 250)
    assert desk.header("b")["failed"] == 6000 and desk.header("b")["settled"]


def test_a_point_that_takes_its_worker_with_it_is_singled_out_and_bounded_in_attempts(desk):
    desk.submit("b", 64, stack=64)
    losses = 0
    while not desk.header("b").get("settled"):
        desk.heartbeat("w")
        lease = desk.claim("w")["lease"]
        if lease["runs"][0] <= 40 < sum(lease["runs"][:2]):
            desk.run("leave", worker="w")
            losses += 1
        else:
            desk.commit(lease, "d" * lease["size"])
        assert losses < 40
    assert desk.letters("b") == "d" * 40 + "f" + "d" * 23 and losses >= 20


def test_a_heartbeat_tells_the_ledgers_format(desk):
    desk.run("open", format=7)
    assert desk.heartbeat("w")["format"] == 7


def test_a_retried_batch_waits_again_for_an_earlier_one_that_is_retried_too(desk):
    desk.heartbeat("w")
    desk.submit("a", 1, transient=True)
    desk.submit("b", 1, after=["a"], transient=True)
    desk.run("stop", batch="a", reason="asked")
    for batch in "ab":
        desk.run_steps("resume", batch=batch)
        assert desk.move(batch, 0, [0, 1], "fc", "p")["moved"] == 1
    lease = desk.claim("w")["lease"]
    assert lease["batch"] == "a" and "lease" not in desk.claim("w")
    desk.commit(lease, "d")
    assert desk.claim("w")["lease"]["batch"] == "b"


@pytest.mark.parametrize(("returning", "lost_after"), [(30, 35), (99, 75)])
def test_a_crowd_that_is_still_coming_back_loses_no_lease_for_a_bounded_time(desk, returning, lost_after):
    leases(desk, 1, 1)
    for number in range(150):
        desk.heartbeat(f"late{number}")
    for second in range(1, 100):
        desk.now += 1
        desk.heartbeat("prompt")
        if second <= returning:
            desk.heartbeat(f"late{second}")
        if desk.letters("b")[0] == "p":
            break
    assert second == lost_after

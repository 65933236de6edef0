"""Who may add to a curve."""


def add(desk, lease, number, records, done=False):
    request = {"token": lease["token"], "number": number, "offsets": lease["runs"][:1], "names": [], "done": done}
    return desk.run("report", records, b"", lineage="code", **request)


def curve(desk, offset=0):
    return desk.redis.hget("s:b:b:0:pieces", f"{offset}:1")


def one_lease(desk):
    desk.submit("b", 1)
    desk.heartbeat("w")
    return desk.claim("w")["lease"]


def hedged(desk):
    """A slow lease on the point 1, and its hedge."""
    desk.submit("b", 2, stack=1, hedge=True)
    desk.heartbeat("w")
    desk.heartbeat("other")
    desk.commit(desk.claim("w")["lease"], "d")
    slow = desk.claim("w")["lease"]
    desk.now += 2
    return slow, desk.claim("other")["lease"]


def test_a_repeated_call_adds_nothing(desk):
    lease = one_lease(desk)
    for number, records in [(1, b"a"), (1, b"a"), (2, b"b"), (1, b"a")]:
        assert add(desk, lease, number, records)["accepted"]
    assert curve(desk) == b"ab"


def test_a_stale_attempt_adds_nothing(desk):
    add(desk, stale := one_lease(desk), 1, b"a")
    desk.run("leave", worker="w")
    desk.heartbeat("other")
    add(desk, desk.claim("other")["lease"], 1, b"b")
    assert not add(desk, stale, 2, b"x", done=True)
    assert curve(desk) == b"ab"


def test_a_losing_hedge_adds_nothing(desk):
    slow, hedge = hedged(desk)
    assert add(desk, hedge, 1, b"x") == {"held": True}
    add(desk, slow, 1, b"a", done=True)
    desk.commit(slow, "d")
    assert not add(desk, hedge, 1, b"x", done=True)
    assert curve(desk, 1) == b"a"


def test_a_hedge_that_has_added_its_curve_is_the_one_that_commits(desk):
    slow, hedge = hedged(desk)
    add(desk, hedge, 1, b"b", done=True)
    assert not add(desk, slow, 1, b"x", done=True) and not desk.commit(slow, "d")
    assert desk.commit(hedge, "d")["accepted"] and curve(desk, 1) == b"b"

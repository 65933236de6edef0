"""When work for a runner that was dear to start goes ahead of its turn."""

import pytest

KEPT = [["dear", 10]]


def turns(desk, count, kept=KEPT):
    return [desk.claim("w", kept=kept)["lease"]["batch"] for _ in range(count)]


def compete(desk, **cheap):
    """Both batches have had a turn, and the next is the cheap one's."""
    desk.heartbeat("w", patience=10_000)
    desk.submit("cheap", 500, stack=1, **cheap)
    assert turns(desk, 1) == ["cheap"]
    desk.now += 1
    desk.submit("dear", 500, stack=1)
    while turns(desk, 1, []) != ["dear"]:
        pass
    desk.now += 6


@pytest.mark.parametrize("cheap", [{}, {"memory": 1}], ids=["one lane", "two lanes"])
def test_it_goes_first_until_the_other_has_waited_ten_times_its_start(desk, cheap):
    compete(desk, **cheap)
    assert turns(desk, 3) == ["dear"] * 3
    assert turns(desk, 1, [["dear", 0.5]]) == ["cheap"]
    desk.now += 1
    assert turns(desk, 1, [["dear", 1]]) == ["dear"]
    desk.now += 10
    assert turns(desk, 1, [["dear", 1]]) == ["cheap"]


def test_batches_take_turns_where_both_have_a_runner(desk):
    compete(desk)
    assert turns(desk, 1, [*KEPT, ["cheap", 0.1]]) == ["cheap"]


def test_a_better_priority_goes_first(desk):
    desk.heartbeat("w")
    desk.submit("dear", 5, stack=1)
    desk.submit("urgent", 5, stack=1, priority=1)
    assert turns(desk, 3) == ["urgent"] * 3


def test_another_owner_keeps_its_share(desk):
    compete(desk, owner="bob")
    taken = turns(desk, 40)
    assert abs(taken.count("dear") - taken.count("cheap")) <= 2

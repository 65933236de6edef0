"""Points that are put off must not wait, or come round, for ever."""

from array import array

import pytest

from sweepery.tasks.ledger.states import letters
from sweepery.tasks.recipes.options import Options
from sweepery.workers.foreman.verdicts import STOP_LIMIT, Ended, Stamp, judge


@pytest.fixture
def desk(desk):
    for worker in ("good", "bad"):
        desk.heartbeat(worker)
    return desk


def test_new_code_need_not_wait_for_the_walltime_that_the_old_needed(desk):
    desk.submit("b", 1)
    desk.commit(desk.claim("good")["lease"], "w", conditions={"need": 1000})
    assert "lease" not in desk.claim("good", seconds_left=100)
    desk.submit("b", 0, seen="first", code="saving")
    assert "lease" in desk.claim("good", seconds_left=100)


@pytest.mark.parametrize(("memory", "conditions"), [(1, {"memory": 2}), (3, None)])
def test_a_retry_with_more_memory_gets_no_less_than_is_now_asked_for(desk, memory, conditions):
    desk.submit("b", 1, memory=1)
    desk.commit(desk.claim("good")["lease"], "w", conditions={"memory": 2})
    desk.submit("b", 0, seen="first", memory=memory)
    assert desk.claim("good")["lease"].get("conditions") == conditions


def test_a_probe_does_not_wait_for_a_worker_that_is_set_aside(desk):
    desk.submit("b", 2, stack=1)
    desk.commit(desk.claim("good")["lease"], "d")
    desk.commit(desk.claim("bad")["lease"], "f", unfit=True)
    assert "lease" not in desk.claim("bad")
    desk.run("set_aside", worker="good", reason="it was outvoted")
    assert "lease" in desk.claim("bad")


@pytest.mark.parametrize(("checkpoint", "last"), [(False, "f"), (True, "w")])
def test_a_point_that_is_always_stopped_fails_in_the_end_unless_it_saves(checkpoint, last):
    note = {"failure": {"ending": "lost"}, "checkpoint": checkpoint}
    ended = Ended([0, 1], memoryview(array("f", [1])), b"\xc0", {0: note}, {}, 0)
    tries, states = {}, ""
    for _ in range(STOP_LIMIT):
        outcomes = judge(ended, tries, Options(), Stamp("worker", "host", "code", 0, 0, {}, False), None).outcomes
        tries = {offset: counts for offset, counts, _, _ in outcomes.attempts}
        states += letters(outcomes.fates[0][0])
    assert states == "w" * (STOP_LIMIT - 1) + last

from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from support.ledger.searches import Searching


def start(desk, **more):
    desk.submit("b", 0, searched=True, unproposed=5, **more)
    desk.heartbeat("w")
    return desk.claim("w", may_propose=True)


def test_no_history_keeps_a_search_from_ending_with_n_points(desk):
    met = Counter()
    bounds = {"max_examples": 40, "stateful_step_count": 40, "deadline": None, "suppress_health_check": HealthCheck}
    run_state_machine_as_test(
        lambda: Searching(desk, met), settings=settings(derandomize=True, database=None, **bounds)
    )
    assert met.keys() == {"accepted", "refused", "lost"}


def test_a_worker_that_waits_for_anothers_proposals_is_not_idle(desk):
    start(desk)
    desk.heartbeat("other")
    assert desk.claim("other", may_propose=True)["expected"]
    assert "expected" not in desk.claim("other", may_propose=True, queues=["elsewhere"])


def test_a_search_stops_when_five_proposers_in_a_row_have_crashed(desk):
    claim = start(desk)
    for _ in range(5):
        assert claim["lease"]["kind"] == "proposal"
        desk.run("propose", token=claim["lease"]["token"], crash="no optuna")
        claim = desk.claim("w", may_propose=True)
    assert claim["lease"]["kind"] == "collation"
    assert desk.header("b")["search_note"] == "The search has stopped: no optuna"


def test_nothing_is_proposed_before_an_earlier_batch_has_settled(desk):
    desk.submit("a", 1, transient=True)
    lease = start(desk, after=["a"])["lease"]
    assert lease["batch"] == "a" and "lease" not in desk.claim("w", may_propose=True)
    desk.commit(lease, "d")
    assert desk.claim("w", may_propose=True)["lease"]["kind"] == "proposal"


def test_a_batch_does_not_start_after_a_search_that_was_cancelled_between_trials(desk):
    start(desk)
    desk.submit("later", 1, after=["b"])
    desk.run("stop", batch="b", reason="asked")
    assert "did not finish" in desk.header("later")["stopped"]

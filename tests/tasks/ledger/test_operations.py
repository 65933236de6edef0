"""Histories of the Lua operations, against the model."""

import os
from collections import Counter

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from support.ledger.desk import Desk
from support.ledger.machine import PAGE, Ledger, plain

LONG = "SWEEPERY_TEST_HISTORIES" in os.environ  # a long run also shrinks a failing history, which takes minutes
HISTORIES = int(os.environ.get("SWEEPERY_TEST_HISTORIES", 80))


def test_a_history_with_every_hard_case_agrees_with_the_model(client):
    """Which of them the random histories meet is up to Hypothesis."""
    machine = Ledger(Desk(client, PAGE), met := Counter())
    history = [
        (machine.begin, plain(size=17), False),
        (machine.submit, "b", plain(size=9), False, 0, False),
        (machine.commit, 0, "d", PAGE, False, False, False),
        (machine.commit, 0, "w", 0, False, True, False),
        (machine.claim, "w2", 2, True),
        (machine.time_passes, "w2", 9, 3),
        (machine.commit, 0, "ddd", 0, False, False, True),
        (machine.commit_after_a_stop_or_new_code, 0, "ddd", False),
        (machine.move, 0, 0, list(range(PAGE)), ("dfcw", "p")),
        (machine.a_new_worker_finishes_everything,),
        (machine.move, 0, 0, [0], ("dfcw", "c")),
        (machine.claim, "w1", 1, False),
        (machine.move, 0, 0, [1], ("dfcw", "c")),
        (machine.commit, 0, "", 0, False, False, False),
        (machine.a_new_worker_finishes_everything,),
        (machine.submit, "b", plain(size=17, stack=1), False, None, False),
        (machine.exchange, "w1", 3, True),
        (machine.exchange, "w1", 3, False),
        (machine.a_new_worker_finishes_everything,),
        (machine.race_a_hedge, "w2", 0, "d", 0),
        (machine.a_new_worker_finishes_everything,),
        (machine.a_worker_fails_everything, "w3", "d"),
        (machine.submit, "c", plain(size=9, ranks=(1, 3), max_running=2), False, None, False),
        (machine.claim_on_a_small_machine, "w1", 2),
        (machine.a_new_worker_finishes_everything,),
        (machine.submit, "c", plain(size=9, ranks=(2, None), max_running=2), False, None, False),
        (machine.claim, "w2", 4, False),
        (machine.end, 0, "purge"),
        (machine.a_new_worker_finishes_everything,),
    ]
    for step, *arguments in history:
        step(*arguments)
        machine.redis_agrees_with_the_model()
    commits = {"void commit", "late commit", "repeated commit", "failure undone", "collation", "late collation"}
    limits = {"sized", "at limit", "successor"}
    assert set(+met) == commits | limits | {"after", "hedge", "deferred", "second page", "reaped", "resumed", "purged"}


def test_any_history_of_operations_agrees_with_the_model(client, pytestconfig):
    desk, met = Desk(client, PAGE), Counter()
    how = settings(
        max_examples=15 if pytestconfig.getoption("--quick") else HISTORIES,
        stateful_step_count=50,
        deadline=None,
        database=None,
        phases=[Phase.generate, *[Phase.shrink] * LONG],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(1)(lambda: Ledger(desk, met)), settings=how)
    assert met["collation"] and met["void commit"]


def test_submitting_again_asks_for_a_table_that_could_not_be_written(desk):
    desk.submit("b", 1)
    desk.heartbeat("w")
    desk.commit(desk.claim("w")["lease"], "d")
    while lease := desk.claim("w").get("lease"):
        desk.run("collated", token=lease["token"], error="no room")
    assert desk.header("b")["collation_error"] == "no room"
    desk.submit("b", 0, seen="first")
    assert desk.claim("w")["lease"]["kind"] == "collation" and "collation_error" not in desk.header("b")

"""Histories of a study against the model of stages, and what those are too small to reach."""

import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from support.ledger import model
from support.ledger.desk import Desk
from support.ledger.stages import Study
from support.ledger.wired import wire
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.wiring import Groups, Wiring

HISTORIES = int(os.environ.get("SWEEPERY_TEST_HISTORIES", 10))


def test_a_history_with_every_change_of_a_stages_points_agrees_with_the_model(project):
    project.ledger.open()
    study = Study(project.app.sweepery_client, met := Counter())
    finish = (study.all_that_can_run_does,)
    history = [
        (study.begin, False),
        (study.work, "w2", ["ffff", "ffff"]),  # a broken worker, whose failures are undone
        (study.grow, []),
        (study.work, "w2", ["ffff", "ffff"]),
        finish,
        (study.start_over, "first", [0], []),
        (study.work, "w1", ["d", "wf"]),
        (study.start_over, "first", [0], []),
        (study.work, "w1", ["d"]),
        (study.claim, "w1"),
        (study.start_over, "first", [0], []),
        (study.work, "w1", ["f"]),
        finish,
        (study.cancel, "second", [0], True, []),
        (study.retry, "first", []),
        (study.cancel, "second", [1], False, []),
        (study.retry, "second", []),
        finish,
        (study.start_over, "first", [3], []),
        finish,
        (study.start_over, "first", [3], [None, "lapse", "work"]),
        finish,
        (study.start_over, "first", [3], [None, None, "kill"]),
        finish,
    ]
    for step, *arguments in history:
        step(*arguments)
    changes = {change for change in model.CHANGES if {"b", "s"} & set(change)}
    assert changes - set(met) <= {"sp"}, "a failure that is undone is pending before it is done"
    assert {"withdrawn through stages", "ran without rows", "lapsed hold", "killed", "void commit"} <= set(+met)


def test_random_histories_agree_with_the_model(project):
    project.ledger.open()
    met = Counter()
    phases = list(Phase) if "SWEEPERY_TEST_HISTORIES" in os.environ else [Phase.generate]
    how = settings(
        max_examples=HISTORIES,
        stateful_step_count=14,
        deadline=None,
        database=None,
        phases=phases,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(1)(lambda: Study(project.app.sweepery_client, met)), settings=how)
    assert met["bp"] and met["db"]


@pytest.fixture
def desk(client):
    desk = Desk(client)
    desk.heartbeat("w")
    return desk


def finish_stack(desk, letters="d" * PAGE):
    lease = desk.claim("w", only=["up"])["lease"]
    assert desk.commit(lease, letters[: lease["size"]])["accepted"]


def test_a_wide_fan_out_is_let_run_in_steps(desk):
    desk.submit("up", 2, stack=1)
    wire(desk, "down", "up", Wiring(np.repeat([0, 1], 2 * PAGE)))
    desk.run_steps("review")
    finish_stack(desk)
    assert 2 * PAGE < desk.header("down")["blocked"] < 4 * PAGE
    desk.run_steps("review")
    assert [set(desk.letters("down", page)) for page in range(4)] == [{"p"}, {"p"}, {"b"}, {"b"}]


def test_a_long_group_waits_for_its_very_last_member(desk):
    desk.submit("up", 2 * PAGE + 1, stack=PAGE)
    wire(desk, "down", "up", Wiring(np.array([0]), Groups(np.array([0, 2 * PAGE + 1]), np.arange(2 * PAGE + 1))))
    seen = []
    for _ in range(3):
        finish_stack(desk)
        desk.run_steps("review")
        seen.append(desk.letters("down"))
    assert seen == ["b", "b", "p"]


def test_a_long_group_looks_again_at_a_member_that_has_started_over(desk):
    desk.submit("up", 1000, stack=1000)
    wire(desk, "down", "up", Wiring(np.array([0]), Groups(np.array([0, 1000]), np.arange(1000))))
    finish_stack(desk, "d" * 999)
    desk.run("hold", token="t", seconds=9)
    desk.run("move", batch="up", page=0, runs=[0, 1], to="c", hold=["t", 9], **{"from": "d"})
    desk.run_steps("review", lift="t")
    finish_stack(desk)
    assert desk.letters("down") == "s"


def test_a_group_is_stranded_only_once_all_its_members_are_settled(desk):
    desk.submit("up", 2, stack=1)
    wire(desk, "down", "up", Wiring(np.array([0]), Groups(np.array([0, 2]), np.arange(2))))
    seen = []
    for letter in "fd":
        finish_stack(desk, letter)
        seen.append(desk.letters("down"))
    assert seen == ["b", "s"]


def test_points_that_others_draw_on_are_not_reopened_without_a_hold(desk):
    desk.submit("up", 1)
    wire(desk, "down", "up", Wiring(np.array([0])))
    finish_stack(desk)
    assert desk.move("up", 0, [0, 1], "d", "p") == {"unheld": True}
    assert desk.letters("up") == "d"


def test_a_deleted_stage_leaves_no_key(desk):
    desk.submit("up", 1000, stack=500)
    before = {key for key in desk.dump() if not key.startswith("b:up")}
    wire(desk, "down", "up", Wiring(np.array([0]), Groups(np.array([0, 1000]), np.arange(1000))))
    desk.run_steps("review")
    assert {"b:down:reached", "b:down:watched:1"} <= desk.dump().keys()
    desk.run("delete", batch="down")
    desk.run_steps("purge", batch="down")
    assert {key for key in desk.dump() if not key.startswith("b:up")} == before
    assert "feeds" not in desk.header("up")

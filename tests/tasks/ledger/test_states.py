"""The table of states, against the Lua, the model and the docs."""

from collections import Counter
from pathlib import Path
from typing import get_args

import pytest
import redis

from support.ledger import machine, model
from support.ledger.desk import Desk
from sweepery.tasks.ledger import states
from sweepery.tasks.ledger.states import TABLE, StoredState


def test_every_state_has_a_row_and_a_letter_of_its_own():
    assert set(TABLE) == set(get_args(StoredState))
    assert len(set(states.letters(*TABLE))) == len(TABLE)


def test_the_docs_show_the_table():
    page = Path(__file__).parents[3] / "docs" / "architecture.md"
    assert states.as_markdown() in page.read_text(), f"{page.name} should hold:\n{states.as_markdown()}"


def test_the_lua_refuses_exactly_the_changes_that_the_table_lacks(client):
    desk, allowed = Desk(client), set()
    desk.submit("a", 1)
    for change in (old + new for old in states.letters(*TABLE) for new in states.letters(*TABLE) if old != new):
        try:
            desk.move("a", 0, [], *change)
        except redis.ResponseError as error:
            assert "point cannot become" in str(error)
        else:
            allowed.add(change)
    assert allowed == model.CHANGES


def test_a_commit_with_a_change_that_the_table_lacks_writes_nothing(client):
    desk = Desk(client)
    desk.submit("a", 2, stack=2)
    desk.heartbeat("w")
    lease, before = desk.claim("w")["lease"], desk.dump()
    with pytest.raises(redis.ResponseError, match="A running point cannot become freed"):
        desk.commit(lease, "dx")
    assert desk.dump() == before


def test_the_model_refuses_a_change_that_the_table_lacks():
    letters = model.Letters()
    letters += "p"
    with pytest.raises(AssertionError, match="from p to d"):
        letters[0] = "d"


def test_the_model_and_the_lua_make_every_change_of_the_table(client):
    ledger, page = machine.Ledger(Desk(client, machine.PAGE), Counter()), list(range(machine.PAGE))
    run = [(ledger.claim, "w1", 1, False), (ledger.commit, 0, "dfw", 0, False, False, False)]
    start_over, discard, retry, cancel, free = (
        (ledger.move, 0, 0, page, change)
        for change in [("dfcw", "p"), ("dfcw", "c"), ("fc", "p"), ("pw", "c"), ("dfc", "x")]
    )
    history = [
        (ledger.begin, machine.plain(size=3), True),
        (ledger.release, 0),
        *(*run, start_over, *run, discard, retry, cancel, retry, *run),
        (ledger.a_new_worker_finishes_everything,),
        free,
        (ledger.a_worker_fails_everything, "w3", "d"),
    ]
    for step, *arguments in history:
        step(*arguments)
        ledger.redis_agrees_with_the_model()
    made = set().union(*(batch.letters.changes for batch in ledger.model.batches.values()))
    plain = {change for change in model.CHANGES if not {"b", "s"} & set(change)}
    assert plain - made == {"fx", "cx"}, "only `feed` makes these, and the tests of streams cover it"

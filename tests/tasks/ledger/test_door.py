"""Only the ledger's folder knows keys and letters."""

import pytest
from kombu.transport.redis import PRIORITY_STEPS, Channel

from support.ledger import door
from sweepery.tasks.ledger.broker import PRIORITY_ENDINGS

BREACHES = [
    "from sweepery.tasks.ledger.connection import Connection",
    "from sweepery.tasks.ledger import scripts",
    "from sweepery.tasks.ledger.states import letters",
    "import redis",
    "self._ledger._connection.run('stop')",
    "ledger.endpoint.client().get(name)",
    "name = f'sweepery:{namespace}:names'",
    "name = 'sweepery:default:names'",
    "done = page.letters[0]",
    "done = found == ord('d')",
    "done = found == b'd'",
]


def test_the_source_keeps_the_rule():
    assert door.check(door.ROOT.resolve()) == []


@pytest.mark.parametrize("line", BREACHES)
def test_a_breach_is_reported_with_its_place(line, tmp_path):
    (tmp_path / "hpc").mkdir()
    (tmp_path / "hpc" / "new.py").write_text(f"\n{line}\n")
    (found,) = door.check(tmp_path.resolve())
    assert found.startswith("hpc/new.py:2: ")


def test_the_ledger_itself_may_do_all_of_that():
    assert door.breaches("\n".join(BREACHES), "tasks/ledger/new.py") == []


def test_a_queue_is_counted_in_all_the_lists_that_kombu_keeps_for_it():
    assert list(PRIORITY_ENDINGS) == [f"{Channel.sep}{step}" if step else "" for step in PRIORITY_STEPS]

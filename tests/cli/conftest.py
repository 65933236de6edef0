import json
import re
import signal
import sys

import pytest

from sweepery.cli.main import sweepery as group
from sweepery.cli.running import run_command


class Outcome:
    def __init__(self, out, err):
        self.out, self.err = out, err

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(pool, capsys, monkeypatch):
    """A command in this process, which saves starting one. `run` and `debug` change their process, so not those."""
    monkeypatch.setenv("SWEEPERY_HOME", str(pool.home))
    monkeypatch.chdir(pool.folder)
    monkeypatch.setattr("sweepery.cli.shared.tidy_warnings", lambda: None)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def call(*argv, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["sweepery", *map(str, argv)])
        with pytest.raises(SystemExit) as ended:
            run_command(group)
        outcome = Outcome(*capsys.readouterr())
        assert ended.value.code == status, outcome.out + outcome.err
        return outcome

    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def name(request):
    """A batch name that no other test has."""
    return re.sub(r"\W", "_", request.node.name)[-60:]

import sys

import pytest

import sweepery
from support.projects import Project
from support.waiting import until
from sweepery.workers.base.settings import Settings
from sweepery.workers.launch import WorkerProcess


@pytest.fixture
def far_worker(project, tmp_path):
    """Starts a worker that reaches the project's Redis but not its home. Its scratch folder is under `far/tmp`."""
    project.ledger.open()
    url, started = project.run("sweepery", "server", "url").stdout.strip(), []
    with Project(tmp_path / "far") as far:
        far.app = sweepery.App(url=url, home=far.home)
        (far.folder / "tmp").mkdir()

        def start(*wrapper, slots=1):
            argv = (*wrapper, "env", f"TMPDIR={far.folder}/tmp", sys.executable, "-P", "-m", "sweepery.workers.main")
            started.append(worker := WorkerProcess(far.ledger, Settings(slots=slots, grace_seconds=5), argv=argv))
            until(lambda: any(each.id == worker.settings.id for each in far.ledger.workers()), "the worker")
            return worker

        yield start
        for worker in started:
            worker.end()
        far.app.close()

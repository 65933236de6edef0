"""Remote control of a real worker, judged by what happens in the ledger."""

import itertools
import json
import os
import time

import psutil
import pytest

from support.projects import Pool
from support.waiting import until
from sweepery.tasks.errors import InputError

_numbers = itertools.count()


def gated(x, gate):
    with open(f"{gate}.{x}.new", "w") as file:
        file.write(str(os.getpid()))
    os.rename(f"{gate}.{x}.new", f"{gate}.{x}")
    while not os.path.exists(gate):
        time.sleep(0.02)
    return x


class Gated:
    """A batch whose points wait until it is opened."""

    def __init__(self, project, count, **options):
        name = f"gated{next(_numbers)}"
        self.gate, self.project = project.folder / name, project
        self.batch = project.app.task(gated).options(name=name, **options).sweep(x=range(count), gate=str(self.gate))
        self.id = self.batch[0].id.split("-")[1]

    def states(self):
        return [point.state for point in self.batch]

    def running(self, count):
        """The processes of the points, once so many have begun."""
        files = until(lambda: len(found := list(self.gate.parent.glob(f"{self.gate.name}.?"))) >= count and found)
        return [psutil.Process(int(each.read_text())) for each in sorted(files)]

    def finish(self):
        self.gate.touch()
        until(lambda: not {"pending", "running"} & set(self.states()), "the points to settle")
        return self.states()


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("controls")) as made:
        yield made


def described(project, worker=None):
    return project.ledger.fleet.worker((worker or project.standing).settings.id)


def ask(project, command, worker=None, **arguments):
    name = described(project, worker).name
    until(lambda: project.app.control.ping([name]), "the worker to listen")
    return project.app.control.broadcast(command, arguments, [name], reply=True, timeout=60)[0][name]


def processes(pool):
    return len(ask(pool, "stats")["pool"]["processes"])


def test_terminating_a_stack_kills_and_cancels_its_points_and_no_others(pool):
    work = Gated(pool, 4, stack=2)
    first, other = work.running(2)
    lease = next(each for each in pool.ledger.work.leases(work.id) if each.runs[0] == 0)

    assert pool.app.control.terminate(lease.token, reply=True) == [{"ledger": {"ok": "2 points cancelled"}}]
    until(lambda: not first.is_running(), "the point to be killed")
    assert other.is_running()
    assert work.finish() == ["cancelled", "cancelled", "done", "done"]


def test_the_celery_command_revokes_points_that_no_worker_holds(pool):
    work = Gated(pool, 3, queue="unserved")
    pool.write("proj.py", "import sweepery\napp = sweepery.App()\n")
    done = pool.run("celery", "-A", "proj", "control", "revoke", work.batch[0].id, work.batch[2].id)

    assert "2 points cancelled" in done.stdout
    assert work.states() == ["cancelled", "pending", "cancelled"]


def test_a_plain_task_is_terminated_beside_a_point(pool):
    work = Gated(pool, 1)
    plain = pool.app.task(gated).delay(1, str(work.gate))
    running = work.running(2)
    pool.app.control.revoke([plain.id, work.batch[0].id], terminate=True)

    until(lambda: plain.state == "REVOKED" and not any(each.is_running() for each in running), "both to be killed")
    assert work.states() == ["cancelled"]


def test_a_collation_is_not_revoked(pool):
    with pytest.raises(InputError, match="collation"):
        pool.app.control.revoke(f"sweepery-{'0' * 16}-c{'0' * 12}")


def test_a_grown_pool_runs_more_points_and_a_busy_one_shrinks_without_loss(pool):
    work = Gated(pool, 7)
    work.running(2)
    assert "4 slots" in ask(pool, "pool_grow", n=2)["ok"]
    work.running(4)
    assert (described(pool).slots, described(pool).total.cores, processes(pool)) == (4, 4, 4)

    assert "1 slot." in ask(pool, "pool_shrink", n=3)["ok"]
    until(lambda: described(pool).slots == 1, "the ledger to hear of it")
    assert work.finish() == ["done"] * 7
    assert [len(point.history) for point in work.batch] == [1] * 7
    until(lambda: processes(pool) == 1, "the idle processes to go")

    later = Gated(pool, 2)
    later.running(1)
    seen = described(pool).seen
    until(lambda: described(pool).seen > seen, "a heartbeat")
    assert later.states() == ["running", "pending"]
    ask(pool, "pool_grow")
    later.running(2)
    assert later.finish() == ["done"] * 2


def test_queues_are_added_and_cancelled_for_points_and_plain_tasks(pool):
    assert ask(pool, "cancel_consumer", queue="celery") == {"ok": "The worker now serves no queue."}
    usual, special = Gated(pool, 1), Gated(pool, 1, queue="gpu")
    usual.gate.touch()
    plain = [pool.app.task(gated).apply_async((1, str(usual.gate)), queue=queue) for queue in ("celery", "gpu")]
    ask(pool, "add_consumer", queue="gpu")

    assert special.finish() == ["done"]
    assert plain[1].get(timeout=60) == 1
    assert (described(pool).queues, usual.states(), plain[0].state) == (["gpu"], ["pending"], "PENDING")
    ask(pool, "add_consumer", queue="celery")
    ask(pool, "cancel_consumer", queue="gpu")
    assert usual.finish() == ["done"]
    assert plain[0].get(timeout=60) == 1


def test_what_makes_no_sense_is_refused_with_a_pointer_and_harms_nothing(pool):
    for command, arguments, pointer in [
        ("pool_shrink", {"n": 2}, "Shut it down"),
        ("pool_grow", {"n": -1}, "1 or more"),
        ("pool_grow", {"n": 5000}, "at most 1024"),
        ("cancel_consumer", {"queue": f"sweepery.{pool.standing.settings.id}"}, "own queue"),
        ("add_consumer", {"queue": "sweepery.another"}, "own queue"),
        ("cancel_consumer", {"queue": "absent"}, "It serves celery"),
        ("autoscale", {"min": 1, "max": 3}, "hpc-spawn --auto"),
        ("pool_restart", {}, "submit the sweep again"),
        ("rate_limit", {"task_name": "sweepery.stack", "rate_limit": "1/h"}, "--max-running"),
        ("rate_limit", {"task_name": "only.swept", "rate_limit": "1/h"}, "--max-running"),
        ("time_limit", {"task_name": "sweepery.stack", "hard": 0.001}, "option time_limit"),
    ]:
        assert pointer in ask(pool, command, **arguments)["error"]

    work = Gated(pool, 2)
    work.running(2)
    assert work.finish() == ["done"] * 2


def test_a_time_limit_ends_plain_calls_and_spares_points(pool):
    task, work = pool.app.task(gated), Gated(pool, 1)
    task.delay(1, str(pool.folder)).get(timeout=60)
    assert "plain calls only" in ask(pool, "time_limit", task_name=task.name, hard=0.5)["ok"]

    with pytest.raises(Exception, match="TimeLimitExceeded"):
        task.delay(1, str(work.gate)).get(timeout=60)
    ask(pool, "time_limit", task_name=task.name)
    assert work.finish() == ["done"]


def test_a_worker_stays_within_its_grant_and_when_shut_down_finishes_what_it_runs(pool, tmp_path):
    worker = pool.worker(1, cores=2, queues=["own"], grace_seconds=0, report=str(tmp_path / "report"))
    work = Gated(pool, 3, queue="own")
    assert "was granted 2 cores" in ask(pool, "pool_grow", worker, n=2)["error"]
    ask(pool, "pool_grow", worker)
    work.running(2)

    assert "takes no more work" in ask(pool, "shutdown", worker)["ok"]
    until(lambda: described(pool, worker).draining, "the ledger to hear of it")
    work.gate.touch()
    assert worker.process.wait(60) == 0
    assert work.states() == ["done", "done", "pending"]
    assert json.loads((tmp_path / "report").read_text())["reason"] == "shut down"
    assert not described(pool, worker)


def test_the_worker_of_a_waiting_command_is_not_shut_down(pool):
    work = Gated(pool, 1, queue="unserved")
    worker = pool.worker(1, only=[work.id])

    assert "Ctrl-C" in ask(pool, "shutdown", worker)["error"]
    assert work.finish() == ["done"]
    worker.end()


def test_a_worker_that_autoscales_takes_its_slots_from_the_new_range(pool):
    pool.write("proj.py", "import sweepery\napp = sweepery.App()\n")
    worker = pool.start(
        "celery", "-A", "proj", "worker", "--autoscale=1,1", "-Qscaled", "-nscaled@x", "--without-mingle"
    )
    work = Gated(pool, 2, queue="scaled")
    work.running(1)
    pool.run("celery", "-A", "proj", "control", "-d", "scaled@x", "-t", "60", "autoscale", 2, 1)

    work.running(2)
    assert work.finish() == ["done"] * 2
    pool.app.control.shutdown(destination=["scaled@x"])
    assert worker.wait(60) == 0

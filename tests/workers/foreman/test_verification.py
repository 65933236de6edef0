"""Results that are checked by running them on several workers."""

import contextlib
import os
import random

import numpy as np
import pytest

import sweepery
from support.projects import Project
from support.waiting import until
from sweepery.tasks.batches.status import Status
from sweepery.workers.runner.comparing import values_agree


def notes(batch):
    return " ".join(Status.read(batch._client.ledger, batch._stored.refresh()).notes)


@contextlib.contextmanager
def crew(folder, *environments):
    with Project(folder) as project:
        project.crew = [
            project.worker(slots=1, env={"WHO": str(at), **env}, host=env.get("HOST"))
            for at, env in enumerate(environments)
        ]
        yield project


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    machines = [{"HOST": host, "SWEEPERY_MACHINE_CLASS": kind} for host, kind in ("ax", "ax", "bx", "cy")]
    with crew(tmp_path_factory.mktemp("crew"), *machines) as project:
        yield project


def sometimes_wrong(x):
    import time

    time.sleep(0.0005)
    return x * x + (bool(os.environ.get("FAULTY")) and x % 10 == 3)


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_worker_that_corrupts_a_tenth_of_its_results_is_outvoted_and_named(tmp_path, adaptive):
    with crew(tmp_path, {}, {}, {}, {"FAULTY": "1"}) as project:
        task = project.app.task(sometimes_wrong, verify=2, adaptive=adaptive)
        if adaptive:  # every worker earns a clean record first
            first = task.sweep(x=range(0, 30_000, 10)).wait()
            until(lambda: first.table_path, "the collation, which could keep the faulty worker from what follows")
            honest = first.to_pandas()
            assert set(honest._attempts) == {1, 2} and honest._attempts.mean() < 1.6
        batch = task.sweep(x=range(5000))
        assert batch.values() == [x * x for x in range(5000)]
        assert f"{project.crew[3].settings.id}@" in notes(batch) and "set aside: it was outvoted" in notes(batch)
        assert not any(worker.settings.id in notes(batch) for worker in project.crew[:3])


def test_replicas_have_one_seed_and_run_on_different_hosts(three):
    batch = three.app.task(lambda x: random.random(), verify=2).sweep(x=range(20)).wait()
    assert batch.counts()["done"] == 20
    assert all(len({attempt.host for attempt in point.history}) == point.attempts == 2 for point in batch)


def test_a_result_keeps_its_vote_however_many_attempts_the_next_replica_takes(three):
    def fitful(x):
        if 1 < sweepery.current().attempt < 25:
            raise ValueError("not this time")
        return x

    batch = three.app.task(fitful, verify=2, retries=30).sweep(x=[7])
    assert (batch.values(), batch[0].attempts) == ([7], 25)


def test_results_that_were_compared_in_another_way_are_mentioned(three, capsys):
    task = three.app.task(lambda x: x, verify=2)
    for compare, mentioned in ((0.1, False), (0.1, False), (1e-12, True)):
        task.options(name="tighter", compare=compare).sweep(x=[1]).wait()
        assert ("1 finished point did not have this way of comparing" in capsys.readouterr().err) == mentioned


def test_a_majority_decides_and_its_value_files_and_log_are_kept(three):
    def odd_one_out(x):
        good = sweepery.current().attempt != 3
        (sweepery.current().dir / "out").write_text(str(good))
        print(good)
        return np.full(100_000, good)

    point = three.app.task(odd_one_out, verify=3).sweep(x=[1]).wait()[0]
    assert (point.value.all(), (point.dir / "out").read_text(), point.log, point.attempts) == (
        True,
        "True",
        "True\n",
        3,
    )


def test_lasting_disagreement_fails_the_point_and_shows_the_values(three):
    point = three.app.task(lambda x: 100 + sweepery.current().attempt, verify=2, max_replicas=3).sweep(x=[1]).wait()[0]
    assert point.error.startswith("Disagreement") and all(f": {value}" in point.error for value in (101, 102, 103))


@pytest.mark.parametrize(("compare", "state"), [("bitwise", "failed"), (1e-6, "done"), (lambda a, b: True, "failed")])
def test_output_files_count(three, compare, state):
    def noisy(x):
        (sweepery.current().dir / "out").write_text(f"energy {1 + 1e-9 * sweepery.current().attempt!r}\n")

    task = three.app.task(noisy, verify=2, max_replicas=2, compare=compare).options(
        name=f"files-{type(compare).__name__}"
    )
    assert task.sweep(x=[1]).wait()[0].state == state


def test_a_function_can_compare(three):
    task = three.app.task(lambda x: sweepery.current().attempt * 2, verify=2, compare=lambda a, b: a % 2 == b % 2)
    assert task.sweep(x=[1]).wait()[0].attempts == 2


def test_homogeneous_replicas_stay_on_one_class_and_too_few_workers_are_reported(three, tmp_path):
    def classy(x):
        (tmp_path / (kind := os.environ["SWEEPERY_MACHINE_CLASS"])).touch()
        until(lambda: (tmp_path / "x").exists() and (tmp_path / "y").exists(), "each class to get a point")
        return kind

    batch = three.app.task(classy, verify=2, homogeneous=True, stack=1).sweep(x=range(12))
    note = until(lambda: batch.counts()["done"] and "Too few workers" in (note := notes(batch)) and note)
    assert "of the class y" in note
    assert {point.value for point in batch if point.state == "done"} == {"x"} and not batch.counts()["failed"]
    batch.delete()


def test_a_point_that_awaits_a_replica_ends_once_verify_is_taken_away(pool):
    task = pool.app.task(lambda x: x, seed=0).options(name="unverified")
    batch = task.options(verify=2).sweep(x=[1])
    until(lambda: "Too few workers" in notes(batch))
    assert task.sweep(x=[1]).wait(timeout=30).values() == [1]


def test_a_worker_that_fails_everything_cannot_fail_a_verified_batch(tmp_path):
    flag = str(tmp_path / "flag")

    def picky(x):
        if os.environ.get("BROKEN"):
            until(lambda: x < 6 or os.path.exists(flag))  # the good worker is to get a point
            raise OSError
        open(flag, "w").close()
        return x

    with crew(tmp_path, {"BROKEN": "1"}) as project:
        task = project.app.task(picky, verify=2, stack=1)
        batch = task.sweep(x=range(6)).wait()
        assert batch.counts()["failed"] == 6
        project.worker(slots=1)
        task.sweep(x=range(6, 12))
        whole = project.app.batch(batch.name)
        until(lambda: whole.counts()["pending"] == 12)
        project.worker(slots=1)
        assert whole.values() == list(range(12))


def test_local_slots_become_as_many_workers_as_verification_needs(project):
    batch = project.app.task(lambda x: x if x else sweepery.current().attempt, verify=2).sweep(x=[0, 1]).wait(workers=2)
    assert [(point.state, point.attempts) for point in batch] == [("failed", 4), ("done", 2)]


def test_an_idle_slot_runs_a_second_copy_of_a_straggler_and_the_first_result_wins(three, tmp_path):
    def straggler(x, folder):
        if x == 5 and not os.path.exists(f"{folder}/pid"):
            with open(f"{folder}/pid", "w") as file:
                file.write(str(os.getpid()))
            until(lambda: False, timeout=600)
        return x

    batch = three.app.task(straggler, stragglers=True, stack=1).sweep(x=range(8), folder=str(tmp_path))
    assert batch.values() == list(range(8))
    until(lambda: not os.path.exists(f"/proc/{(tmp_path / 'pid').read_text()}"), "the losing copy to end")


@pytest.mark.parametrize(
    ("a", "b", "close"),
    [
        ({"a": [1.0, np.array([1e9, np.nan, np.inf])]}, {"a": [1 + 1e-7, np.array([1e9 + 1, np.nan, np.inf])]}, True),
        (np.array([np.inf]), np.array([1.0]), False),
        (np.zeros(2), np.zeros(3), False),
        (10**9, 10**9 + 1, False),
        ("step 7: 0.1000000001", "step 7: 0.1", True),
        ("step 7: 0.1", "step 8: 0.1", False),
        ({"a": 1.0}, {"b": 1.0}, False),
        (1.0, 1.001, False),
    ],
)
def test_a_tolerance_reaches_through_nested_values(a, b, close):
    assert values_agree(a, b, 1e-6) is close
    assert not values_agree(a, b, "bitwise") and values_agree(a, a, "bitwise")


@pytest.mark.parametrize("kind", ["array", "files"])
def test_a_worker_without_the_home_can_follow_a_replica_that_lies_there(project, far_worker, kind):
    def replica(x):
        if kind == "array":
            return np.arange(9000.0) + x
        (sweepery.current().dir / "out").write_text(f"{x + sweepery.current().attempt * 1e-12}")
        return x

    project.worker(slots=1)
    batch = project.app.task(replica, verify=2, compare=1e-9).sweep(x=range(4))
    until(lambda: all(point.history for point in batch), "the first replicas")
    far_worker()
    expected = [np.arange(9000.0) + x if kind == "array" else x for x in range(4)]
    assert np.array_equal(batch.values(), expected)
    assert "outvoted" not in notes(batch)

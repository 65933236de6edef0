"""What points report, and what becomes of it when they stop, resume and start over."""

import math
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

import sweepery
from support.waiting import until
from sweepery.tasks.transfer.exporting import export_batch
from sweepery.tasks.transfer.importing import import_batch


def line(slope, steps=3):
    for step in range(1, steps + 1):
        sweepery.report(step, y=slope * step)
    return slope


def held(folder, first=1):
    """Reports two steps, and then waits. Each attempt has values of its own."""
    with open(f"{folder}/starts", "a") as starts:
        starts.write(".")
    run = os.path.getsize(f"{folder}/starts")
    for step in (run, run + 1):
        sweepery.report(step, run=run)
    until(lambda: os.path.exists(f"{folder}/open"), timeout=600)


def resuming(folder):
    """Its checkpoint lags behind its reports. The first attempt waits after step 5."""
    point = sweepery.current()
    saved = point.checkpoint / "step"
    for step in range(int(saved.read_text()) + 1 if saved.exists() else 1, 8):
        sweepery.report(step, attempt=point.attempt)
        if step == 3:
            saved.write_text("3")
        if step == 5 and point.attempt == 1:
            Path(folder, "pid.new").write_text(str(os.getpid()))
            os.rename(f"{folder}/pid.new", f"{folder}/pid")
            until(lambda: False, timeout=600)


def rows(batch, *columns):
    return list(batch.curves()[list(columns)].itertuples(index=False, name=None))


def keys_of(pool, batch_id):
    return pool.ledger.endpoint.client().keys(f"*{batch_id}*")


def test_outside_a_point_a_report_does_nothing():
    assert line(2) == 2


@pytest.mark.parametrize("isolate", [False, True])
def test_a_curve_has_a_row_for_each_report_with_the_parameters(task, isolate):
    table = task(line, isolate=isolate).sweep(slope=[2, 1], steps=2).wait().curves()
    assert table.to_dict("list") == {
        "slope": [2, 2, 1, 1],
        "steps": [2] * 4,
        "step": [1, 2, 1, 2],
        "y": [2, 4, 1, 2],
        "_index": [0, 0, 1, 1],
    }


def test_a_sweep_gives_only_its_own_curves_in_its_order(task):
    task(line).sweep(slope=[1, 2, 3], steps=1).wait()
    assert rows(task(line).sweep(slope=[3, 1], steps=1), "slope", "_index") == [(3, 2), (1, 0)]


def test_a_batch_without_reports_has_an_empty_table_of_curves(task):
    table = task(line).sweep(slope=1, steps=0).wait().curves()
    assert (len(table), list(table)) == (0, ["slope", "steps", "step", "_index"])


def test_reports_for_one_step_make_one_row_in_the_order_of_steps(task):
    def scattered(lr):
        sweepery.report(2, a=1, b=None)
        sweepery.report(np.float32(0.5), a=np.array([2]), lr=True)
        sweepery.report(2, b=3, a=4)

    table = task(scattered).sweep(lr=7).wait().curves().fillna(-1)
    assert table.to_dict("list") == {
        "lr": [7, 7],
        "step": [0.5, 2],
        "a": [2, 4],
        "result.lr": [1, -1],
        "b": [-1, 3],
        "_index": [0, 0],
    }


def test_more_reports_than_the_journal_holds_all_arrive(task):
    table = task(line).sweep(slope=1, steps=100_000).wait().curves()
    assert np.array_equal(table["y"], np.arange(1, 100_001))


def test_the_points_of_one_stack_keep_their_curves_apart(task):
    batch = task(line, stack=500).sweep(slope=range(500), steps=2).wait()
    assert rows(batch, "slope", "y") == [(slope, slope * step) for slope in range(500) for step in (1, 2)]


def test_a_bad_report_fails_the_point_and_names_the_cause(task):
    def bad(case):
        step, numbers = {0: (1, {"loss": [1, 2]}), 1: (math.nan, {"loss": 1}), 2: (1, {})}[case]
        sweepery.report(step, **numbers)

    errors = [point.error for point in task(bad).sweep(case=range(3)).wait()]
    for error, cause in zip(errors, ["its loss is [1, 2]", "step must be a finite", "report(3, loss"], strict=True):
        assert cause in error


def test_a_running_point_shows_its_curve(task, tmp_path):
    batch = task(held).sweep(folder=str(tmp_path))
    assert until(lambda: rows(batch, "step")) == [(1,), (2,)] and batch[0].state == "running"
    (tmp_path / "open").touch()
    batch.wait()


def test_a_crash_loses_no_report(task):
    def crashing(x):
        sweepery.report(sweepery.current().attempt, y=x)
        os._exit(1)

    batch = task(crashing).sweep(x=1).wait()
    assert batch[0].state == "failed" and rows(batch, "step") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_point_that_resumes_on_another_worker_continues_its_curve(project, tmp_path, is_killed):
    first = project.worker(slots=1, grace_seconds=0)
    batch = project.app.task(resuming, minimize="attempt", prune="asha").sweep(folder=str(tmp_path))
    until((tmp_path / "pid").exists)
    foreman = psutil.Process(int((tmp_path / "pid").read_text())).parent().parent()
    if is_killed:
        foreman.send_signal(signal.SIGKILL)
    first.end()
    batch.wait(workers=1)
    assert rows(batch, "step", "attempt") == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2), (6, 2), (7, 2)]


def test_a_retry_from_the_first_step_replaces_the_curve(task):
    def flaky(x):
        attempt = sweepery.current().attempt
        for step in range(5 if attempt == 1 else 2):
            sweepery.report(step, attempt=attempt)
        assert attempt == 2

    assert rows(task(flaky, retries=1).sweep(x=1).wait(), "step", "attempt") == [(0, 2), (1, 2)]


@pytest.mark.parametrize("is_done", [True, False])
def test_a_point_that_starts_over_loses_its_curve(task, tmp_path, is_done):
    if is_done:
        (tmp_path / "open").touch()
    batch = task(held).sweep(folder=str(tmp_path))
    until(lambda: rows(batch, "step") and batch[0].state == ("done" if is_done else "running"))
    batch.retry("first == 1")
    (tmp_path / "open").touch()
    assert rows(batch.wait(), "step", "run") == [(2, 2), (3, 2)]


def test_new_code_does_not_continue_the_curve_of_a_failed_point(task):
    def old(x):
        sweepery.report(1, y=1)
        raise ValueError

    def new(x):
        if x:
            sweepery.report(10, y=2)

    assert rows(task(old).sweep(x=[0, 1]).wait(), "x", "step") == [(0, 1), (1, 1)]
    assert rows(task(new).sweep(x=[0, 1]).wait(), "x", "step") == [(1, 10)]


def test_results_that_are_kept_keep_their_curves(task):
    def new(slope, steps):
        sweepery.report(1, y=-slope)

    task(line).sweep(slope=1, steps=1).wait()
    assert rows(task(new, if_changed="keep").sweep(slope=[1, 2], steps=1).wait(), "y") == [(1,), (-2,)]


def test_the_curve_of_a_straggler_is_that_of_the_copy_that_won(task, pool, tmp_path):
    def straggler(x, folder):
        is_slow = x == 3 and not os.path.exists(f"{folder}/slow")
        for step in range(4 if is_slow else 2):
            sweepery.report(step, slow=is_slow)
        if is_slow:
            Path(folder, "slow").touch()
            until(lambda: False, timeout=600)

    other = pool.worker(slots=1)
    batch = task(straggler, stragglers=True, stack=1).sweep(x=range(4), folder=str(tmp_path)).wait()
    other.end()
    assert rows(batch, "x", "step", "slow") == [(x, step, 0) for x in range(4) for step in range(2)]


def test_an_export_carries_curves(task, pool, tmp_path):
    batch = task(line).sweep(slope=[1, 2], steps=[2, 50_000]).wait()
    export_batch(pool.app.sweepery_client, batch.name, tmp_path / "file")
    import_batch(pool.app.sweepery_client, tmp_path / "file", "copy")
    assert len(batch.curves()) == 100_004 and pool.app.batch("copy").curves().equals(batch.curves())


def test_deleting_a_batch_frees_its_curves(task, pool):
    batch = task(line, minimize="y", prune="asha").sweep(slope=[1, 2]).wait()
    assert any(key.endswith(b":pieces") for key in keys_of(pool, batch._stored.id))
    batch.delete()
    until(lambda: not keys_of(pool, batch._stored.id))

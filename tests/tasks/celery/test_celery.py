"""It stays Celery."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import celery
import pytest
from celery.exceptions import SoftTimeLimitExceeded, TaskRevokedError

import sweepery
from support.waiting import until
from sweepery.tasks.celery import plain_tasks


def test_delay_and_canvases_run_on_a_worker_that_never_imported_the_task(pool):
    @pool.app.task
    def add(a, b):
        return a + b

    @pool.app.task
    def total(numbers):
        return sum(numbers)

    assert isinstance(pool.app, celery.Celery)
    assert add(1, 2) == add.delay(1, 2).get(timeout=90) == 3
    assert (add.s(1, 2) | add.s(10))().get(timeout=90) == 13
    assert celery.chord([add.s(x, x) for x in range(4)], total.s())().get(timeout=90) == 12
    with pytest.raises(TypeError):
        add.delay(1, "a").get(timeout=90)


def test_each_form_of_errback_is_called_as_celery_calls_it(pool, tmp_path):
    @pool.app.task
    def bad():
        raise ValueError("boom")

    @pool.app.task
    def told_all(request, exc, traceback, folder):
        Path(folder, "all").write_text(f"{request.id} {exc!r} {'boom' in traceback}")

    @pool.app.task
    def told_id(task_id, folder):
        Path(folder, "id").write_text(task_id)

    @pool.app.task(bind=True)
    def told_bound(self, task_id, folder):
        Path(folder, "bound").write_text(task_id)

    sent = bad.apply_async(link_error=[each.s(folder=str(tmp_path)) for each in (told_all, told_id, told_bound)])
    expected = {"all": f"{sent.id} ValueError('boom') True", "id": sent.id, "bound": sent.id}
    until(lambda: {each.name: each.read_text() for each in tmp_path.iterdir()} == expected)


def test_a_task_defined_again_takes_effect(pool):
    for factor in (2, 3):

        @pool.app.task(if_changed="rerun")
        def cell(x, *, _=factor):
            return x * factor  # noqa: B023

        assert [cell(1), cell.delay(1).get(timeout=90), *cell.sweep(x=[1]).values()] == [factor] * 3


def test_a_plain_task_follows_its_helpers_and_globals_as_a_notebook_changes_them(pool, monkeypatch):
    monkeypatch.setattr(plain_tasks, "_FRESH_SECONDS", 600)
    cells = {"__name__": "notebook"}
    exec("K = [2]\ndef helper(x): return x * K[0]\ndef edited(x): return helper(x)", cells)
    task = pool.app.task(cells["edited"])
    assert task.delay(1).get(timeout=90) == 2
    exec("K = [3]", cells)
    assert task.delay(1).get(timeout=90) == 3
    monkeypatch.setattr(plain_tasks, "_FRESH_SECONDS", 0)
    exec("def helper(x): return -x * K[0]", cells)
    assert task.delay(1).get(timeout=90) == -3
    exec("K[0] = 4", cells)
    until(lambda: task.delay(1).get(timeout=90) == -4)


def test_a_bound_plain_task_retries(pool):
    @pool.app.task(bind=True, max_retries=5)
    def stubborn(self):
        if self.request.retries < 2:
            raise self.retry(countdown=0)
        return self.request.retries

    assert stubborn.delay().get(timeout=90) == 2


def test_async_result_answers_for_a_point(pool):
    batch = pool.app.task(lambda x: (1 // x, "a")).options(name="answers").sweep(x=[1, 0])
    good, bad = (pool.app.AsyncResult(point.id) for point in batch)
    assert good.get(timeout=90) == (1, "a") and good.state == "SUCCESS" and good.date_done
    with pytest.raises(ZeroDivisionError):
        bad.get(timeout=90)
    assert bad.failed() and "ZeroDivisionError" in bad.traceback
    assert celery.result.ResultSet([good], app=pool.app).get(timeout=90) == [(1, "a")]

    parked = pool.app.AsyncResult(pool.app.task(lambda x: x).options(queue="nobody").sweep(x=[1])[0].id)
    with pytest.raises(celery.exceptions.TimeoutError):
        parked.get(timeout=0.1)
    assert parked.state == "PENDING"
    parked.revoke()
    with pytest.raises(TaskRevokedError):
        parked.get(timeout=90)


def test_celerys_retry_options_keep_their_meaning_for_points(pool):
    @pool.app.task(autoretry_for=(OSError,), max_retries=2, default_retry_delay=0)
    def flaky(failures, kind):
        if sweepery.current().attempt <= failures:
            raise {"os": OSError, "key": KeyError}[kind]("not yet")
        return failures

    batch = flaky.sweep(failures=[2, 3], kind=["os", "key"]).wait()
    assert [(point.state, point.attempts) for point in batch] == [
        ("done", 3),
        ("failed", 1),
        ("failed", 3),
        ("failed", 1),
    ]
    assert [attempt.ending for attempt in batch[0].history] == ["error", "error", "done"]
    assert batch[2].error == "OSError: not yet"


def test_a_retry_waits_for_its_countdown(pool):
    @pool.app.task(bind=True)
    def patient(self, x):
        if not self.request.retries:
            raise self.retry(countdown=0.7)
        return [self.request.id, time.time()]

    batch = patient.sweep(x=[1])
    ((identifier, started),) = batch.values()
    assert identifier == batch[0].id and started >= batch[0].history[0].ended + 0.7


def test_time_limits(pool):
    @pool.app.task(soft_time_limit=1, time_limit=3)
    def slow(manner):
        print("started")
        try:
            time.sleep(600 * (manner != "quick"))
        except SoftTimeLimitExceeded:
            if manner == "deaf":
                time.sleep(600)
            if manner == "raises":
                raise
        return manner

    batch = slow.options(stack=4).sweep(manner=["catches", "raises", "deaf", "quick"]).wait()
    assert batch.values(errors="ignore") == ["catches", None, None, "quick"]
    assert [batch[at].history[-1].ending for at in (1, 2)] == ["timeout", "timeout"]
    assert (batch[2].error, batch[2].log) == ("Timeout: it ran past its time_limit of 3.0s", "started\n")


def test_a_base_class_gets_its_handlers_called(pool):
    class Chatty(celery.Task):
        def on_success(self, value, task_id, args, kwargs):
            print("success", value)

        def on_failure(self, error, task_id, args, kwargs, info):
            print("failure", kwargs)

    batch = pool.app.task(lambda x: 2 // x, base=Chatty).sweep(x=[1, 0]).wait()
    assert [point.log for point in batch] == ["success 2\n", "failure {'x': 0}\n"]


def test_a_task_may_call_another_and_mention_the_app_without_storing_the_password(pool):
    app = pool.app

    @app.task
    def inner(x):
        return x + 1

    @app.task
    def outer(x):
        return [inner(x), app.batch("outer").name]

    assert outer.sweep(x=[1]).values() == [[2, "outer"]]
    password = pool.run("sweepery", "server", "url").stdout.partition("@")[0].rpartition(":")[2].encode()
    client = pool.ledger.endpoint.client()
    blobs = [client.hvals(key) for key in client.keys("*:blob:*") if not key.endswith(b":holders")]
    assert any(blobs) and len(password) > 20 and not any(password in piece for blob in blobs for piece in blob)
    assert all(key.startswith(pool.ledger._connection.prefix.encode()) for key in client.scan_iter())


def test_settings_made_after_a_task_was_defined_apply_to_it(project):
    task = project.app.task(lambda x: x)
    project.app.conf.task_time_limit = 7
    project.app.conf.task_default_queue = "slow"
    project.app.finalize()
    assert task.time_limit == task.recipe().options.time_limit == 7
    assert task.recipe().options.queue == "slow"


def test_a_stock_worker_drains_a_sweep_shows_it_in_events_and_finishes_its_point_on_term(project):
    project.write(
        "tasks.py",
        """
        import os, time, sweepery
        app = sweepery.App()

        @app.task
        def square(x):
            open(f"started-{x}", "w").close()
            while x == 9 and not os.path.exists("gate"):
                time.sleep(0.01)
            return x * x

        if __name__ == "__main__":
            import tasks
            tasks.square.options(stack=1).sweep(x=[3, 9])
            print(tasks.square.delay(4).get(timeout=90))
        """,
    )
    events = []
    with project.app.connection_for_read() as connection:
        receiver = project.app.events.Receiver(connection, handlers={"task-received": events.append})
        with receiver.consumer_context() as (connection, _, _):
            with contextlib.suppress(TimeoutError):
                connection.drain_events(timeout=0.01)  # subscribes
            worker = project.start("celery", "-A", "tasks", "worker", "-c", "2", "--without-mingle")
            assert project.run(sys.executable, "tasks.py").stdout == "16\n"
            until(lambda: connection.drain_events(timeout=90) or len(events) >= 3)
    shown = {(event["name"], event["kwargs"]) for event in events}
    assert {("square", "x=3"), ("square", "x=9")} < shown, json.dumps(events)

    batch = project.app.batch("square")
    until(lambda: batch[0].state == "done" and (project.folder / "started-9").exists())
    os.kill(worker.pid, signal.SIGTERM)
    (project.folder / "gate").touch()
    assert worker.wait() == 0
    assert [(point.value, point.attempts) for point in batch] == [(9, 1), (81, 1)]
    assert project.ledger.workers() == []


def test_queues_and_priorities_decide_who_runs_what_and_when(project):
    task = project.app.task(lambda x: time.time())
    batches = {
        name: task.options(name=name, priority=priority).sweep(x=[1, 2])
        for name, priority in {"c": 9, "a": 0, "b": 7}.items()
    }
    elsewhere = task.options(name="elsewhere", queue="gpu").sweep(x=[1])
    batches["c"].set_priority(3)
    project.worker(slots=1)
    started = {name: batch.values() for name, batch in batches.items()}
    assert max(started["a"]) < min(started["c"]) and max(started["c"]) < min(started["b"])
    assert elsewhere.counts()["pending"] == 1
    project.worker(slots=1, queues=["gpu"])
    assert elsewhere.wait().counts()["done"] == 1


def test_another_apps_broker_password_is_not_shown_as_the_backend(project, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://:s3cret@127.0.0.1/0")
    assert project.app.backend.as_uri() == "sweepery://default"  # a worker's banner prints it


def test_a_base_class_may_wrap_the_call(pool):
    class Percent(celery.Task):
        def __call__(self, *args, **kwargs):
            return 100 * super().__call__(*args, **kwargs)

    @pool.app.task(base=Percent)
    def share(x):
        return x

    assert share(1) == share.delay(1).get(timeout=90) == share.sweep(x=[1]).values()[0] == 100


def test_a_coroutine_is_awaited_and_retried(pool):
    @pool.app.task(bind=True, autoretry_for=(KeyError,), retry_backoff="1s", retry_jitter=False)
    async def later(self, x):
        return {1: x}[self.request.retries]

    @pool.app.task
    async def at_once(x):
        return x

    assert later.sweep(x=[7]).values() == [7]
    assert at_once.delay(7).get(timeout=90) == asyncio.run(at_once(7)) == 7
    with pytest.raises(sweepery.InputError, match="autoretry_for must be a tuple"):
        later.options(autoretry_for=KeyError)


def test_a_plain_call_says_once_which_options_it_goes_without(pool, capsys):
    task = pool.app.task(lambda x: x, validate=bool, cores=1)
    assert [task.delay(0).get(timeout=90) for _ in range(2)] == [0, 0]
    assert capsys.readouterr().err.count("so without validate.") == 1


def test_a_handle_follows_a_collate_function_that_is_called_again(pool):
    batch = pool.app.task(lambda x: x).options(name="followed").sweep(x=[1, 2])
    handle = batch.collate(lambda table: list(table._state))
    assert handle.get(timeout=90) == ["done", "done"]
    pool.run("sweepery", "delete", "followed", "--where", "x == 1")
    assert handle.get(timeout=90) == ["cancelled", "done"]

"""Flower's controls, used in Chromium, and judged by what happens in the ledger."""

import os
import time

from playwright.sync_api import expect

from support.waiting import until


def held(x, gate):
    while not os.path.exists(gate):
        time.sleep(0.02)
    return x


def started(site, name, tmp_path):
    """A batch of one point, and the id of its task, once Flower shows that as started."""
    batch = site.sweep(held, name, x=[1], gate=str(tmp_path / "gate"))
    (id,) = until(lambda: site.ask("/api/tasks", state="STARTED", taskname="held").json(), "the task to start")
    return batch, id


def await_revoked(site, id):
    until(lambda: site.ask(f"/api/task/info/{id}").json()["state"] == "REVOKED", "Flower to show it as revoked")


def test_terminate_cancels_a_tasks_points(site, visit, tmp_path):
    batch, id = started(site, "terminated", tmp_path)
    page = visit(site, f"/task/{id}")
    page.click("#task-terminate")

    expect(page.locator(".toast-body")).to_have_text("1 point cancelled")
    assert batch[0].state == "cancelled"
    await_revoked(site, id)
    assert site.ask(f"/api/task/revoke/{id}", "POST", terminate=True).status == 409


def test_the_task_of_a_cancelled_batch_is_shown_as_revoked(site, tmp_path):
    _, id = started(site, "cancelled", tmp_path)
    site.project.run("sweepery", "cancel", "cancelled")

    await_revoked(site, id)


def test_a_workers_page_offers_only_what_works(site, visit):
    (name,) = site.worker_names()
    page = visit(site, f"/worker/{name}", expected="403")
    ledger = site.project.ledger

    expect(page.locator("#worker-shutdown")).to_have_count(1)
    expect(page.locator("[id^=worker-cancel-consumer]")).to_have_count(1)
    expect(page.locator("#worker-pool-restart, #worker-pool-autoscale, [id^=task-rate-limit-sweepery]")).to_have_count(
        0
    )
    page.click("#worker-pool-grow")
    until(lambda: ledger.workers()[0].slots == 3, "a third slot")
    page.fill("#pool-size", "3")
    page.click("#worker-pool-shrink")
    expect(page.get_by_role("alert")).to_contain_text("must keep one")

    page.click("#worker-tab-queues")
    page.fill("#add-consumer-name", "gpu")
    page.click("#worker-add-consumer")
    expect(page.get_by_text("now serves celery, gpu")).to_be_visible()
    page.reload()
    page.click("#worker-tab-queues")
    page.click("#worker-cancel-consumer-gpu")
    until(lambda: ledger.workers()[0].queues == ["celery"], "the queue to go")


def test_limits_reach_a_plain_task_that_the_monitor_has_not_imported(site, tmp_path):
    (name,) = site.worker_names()
    task = site.project.app.task(held)
    task.delay(1, str(tmp_path)).get(timeout=60)

    assert site.ask(f"/api/task/rate-limit/{task.name}", "POST", workername=name, ratelimit="50/s").status == 200
    assert f"{task.name} [rate_limit=50/s]" in site.ask("/api/workers").json()[name]["registered"]
    refusal = site.ask("/api/task/timeout/sweepery.stack", "POST", workername=name, hard=1)
    assert (refusal.status, b"option time_limit" in refusal.body) == (403, True)

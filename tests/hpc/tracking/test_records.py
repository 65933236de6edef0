"""Pilots' records: polling, doubt, staleness and bounds. Jobs here are held, so that no worker starts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sweepery.hpc.base import records
from sweepery.hpc.base.records import PILOTS, POLLS
from sweepery.hpc.tracking.pilots import expected, list_pilots, usage


@pytest.fixture
def held(lab_on):
    lab = lab_on("slurm")
    lab.ids = lab.spawn("-n", 3, "--option=--hold").stdout.split()
    return lab


def age(ledger, seconds):
    """As if that much time had passed."""
    for kind in (PILOTS, POLLS):
        for name, record in ledger.records(kind).items():
            times = {key: record[key] - seconds for key in ("submitted", "polled", "seen", "at") if key in record}
            ledger.set_record(kind, name, record | times)


def states(ledger):
    return {(each.state, each.reason) for each in list_pilots(ledger)}


def test_all_jobs_and_all_askers_share_two_polls_a_minute(held):
    age(held.ledger, 600)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(list_pilots, [held.ledger for _ in range(12)]))
    states = {(each["state"], each["reason"]) for each in held.pilots()}
    assert states and states <= {("held", f"JobHeld{by}") for by in ("User", "Admin")}
    assert len(held.site.calls("squeue")) == 1
    age(held.ledger, 30)
    list_pilots(held.ledger)
    assert len(held.site.calls("squeue")) == 2


def test_a_failed_poll_means_unknown_and_is_not_trusted_for_ever(held):
    ledger = held.ledger
    held.site.fault("squeue", "echo 'Socket timed out' >&2; exit 1")
    age(ledger, 60)
    ((state, reason),) = states(ledger)
    assert state == "unknown"
    assert "Socket timed out" in reason
    assert expected(ledger)
    age(ledger, 3600)
    assert not expected(ledger)

    held.site.fault("squeue", None)
    age(ledger, 30)
    assert expected(ledger)


def test_one_empty_listing_ends_no_pilot_but_two_do(held):
    ledger = held.ledger
    for fault, state in (("true", "pending"), (None, "held"), ("true", "held"), ("true", "failed")):
        held.site.fault("squeue", fault)
        age(ledger, 60)
        assert {each.state for each in list_pilots(ledger)} == {state}
    assert not expected(ledger)


def test_cancel_takes_an_id_or_an_array_and_refuses_others(held):
    assert "There is no pilot '1x'" in held.run("hpc-spawn", "cancel", "1x", status=2).stderr
    assert "Cancelled 1 pilot." in held.run("hpc-spawn", "cancel", held.ids[1]).stderr
    assert [each["state"] for each in held.pilots()] == ["held", "ended", "held"]
    assert "has written no log" in held.run("hpc-spawn", "logs", held.ids[0]).stderr
    assert "Cancelled 2 pilots." in held.run("hpc-spawn", "cancel", held.ids[0].split("_")[0]).stderr
    held.await_empty_queue()
    assert not expected(held.ledger)


def test_a_pilot_leaves_by_itself_if_its_job_could_not_be_cancelled(held):
    held.site.fault("scancel", "echo 'Unable to contact slurm controller' >&2; exit 1")
    assert "Unable to contact" in held.run("hpc-spawn", "cancel", status=2).stderr
    held.site.run(["scontrol", "release", ",".join(held.ids)])
    assert {(each.reason, each.points) for each in held.reach("ended", 3)} == {("cancelled", 0)}


def test_a_requeued_pilot_is_followed_and_both_its_runs_are_counted(lab_on):
    lab = lab_on("slurm")
    id = lab.spawn("-n", 1).stdout.strip()
    lab.reach("running")
    lab.site.run(["scontrol", "requeue", id])
    lab.reach("ended")
    lab.site.run(["scontrol", "update", f"JobId={id}", "StartTime=now"])
    lab.reach("running")
    assert [(each.id, each.state) for each in list_pilots(lab.ledger)] in (
        [(id, "running"), (id, "ended")],
        [(id, "ended"), (id, "running")],
    )


def test_old_records_are_dropped_and_their_core_hours_kept(project):
    ledger = project.ledger
    now = ledger.now()
    over = {"backend": "slurm", "state": "ended", "gone": True, "cores": 2, "used": 5, "started": now - 10}
    for number in range(records.KEPT + 20):
        ledger.set_record(PILOTS, str(number), over | {"id": str(number), "ended": now, "seen": now + number})
    ledger.set_record(PILOTS, "lost", {"id": "0", "backend": "sge", "state": "pending", "submitted": now - 40 * 86400})
    assert not expected(ledger)
    records.prune(ledger, ledger.records(PILOTS), now)

    pilots = list_pilots(ledger)
    assert {each.name for each in pilots} == set(map(str, range(20, records.KEPT + 20)))
    assert usage(ledger, pilots) == pytest.approx((521, 520 * 5, 520 * 15))

"""`hpc-spawn --auto`."""

import os
import signal

import psutil

from support.waiting import until
from sweepery.hpc.tracking.autos import list_autos
from sweepery.hpc.tracking.pilots import list_pilots


def test_it_backs_off_and_says_why_then_recovers(lab):
    lab.submit("square", "x=1..3")
    lab.spawn("--auto", "-n", 9, "--setup", "test -e mended")
    auto = lab.await_auto(lambda auto: "backing off" in auto.note, "--auto to back off")
    assert "this set-up line failed with status 1: test -e mended" in auto.note
    lab.reach("failed", 3)
    (lab.folder / "mended").touch()
    assert "failed at start" in lab.run("hpc-spawn", "logs", "auto").stdout

    assert [row["result"] for row in lab.rows("square")] == [1, 4, 9]
    lab.await_auto(lambda auto: not auto.running, "--auto to end")
    lab.await_empty_queue()
    assert sum(each.state == "ended" for each in list_pilots(lab.ledger)) == 1


def test_it_outlives_its_terminal_replaces_pilots_and_there_is_only_one(lab):
    lab.submit("gate", "x=1")
    lab.spawn("--auto", "-n", 3)
    (first,) = list_autos(lab.ledger)
    assert os.getsid(first.pid) != os.getsid(0)
    earlier = psutil.Process(first.pid)
    lab.await_file("at-gate-1")
    assert "needs no new pilot" in lab.spawn("--auto", "-n", 2).stderr
    until(lambda: not earlier.is_running() or earlier.status() == "zombie", "the first to give way")
    (second,) = list_autos(lab.ledger)
    os.kill(second.pid, signal.SIGHUP)

    (pilot,) = lab.reach("running")
    (lab.folder / "at-gate-1").unlink()
    os.kill(int(pilot.id.split(".")[0]), signal.SIGKILL)
    lab.await_file("at-gate-1")
    assert "--auto on local keeps up to 2 pilots" in lab.run("hpc-spawn", "status").stdout
    assert "Stopped --auto" in lab.run("hpc-spawn", "cancel").stderr
    assert [(auto.running, auto.note) for auto in list_autos(lab.ledger)] == [(False, "it was cancelled")]
    (lab.folder / "open").touch()
    assert [each.reason for each in lab.reach("ended", 2)] == ["it was killed", "cancelled"]


def test_a_submit_limit_is_back_pressure_and_nothing_stays_queued_when_the_work_is_gone(lab_on):
    lab = lab_on("slurm")
    refusal = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    full = f'[[ "$*" =~ --array=1-([3-9]|..)\\  || -s {lab.site.root}/state/sbatch.replies ]]'
    lab.site.fault("sbatch", f'if {full}; then {refusal}; else real "$@"; fi')
    lab.submit("square", "x=1..100")
    assert "submitted 2 pilots" in lab.spawn("--auto", "-n", 8, "--option=--begin=now+1hour").stderr

    lab.await_auto(lambda auto: "QOSMaxSubmitJobPerUserLimit" in auto.note, "--auto to name the limit")
    lab.run("sweepery", "cancel", "square")
    lab.await_auto(lambda auto: not auto.running, "--auto to end")
    lab.await_empty_queue()
    assert [each["reason"] for each in lab.pilots()] == ["cancelled"] * 2


def test_a_rejected_request_reaches_the_user_and_starts_nothing(lab_on):
    lab = lab_on("slurm")
    lab.submit("square", "x=1")
    assert "Invalid partition" in lab.spawn("--auto", "-n", 1, "--partition", "nope", status=2).stderr
    assert not list_autos(lab.ledger)

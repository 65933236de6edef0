"""Deadlines, schedulers' warnings, and points that fit no pilot."""

import json
import re

import pytest

from support.waiting import until
from sweepery.hpc.base.orders import walltime_reserve
from sweepery.hpc.launching.misfits import misfit

PROGRAM = """\
#!/bin/sh
cat "$SWEEPERY_CHECKPOINT/saved" && exit
trap 'echo "$SWEEPERY_JOB_ID" >"$SWEEPERY_CHECKPOINT/saved"; echo unfinished; exit 0' TERM
touch "$1"
while :; do sleep 600 & wait; done
"""


@pytest.mark.parametrize(("backend", "cancel"), [("slurm", "scancel"), ("sge", "qdel"), ("condor", "condor_rm")])
def test_a_schedulers_warning_lets_functions_and_programs_save_and_another_pilot_resume_them(lab_on, backend, cancel):
    lab = lab_on(backend)
    lab.write("sim", PROGRAM)
    (lab.folder / "sim").chmod(0o755)
    other = 2 if backend == "slurm" else 3  # only Slurm signals a function's own process
    lab.submit("resume", f"x=1,{other}")
    lab.run("sweepery", "run", "--command", "./sim {up}", f"up={lab.folder}/up", "--detach")
    first = lab.spawn("-n", 1, "--cores", 3).stdout.strip()
    for name in ("at-gate-1", f"at-gate-{other}", "up"):
        lab.await_file(name)
    lab.site.run([cancel, first])
    lab.await_empty_queue()

    lab.spawn("-n", 1)  # it stays long enough to take over a lease that had to run out
    assert [(row["result"], row["_state"]) for row in lab.rows("resume")] == [(first, "done")] * 2
    assert [(row["stdout"].strip(), row["_state"]) for row in lab.rows("sim")] == [(first, "done")]
    assert lab.pilots()[0]["reason"].startswith("signal SIG")


@pytest.mark.long
def test_a_pilot_keeps_its_own_deadline_and_accounts_for_its_time(lab):
    lab.submit("resume", "x=1")
    lab.spawn("-n", 1, "--cores", 2, "--time", "25s")
    (pilot,) = lab.reach("ended")

    assert pilot.reason == "walltime"
    assert [path.read_text() for path in lab.home.rglob("saved")] == [pilot.id]
    assert 0 < pilot.used_core_seconds < pilot.idle_core_seconds
    assert pilot.used_core_seconds + pilot.idle_core_seconds == pytest.approx(2 * (pilot.ended - pilot.started))
    assert pilot.samples[-1].used_core_seconds == pytest.approx(pilot.used_core_seconds, abs=0.1)
    assert any(sample.busy for sample in pilot.samples)
    hours = re.search(r"Core-hours: (\S+) used, (\S+) idle", lab.run("hpc-spawn", "status").stdout).groups()
    assert [3600 * float(each) for each in hours] == pytest.approx(
        [pilot.used_core_seconds, pilot.idle_core_seconds], abs=1.81
    )


@pytest.mark.parametrize(("seconds", "reserve"), [(60, (6, 4)), (3600, (72, 30)), (7 * 86400, (600, 30))])
def test_grace_and_margin_follow_the_walltime(seconds, reserve):
    assert walltime_reserve(seconds) == reserve


def test_points_that_fit_no_pilot_are_reported_while_it_is_queued_while_it_runs_and_after_it_has_left(lab_on):
    lab = lab_on("slurm")
    id = lab.spawn("-n", 1, "--cores", 1, "--memory", "900M", "--time", "10m", "--option=--hold").stdout.strip()
    needs = {"wide": {"cores": 2}, "large": {"memory": "1G"}, "gpu": {"gpus": 1}, "slow": {"time_limit": "1h"}}
    sweeps = f"[app.task(square).options(name=name, **need).sweep(x=[3]) for name, need in {needs}.items()]"
    lab.run("python", "-c", f"from work import *; app = sweepery.App(); {sweeps}; app.task(square).sweep(x=[2])")
    ledger = lab.ledger
    remedies = {"wide": "--cores 2", "large": "more --memory", "gpu": "--gpus 1", "slow": "more --time", "square": None}

    def advice():
        return {each.name: (why := misfit(ledger, each)) and why.split("so give ")[1][:-1] for each in ledger.headers()}

    assert advice() == remedies
    lab.site.run(["scontrol", "release", id])
    until(lambda: any(each.done for each in ledger.headers()), "the point that fits")
    notes = {each["name"]: str(each["notes"]) for each in json.loads(lab.run("sweepery", "status", "--json").stdout)}
    assert "a point needs 2 cores, and the worker has 1" in notes["wide"]
    assert "of memory, and the worker has 900M" in notes["large"]
    assert "a point needs 1 GPUs, and the worker has 0" in notes["gpu"]
    assert "of walltime left" in notes["slow"]

    lab.run("hpc-spawn", "cancel")
    assert [each.points for each in lab.reach("ended")] == [1]
    assert advice() == remedies
    for command in ("hpc-spawn", "sweepery"):
        assert "wide: No pilot so far can take its points: a point needs 2 cores" in lab.run(command, "status").stdout


@pytest.mark.parametrize(("time", "reason"), [("1m", "cancelled"), ("10m", "signal SIGUSR2")])
def test_slurms_warning_stops_a_pilot_unless_its_own_deadline_is_at_hand(lab_on, time, reason):
    lab = lab_on("slurm")
    id = lab.spawn("-n", 1, "--time", time).stdout.strip()
    lab.reach("running")
    lab.site.run(["scancel", "--batch", "--signal=USR2", id])
    if reason == "cancelled":
        lab.submit("square", "x=3")
        assert [row["result"] for row in lab.rows("square")] == [9]
        lab.run("hpc-spawn", "cancel")
    assert [each.reason for each in lab.reach("ended")] == [reason]

"""What a pilot does about signals, deaths and a node that is unfit."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.waiting import until
from sweepery.hpc.orders import walltime_reserve
from sweepery.hpc.pilots import list_pilots


def process_of(id):
    return psutil.Process(int(id.strip().split(".")[0]))


@pytest.mark.parametrize(("backend", "cancel"), [("slurm", "scancel"), ("sge", "qdel")])
def test_a_schedulers_warning_lets_a_point_save_and_another_pilot_resume_it(lab_on, backend, cancel):
    lab = lab_on(backend)
    lab.submit("resume", "x=1")
    first = lab.spawn("-n", 1).stdout.strip()
    lab.await_file("at-gate-1")
    lab.site.run([cancel, first])
    (pilot,) = lab.reach("ended")
    assert pilot.reason.startswith("signal SIG")

    lab.spawn("-n", 1, "--idle", "1s")
    assert [(row["result"], row["_state"]) for row in lab.rows("resume")] == [(first, "done")]


def test_a_pilot_keeps_its_own_deadline_and_leaves_before_its_walltime(lab):
    lab.submit("resume", "x=1")
    lab.spawn("-n", 1, "--time", "25s")
    (pilot,) = lab.reach("ended")

    assert pilot.reason == "walltime"
    assert [path.read_text() for path in lab.home.rglob("saved")] == [pilot.id]
    assert pilot.used_core_seconds > 0
    assert pilot.used_core_seconds + pilot.idle_core_seconds == pytest.approx(pilot.ended - pilot.started)
    assert pilot.samples[-1].used_core_seconds == pytest.approx(pilot.used_core_seconds, abs=0.1)
    assert any(sample.busy for sample in pilot.samples)


@pytest.mark.parametrize(("seconds", "reserve"), [(60, (6, 4)), (3600, (72, 30)), (7 * 86400, (600, 30))])
def test_grace_and_margin_follow_the_walltime(seconds, reserve):
    assert walltime_reserve(seconds) == reserve


def test_a_killed_worker_is_replaced_and_a_killed_pilot_leaves_nothing_behind(lab):
    lab.submit("gate", "x=1")
    pilot = process_of(lab.spawn("-n", 1).stdout)
    lab.await_file("at-gate-1")
    (lab.folder / "at-gate-1").unlink()
    (worker,) = pilot.children()
    doomed = worker.children(recursive=True)
    worker.kill()
    lab.await_file("at-gate-1")
    assert not any(each.is_running() for each in doomed)

    pilot.kill()
    until(lambda: not lab.job_processes(), "the pilot's processes to end")
    assert [each.reason for each in lab.reach("ended")] == ["it was killed"]
    assert not lab.ledger.workers()
    (lab.folder / "open").touch()
    lab.spawn("-n", 1, "--idle", "1s")
    assert [row["result"] for row in lab.rows("gate")] == [1]


def test_an_idle_pilot_is_small(lab):
    lab.submit("square", "x=1")
    pilot = process_of(lab.spawn("-n", 1).stdout)
    lab.reach("running")
    code = "import sys, sweepery.hpc.pilot.supervisor; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert not {"celery", "numpy", "jinja2"} & set(modules)
    until(lambda: lab.ledger.headers()[0].is_collated, "the table")

    def megabytes():
        try:
            return sum(each.memory_full_info().pss for each in [pilot, *pilot.children(recursive=True)]) / 1e6
        except psutil.Error:
            return 1e9

    until(lambda: megabytes() < 120, "the pilot to shrink to 120 MB")


def test_pilots_follow_a_restarted_server_and_free_the_job_when_it_stays_away(lab):
    lab.submit("gate", "x=1")
    lab.spawn("-n", 1, env={"SWEEPERY_SERVER_PATIENCE": "15s"})
    lab.await_file("at-gate-1")
    os.kill(json.loads(lab.run("sweepery", "server", "status", "--json").stdout)["pid"], signal.SIGKILL)
    (lab.folder / "open").touch()
    assert [(row["result"], row["_attempts"]) for row in lab.rows("gate")] == [(1, 1)]

    lab.run("sweepery", "server", "stop")
    lab.await_empty_queue()
    (pilot,) = lab.pilots()
    assert (pilot["state"], pilot["reason"], pilot["points"]) == ("ended", "the server is gone", 1)


def test_pilots_that_cannot_work_say_why_and_take_nothing(lab):
    def interpreter(name, change):
        lab.write(name, f'#!/bin/bash\nexec {sys.executable} "${{@:1:3}}" "${{4/{change}}}"\n')
        (lab.folder / name).chmod(0o755)
        return f'[profile.{name}]\npython = "{lab.folder / name}"\n'

    minor = f"3.{sys.version_info.minor}"
    profiles = interpreter("python", f"{minor}/3.99") + interpreter("release", 'version\\": \\"/version\\": \\"9')
    lab.write("sweepery.toml", profiles + '[profile.none]\npython = "/no/python"\n')
    lab.submit("square", "x=1")
    expected = {
        ("--profile", "python"): f"is Python {minor}, and the submitter has 3.99",
        ("--profile", "release"): "and the submitter has 90.",
        ("--profile", "none"): "/no/python: No such file",
        ("--setup", "exit_with_an_error"): "this set-up line failed with status 127: exit_with_an_error",
        ("--setup", "ulimit -n 40"): "`ulimit -n` is 40",
    }
    reasons = {lab.spawn("-n", 1, *options).stdout.strip(): reason for options, reason in expected.items()}

    for pilot in lab.reach("failed", len(expected)):
        assert reasons[pilot.id] in pilot.reason
    assert lab.ledger.headers()[0].counts()["pending"] == 1
    assert not any(each.points for each in list_pilots(lab.ledger))

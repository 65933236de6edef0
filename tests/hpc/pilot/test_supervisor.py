"""What a pilot does about deaths, a server that moves or goes, and a node that is unfit."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.projects import BIN
from support.servers import occupy, on_another_host, record, running
from support.waiting import until
from sweepery.hpc.base.records import PILOTS
from sweepery.hpc.tracking.pilots import list_pilots
from sweepery.tasks.server import control


def process_of(id):
    return psutil.Process(int(id.strip().split(".")[0]))


def test_a_killed_worker_is_replaced_and_a_killed_pilot_leaves_nothing_behind(lab):
    lab.submit("gate", "x=1")
    pilot = process_of(lab.spawn("-n", 1).stdout)
    lab.await_file("at-gate-1")
    (lab.folder / "at-gate-1").unlink()
    (worker,) = pilot.children()
    doomed = worker.children(recursive=True)
    worker.kill()
    lab.await_file("at-gate-1")
    assert doomed and not any(each.is_running() for each in doomed)

    # Until it has reported a working worker, a pilot that dies counts as failed.
    ledger = lab.ledger
    until(lambda: any(each.get("healthy") for each in ledger.records(PILOTS).values()), "the pilot's report")
    pilot.kill()
    until(lambda: not lab.job_processes(), "the pilot's processes to end")
    assert [each.reason for each in lab.reach("ended")] == ["it was killed"]
    assert not lab.ledger.workers()
    (lab.folder / "open").touch()
    lab.spawn("-n", 1, "--idle", "1s")
    assert [row["result"] for row in lab.rows("gate")] == [1]


def test_an_idle_pilot_is_small(lab):
    pilot = process_of(lab.spawn("-n", 1).stdout)
    lab.reach("running")
    code = "import sys, sweepery.hpc.pilot.supervisor; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert not {"celery", "numpy", "jinja2"} & set(modules)
    assert sum(each.memory_full_info().pss for each in [pilot, *pilot.children(recursive=True)]) < 120e6


@pytest.mark.long
def test_a_pilot_frees_its_job_when_the_server_stays_away(lab):
    lab.submit("gate", "x=1")
    lab.spawn("-n", 1, "--time", "2m", env={"SWEEPERY_SERVER_PATIENCE": "5s"})
    lab.await_file("at-gate-1")
    lab.reach("running")
    lab.run("sweepery", "server", "stop")
    (lab.folder / "open").touch()

    lab.await_empty_queue()
    assert not lab.job_processes()
    assert [(each["state"], each["reason"]) for each in lab.pilots()] == [("ended", "the server is gone")]


def test_running_and_queued_pilots_follow_a_killed_server_to_another_host_and_port(lab_on):
    lab = lab_on("slurm")
    serve = on_another_host([BIN / "sweepery", "server", "start", "--foreground"])
    lab.submit("gate", "x=1,2")
    lab.spawn("-n", 1, "--idle", "1s")
    queued = lab.spawn("-n", 1, "--idle", "1s", "--option=--hold").stdout.strip()
    lab.await_file("at-gate-1")
    endpoint = lab.ledger.endpoint
    port = record(endpoint).port
    os.kill(record(endpoint).pid, signal.SIGKILL)
    until(lambda: control.status(endpoint.home).state == "stopped", "the server to be missed")

    with occupy(port), running(serve, cwd=lab.folder):
        moved = until(lambda: record(endpoint), "the new server")
        assert (moved.host, moved.port in (port, None)) == ("login2", False)
        lab.site.run(["scontrol", "release", queued])
        lab.await_file("at-gate-2")
        (lab.folder / "open").touch()
        assert [(row["result"], row["_attempts"]) for row in lab.rows("gate")] == [(1, 1), (2, 1)]
        assert [(each.reason, each.points) for each in lab.reach("ended", 2)] == [("idle", 1)] * 2
        lab.run("sweepery", "server", "stop")


def test_cancelling_a_batch_stops_its_running_point_and_holds_for_a_pilot_that_starts_later(lab):
    lab.submit("gate", "x=1..3")
    first = lab.spawn("-n", 1, "--idle", "1s").stdout.strip()
    lab.spawn("-n", 1, "--idle", "1s", "--after-job", first)
    lab.await_file("at-gate-1")
    lab.run("sweepery", "cancel", "gate")

    assert [each.reason for each in lab.reach("ended", 2)] == ["idle"] * 2
    assert [path.name for path in lab.folder.glob("at-gate-*")] == ["at-gate-1"]
    assert lab.ledger.headers()[0].counts()["cancelled"] == 3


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
    assert f"The last pilot, {list(reasons)[-1]}, failed" in lab.run("sweepery", "status", "square").stdout

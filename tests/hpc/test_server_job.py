"""The server inside a job, and `hpc-spawn doctor`."""

import json

import pytest

from support.waiting import until
from sweepery.hpc import server_job
from sweepery.tasks.base.home import Home


@pytest.mark.long
def test_the_server_moves_into_a_job_and_on_to_the_next_while_a_point_runs(lab_on):
    lab = lab_on("slurm")
    lab.submit("gate", "x=7")
    lab.spawn("-n", 1, "--idle", "1s")
    lab.await_file("at-gate-7")
    runner = (lab.folder / "at-gate-7").stat().st_mtime_ns
    lab.run("sweepery", "server", "start", "--backend", "slurm", "--time", "1m")
    first = json.loads(lab.run("sweepery", "server", "status", "--json").stdout)["job"]["id"]
    assert first in lab.site.live_jobs()

    until(lambda: (server_job.current(Home(lab.home)) or {"id": first})["id"] != first, "the successor")
    until(lambda: first not in lab.site.live_jobs(), "the first job to end")
    (lab.folder / "open").touch()
    assert [(row["result"], row["_attempts"]) for row in lab.rows("gate")] == [(7, 1)]
    assert (lab.folder / "at-gate-7").stat().st_mtime_ns == runner
    lab.reach("ended")
    lab.run("sweepery", "server", "stop")
    lab.await_empty_queue()


def test_a_server_job_that_cannot_start_says_why(lab_on):
    lab = lab_on("slurm")
    failed = lab.run("sweepery", "server", "start", "--backend", "slurm", "--setup", "false", status=2)
    assert "this set-up line failed" in failed.stderr
    assert not server_job.read(Home(lab.home))
    assert "needs a batch scheduler" in lab.run("sweepery", "server", "start", "--backend", "local", status=2).stderr
    assert "give --backend" in lab.run("sweepery", "server", "start", "--time", "1h", status=2).stderr


def findings(lab, *options, status):
    text = lab.run("hpc-spawn", "doctor", *lab.site.spawn_options, *options, status=status).stdout
    return {line.split()[1]: line.split()[0] for line in text.splitlines() if not line.startswith(" ")}, text


def test_doctor_reports_what_a_sound_site_grants(lab_on):
    lab = lab_on("slurm")
    verdicts, text = findings(lab, "--memory", "700M", "--gpus", 1, status=0)
    assert verdicts == dict.fromkeys(("scheduler", "python", "packages", "folder", "server", "resources"), "ok")
    assert "Granted 1 core, 700M, 1 GPU" in text
    assert "Reached at 127.0.0.1:" in text
    lab.await_empty_queue()


def test_doctor_gives_a_fix_for_each_fault(lab_on):
    lab = lab_on("slurm")
    (lab.folder / "old/numpy-0.1.dist-info").mkdir(parents=True)
    lab.write("old/numpy-0.1.dist-info/METADATA", "Name: numpy\nVersion: 0.1\n")
    stop = f"{lab.run('python', '-c', 'import sys; print(sys.prefix)').stdout.strip()}/bin/sweepery server stop"
    faults = ("--setup", "export PYTHONPATH=old", "--setup", stop, "--cores", 2, "--option=--cpus-per-task=1")
    verdicts, text = findings(lab, *faults, status=2)

    assert (verdicts["packages"], verdicts["server"], verdicts["resources"]) == ("warn", "FAIL", "warn")
    assert "numpy is 0.1 there" in text
    assert "sweepery server start --backend slurm" in text
    assert "asked for 2 cores and was granted 1" in text
    assert text.count("Fix: ") == 3


def test_doctor_takes_a_probe_that_never_starts_out_of_the_queue(lab_on):
    lab = lab_on("slurm")
    verdicts, text = findings(lab, "--option=--hold", status=2)
    assert verdicts == {"scheduler": "FAIL"}
    assert "is held (JobHeld" in text
    lab.await_empty_queue()

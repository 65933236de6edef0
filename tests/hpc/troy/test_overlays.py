"""Overlays as real pilots, on this machine, on Slurm, and on PBS through ssh."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.labs import open_lab
from support.needs import need
from support.waiting import until
from sweepery.hpc.tracking.pilots import list_pilots


def describe(project, components, relations=(), **pilot):
    document = {"twl_description": {"components": components, "relations": relations}}
    return project.write("w.json", json.dumps(document | ({"ol_description": [pilot]} if pilot else {})))


def ended(project):
    pilots = until(lambda: all(each.over for each in list_pilots(project.ledger)) and list_pilots(project.ledger))
    assert {pilot.reason for pilot in pilots} == {"cancelled"}
    return pilots


def test_a_derived_overlay_runs_concurrent_units_together_and_ends_with_them(project):
    # No unit can end until all three have started.
    script = (
        f"cd {project.folder}; touch here.%(cardinal)s; until ls here.0 here.1 here.2 2>/dev/null; do sleep 0.05; done"
    )
    path = describe(project, [{"id": "ring", "type": "concurrent", "card": 3, "exe": "sh", "args": ["-c", script]}])
    command = ("sweepery", "troy", path, "--backend", "fork://localhost")
    assert project.run(*command).stdout.count(" done ") == 3
    assert [(pilot.backend, pilot.cores) for pilot in ended(project)] == [("local", 3)]
    project.run(*command)
    assert len(list_pilots(project.ledger)) == 1, "nothing was left to run"


def test_a_slurm_overlay_runs_the_units_in_jobs_with_room_for_them(project):
    need(shutil.which("sinfo") and not subprocess.run(["sinfo"], capture_output=True).returncode, "Slurm is not up")
    job = {"id": "job", "card": 2, "exe": "sh", "conditions": "mem:300"}
    job["args"] = ["-c", "echo job=$SLURM_ARRAY_JOB_ID megabytes=$SLURM_MEM_PER_NODE"]
    path = describe(project, [job], backend="slurm://", size="2", walltime=5)
    rows = project.run("sweepery", "troy", path).stdout.splitlines()[1:]
    pilots = ended(project)
    assert [pilot.backend for pilot in pilots] == ["slurm"] * 2
    assert [row.split()[-2] for row in rows] == [f"job={pilots[0].id.partition('_')[0]}"] * 2
    assert all(300 < int(row.rpartition("=")[2]) < 1000 for row in rows)


def test_troys_own_overlay_becomes_pbs_jobs_on_its_host(monkeypatch):
    overlay = Path(__file__).parents[3] / "examples/troy/3-overlay.json"
    with open_lab("pbs", monkeypatch, login_node=True) as lab:
        # The overlay's host becomes another name of the test's own sshd.
        config = lab.site.root / "sshd/ssh_config"
        config.write_text(config.read_text().replace("Host login", "Host cluster.example.org login", 1))
        # Ten cores are two pilots of five, which start sooner than ten of one.
        job = {"id": "job", "cores": 5, "exe": "sh", "args": ["-c", "echo $PBS_JOBID"]}
        lab.write("w.json", json.dumps({"twl_description": {"components": [job]}}))
        row = lab.run("sweepery", "troy", "w.json", overlay).stdout.splitlines()[1].split()
        pilots = ended(lab)
        assert [(pilot.backend, pilot.cores) for pilot in pilots] == [("pbs", 5)] * 2
        assert (row[1], row[-1] in {pilot.id for pilot in pilots}) == ("done", True)
        assert [call for call in lab.site.calls("ssh") if "cluster.example.org" in call]


def test_pilots_that_cannot_start_end_the_wait_with_their_reason(project):
    project.write("sweepery.toml", '[profile.broken]\nbackend = "local"\nsetup = ["echo no such module; exit 3"]\n')
    path = describe(project, [{"id": "a", "exe": "true"}])
    messages = project.run("sweepery", "troy", path, "--profile", "broken", status=2).stderr
    assert "pilots have ended with units left to run" in messages
    assert "no such module" in messages


@pytest.mark.parametrize(
    ("pilot", "cause"), [({"size": 1}, "a.1 needs 2 cores"), ({"size": 2, "queue": "long"}, "pilot 'pilot.1': ")]
)
def test_an_overlay_that_cannot_serve_is_refused_before_anything_is_submitted(project, pilot, cause):
    path = describe(project, [{"id": "a", "exe": "true", "cores": 2}], backend="fork://localhost", **pilot)
    assert cause in project.run("sweepery", "troy", path, status=2).stderr
    assert not project.app.batches()

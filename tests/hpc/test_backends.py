"""Real pilots drain real batches, on every back end."""

import json
import subprocess

import psutil
import pytest

from support.files import of_each_file
from support.schedulers import open_site
from support.waiting import until
from sweepery.hpc.base.backends import BACKENDS


@pytest.mark.parametrize(
    "backend", [pytest.param(each, marks=pytest.mark.quick) if each == "local" else each for each in BACKENDS]
)
def test_pilots_drain_batches_in_order_in_the_submitters_folder_and_leave_when_idle(lab_on, backend):
    lab = lab_on(backend, folder_name="""it's a "study" $x""")
    lab.submit("meet", "x=1..6", "count=2")
    lab.submit("count_met", "x=1", "--after", "meet", "--priority", 0)  # it would go first, were it not to wait
    ids = lab.spawn("-n", 2, "--cores", 1, "--idle", "1s", "--time", "10m").stdout.split()

    rows = lab.rows("meet")
    assert [row["square"] for row in rows] == [1, 4, 9, 16, 25, 36]
    assert {row["job"] for row in rows} == set(ids)
    assert {row["folder"] for row in rows} == {str(lab.folder)}
    assert [row["result"] for row in lab.rows("count_met")] == [2]
    lab.await_empty_queue()
    pilots = lab.pilots()
    assert [(each["id"], each["backend"], each["state"], each["reason"]) for each in pilots] == [
        (id, backend, "ended", "idle") for id in ids
    ]
    assert sum(each["points"] for each in pilots) == 7
    assert all(each["deadline"] - each["started"] == pytest.approx(600, abs=30) for each in pilots)
    logs = lab.run("hpc-spawn", "logs", *ids).stdout
    assert logs.count("The pilot is leaving: idle") == 2
    assert not lab.job_processes()
    assert "'sweepery.hpc.pilot'" in rows[0]["seen"]
    spooled = of_each_file(lambda path: path.read_text(), lab.site.root / "state")
    assert (lab.home / "server/password").read_text() not in str([rows, pilots, logs, spooled])


def test_slurm_grid_engine_and_htcondor_drain_one_batch_together(lab_on):
    with open_site("slurm"), open_site("sge"):
        lab = lab_on("condor")
    lab.submit("meet", "x=1..9", "count=3")
    backends = {
        lab.run("hpc-spawn", "--backend", name, "-n", 1, "--idle", "1s").stdout.strip(): name
        for name in ("slurm", "sge", "condor")
    }

    assert [row["square"] for row in lab.rows("meet")] == [x * x for x in range(1, 10)]
    until(lambda: not lab.job_processes(), "the pilots to leave")
    assert {each["backend"] for each in lab.pilots() if each["points"]} == {"slurm", "sge", "condor"}, backends


def test_a_cluster_that_does_not_see_the_home_gets_a_ticket_and_no_secret_shows(lab_on):
    lab = lab_on("slurm", login_node=True)
    far = lab.site.make_folder(lab.site.root / "far")
    lab.write("sweepery.toml", f'[profile.far]\nvia = "login"\nfolder = "{far}"\n')
    lab.submit("gate", "x=1")
    id = lab.spawn("-n", 1, "--profile", "far", "--idle", "1s").stdout.strip()
    lab.await_file("at-gate-1")

    password = (lab.home / "server/password").read_text()
    (ticket,) = (far / ".sweepery/tickets").iterdir()
    assert password in ticket.read_text()
    assert ticket.stat().st_mode & 0o077 == 0
    script = subprocess.run(["scontrol", "write", "batch_script", id, "-"], capture_output=True, text=True).stdout
    assert "sweepery.hpc.pilot" in script
    processes = [each for each in psutil.process_iter(["cmdline", "environ"]) if str(far) in str(each.info)]
    assert len(processes) >= 3
    (lab.folder / "open").touch()
    assert [row["result"] for row in lab.rows("gate")] == [1]
    lab.await_empty_queue()
    log = lab.run("hpc-spawn", "logs").stdout
    assert "leaving: idle" in log
    seen = [script, log, lab.site.calls("ssh"), [each.info for each in processes], lab.pilots()]
    assert password not in str(seen)


def test_pilots_reach_a_users_own_redis_without_its_url_in_their_environment(lab_on, project):
    lab = lab_on("slurm")
    project.run("sweepery", "server", "start", "--network")
    env = {"SWEEPERY_URL": project.run("sweepery", "server", "url").stdout.strip()}
    lab.write("look.py", "import os\ndef look(x): return str(os.environ)")
    lab.run("sweepery", "run", "look.py:look", "x=1", "--detach", env=env)
    lab.spawn("-n", 1, "--idle", "1s", env=env)

    done = lab.run("sweepery", "wait", "look", "--format", "json", env=env)
    (row,) = json.loads(done.stdout)
    assert "SLURM_JOB_ID" in row["result"]
    assert (project.home / "server/password").read_text() not in row["result"]
    # Whoever else uses that Redis sees the pilot, but cannot cancel it by accident.
    assert "No pilot" in project.run("hpc-spawn", "cancel").stderr
    lab.await_empty_queue()
    assert [each["reason"] for each in json.loads(project.run("hpc-spawn", "status", "--json").stdout)] == ["idle"]


def test_a_hosts_file_gives_each_node_one_pilot_with_its_slots_and_speed(lab_on):
    lab = lab_on("ssh")
    nodes = '[[node]]\nname = "node1"\ncpus = 4\nthreads_per_job = 2\nweight = 3\n[[node]]\nname = "node2"\ncpus = 1\n'
    lab.write("two.toml", nodes)
    lab.run("hpc-spawn", "--hosts", "two.toml")
    lab.reach("running", 2)

    workers = {each.host: (each.slots, each.total.cores, each.speed) for each in lab.ledger.workers()}
    assert workers == {"node1": (2, 4, 3), "node2": (1, 1, 1)}
    assert not (lab.home / "tickets").exists()
    assert "Cancelled 2 pilots" in lab.run("hpc-spawn", "cancel").stderr
    assert [each.reason for each in lab.reach("ended", 2)] == ["cancelled"] * 2


def test_a_pilot_is_sized_for_a_gpu_batch_and_its_points_share_the_device(lab_on):
    lab = lab_on("slurm")
    lab.submit("device", "value=1..4", "--gpus", "0.5", "--memory", "300M")
    lab.spawn("-n", 1, "--idle", "1s")

    assert [row["seen"] == row["granted"] for row in lab.rows("device")] == [True] * 4
    (pilot,) = lab.reach("ended")
    assert (pilot.cores, pilot.gpus, pilot.memory) == (2, 1, (600 + 512) * 2**20)


def test_run_spawns_a_pilot_whose_points_get_a_granted_gpu_each(lab_on):
    lab = lab_on("slurm")
    lab.write("look.py", "import os, work\ndef look(x): return work.gate(x) and os.environ['CUDA_VISIBLE_DEVICES']")
    lab.write("sweepery.toml", '[profile.gpu]\nbackend = "slurm"\ngpus = 2\nidle = "1s"\n')
    lab.submit("look.py:look", "x=1,2", "--gpus", 1, "--spawn", 1, "--profile", "gpu")
    lab.await_file("at-gate-1")
    lab.await_file("at-gate-2")
    (lab.folder / "open").touch()
    assert sorted(row["result"] for row in lab.rows("look")) == ["0", "1"]

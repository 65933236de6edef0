"""Jobs that are plain processes, and commands that go through ssh."""

import os
import signal
import stat
import sys

import psutil
import pytest

from support.sshd import UNREACHABLE
from support.waiting import until
from sweepery.hpc import schedulers
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.schedulers.base.jobs import SubmitError, SubmitLimitError
from sweepery.tasks.errors import InputError, SchedulerError


def test_a_recycled_pid_is_neither_running_nor_killed(bench_for):
    bench = bench_for("local")
    (job,) = bench.submit()
    pid = bench.report(job)["pid"]
    earlier = f"{pid}.1234"
    assert bench.scheduler.query([earlier])[earlier].state == "ended"
    bench.scheduler.cancel([earlier])
    os.kill(pid, signal.SIGSTOP)
    bench.reach("suspended", [job])
    os.kill(pid, signal.SIGCONT)
    bench.reach("running", [job])
    assert "stopped by" not in bench.log(job, "report")


def test_a_job_that_ignores_the_warning_is_killed_with_its_children(bench_for):
    bench = bench_for("local")
    (job,) = bench.submit(argv=["bash", "-c", "trap '' TERM; sleep 200 & echo $!; wait"])
    child = psutil.Process(int(bench.log(job, "\n")))
    bench.site.scheduler(grace_seconds=0.1).cancel([job.id])
    bench.reach("ended", [job])
    until(lambda: not child.is_running() or child.status() == "zombie", "the child to end")


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"])
def test_local_jobs_get_gpus_of_their_own(bench_for, monkeypatch, variable):
    bench = bench_for("local")
    monkeypatch.setenv(variable, "4,5,6")
    with pytest.raises(SubmitError, match="has 3 GPUs"):
        bench.submit(gpus=4)
    jobs = bench.submit(gpus=2)
    with pytest.raises(SubmitLimitError) as caught:
        bench.submit(gpus=1, count=2)
    assert [bench.report(job)["gpus"] for job in [*jobs, *caught.value.jobs]] == [["4", "5"], ["6"]]


def test_hosts_fill_to_their_cores_and_a_dead_one_is_unknown_not_gone(bench_for, caplog):
    bench = bench_for("ssh")
    scheduler = schedulers.get(None, hosts={UNREACHABLE: 8, "node1": 4, "node2": 2})
    jobs = scheduler.submit(bench.request(count=2))
    assert [(job.id.split(":")[0], bench.report(job)["cores"]) for job in jobs] == [("node1", 4), ("node2", 2)]
    assert f"No pilot was started on {UNREACHABLE}" in caplog.text
    with pytest.raises(SubmitError, match=r"(?s)no room for 1 more pilot.*No route to host"):
        scheduler.submit(bench.request(cores=1))
    with pytest.raises(InputError, match="No host has 9 cores"):
        scheduler.submit(bench.request(cores=9))

    ids = [f"{UNREACHABLE}:12.34", jobs[0].id]
    assert [status.state for status in scheduler.query(ids).values()] == ["unknown", "running"]
    with pytest.raises(SchedulerError, match=rf"^{UNREACHABLE}:12\.34 may still be running"):
        scheduler.cancel(ids)
    bench.log(jobs[0], "stopped by SIGTERM")


def test_a_start_whose_connection_broke_is_repeated_without_a_twin(bench_for):
    bench = bench_for("ssh")
    bench.site.fault(
        "ssh", """((calls != 3)) && real "$@" || { real "$@" | sed 1q; echo Broken pipe >&2; exit 255; }"""
    )
    (job,) = schedulers.get("ssh", hosts={"node1": None}).submit(bench.request())
    assert len(bench.site.calls("ssh")) == 4
    assert bench.report(job)["id"] == job.id
    assert bench.log(job, "report").count("report {") == 1


@pytest.mark.parametrize("backend", ["slurm", "lsf"])
def test_a_scheduler_is_reached_through_a_login_node_that_prints_banners(bench_for, backend):
    bench = bench_for(backend, login_node=True)
    bench.scheduler = bench.site.scheduler(via="login", via_setup=("export LOADED=yes",))
    folder = bench.site.make_folder(bench.site.folder / 'it\'s "far" $away')
    awkward = ["a  b", "it's", "$(false)", "\\", "é\n"]
    (job,) = bench.submit(arguments=awkward, folder=folder)
    report = bench.report(job)
    assert (report["id"], report["argv"], report["folder"]) == (job.id, awkward, str(folder))
    assert report["environ"]["LOADED"] == "yes"
    assert "SSH_CONNECTION" in report["environ"]
    bench.scheduler.cancel([job.id])
    bench.reach("ended", [job])
    # LSF's own status 255 must not be taken for ssh's.
    assert bench.scheduler.query(["999999"])["999999"].state == "ended"


def test_a_secret_reaches_the_far_side_in_no_argument_and_for_its_owner_alone(bench_for):
    bench = bench_for("local", login_node=True)
    path = bench.site.folder / "new home" / "secret"
    bench.site.scheduler(via="login").place_secret(str(path), "hunter2 'é'\n")
    assert path.read_text() == "hunter2 'é'\n"
    assert [stat.S_IMODE(made.stat().st_mode) for made in (path, path.parent)] == [0o600, 0o700]
    assert [call.split()[-3:] for call in bench.site.calls("ssh")] == [["login", "bash", "-ls"]]
    assert "hunter2" not in bench.site.calls("ssh")[0]


def test_an_unreachable_login_node_is_named_with_a_fix(bench_for):
    bench = bench_for("pbs", login_node=True)
    with pytest.raises(SubmitError, match=r"(?s)Cannot run commands on unplugged: No route.*without a prompt"):
        bench.site.scheduler(via=UNREACHABLE).submit(bench.request(argv=[sys.executable]))
    with pytest.raises(InputError, match="is not a host"):
        schedulers.get("pbs", Profile(via="-v"))

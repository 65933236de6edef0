"""What is asked for: options, profiles, sizes taken from the batches, and how many pilots a backlog needs."""

import re
import shutil

import pytest

import sweepery
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.launching.launcher import Launcher
from sweepery.hpc.launching.sizing import Size
from sweepery.hpc.scaling.backlog import Backlog


def identity(x):
    return x


def sweep(project, count=4, **options):
    name = f"batch{len(project.ledger.headers())}"
    return project.app.task(identity).options(name=name, **options).sweep(x=range(count))


def directives(capsys, **options):
    capsys.readouterr()
    assert sweepery.hpc.spawn(2, **{"backend": "slurm"} | options, dry_run=True) == []
    script, warnings = capsys.readouterr()
    found = dict(re.findall(r"#SBATCH --([\w-]+)=(\S+)", script))
    return {name: value for name, value in found.items() if name not in ("nodes", "ntasks", "signal")}, warnings


def test_no_password_or_token_of_sweeperys_is_left_for_the_scheduler(project):
    names = ("FLOWER_BASIC_AUTH", "SWEEPERY_TOKEN", "SWEEPERY_REDIS_PASSWORD", "SWEEPERY_MONITOR_PASSWORD")
    env = dict.fromkeys(names, "s3cret")
    script = project.run("hpc-spawn", "--backend", "slurm", "-n", 1, "--dry-run", env=env).stdout
    (unset,) = (line.split() for line in script.splitlines() if line.startswith("unset SWEEPERY_URL"))
    assert set(names) < set(unset)
    assert "s3cret" not in script


def test_a_dry_run_and_a_look_leave_nothing_in_the_folder(project):
    script = project.run("hpc-spawn", "--backend", "slurm", "-n", 50, "--time", "90s", "--dry-run").stdout
    assert "--array=1-50" in script
    assert "#SBATCH --time=2\n" in script
    assert project.run("hpc-spawn", "status", "--json").stdout == "[]\n"
    assert "no pilots" in project.run("hpc-spawn", "cancel").stderr
    assert not list(project.folder.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": None}, "Say how many pilots"),
        ({"n": 0}, "-n must be a whole number, at least 1"),
        ({"n": 10**9}, "more than 20,000 pilots"),
        ({"cores": 1.5}, "--cores must be a whole number"),
        ({"time": "90"}, "--time '90' is ambiguous"),
        ({"memory": 4}, "--memory 4 is ambiguous"),
        ({"memroy": "4G"}, "Did you mean 'memory'"),
        ({"queue": "a", "partition": "b"}, "mean the same"),
        ({"backend": "slurn"}, "Did you mean 'slurm'"),
        ({"backend": "local", "account": "a"}, "cannot honour --account"),
        ({"backend": "ssh"}, "needs hosts"),
        ({"profile": "absent"}, "There is no .profile.absent."),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(project, options, message):
    with pytest.raises(sweepery.InputError, match=message):
        sweepery.hpc.spawn(**{"n": 1, "backend": "slurm"} | options)
    assert not project.home.exists()


def test_an_option_before_a_command_is_refused_not_ignored(project):
    assert "Options go after" in project.run("hpc-spawn", "--backend", "slurm", "cancel", status=2).stderr


def test_options_win_over_the_profile(project, capsys):
    project.write("sweepery.toml", '[profile.default]\ncores = 8\ntime = "1h"\naccount = "lab"\n')
    assert directives(capsys, cores=2, partition="short")[0] == {
        "cpus-per-task": "2",
        "time": "60",
        "account": "lab",
        "partition": "short",
    }


def test_pilots_are_sized_for_the_waiting_batches_and_misfits_are_named(project, capsys):
    assert directives(capsys) == ({}, "")
    sweep(project, cores=4, memory="2G", time_limit="2h")
    sweep(project, memory="1G")
    sweep(project, cores=64).cancel()
    assert directives(capsys) == ({"cpus-per-task": "4", "mem": "4608M", "time": "165"}, "")

    asked, warnings = directives(capsys, cores=2)
    assert asked == {"cpus-per-task": "2", "mem": "2560M"}
    assert "cannot run batch0: a point needs 4 cores" in warnings
    assert "give more --time" in directives(capsys, time="2h")[1]
    assert "give more --memory" in directives(capsys, memory="1G")[1]
    assert "give -Q celery" in directives(capsys, celery_queues="other")[1]
    assert "No waiting batch asks for a GPU" in directives(capsys, gpus=1)[1]


def test_a_backlog_gets_pilots_for_its_points_and_gpus_only_for_those_that_use_them(project):
    def lacking(**options):
        return Backlog(Launcher(project.ledger, Profile(backend="slurm", **options))).need([]).lacking

    assert lacking() == []
    project.app.task(identity).delay(1)
    assert lacking() == [(Size(), 1)]
    sweep(project, count=10)
    sweep(project, count=8, gpus=0.25)
    assert lacking() == [(Size(cores=4, gpus=1), 2), (Size(), 10)]
    assert lacking(cores=4, gpus=0) == [(Size(cores=4), 3)]


def dry_run(capsys, **options):
    capsys.readouterr()
    sweepery.hpc.spawn(1, **{"backend": "slurm"} | options, dry_run=True)
    return capsys.readouterr().out


@pytest.mark.parametrize(("time", "warning"), [("1h", ["102"]), ("1d", ["630"]), ("5m", []), (None, [])])
def test_slurm_is_asked_for_a_warning_at_the_pilots_own_deadline(project, capsys, time, warning):
    assert re.findall(r"#SBATCH --signal=B:USR2@(\d+)", dry_run(capsys, time=time)) == warning


def test_lsf_is_asked_to_warn_only_after_points_have_had_their_grace(lab_on, project, capsys):
    lab_on("lsf").site.fault("bsub", "echo 'IBM Spectrum LSF Standard 10.1.0.14, Jan 1 2020' >&2")
    assert "#BSUB -wa USR2\n#BSUB -wt 1\n" in dry_run(capsys, backend="lsf", time="1d")


@pytest.fixture
def whole_nodes(lab_on):
    """Makes the real partition `main` describe itself in these words."""
    site = lab_on("slurm").site
    site.wrap("scontrol", [shutil.which("scontrol")])
    return lambda words: site.fault("scontrol", f"real \"$@\" | sed '/Name=main/s/OverSubscribe=NO/{words}/'")


@pytest.mark.parametrize("words", ["OverSubscribe=EXCLUSIVE", "Exclusive=NODE OverSubscribe=NO"])
def test_on_a_whole_node_partition_a_pilot_sized_for_its_batch_asks_for_all_memory(whole_nodes, project, capsys, words):
    whole_nodes(words)
    sweep(project, memory="1G")
    assert re.findall(r"--mem=\S+", dry_run(capsys)) == ["--mem=0"]
    assert re.findall(r"--mem=\S+", dry_run(capsys, queue="short")) == ["--mem=1536M"]
    assert re.findall(r"--mem=\S+", dry_run(capsys, memory="2G")) == ["--mem=2048M"]


def test_a_point_too_large_for_some_whole_nodes_keeps_its_own_amount(whole_nodes, project, capsys):
    whole_nodes("OverSubscribe=EXCLUSIVE")
    sweep(project, memory="20G")
    assert re.findall(r"--mem=\S+", dry_run(capsys)) == ["--mem=20992M"]


def test_a_backlog_counts_every_core_of_a_whole_node(whole_nodes, project):
    whole_nodes("OverSubscribe=EXCLUSIVE")
    sweep(project, count=20, memory="100M")
    ((_, pilots),) = Backlog(Launcher(project.ledger, Profile(backend="slurm"))).need([]).lacking
    assert pilots == 2


def test_a_site_that_takes_no_request_for_memory_gets_none_for_a_batchs_sake(project, capsys):
    project.write("sweepery.toml", "[profile.default]\nask_memory = false\n")
    sweep(project, memory="1G")
    script = dry_run(capsys)
    assert "--mem" not in script
    assert "SWEEPERY_JOB_MEMORY= " in script

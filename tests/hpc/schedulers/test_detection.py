import shlex
import shutil
import subprocess
import sys

import pytest

from support.transcripts import recorded
from sweepery.hpc import schedulers
from sweepery.hpc.base.profiles import Profile
from sweepery.hpc.schedulers.detection import installed
from sweepery.tasks.errors import InputError

SLURM, SGE = ("sbatch", "squeue"), ("qsub", "qconf")


@pytest.fixture
def install(tmp_path, monkeypatch):
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def commands(*names, says="", status=0):
        for name in names:
            (tmp_path / name).write_text(f"#!/bin/sh\necho {shlex.quote(says)}\nexit {status}\n")
            (tmp_path / name).chmod(0o755)

    return commands


@pytest.mark.parametrize(
    ("commands", "backend"),
    [
        (SGE, "sge"),
        ((*SLURM, "qsub", "qstat", "pbsnodes"), "slurm"),
        (("bsub", "bjobs"), "lsf"),
        (("condor_submit", "condor_q"), "condor"),
    ],
)
def test_a_scheduler_is_known_by_its_own_commands_not_by_qsub(install, commands, backend):
    install(*commands)
    assert installed() == [backend]
    assert schedulers.get(None).name == backend


@pytest.mark.parametrize("backend", ["pbs", "torque"])
def test_pbs_and_torque_are_told_apart_by_their_version(install, backend):
    install("qsub", "pbsnodes", says=recorded(backend, "qsub --version").out)
    assert installed()
    assert schedulers.detect() == backend


def test_of_several_the_one_that_answers_is_chosen_or_the_user_is_asked(install):
    install(*SLURM, *SGE)
    with pytest.raises(InputError, match=r"slurm, sge\. Choose with --backend"):
        schedulers.detect()
    assert schedulers.get(None, Profile(backend="sge")).name == "sge"
    install(*SLURM, status=1)
    assert schedulers.detect() == "sge"


def test_without_a_scheduler_nothing_runs_locally_unasked(install):
    install("qsub")
    assert installed() == []
    with pytest.raises(InputError, match=r"No batch scheduler .* --backend local"):
        schedulers.get(None)


def test_wrong_choices_are_explained():
    with pytest.raises(InputError, match="Did you mean 'slurm'"):
        schedulers.get("slrum")
    with pytest.raises(InputError, match="--hosts is for the ssh back end"):
        schedulers.get("slurm", hosts={"a": 1})


def test_what_pilots_and_the_front_door_import_is_light():
    modules = "sweepery.hpc.schedulers.allocation, sweepery.hpc.schedulers.detection"
    code = f"import sys, {modules}; print(*{{'jinja2', 'redis', 'celery', 'numpy', 'tomllib'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"

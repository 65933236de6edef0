"""Grants that the test clusters cannot make. The conformance suite reads real ones."""

import os

import pytest

from sweepery.hpc.schedulers.allocation import allocation
from sweepery.tasks.errors import InputError
from sweepery.workers.base import devices


def granted(backend, **variables):
    return allocation(backend, {"SWEEPERY_JOB_ID": "7", "SWEEPERY_JOB_STARTED": "1000", "PATH": "/none"} | variables)


def test_the_grant_wins_over_the_request_and_a_shortfall_is_reported():
    asked = {"SWEEPERY_JOB_CORES": "2", "SWEEPERY_JOB_MEMORY": "5", "SWEEPERY_JOB_SECONDS": "60"}
    job = granted("slurm", **asked, SLURM_CPUS_ON_NODE="1", SLURM_MEM_PER_CPU="100", SLURM_JOB_END_TIME="1120")
    assert (job.cores, job.memory_bytes, job.ends) == (1, 100 * 2**20, 1120)
    assert job.warnings == ("The job asked for 2 cores and was granted 1.",)


def test_binding_to_fewer_cores_than_granted_is_reported():
    usable = len(os.sched_getaffinity(0))
    assert granted("sge", NSLOTS=str(usable)).warnings == ()
    assert f"can run on only {usable}" in granted("sge", NSLOTS=str(usable + 1)).warnings[0]


@pytest.mark.parametrize("backend", ["slurm", "sge", "lsf", "pbs", "torque", "condor", "ssh", "local"])
def test_without_scheduler_commands_on_the_node_the_request_gives_the_end(backend):
    assert granted(backend, SWEEPERY_JOB_SECONDS="60").ends == 1060
    assert granted(backend).ends is None


def test_a_queues_own_time_limit_is_found(tmp_path):
    (tmp_path / "config").write_text("h_rt=01:00:00\ns_rt=INFINITY\n")
    (tmp_path / "qstat").write_text("#!/bin/sh\necho '    Resource_List.walltime = 00:01:30'")
    (tmp_path / "bjobs").write_text("#!/bin/sh\necho ' RUNLIMIT    '; echo ' 90.0 min of lsfhost'")
    for command in ("qstat", "bjobs"):
        (tmp_path / command).chmod(0o755)
    assert granted("sge", SGE_JOB_SPOOL_DIR=str(tmp_path)).ends == 4600
    assert granted("pbs", PATH=str(tmp_path)).ends == 1090
    assert granted("lsf", PATH=str(tmp_path)).ends == 6400
    assert granted("torque", PBS_WALLTIME="300").ends == 1300


def test_gpus_are_those_that_the_scheduler_names(tmp_path):
    (tmp_path / "gpus").write_text("node-gpu2\nnode-gpu3\n")
    assert granted("torque", PBS_GPUFILE=str(tmp_path / "gpus")).gpus == ("2", "3")
    assert granted("sge", SGE_HGR_gpu="gpu1 gpu3").gpus == ("1", "3")
    assert granted("condor", CUDA_VISIBLE_DEVICES="GPU-ab12, GPU-cd34").gpus == ("GPU-ab12", "GPU-cd34")
    assert granted("condor", CUDA_VISIBLE_DEVICES="10000").gpus == ()
    assert granted("local", CUDA_VISIBLE_DEVICES="0").gpus == ()


def test_unnamed_gpus_are_guessed_aloud():
    job = granted("sge", SWEEPERY_JOB_GPUS="2")
    assert job.gpus == ("0", "1")
    assert "did not say which GPUs" in job.warnings[0]


def test_outside_a_job_there_is_no_allocation():
    with pytest.raises(InputError, match="not started by a pilot's job script"):
        allocation("slurm", {})


UUID = "ab3207e3-6dff-fcbe-d93b-0f91cb2d45c3"


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ({"SGE_HGR_gpu": "A100_0 A100_2"}, ("0", "2")),
        ({"SGE_HGR_gpu": f"GPU-{UUID}"}, (f"GPU-{UUID}",)),
        ({"SGE_HGR_gpu": UUID}, (f"GPU-{UUID}",)),
        ({"SGE_HGR_gpu": "1 1"}, ("1",)),
        ({"SGE_HGR_gpu_card": "3", "SGE_HGR_TASK_gpu_card": "3", "SGE_HGR_gpu_mem": "8"}, ("3",)),
        ({"SGE_HGR_GPU": "2", "SGE_HGR_m_mem_free": "1.000G"}, ("2",)),
    ],
)
def test_grid_engines_names_become_devices(variables, gpus):
    job = granted("sge", SWEEPERY_JOB_GPUS="1", **variables)
    assert (job.gpus, job.warnings) == (gpus, ())


@pytest.mark.parametrize("names", ["A100", "left right", "A100_0 V100_0"])
def test_names_that_tell_no_device_are_not_guessed_at(names):
    job = granted("sge", SWEEPERY_JOB_GPUS="1", SGE_HGR_gpu=names)
    assert job.gpus == ()
    assert f"calls this job's GPUs {names}" in job.warnings[0]


def test_a_job_that_can_open_only_its_own_devices_counts_them_from_zero(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_DEV", tmp_path)
    (tmp_path / "nvidia3").touch()
    assert granted("sge", SWEEPERY_JOB_GPUS="1", SGE_HGR_gpu="gpu3").gpus == ("0",)


@pytest.mark.parametrize("variable", ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"])
def test_amd_and_intel_devices_are_found(variable):
    assert granted("slurm", **{variable: "2,3"}).gpus == ("2", "3")


@pytest.mark.parametrize(
    ("asked", "megabytes", "slots"),
    [
        ({"SWEEPERY_JOB_CORES": "4", "SWEEPERY_JOB_MEMORY": str(2**33)}, 8192, 4),
        ({"SWEEPERY_JOB_CORES": "4", "SWEEPERY_JOB_MEMORY": str(2**33)}, 16384, 8),
        ({"SWEEPERY_JOB_MEMORY": str(2**31)}, 2048, 8),
        ({}, 200_000, 128),
        ({"SWEEPERY_JOB_CORES": "128"}, 2048, 128),
    ],
)
def test_cores_beyond_those_asked_for_are_used_as_far_as_the_memory_goes(asked, megabytes, slots):
    assert granted("slurm", **asked, SLURM_CPUS_ON_NODE="128", SLURM_MEM_PER_NODE=str(megabytes)).slots == slots

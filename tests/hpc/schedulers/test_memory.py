"""How each site is asked for memory, and what the job then finds."""

import re

import pytest

from sweepery.hpc.schedulers.base.jobs import SubmitError

MB = 2**20


@pytest.mark.parametrize("backend", ["slurm"])
class TestSlurm:
    @pytest.mark.parametrize(
        ("option", "granted"), [("--mem-per-cpu=300M", 600), ("--mem-per-gpu 400M", 400), ("--mem=500M", 500)]
    )
    def test_a_raw_option_for_memory_takes_the_place_of_ours(self, bench, option, granted):
        (job,) = bench.submit(cores=2, gpus=1, memory_bytes=1024 * MB, options=[option])
        assert bench.report(job)["memory_bytes"] == granted * MB

    @pytest.mark.parametrize("option", ["--gpus=1", "-G 1", "--gpus-per-node=1 --cpus-per-gpu=2"])
    def test_a_raw_option_for_gpus_takes_the_place_of_ours(self, bench, option):
        (job,) = bench.submit(cores=2, gpus=2, options=[option])
        report = bench.report(job)
        assert (report["cores"], len(report["gpus"])) == (2, 1)

    def test_a_raw_gres_of_another_kind_keeps_our_gpus(self, bench):
        (submission,) = bench.scheduler.render(bench.request(gpus=2, options=["--gres=tmp:10G"]))
        assert submission.command[-1] == "--gres=tmp:10G,gpu:2"

    def test_a_site_that_counts_memory_for_each_core_is_asked_so(self, bench):
        (job,) = bench.site.scheduler(memory_per_core=True).submit(bench.request(cores=2, memory_bytes=1024 * MB))
        report = bench.report(job)
        assert (report["environ"]["SLURM_MEM_PER_CPU"], report["memory_bytes"]) == ("512", 1024 * MB)

    def test_a_refusal_of_memory_names_the_key_that_cures_it(self, bench):
        with pytest.raises(SubmitError, match="ask_memory = false"):
            bench.submit(memory_bytes=2**40)

    def test_a_whole_node_with_the_memory_of_two_cores_runs_two_points_and_says_why(self, bench):
        (job,) = bench.submit(cores=2, memory_bytes=2048 * MB, options=["--exclusive"])
        report = bench.report(job)
        assert (report["cores"], report["slots"], report["memory_bytes"]) == (16, 2, 2048 * MB)
        assert "granted 16 cores but only 2G of memory" in report["warnings"][0]

    def test_a_whole_node_gets_all_its_memory_if_the_user_chose_none(self, bench):
        (job,) = bench.submit(memory_bytes=1024 * MB, memory_is_least=True, options=["--exclusive"])
        assert bench.report(job)["slots"] == 16
        assert "mem=16000M" in bench.site.run(["squeue", "-h", "-j", job.id, "-O", "tres-alloc:80"]).stdout


@pytest.mark.parametrize("backend", ["condor"])
class TestCondor:
    def test_a_job_that_names_no_memory_gets_enough_for_a_pilot(self, bench):
        (job,) = bench.submit(cores=2)
        assert bench.report(job)["memory_bytes"] == 2048 * MB

    def test_the_pools_own_default_is_too_little_for_one(self, bench):
        (job,) = bench.site.scheduler(ask_memory=False).submit(bench.request())
        assert bench.report(job)["memory_bytes"] == 128 * MB

    def test_a_larger_default_of_the_pool_is_kept(self, bench, monkeypatch):
        monkeypatch.setenv("_CONDOR_JOB_DEFAULT_REQUESTMEMORY", "3000")
        assert "request_memory = 3000\n" in bench.scheduler.render(bench.request())[0].script


@pytest.mark.parametrize("backend", ["slurm", "sge", "lsf", "pbs", "torque", "condor"])
def test_with_ask_memory_off_only_the_pilot_is_told_the_amount(bench):
    request = bench.request(memory_bytes=777 * MB)
    asked, silent = (str(bench.site.scheduler(ask_memory=ask).render(request)[0]) for ask in (True, False))
    directive = r"mem(ory)? ?= ?777"
    assert re.search(directive, asked)
    assert not re.search(directive, silent)
    assert f"SWEEPERY_JOB_MEMORY={777 * MB} " in silent

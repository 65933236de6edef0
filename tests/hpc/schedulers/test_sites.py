"""Each scheduler's own units and traps, and replies that real sites give."""

import re

import pytest

from support.transcripts import recorded
from support.waiting import until
from sweepery.hpc.schedulers.base.jobs import JobStatus, SubmitError, SubmitLimitError
from sweepery.tasks.errors import InputError

HELD = ["--hold"]
POLICY = (
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy "
    "(job submit limit, user's size and/or time limits)"
)


def script(bench, settings=None, **fields):
    return str(bench.site.scheduler(**settings or {}).render(bench.request(**fields))[0])


@pytest.mark.parametrize(
    ("backend", "lines"),
    [
        ("slurm", ["--cpus-per-task=3", "--mem=1537M", "--gres=gpu:1", "--time=1501", "--signal=B:USR2@90"]),
        ("sge", ["-pe smp 3", "-l h_vmem=513M", "-l gpu=1", "-l h_rt=25:00:01", "-notify"]),
        ("lsf", ["-n 3", '"span[hosts=1] rusage[mem=1537:ngpus=1]"', "-M 1572865", "-W 1501"]),
        ("pbs", ["-l select=1:ncpus=3:mem=1537mb:ngpus=1", "-l walltime=25:00:01"]),
        ("torque", ["-l nodes=1:ppn=3:gpus=1", "-l mem=1537mb", "-l walltime=25:00:01"]),
        ("condor", ["request_cpus = 3", "request_memory = 1537", "request_gpus = 1", "CurrentStatus > 90001"]),
    ],
)
def test_amounts_are_in_the_schedulers_units_rounded_up(bench, lines):
    settings = {"gpu_resource": "ngpus", "lsf_unit": "KB"} if bench.backend == "lsf" else {}
    text = script(bench, settings, cores=3, memory_bytes=1536 * 2**20 + 1, gpus=1, seconds=90000.5, warning_seconds=90)
    assert [line for line in lines if f"{line}\n" not in text] == []
    assert not (bench.site.folder / "logs").exists()


@pytest.mark.parametrize(
    ("backend", "fields", "message"),
    [
        ("local", {"queue": "short"}, "cannot honour --queue"),
        ("local", {"account": "physics"}, "cannot honour --account"),
        ("local", {"options": ["-x"]}, "cannot honour --option"),
        ("local", {"after_job": "12"}, "not the id of a local job"),
        ("condor", {"queue": "short"}, "cannot honour --queue"),
        ("condor", {"options": ["a = 1\nqueue 99"]}, "one line"),
        ("lsf", {"gpus": 1}, "gpu_resource"),
        ("pbs", {"options": ["-J 1-9"]}, "-J cannot be honoured"),
        ("pbs", {"options": ["walltime=5"]}, "must start with a flag"),
        ("pbs", {"options": ["-M 'me"]}, "No closing quotation"),
        ("pbs", {"queue": "a\n#PBS -h"}, "is not a name"),
        ("pbs", {"setup": ["#PBS -h"]}, "with --option"),
        ("pbs", {"setup": "module load x"}, "must be a list"),
        ("pbs", {"count": 0}, "at least 1"),
        ("pbs", {"gpus": 0.5}, "whole number"),
        ("pbs", {"logs": "logs"}, "absolute"),
        ("pbs", {"environment": {"A;B": "1"}}, "environment variable"),
    ],
)
def test_what_cannot_be_honoured_is_refused(bench, fields, message):
    with pytest.raises(InputError, match=message):
        bench.submit(**fields)
    assert not bench.site.live_jobs()


@pytest.mark.parametrize("id", ["0", "", "-u", "12 13", "12[0]"])
def test_bkill_never_gets_an_id_that_means_many_jobs(bench_for, id):
    bench = bench_for("lsf")
    with pytest.raises(InputError, match="not the id"):
        bench.scheduler.cancel([id])
    bench.scheduler.cancel([])
    assert not bench.site.calls("bkill")


@pytest.mark.parametrize("backend", ["slurm"])
class TestSlurm:
    def test_a_job_submitted_from_inside_another_inherits_none_of_it(self, bench, monkeypatch):
        parent = {"SLURM_JOB_ID": "9", "SLURM_CPU_BIND": "mask_cpu:0x1", "SLURM_MEM_PER_CPU": "7", "TMPDIR": "/gone"}
        habits = {"SBATCH_JOB_NAME": "mine", "SBATCH_TIMELIMIT": "1", "SQUEUE_STATES": "PD", "SQUEUE_PARTITION": "main"}
        for name, value in (parent | habits | {"SBATCH_PARTITION": "short", "CUDA_VISIBLE_DEVICES": "7"}).items():
            monkeypatch.setenv(name, value)
        (job,) = bench.submit(gpus=1, seconds=240)
        report = bench.report(job)
        assert not parent.items() & report["environ"].items()
        assert report["environ"]["SLURM_JOB_PARTITION"] == "short"
        assert report["gpus"] in (["0"], ["1"])
        assert report["ends"] - report["started"] > 200
        bench.reach("running", [job])

    def test_a_job_that_cannot_run_says_why(self, bench):
        (job,) = bench.submit(queue="short", seconds=3600)
        until(lambda: bench.scheduler.query([job.id])[job.id] == JobStatus("pending", "PartitionTimeLimit"))

    @pytest.mark.parametrize("reply", ["75;nautilus", "Submitted batch job 75 on cluster nautilus"])
    def test_the_cluster_after_an_id_is_kept_for_queries_and_cancels(self, bench, reply):
        bench.site.fault("sbatch", f"echo '{reply}'")
        bench.site.fault("squeue", "echo 'CLUSTER: nautilus'; echo '75_1|RUNNING|0|None|x'; echo '75_2|NOVEL|0|None|x'")
        bench.site.fault("scancel", "true")
        ids = [job.id for job in bench.submit(count=2)]
        assert bench.scheduler.query(ids) == {
            "75_1;nautilus": JobStatus("running"),
            "75_2;nautilus": JobStatus("unknown", "NOVEL"),
        }
        bench.scheduler.cancel(ids)
        assert bench.site.calls("squeue")[0].endswith("--clusters=nautilus")
        assert bench.site.calls("scancel") == ["--clusters=nautilus 75_1 75_2"]

    def test_an_unreadable_id_is_a_loud_error_until_a_profile_gives_the_pattern(self, bench):
        bench.site.fault("sbatch", "echo 'Ticket 5 queued as #812.'")
        with pytest.raises(SubmitError, match=r"(?s)Ticket 5.*may exist.*id_pattern"):
            bench.site.scheduler(timeout_seconds=2).submit(bench.request())
        assert len(bench.site.calls("sbatch")) == 1
        assert bench.site.scheduler(id_pattern=r"as #(\d+)").submit(bench.request())[0].id == "812"

    def test_a_command_that_hangs_after_submitting_is_cut_off_and_its_job_found(self, bench):
        bench.site.fault("sbatch", 'real "$@" >/dev/null; exec sleep 100')
        (job,) = bench.site.scheduler(timeout_seconds=2).submit(bench.request(options=HELD))
        assert [job.id] == bench.site.submitted()

    def test_a_lost_submission_is_sent_again_and_a_late_twin_is_cancelled(self, bench):
        late = 'text=$(cat); real "$@" <<<"$text" >/dev/null; real "$@" <<<"$text"'
        bench.site.fault("sbatch", f"if ((calls == 1)); then echo 'Socket timed out' >&2; exit 1; fi; {late}")
        (job,) = bench.site.scheduler(timeout_seconds=3).submit(bench.request(options=HELD))
        assert len(bench.site.submitted()) == 2
        assert bench.site.live_jobs() == [job.id]

    def test_nothing_is_sent_again_while_the_queue_cannot_be_seen(self, bench):
        for command in ("sbatch", "squeue"):
            bench.site.fault(command, "echo 'Socket timed out' >&2; exit 1")
        with pytest.raises(SubmitError, match=r"(?s)not known whether.*job named sweepery-"):
            bench.site.scheduler(timeout_seconds=2).submit(bench.request())
        assert len(bench.site.calls("sbatch")) == 1

    @pytest.mark.parametrize(
        "limit",
        [
            *("AssocGrpSubmitJobsLimit", "QOSGrpSubmitJobsLimit", "AssocMaxSubmitJobLimit"),
            *("QOSMaxSubmitJobPerUserLimit", "MaxSubmitJobsPerAccount"),
        ],
    )
    def test_each_limit_on_submitted_jobs_is_back_pressure(self, bench, limit):
        bench.site.fault("sbatch", f"echo 'sbatch: error: {limit}' >&2; echo \"{POLICY}\" >&2; exit 1")
        with pytest.raises(SubmitLimitError, match=limit):
            bench.submit()

    def test_a_limit_that_waiting_cannot_lift_is_a_rejection(self, bench):
        limit = "QOSMaxWallDurationPerJobLimit"
        bench.site.fault("sbatch", f"echo 'sbatch: error: {limit}' >&2; echo \"{POLICY}\" >&2; exit 1")
        with pytest.raises(SubmitError, match="Correct the options"):
            bench.submit()

    def test_a_full_controller_is_back_pressure(self, bench):
        bench.site.fault("sbatch", "echo 'sbatch: error: Slurm job queue full, sleeping and retrying' >&2; sleep 100")
        with pytest.raises(SubmitLimitError):
            bench.site.scheduler(timeout_seconds=1.5).submit(bench.request())

    @pytest.mark.parametrize(
        ("row", "state", "reason"),
        [
            ("FAILED|18176|NonZeroExitCode", "ended", "FAILED: exit status 71: a set-up line failed"),
            ("FAILED|71:0|NonZeroExitCode", "ended", "FAILED: exit status 71: a set-up line failed"),
            ("FAILED|0:9|NonZeroExitCode", "ended", "FAILED: signal 9"),
            ("FAILED|0:9|RaisedSignal:9(Killed)", "ended", "FAILED: RaisedSignal:9(Killed)"),
            ("FAILED||NonZeroExitCode", "ended", "FAILED: NonZeroExitCode"),
            ("EXPEDITING|0:0|None", "pending", ""),
        ],
    )
    def test_the_listings_of_old_and_new_versions_are_understood(self, bench, row, state, reason):
        bench.site.fault("squeue", f"echo '75|{row}|x'")
        assert bench.scheduler.query(["75"]) == {"75": JobStatus(state, reason)}

    def test_an_unannounced_array_limit_is_found(self, bench):
        too_large = "echo 'Batch job submission failed: Invalid job array specification' >&2; exit 1"
        bench.site.fault("sbatch", f'if [[ $* == *--array=1-[4-9]* ]]; then {too_large}; fi; real "$@"')
        assert len(bench.reach("held", bench.submit(count=7, options=HELD))) == 7
        assert len(bench.site.submitted()) == 3


@pytest.mark.parametrize("backend", ["sge"])
class TestGridEngine:
    def test_an_eqw_job_is_held_with_its_error(self, bench):
        (status,) = bench.reach("held", bench.submit(options=["-wd /no/such/folder"]))
        assert re.match(r"Eqw: .*/no/such/folder", status.reason)

    def test_a_job_that_fits_no_queue_says_so(self, bench):
        (status,) = bench.reach("pending", bench.submit(cores=99))
        assert status.reason == "no queue can run it as requested"

    def test_the_parallel_environment_and_memory_resource_belong_to_the_site(self, bench):
        assert "-pe" not in script(bench, cores=1)
        settings = {"sge_pe": "threads", "sge_memory": "mem_free", "memory_per_core": False}
        assert "#$ -pe threads 4\n#$ -l mem_free=4096M\n" in script(bench, settings, cores=4, memory_bytes=2**32)
        bench.site.wrap("qconf", ["true"])
        bench.site.fault("qconf", "[ $1 = -spl ] && echo omp shared || echo 'allocation_rule $pe_slots'")
        with pytest.raises(InputError, match=r"has omp, shared\. Set sge_pe"):
            script(bench, cores=2)

    def test_the_job_is_told_the_name_of_the_sites_gpu_resource(self, bench):
        setup = ["export SGE_HGR_accelerator=A100_3 SGE_HGR_gpu_licence=7"]  # this Grid Engine has no resource maps
        (job,) = bench.site.scheduler(gpu_resource="accelerator").submit(bench.request(setup=setup))
        assert bench.report(job)["gpus"] == ["3"]


@pytest.mark.parametrize("backend", ["lsf"])
class TestLsf:
    @pytest.mark.parametrize(
        ("version", "conf", "settings", "limit", "reserved"),
        [
            ("IBM Spectrum LSF Standard 10.1.0.14", None, {}, "3072MB", "3072MB/job"),
            ("IBM Spectrum LSF Standard 10.1.0.6", None, {"memory_per_core": True}, "1536MB", "1536MB"),
            ("IBM Platform LSF 9.1.3.0", "#LSF_UNIT_FOR_LIMITS=MB\nLSF_UNIT_FOR_LIMITS=GB", {}, "3", "3"),
            ("IBM Platform LSF 9.1.3.0", "", {}, "3145728", "3072"),
            ("IBM Platform LSF 9.1.3.0", None, {"lsf_unit": "MB", "lsf_reserve_unit": "GB"}, "3072", "3"),
            ("IBM Platform LSF 9.1.3.0", None, {}, None, None),
        ],
    )
    def test_memory_is_in_the_sites_unit_or_asked_for(
        self, bench, monkeypatch, version, conf, settings, limit, reserved
    ):
        bench.site.fault("bsub", f"echo '{version}, Jan 1 2020' >&2")
        monkeypatch.setenv("LSF_ENVDIR", str(bench.site.root))
        if conf is not None:
            (bench.site.root / "lsf.conf").write_text(conf)
        fields = {"cores": 2, "memory_bytes": 3 * 2**30, "gpus": 1, "seconds": 600, "warning_seconds": 61}
        if limit is None:
            with pytest.raises(InputError, match="lsf_unit"):
                script(bench, settings, **fields)
        else:
            text = script(bench, settings, **fields)
            assert f'rusage[mem={reserved}]"\n#BSUB -M {limit}\n#BSUB -gpu "num=1"\n' in text
            assert "#BSUB -wa USR2\n#BSUB -wt 2\n" in text

    def test_silence_from_bjobs_does_not_end_a_job(self, bench):
        bench.site.fault("bjobs", "true")
        assert bench.scheduler.query(["117"])["117"].state == "unknown"

    def test_the_script_can_go_as_a_file(self, bench):
        (job,) = bench.site.scheduler(lsf_stdin=False).submit(bench.request())
        assert bench.report(job)["id"] == job.id
        assert bench.site.calls("bsub")[-1].endswith(".sh")

    def test_a_command_that_waits_at_the_limit_is_back_pressure(self, bench):
        bench.site.fault("bsub", "[ $1 = -V ] || { echo 'Pending job threshold reached. Retrying' >&2; sleep 100; }")
        bench.site.fault("bjobs", "echo 'No job found' >&2; exit 255")
        with pytest.raises(SubmitLimitError):
            bench.site.scheduler(timeout_seconds=1.5).submit(bench.request())


@pytest.mark.parametrize(
    ("backend", "command", "occurrence", "id", "states"),
    [
        ("lsf", "bjobs -w -a 117", 0, "117[{}]", "ended ended running ended ended"),
        ("lsf", "bjobs -w", 0, "117[{}]", "running running pending pending pending"),
        ("pbs", "qstat -t '19[].pbshost'", 1, "19[{}].pbshost.example", "running running pending ended ended"),
        ("torque", "qstat -t '26[].pbshost'", 0, "26[{}].pbshost", "running running held held held"),
        ("torque", "qstat -t '26[].pbshost'", 1, "26[{}].pbshost", "ended running running ended ended"),
    ],
)
def test_recorded_listings_are_read_as_they_stand(bench, command, occurrence, id, states):
    bench.site.fault(command.split()[0], f"cat <<'END'\n{recorded(bench.backend, command, occurrence).out}END")
    statuses = bench.scheduler.query(id.format(index) for index in range(1, 6))
    assert [status.state for status in statuses.values()] == states.split()


def test_max_queued_counts_the_jobs_already_in_the_queue(bench_for):
    bench = bench_for("torque")
    scheduler = bench.site.scheduler(max_queued=3)
    scheduler.submit(bench.request(count=2, options=["-h"]))
    with pytest.raises(SubmitLimitError, match="max_queued allows 3 jobs") as caught:
        scheduler.submit(bench.request(count=2, options=["-h"]))
    assert len(caught.value.jobs) == 1


def test_a_folder_that_the_node_lacks_ends_the_job_with_that_reason(bench_for):
    bench = bench_for("pbs")
    folder = bench.site.make_folder(bench.site.folder / "unshared")
    bench.site.fault("qsub", f'cd /; rmdir {folder}; real "$@"')
    (job,) = bench.submit(folder=folder, logs=str(bench.site.folder))
    assert bench.reach("ended", [job])[0].reason == "exit status 72: its folder is missing on the node"
    assert "Is it shared with this node?" in bench.log(job, "sweepery:")


class TestReplacementTemplate:
    def test_it_makes_the_script(self, bench_for, tmp_path):
        bench = bench_for("local")
        (template := tmp_path / "site.j2").write_bytes(b"#!/bin/bash\r\nexport SITE={{ cores }}${#HOME}\r\n{{ body }}")
        (job,) = bench.site.scheduler(template=template).submit(bench.request(cores=3))
        environ = bench.report(job)["environ"]
        assert environ["SITE"] == f"3{len(environ['HOME'])}"

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("#!/bin/bash\n{{ coers }}\n{{ body }}", "'coers' is undefined. Did you mean 'cores'"),
            ("#!/bin/bash\n{% if %}", "line 2"),
            ("#!/bin/bash\necho hello", "end with {{ body }}"),
            (None, "Cannot read the template"),
        ],
    )
    def test_a_mistake_in_it_is_named(self, bench_for, tmp_path, text, message):
        if text:
            (tmp_path / "site.j2").write_text(text)
        with pytest.raises(InputError, match=re.escape(message)):
            script(bench_for("local"), {"template": tmp_path / "site.j2"})

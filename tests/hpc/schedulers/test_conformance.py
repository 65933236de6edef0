"""What every back end must do."""

import os
import time
from pathlib import Path

import pytest

from support.schedulers import COMMANDS
from support.waiting import until
from sweepery.hpc.base.backends import BACKENDS
from sweepery.hpc.schedulers.base.jobs import SubmitError, SubmitLimitError
from sweepery.tasks.errors import InputError, SchedulerError

every_backend = pytest.mark.parametrize("backend", BACKENDS)
every_queue = pytest.mark.parametrize("backend", COMMANDS)

AWKWARD = ["a b", "it's", '"q"', "$HOME $(false) `false`", "a,b", "", "é\\n", "x\n#$ -q nope\n#BSUB -q nope", "{{ x }}"]
HOLD = {"slurm": "--hold", "sge": "-h", "lsf": "-H", "pbs": "-h", "torque": "-h", "condor": "hold = true"}
FORGOTTEN = {"pbs": "999999", "torque": "999999", "condor": "999999.0", "local": "9999999.1", "ssh": "node1:9999999.1"}
LIMIT = {
    "slurm": "sbatch: error: QOSMaxSubmitJobPerUserLimit",
    "sge": "Unable to run job: job rejected: only 3 jobs are allowed per user (current job count: 3)",
    "lsf": "User <me>: Pending job threshold reached. Job not submitted.",
    "pbs": "qsub: would exceed complex's per-user limit",
    "torque": "qsub: submit error (Maximum number of jobs already in queue for user)",
    "condor": "ERROR: Number of submitted jobs would exceed MAX_JOBS_PER_OWNER",
}


@every_backend
def test_copies_get_what_was_asked_for_and_a_stop_signal_when_cancelled(bench, monkeypatch):
    monkeypatch.setenv("SWEEPERY_URL", "redis://:hunter2@localhost")
    folder = bench.site.make_folder(bench.site.folder / 'it\'s a "$(dir)", 100%j é')
    request = bench.request(
        AWKWARD,
        folder=folder,
        count=2,
        cores=2,
        memory_bytes=2**30,
        seconds=600,
        account=None if bench.backend in ("ssh", "local") else "physics",
        setup=['export FROM_SETUP="$GIVEN!"', "echo 'set up' # a comment"],
        environment={"GIVEN": " ".join(AWKWARD)},
        scrub=["SWEEPERY_URL"],
    )
    assert "hunter2" not in "".join(map(str, bench.scheduler.render(request)))
    before = time.time()
    jobs = bench.scheduler.submit(request)

    assert len({job.id for job in jobs}) == len({job.log for job in jobs}) == 2
    for job in jobs:
        report = bench.report(job)
        assert (report["id"], report["name"]) == (job.id, job.name)
        assert (report["argv"], report["folder"]) == (AWKWARD, str(folder))
        assert (report["cores"], report["memory_bytes"], report["gpus"]) == (2, 2**30, [])
        assert before + 598 <= report["ends"] <= time.time() + 602
        assert report["environ"]["FROM_SETUP"] == " ".join(AWKWARD) + "!"
        assert "SWEEPERY_URL" not in report["environ"]
        assert Path(report["environ"]["HOME"]).is_absolute()
    bench.reach("running", jobs)

    bench.scheduler.cancel([jobs[1].id])
    assert "set up\n" in bench.log(jobs[1], "stopped by")
    bench.reach("ended", jobs[1:])
    assert bench.scheduler.query([jobs[0].id])[jobs[0].id].state == "running"
    bench.scheduler.cancel(job.id for job in jobs)
    bench.reach("ended", jobs)
    bench.scheduler.cancel(job.id for job in jobs)


@every_backend
def test_a_job_waits_for_another_and_a_failed_set_up_line_stops_it_loudly(bench):
    (first,) = bench.submit()
    (second,) = bench.submit(after_job=first.id, setup=["true", "(exit 3)"])
    assert bench.report(first)["id"] == first.id
    bench.reach("pending", [second])
    assert not os.path.exists(second.log)

    (bench.site.folder / "finish").touch()
    assert 'report {"id"' not in bench.log(second, "this set-up line failed with status 3: (exit 3)")
    (status,) = bench.reach("ended", [second])
    if bench.backend in ("slurm", "pbs", "torque"):
        assert "exit status 71: a set-up line failed" in status.reason


@every_backend
def test_a_missing_folder_is_refused_before_anything_is_submitted(bench):
    with pytest.raises(InputError, match=r"Cannot enter the folder .*/absent"):
        bench.submit(folder=bench.site.folder / "absent")
    assert not bench.site.live_jobs()


@every_backend
def test_a_forgotten_job_has_ended_and_cancelling_it_is_harmless(bench):
    id = FORGOTTEN.get(bench.backend, "999999")
    assert bench.scheduler.query([id])[id].state == "ended"
    bench.scheduler.cancel([id])


@every_queue
def test_a_rejection_shows_the_schedulers_words_the_script_and_the_template(bench):
    bad = {"options": ["request_disk = nope nope"]} if bench.backend == "condor" else {"queue": "nope"}
    with pytest.raises(SubmitError, match=r"(?is)rejected the job: .*(partition|queue|parse error).*\nexec ") as caught:
        bench.submit(**bad)
    assert str(bench.scheduler.template) in str(caught.value)
    assert not caught.value.jobs
    assert len(bench.site.calls(COMMANDS[bench.backend][0])) == 1


@every_queue
def test_arrays_split_at_the_limit_and_held_jobs_say_why_even_behind_banners(bench):
    submit, query, cancel = COMMANDS[bench.backend]
    bench.site.fault(submit, 'echo "You have 12 days left"; echo 77 >&2; real "$@"; echo "Charged to project 55"')
    jobs = bench.site.scheduler(array_limit=2).submit(bench.request(count=3, options=[HOLD[bench.backend]]))
    assert len(bench.site.submitted()) == 2
    assert len({job.id for job in jobs}) == len({job.name for job in jobs}) == 3
    assert all(status.reason for status in bench.reach("held", jobs))

    polls = len(bench.site.calls(query))
    bench.scheduler.query(job.id for job in jobs)
    assert len(bench.site.calls(query)) == polls + 1

    for command in (query, cancel):
        bench.site.fault(command, "echo 'cannot connect to server' >&2; exit 1")
    for status in bench.scheduler.query(job.id for job in jobs).values():
        assert status.state == "unknown"
        assert "cannot connect to server" in status.reason
    with pytest.raises(SchedulerError, match="may still be in the queue"):
        bench.scheduler.cancel(job.id for job in jobs)

    for command in (query, cancel):
        bench.site.fault(command, None)
    bench.scheduler.cancel(job.id for job in jobs)
    until(lambda: not bench.site.live_jobs(), "the queue to empty")
    bench.reach("ended", jobs)


# PBS and Torque name a lone job differently from an array's elements.
@pytest.mark.parametrize(("backend", "count"), [*((backend, 2) for backend in COMMANDS), ("pbs", 1), ("torque", 1)])
def test_a_submission_that_timed_out_but_went_in_has_no_twin(bench, count):
    bench.site.fault(
        COMMANDS[bench.backend][0], 'real "$@" >/dev/null; echo "Socket timed out on send/recv" >&2; exit 1'
    )
    jobs = bench.submit(count=count, options=[HOLD[bench.backend]])
    assert (len(jobs), len(bench.site.submitted())) == (count, 1)
    bench.reach("held", jobs)


@every_queue
def test_a_submit_limit_is_back_pressure_that_keeps_the_jobs_that_fit(bench):
    # The site has room for three: it refuses 5, takes 2, refuses 2, takes 1 and refuses 1.
    refuse = f'echo "{LIMIT[bench.backend]}" >&2; exit 1'
    bench.site.fault(COMMANDS[bench.backend][0], f'case $calls in 2 | 4) real "$@" ;; *) {refuse} ;; esac')
    with pytest.raises(SubmitLimitError) as caught:
        bench.submit(count=5, options=[HOLD[bench.backend]])
    assert LIMIT[bench.backend] in str(caught.value)
    assert len(bench.reach("held", caught.value.jobs)) == 3


# Slurm and LSF count in minutes, and Slurm checks only twice a minute.
@pytest.mark.parametrize("backend", ["sge", "pbs", "torque", "condor", "local"])
def test_a_job_is_warned_and_ended_at_its_time_limit(bench):
    script = "trap 'echo warned; exit' TERM USR2; while :; do sleep 0.1; done"
    (job,) = bench.submit(argv=["bash", "-c", script], seconds=2)
    bench.log(job, "warned")
    (status,) = bench.reach("ended", [job])
    if bench.backend in ("pbs", "torque"):
        assert status.reason == "over its walltime limit"

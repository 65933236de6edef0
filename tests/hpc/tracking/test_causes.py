"""Why a pilot ended, from a log to which the scheduler or the site has added its own words."""

import pytest

from support.transcripts import recorded
from sweepery.hpc import schedulers

OWN = "Pilot 7 on n1: 1 core.\nexit record: {}\n"
# As IBM's LSF ends a log that the job wrote directly.
IBM = """
------------------------------------------------------------
Sender: LSF System <lsfadmin@n1>
Subject: Job 7: <sweepery-ab-1> in cluster <main> Exited

Your job looked like:

------------------------------------------------------------
# LSBATCH: User input
#!/bin/bash

------------------------------------------------------------

TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.
Exited with exit code 137.

Resource usage summary:

    Max Memory :                                 10240 MB

The output (if any) is above this job summary.



PS:

Read file <7.err> for stderr output of this job.

"""


@pytest.mark.parametrize("length", [None, IBM.index("Resource usage")])
def test_the_report_of_ibms_lsf_is_reduced_to_its_verdict_even_if_half_written(length):
    text, verdict = schedulers.get("lsf").split_log(OWN + IBM[:length])
    assert (text.strip(), verdict) == (OWN.strip(), "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit")


def test_what_follows_openlavas_report_is_the_jobs_own():
    text, verdict = schedulers.get("lsf").split_log(recorded("lsf", "cat job.101.0.out").out)
    assert text.startswith("pwd=/home/hpctest")
    assert verdict == ""


def test_an_lsf_pilots_failure_is_told_in_its_own_words(lab_on):
    lab = lab_on("lsf")
    lab.spawn("-n", 1, "--setup", "(exit 3)")
    lab.await_empty_queue()
    (pilot,) = lab.reach("failed")
    assert pilot.reason.endswith("failed with status 3: (exit 3); exit status 71: a set-up line failed")


def test_the_doctor_does_not_take_the_script_in_lsfs_report_for_a_message(lab_on):
    lab = lab_on("lsf")
    lab.write("sweepery.toml", '[profile.default]\npython = "/no/python"\nsetup = ["true"]\n')
    found = lab.run("hpc-spawn", "doctor", *lab.site.spawn_options, status=2).stdout
    assert found.split()[:2] == ["FAIL", "python"]


def test_a_sites_summary_after_the_failure_is_not_taken_for_its_cause(lab_on):
    lab = lab_on("slurm")
    epilogue = "trap 'seq -f \"Job statistic %g\" 20' EXIT"
    lab.spawn("-n", 1, "--setup", epilogue, "--setup", "false")
    assert "this set-up line failed with status 1: false" in lab.reach("failed")[0].reason

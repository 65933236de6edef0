"""Fifty real Slurm jobs."""

import pytest

from support.waiting import until

# Fifty starting interpreters would take the cores from other tests. Linux shares time by session, then by process.
YIELDING = "{ echo 10 >/proc/self/autogroup; renice -n 10 $$; } &>/dev/null || true"


@pytest.mark.timeout(900)
def test_fifty_slurm_pilots_are_one_array_and_drain_two_thousand_points(lab_on):
    lab = lab_on("slurm")
    lab.submit("square", "x=1..2000")
    ids = lab.spawn("-n", 50, "--idle", "2s", "--setup", YIELDING).stdout.split()
    (array,) = lab.site.submitted()
    assert ids == [f"{array}_{index}" for index in range(1, 51)]

    assert [row["result"] for row in lab.rows("square")] == [x * x for x in range(1, 2001)]
    until(lambda: not lab.site.live_jobs(), "the queue to empty", timeout=500)
    pilots = lab.pilots()
    assert [(each["state"], each["reason"]) for each in pilots] == [("ended", "idle")] * 50
    assert sum(each["points"] for each in pilots) == 2000
    assert sum(each["points"] > 0 for each in pilots) > 1

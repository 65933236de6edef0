"""`--auto` through several generations of pilots. It mostly sleeps, so it has a file to itself, beside other tests."""

import pytest

from sweepery.hpc.tracking.pilots import list_pilots

LONG = '''
import os, time
import sweepery

def work(seconds):
    """Counts its seconds, and saves the count only when told that its pilot is ending."""
    point = sweepery.current()
    saved = point.checkpoint / "state"
    done, *jobs = saved.read_text().split() if saved.exists() else [0]
    done, jobs = int(done), [*jobs, os.environ["SLURM_JOB_ID"]]
    while done < seconds:
        if point.stopping:
            saved.write_text(" ".join([str(done), *jobs]))
            return None
        time.sleep(1)
        done += 1
    return {"counted": done, "jobs": len(set(jobs))}
'''
SECONDS = [105, 20, 21, 22, 23]  # a pilot works for at most 50 of its 60


@pytest.mark.long
@pytest.mark.timeout(600)
def test_one_minute_pilots_finish_a_point_that_needs_three_of_them(lab_on):
    lab = lab_on("slurm")
    lab.write("long.py", LONG)
    lab.submit("long.py:work", f"seconds={','.join(map(str, SECONDS))}", "--retries", "0")
    lab.spawn("--auto", "-n", 2, "--time", "1m")

    rows = lab.rows("work")
    assert [(row["counted"], row["_state"]) for row in rows] == [(each, "done") for each in SECONDS]
    assert rows[0]["jobs"] >= 3
    assert lab.await_auto(lambda auto: not auto.running, "--auto to end").note == "the work is done"
    lab.await_empty_queue()
    pilots = list_pilots(lab.ledger)
    assert {each.reason for each in pilots} <= {"walltime", "idle", "cancelled"}
    started = [each for each in pilots if each.started]
    assert max(sum(other.started <= each.started + 1 < other.ended for other in started) for each in started) == 2

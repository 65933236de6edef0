"""The example's search across a pilot's walltime. It mostly sleeps, so it has a file to itself."""

import json
import shutil
from pathlib import Path

import pytest

from support.waiting import until
from sweepery.hpc.tracking.pilots import list_pilots

STALLING = """
import os, time
import sweepery
from sklearn.neural_network import MLPClassifier

def once():
    fit = MLPClassifier.partial_fit

    def stalling(model, *given, **more):
        if sweepery.current().index >= 3 and hasattr(model, "coefs_") and not os.path.exists("stalled"):
            open("stalled", "w").close()
            time.sleep(600)  # until the walltime, in the middle of a trial
        return fit(model, *given, **more)

    MLPClassifier.partial_fit = stalling
"""
TRIALS = 21


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_pruned_search_finishes_across_walltimes_with_no_client(lab_on):
    lab = lab_on("slurm")
    shutil.copy(Path(__file__).parents[2] / "examples" / "digits_search.py", lab.folder)
    lab.write("stalling.py", STALLING)
    search = ["rate=loguniform(1e-4,1)", "width=integer(8,128)", "--search", TRIALS, "--retries", 0]
    lab.submit("digits_search.py:train", *search, "--prepare", "stalling.py:once")
    lab.spawn("--auto", "-n", 1, "--cores", 1, "--time", "1m")

    ledger = lab.ledger
    until(lambda: ledger.find("default", "train").is_collated, "the search to end", 500)
    assert lab.await_auto(lambda auto: not auto.running, "--auto to end").note == "the work is done"
    assert "walltime" in {each.reason for each in list_pilots(ledger)}

    def results(*flags):
        return json.loads(lab.run("sweepery", "results", "train", "--format", "json", *flags).stdout)

    rows, curves = results(), results("--curves")
    assert [row["_error"] or row["_state"] for row in rows] == ["done"] * TRIALS
    assert len({row["rate"] for row in rows}) == TRIALS
    for row in rows:
        steps = [each["step"] for each in curves if each["_index"] == row["_index"]]
        assert steps == list(range(1, int(row["_pruned"] or 25) + 1))
    assert len(curves) < TRIALS * 25 * 2 / 3
    assert results("--best")[0]["accuracy"] > 0.93

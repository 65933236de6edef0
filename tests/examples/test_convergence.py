"""The convergence study, on Slurm, through the changes that a user makes to one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sweepery
from support.labs import open_lab
from support.needs import need
from support.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "convergence"
SCHEMES = ["upwind", "lax-wendroff"]


class Study:
    def __init__(self, lab, app):
        self.lab, self.app, self._seen = lab, app, set()

    def submit(self, *more):
        self.lab.run(sys.executable, "study.py", "--detach", *more)

    def settle(self):
        until(lambda: all(each.settled for each in self.app.sweepery_client.headers()), "the study to settle")

    def ran(self):
        """By stage, the cases that have been done since this was last asked. No two attempts take the same time."""
        self.settle()
        found = {}
        for name in ("solve", "error", "order"):
            done = [row for row in self.app.batch(name).to_arrow().to_pylist() if row["_state"] == "done"]
            marks = {(name, point.index): point.history[-1] for point in self.app.batch(name) if point.history}
            for row in done:
                if (mark := (name, row["_index"], repr(marks[name, row["_index"]]))) not in self._seen:
                    self._seen.add(mark)
                    found.setdefault(name, []).append((row["scheme"], row["nx"]) if "nx" in row else row["scheme"])
        return found

    def orders(self):
        return self.app.batch("order").to_pandas()["order"].tolist()


@pytest.fixture
def study(monkeypatch):
    need(shutil.which("gfortran"), "gfortran is not installed")
    with open_lab("slurm", monkeypatch) as lab:
        for name in ("study.py", "analysis.py", "case.in"):
            shutil.copy(EXAMPLE / name, lab.folder)
        subprocess.run(["gfortran", "-o", lab.folder / "advect", EXAMPLE / "advect.f90"], check=True)
        lab.write("sweepery.toml", '[profile.default]\nbackend = "slurm"\nidle = "5m"')
        app = sweepery.App(home=lab.home)
        try:
            yield Study(lab, app)
        finally:
            app.close()


def test_pilots_find_the_orders_of_accuracy_and_each_change_runs_only_what_it_affects(study):
    lab, cases = study.lab, [(scheme, nx) for scheme in SCHEMES for nx in (64, 128, 256)]
    study.submit("--pilots", 1)
    assert study.ran() == {"solve": cases, "error": cases, "order": SCHEMES}
    assert study.orders() == pytest.approx([1, 2], abs=0.05)
    assert {each["backend"] for each in lab.pilots()} == {"slurm"}
    lab.run("hpc-spawn", "cancel")
    lab.run("hpc-spawn", "-n", 1)  # one that stays, so that no change waits for the queue

    before = study.app.batch("error").to_pandas()["error"]
    analysis = lab.folder / "analysis.py"
    analysis.write_text(analysis.read_text().replace("np.sqrt(np.mean(difference**2))", "np.abs(difference).max()"))
    study.submit()
    assert study.ran() == {"error": cases, "order": SCHEMES}
    assert list(study.app.batch("error").to_pandas()["error"] / before) == pytest.approx([2**0.5] * 6, rel=0.01)

    study.submit("--nx", 64, 128, 256, 512)
    added = [(scheme, 512) for scheme in SCHEMES]
    assert study.ran() == {"solve": added, "error": added, "order": SCHEMES}
    orders, case = study.orders(), "scheme == 'upwind' and nx == 128"

    solution = study.app.batch("solve")[1].dir / "solution.dat"
    solution.write_text("".join(solution.read_text().splitlines(keepends=True)[:100]))
    study.app.batch("error").retry(where=case)
    assert study.ran() == {}
    (cause,) = json.loads(lab.run("sweepery", "errors", "order", "--json").stdout)
    assert (cause["batch"], cause["message"]) == ("error", "ValueError: solution.dat has 100 of 128 cells")

    lab.run("sweepery", "retry", "solve", "--where", case)
    assert study.ran() == {"solve": [("upwind", 128)], "error": [("upwind", 128)], "order": ["upwind"]}
    assert study.orders() == orders

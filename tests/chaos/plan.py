"""What a trial is to do, and running one in namespaces of its own."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from support.servers import UNSHARE

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


@dataclass(frozen=True)
class Plan:
    seed: int
    points: int = 100_000
    faults: int = 200  # while points run; those aimed at submissions and collations come on top
    batches: int = 4  # each is submitted in two halves
    hosts: int = 6
    slots: int = 2
    point_seconds: float = 0.04
    lease_seconds: float = 3
    stall_seconds: float = 120  # with no point started for this long, the trial ends and what is unfinished is lost

    def run(self, folder):
        """Returns the report. When the trial's first process ends, the kernel ends all the others."""
        folder.mkdir(parents=True, exist_ok=True)
        kept = {name: value for name, value in os.environ.items() if not name.startswith("SWEEPERY_")}
        search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])]))
        isolate = [*UNSHARE, "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (folder / "trial.log").open("w") as log:
            subprocess.run(
                [*isolate, sys.executable, "-m", "chaos.trial", json.dumps(asdict(self))],
                cwd=folder,
                env=kept
                | {"PATH": PATH, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, search.split(os.pathsep)))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        report = folder / "report.json"
        assert report.exists(), f"the trial broke down:\n{(folder / 'trial.log').read_text()[-4000:]}"
        return json.loads(report.read_text())


def breaches(report):
    """Of the promise."""
    counts = [f"{report[kind]:,} points {kind}" for kind in ("lost", "twice", "wrong", "stale") if report[kind]]
    return counts + [f"orphan on {each}" for each in report["orphans"]] + report["amiss"]

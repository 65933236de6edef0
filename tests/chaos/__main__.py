"""The long chaos test: `PYTHONPATH=tests python -m chaos`. It prints the table of `docs/guarantees.md`."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos.plan import Plan, breaches

MOST_RUN_AGAIN = 0.05
FAMILIES = {
    "kill": "SIGKILL",
    "freeze": "SIGSTOP",
    "network": "Network",
    "message": "Messages",
    "restart": "Redis restarts",
    "tail": "Power failures",
}


def failures(plan, report):
    found = breaches(report)
    if len(report["faults"]) < plan.faults:
        found.append(f"only {len(report['faults'])} faults struck")
    if report["again"] >= MOST_RUN_AGAIN * report["points"]:
        found.append(f"{report['again']:,} executions were repeats")
    return found


def table(rows):
    lines = [list(rows[0]), ["--:"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def outcome_row(report):
    return {
        "Seed": report["seed"],
        "Points": f"{report['points']:,}",
        "Faults": len(report["faults"]),
        "Lost": report["lost"],
        "Recorded twice": report["twice"],
        "Wrong": report["wrong"],
        "Stale": report["stale"],
        "Orphans": len(report["orphans"]),
        "Run again": f"{report['again'] / report['points']:.2%}",
        "Seconds": round(report["seconds"]),
    }


def fault_row(report):
    counts = Counter(word for _, family, phase in report["faults"] for word in (family, phase))
    families = {title: counts[family] for family, title in FAMILIES.items()}
    phases = {f"Of all, in {phase}": counts[phase] for phase in ("submission", "collation")}
    return {"Seed": report["seed"], **families, **phases}


def main():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--points", type=int, default=Plan.points)
    parser.add_argument("--faults", type=int, default=Plan.faults)
    parser.add_argument("--jobs", type=int, default=5, help="seeds at once")
    given = parser.parse_args()

    def attempt(seed):
        plan, folder = Plan(seed, given.points, given.faults), Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
        print(f"Seed {seed} is running; its log is {folder}/trial.log", file=sys.stderr)
        report = plan.run(folder)
        if found := failures(plan, report):
            print(f"Seed {seed} FAILED, and {folder} is kept:", *found, sep="\n  ", file=sys.stderr)
        else:
            print(f"Seed {seed} passed", file=sys.stderr)
            shutil.rmtree(folder)
        return report, bool(found)

    with ThreadPoolExecutor(given.jobs) as pool:
        reports, failed = zip(*pool.map(attempt, given.seeds), strict=True)
    print(table(list(map(outcome_row, reports))), table(list(map(fault_row, reports))), sep="\n\n")
    return int(any(failed))


if __name__ == "__main__":
    sys.exit(main())

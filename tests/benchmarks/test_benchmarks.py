"""The benchmark harness runs, and its report says what the figures say. Nothing here is timed."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from support.needs import need

ROOT = Path(__file__).resolve().parents[2]
STAMP = {"machine": "a machine", "date": "2000-01-01", "busy": 0, "quick": False, "repeats": 3}


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return lambda name: import_module(f"harness.{name}")


def bench(*arguments):
    argv = [sys.executable, ROOT / "benchmarks" / "run.py", *arguments]
    return subprocess.run(argv, capture_output=True, text=True)


def stamped(figures):
    return {name: STAMP | each for name, each in figures.items()}


def rows(text):
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in text.splitlines() if line.startswith("| ")]


def row(text, label):
    (found,) = [each[1:] for each in rows(text) if each[0] == label]
    return found


def prose(page):
    return re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", "", page, flags=re.DOTALL)


def test_a_quick_run_measures_and_reports_without_judging_or_touching_the_manual(harness, tmp_path):
    need(not (obstacle := harness("isolation").obstacle()), obstacle)
    manual = (ROOT / "docs" / "performance.md").read_text()
    earlier = stamped({"noops:ray": {"per_second": 123}})
    (tmp_path / "figures.json").write_text(json.dumps(earlier))

    done = bench("--quick", "--output", tmp_path, "xargs", "growth:1m", "simulated")

    assert done.returncode == 0, done.stderr
    figures, page = json.loads((tmp_path / "figures.json").read_text()), (tmp_path / "performance.md").read_text()
    assert figures.keys() == {"noops:ray", "command:xargs", "growth:1m", "workers:simulated"}
    assert row(page, "Ray")[0] == "123"
    assert row(page, "xargs -P2")[-1] == harness("figures").number(figures["command:xargs"]["per_second"])
    assert row(page, "Points") == ["not measured", "1,000", "not measured"]
    assert row(page, "Simulated one-slot workers") == ["4", "40"]
    assert figures["workers:simulated"]["many_point_commands"] > figures["workers:simulated"]["many_point_requests"] > 0
    assert re.fullmatch(r"-?[\d.]+ \w+", row(page, "Redis memory a float result, at 1 million")[1])
    assert not [each for each in rows(page) if each[-1] in ("met", "**missed**")]
    assert (tmp_path / "images" / "efficiency.png").read_bytes().startswith(b"\x89PNG")
    assert prose(page) == prose(manual)
    assert (ROOT / "docs" / "performance.md").read_text() == manual


def test_a_misspelt_measure_is_refused(tmp_path):
    done = bench("--output", tmp_path / "out", "noops:jobilb")
    assert done.returncode == 2
    assert "try noops:joblib" in done.stderr
    assert not (tmp_path / "out").exists()


def rates(**by_engine):
    return {f"noops:{name}": {"per_second": rate} for name, rate in by_engine.items()}


def growing(*seconds):
    sizes = {"100k": 10**5, "1m": 10**6, "10m": 10**7}
    rest = {"collation_seconds": 1, "worker_peak_bytes": 1, "redis_bytes_a_point": 1}
    return {
        f"growth:{name}": {"points": points, "seconds": each} | rest
        for (name, points), each in zip(sizes.items(), seconds, strict=True)
    }


def lua(seconds):
    return {"lua_seconds": seconds, "lua_operation": "claim"}


JOBLIB = "No-op points a second, over joblib's"
BEST = "No-op points a second, over the best of Ray, Parsl, Dask and Celery"


@pytest.mark.parametrize(
    ("figures", "label", "expected"),
    [
        (rates(sweepery=500, joblib=500), JOBLIB, ["at least 1x", "1.00x", "met"]),
        (rates(sweepery=495, joblib=500), JOBLIB, ["at least 1x", "0.990x", "**missed**"]),
        (rates(sweepery=900, ray=1, parsl=10, dask=2, celery=3), BEST, ["at least 100x", "90.0x", "**missed**"]),
        (rates(sweepery=900, ray=1, dask=2, celery=3), BEST, ["at least 100x", "not measured", ""]),
        (rates(sweepery=1) | {"noops:joblib": {"missing": "why"}}, JOBLIB, ["at least 1x", "not measured", ""]),
        (rates(joblib=1) | {"noops:sweepery": {"failed": "why"}}, JOBLIB, ["at least 1x", "failed", ""]),
        (growing(1, 10, 100), "Tenfold points: time a point", ["at most 1.25x", "1.00x", "met"]),
        (growing(5, 10, 200), "Tenfold points: time a point", ["at most 1.25x", "2.00x", "**missed**"]),
        ({"a": lua(0.002), "b": lua(0.05)}, "The longest Lua call", ["at most 50 ms", "50 ms", "met"]),
        ({"a": lua(0.051), "b": lua(0.002)}, "The longest Lua call", ["at most 50 ms", "51 ms", "**missed**"]),
    ],
)
def test_a_verdict_follows_from_the_figures(harness, figures, label, expected):
    assert row(harness("report").tables(stamped(figures))["targets"], label) == expected


def test_simulated_workers_work_in_real_time_and_come_back_after_a_restart(harness, tmp_path):
    need(not (obstacle := harness("isolation").obstacle()), obstacle)
    done = bench("--quick", "--output", tmp_path, "crowd:seconds")
    assert done.returncode == 0, done.stderr
    figures = json.loads((tmp_path / "figures.json").read_text())["crowd:seconds"]
    assert figures["connections"] >= 5 * figures["workers"] == 20
    assert figures["done"] >= figures["slots"] and figures["lost"] == 0


def test_figures_from_a_busy_machine_are_marked(harness):
    figures = stamped(rates(ray=1) | {"noops:dask": {"per_second": 1, "busy": 0.9}})
    assert "Begun while the machine was busy: `noops:dask`." in harness("report").tables(figures)["run"]


def test_the_plot_has_a_line_for_each_engine_that_was_measured(harness):
    measured = {"0.0001": 0.1, "0.001": 0.2, "0.01": 0.3, "0.1": 0.4}
    names = [name for name in harness("catalogue").MEASURES if name.startswith("efficiency:")]
    figures = dict.fromkeys(names, measured) | {"efficiency:ray": {"missing": "why"}}
    lines = {line.get_label(): line.get_xydata().tolist() for line in harness("plot").chart(figures).axes[0].lines}
    assert len(lines) == len(names) - 1
    assert "Ray" not in lines
    assert lines["Sweepery"] == [[0.0001, 0.1], [0.001, 0.2], [0.01, 0.3], [0.1, 0.4]]


def test_the_manual_shows_the_kept_figures(harness, tmp_path):
    report, kept = harness("report"), ROOT / "benchmarks" / "figures.json"
    report.write(tmp_path / "page", report.tables(json.loads(kept.read_text()) if kept.exists() else {}))
    assert (tmp_path / "page").read_text() == report.PAGE.read_text(), "run `make bench ARGS=--report`"


def test_greedy_scheduling_gives_each_duration_to_the_first_free_slot(harness):
    greedy = harness("engines").greedy_makespan
    assert (greedy([1, 1, 2], 2), greedy([2, 1, 1], 2)) == (3, 2)

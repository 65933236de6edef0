import heapq
import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sweepery
from sweepery.hpc.base.hosts import Node, read_hosts
from sweepery.hpc.planning import plan

CASES = json.loads(Path(__file__).with_name("dynare_cases.json").read_text())
HOSTS = '[[node]]\nname = "alpha"\ncpus = 8\nthreads_per_job = 2\nweight = 1.5\n\n[[node]]\nname = "beta"\ncpus = 2\n'


def endings(nodes, made):
    weights = [Fraction(str(node["weight"])) for node in nodes]
    return [(count / w, (count + 1) / w) for w, each in zip(weights, made.nodes, strict=True) for count in each.jobs]


def test_every_dynare_case_gets_the_optimal_makespan():
    cases = [case for case in CASES if "error" not in case]
    assert len(cases) > 150
    for case in cases:
        made = plan(case["nodes"], case["jobs"])
        assert made.makespan == pytest.approx(case["optimal_makespan"], rel=1e-12)
        assert made.makespan == float(max(end for end, _ in endings(case["nodes"], made)))
        assert sum(sum(node.jobs) for node in made.nodes) == case["jobs"]
        for node, planned in zip(case["nodes"], made.nodes, strict=True):
            assert planned.slots == len(planned.jobs) == node["cpus"] // node["threads_per_job"]
            assert min(planned.jobs) >= 0


def test_every_dynare_error_names_the_node_that_does_not_divide():
    cases = [case for case in CASES if "error" in case]
    assert cases
    for case in cases:
        bad = next(i for i, node in enumerate(case["nodes"], 1) if node["cpus"] % node["threads_per_job"])
        with pytest.raises(sweepery.InputError, match=f"'node{bad}'.*does not divide"):
            plan(case["nodes"], case["jobs"])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 400)), min_size=1, max_size=5), st.integers(1, 150))
def test_a_plan_ends_when_placing_the_jobs_one_by_one_would(shapes, jobs):
    slots = [(Fraction(100, weight), Fraction(100, weight)) for cpus, weight in shapes for _ in range(cpus)]
    heapq.heapify(slots)
    for _ in range(jobs):
        end, step = slots[0]
        heapq.heapreplace(slots, (end + step, step))
    assert plan([{"cpus": cpus, "weight": weight / 100} for cpus, weight in shapes], jobs).makespan == float(end)


@pytest.mark.parametrize("jobs", [10**9, 10**30 + 7])
def test_in_a_huge_plan_no_job_could_move_and_end_sooner(jobs):
    nodes = [{"cpus": 1 + i % 7, "weight": (1 + i) / 10} for i in range(200)]
    made = plan(nodes, jobs)
    now, with_one_more = zip(*endings(nodes, made), strict=True)
    assert sum(sum(node.jobs) for node in made.nodes) == jobs
    assert max(now) <= min(with_one_more)


def test_nodes_dicts_and_numpy_numbers_plan_alike_and_idle_nodes_stay_listed():
    made = plan([Node("slow", 2, weight=0.1), {"name": "fast", "cpus": np.int64(2), "weight": np.float64(1)}], 3)
    assert [(node.name, node.jobs) for node in made.nodes] == [("slow", [0, 0]), ("fast", [2, 1])]
    assert plan([{"cpus": 2}], 0).makespan == 0


@pytest.mark.parametrize("jobs", [-1, 1.5, True, "3", float("nan"), float("inf")])
def test_a_job_count_that_is_not_whole_is_refused(jobs):
    with pytest.raises(sweepery.InputError, match="jobs must be"):
        plan([{"cpus": 1}], jobs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hosts_file_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "hosts.toml").write_text(HOSTS, encoding=encoding, newline="\r\n")
    assert read_hosts(tmp_path / "hosts.toml") == [Node("alpha", 8, 2, 1.5), Node("beta", 2, 1, 1)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cpus = 8", "cpus = 7", r"'alpha': threads_per_job \(2\) does not divide cpus \(7\)"),
        ("cpus = 8", "cpus = 0", "'alpha': cpus must be"),
        ("cpus = 8", "cpus = true", "'alpha': cpus must be"),
        ("cpus = 8", 'cpus = "8"', "without quotes"),
        ("cpus = 8", "", "'alpha' has no cpus"),
        ("weight", "wieght", "'wieght'. Did you mean 'weight'"),
        *(("1.5", bad, "'alpha': weight must be") for bad in ("0", "-1", "nan", "inf")),
        ("1.5", "1,5", "not TOML.*line 5"),
        ('"beta"', '"alpha"', "'alpha' is listed twice"),
        ('"beta"', '"-v"', "must be a host name"),
        ('name = "beta"', "", "node 2 has no name"),
        ("[[node]]", "[[nodes]]", "'nodes' does not belong"),
        (HOSTS, "", "no nodes"),
    ],
)
def test_a_bad_hosts_file_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "hosts.toml").write_text(HOSTS.replace(old, new))
    with pytest.raises(sweepery.InputError, match=f"hosts.toml: .*{message}"):
        read_hosts(tmp_path / "hosts.toml")


def test_the_command_prints_the_plan_and_needs_no_home(project):
    project.write("hosts.toml", HOSTS)
    command = ("sweepery", "plan", "--hosts", "hosts.toml", "--jobs")
    assert json.loads(project.run(*command, 15, "--json").stdout) == {
        "makespan": 2,
        "nodes": [{"name": "alpha", "slots": 4, "jobs": [3, 3, 3, 3]}, {"name": "beta", "slots": 2, "jobs": [2, 1]}],
    }
    assert "4 x 187,500,000" in project.run(*command, "1e9").stdout
    assert "'1.000'" in project.run(*command, "1.000", status=2).stderr
    assert not project.home.exists()

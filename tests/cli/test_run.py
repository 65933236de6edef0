import csv
import json
import os
import re
import subprocess

import pytest

from support.projects import Project
from support.waiting import until

SIM = """
    import atexit, ctypes, logging, os

    print("python prints")
    os.system("echo a child prints")
    ctypes.CDLL(None).puts(b"C prints")
    atexit.register(print, "exit prints")

    def f(a, b=1):
        if a == 13:
            raise ValueError("unlucky")
        return {"y": a * b}

    def g(a, b, c):
        return a + b + c

    def total(table):
        print("adding", len(table))
        with open("total.txt", "w") as file:
            file.write(str(int(table.y.sum())))
        return int(table.y.sum())

    def broken(table):
        return table.absent

    def doubled(params, value):
        return {"y": 2 * value["y"]}

    def small(value):
        return value["y"] < 5
"""


@pytest.fixture
def run(pool, name):
    pool.write("sim.py", SIM)
    return lambda *argv, **how: pool.run("sweepery", "run", *argv, "--name", name, **how)


def columns(done, *names):
    return [tuple(row[name] for name in names) for row in json.loads(done.stdout)]


@pytest.mark.quick
def test_a_sweep_on_local_slots_prints_its_rows_and_nothing_else(project):
    project.write("sim.py", SIM)
    argv = ("sweepery", "run", "sim.py:f", "a=1..12", "b=0.1,0.2", "-j", "2", "--format", "csv")
    done = project.run(*argv)
    rows = [(int(row["a"]), float(row["b"]), float(row["y"])) for row in csv.DictReader(done.stdout.splitlines())]
    assert rows == [(a, b, a * b) for a in range(1, 13) for b in (0.1, 0.2)]
    assert all(f"{who} prints" in done.stderr for who in ("python", "a child", "C", "exit"))
    assert not project.ledger.workers()

    again = project.run(*argv)
    assert again.stdout == done.stdout
    assert "24 points, 0 new" in again.stderr


def test_a_plain_function_is_submitted_without_celery_or_pandas(run, name):
    done = run("sim.py:f", "a=1,2", "--detach", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "redis" in imported
    assert not imported & {"celery", "pandas", "pyarrow", "rich", "scipy"}
    assert done.stdout == f"{name}\n"


def test_a_failed_point_is_a_row_and_exit_status_1(run):
    done = run("sim.py:f", "a=12,13", "--format", "json", "-o", "/dev/stdout", status=1)
    assert columns(done, "y", "_error") == [(12, None), (None, "ValueError: unlucky")]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_ends_it_quietly_and_is_no_failed_point(run, stream):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: closed}
        done = run("--command", "echo {a}", "a=needle", status=141, capture_output=False, **streams)
    assert not done.stdout
    assert not re.search("needle|Error", done.stderr or "")


def test_files_zips_and_filters_make_the_space(run, pool):
    pool.write("cases.csv", "A\n10\n20\n")
    done = run(
        "sim.py:g", "--points", "cases.csv", "b=1,2", "c=5,6", "--zip", "b,c", "--where", "a+b!=22", "--format=json"
    )
    assert columns(done, "a", "b", "c", "result") == [(10, 1, 5, 16), (10, 2, 6, 18), (20, 1, 5, 26)]


def test_the_seed_and_method_decide_a_sample(run):
    flags = ("sim.py:f", "a=uniform(0,8)", "--sample", 8, "--method", "lhs", "--format=json", "--if-changed=rerun")
    one, other = (columns(run(*flags, "--seed", seed), "a") for seed in (1, 2))
    assert sorted(int(a) for (a,) in one) == list(range(8))
    assert not set(one) & set(other)


def test_flags_become_the_options_of_the_batch(run, pool, name):
    flags = (
        "--cores 2 --memory 1G --max-memory 2G --gpus 0.5 --time-limit 2m --soft-time-limit 1m -Q slow --priority 0 "
        "--stack 3 --retries 2 --max-failures 4 --diary error --repeat 2 --seed 0 --seed-by b,a --expire-after 1d "
        "--verify 3 --quorum 2 --max-replicas 5 --compare 1e-9 --homogeneous --adaptive"
    )
    done = run("sim.py:f", "a=1", "--detach", *flags.split())
    wanted = {"cores": 2, "memory": 2**30, "max_memory": 2**31, "gpus": 0.5, "time_limit": 120, "soft_time_limit": 60}
    wanted |= {"queue": "slow", "priority": 0, "stack": 3, "retries": 2, "max_failures": 4, "diary": "error"}
    wanted |= {"repeat": 2, "seed": 0, "seed_by": ["a", "b"], "expire_after": 86400}
    wanted |= {"verify": 3, "quorum": 2, "max_replicas": 5, "homogeneous": True, "adaptive": True}
    assert pool.app.batch(name)._stored.spec().settings == wanted
    assert f"sweepery wait {name} -j N" in done.stderr


def test_hooks_are_named_like_the_function(run):
    done = run("sim.py:f", "a=1,3", "--after-point=sim.py:doubled", "--validate=sim:small", "--format=json", status=1)
    assert columns(done, "y", "_state") == [(2, "done"), (None, "failed")]


def test_backfill_keeps_the_old_points(run, pool):
    pool.write("grown.py", "def f(a): return a")
    run("grown.py:f", "a=1,2")
    pool.write("grown.py", "def f(a, rho): return a + rho + 100")
    done = run("grown.py:f", "a=1,2", "rho=0.0,0.5", "--backfill", "rho=0.0", "--format=json")
    assert columns(done, "result") == [(1,), (101.5,), (2,), (102.5,)]


def test_a_batch_starts_after_another(run, pool, name):
    pool.run("sweepery", "run", "sim.py:f", "a=1", "--name", "unserved", "-Q", "nobody", "--detach")
    run("sim.py:f", "a=1", "--after", "unserved", "--detach")
    assert list(pool.app.batch(name)._stored.header.blockers.values()) == ["unserved"]


def test_a_program_gets_its_files_and_leaves_its_outputs(run, pool, name):
    pool.write("data.txt", "data")
    pool.write("form.txt", "n is {n}")
    flags = ("--input", "data.txt", "--template", "form.txt:filled", "--collect", "out", "--shell", "--format=json")
    done = run("--command", "cat data.txt filled | tee out", "n=1,a;b", *flags)
    assert columns(done, "stdout") == [("datan is 1",), ("datan is a;b",)]
    assert (pool.home / "results" / name / "0" / "out").read_text() == "datan is 1"


def test_a_tasks_options_hold_unless_a_flag_overrides_them_and_its_home_is_used(run, pool, tmp_path, name):
    with Project(tmp_path / "other") as other:
        pool.write(
            "elsewhere.py",
            f"""
            import sweepery
            app = sweepery.App(home={str(other.home)!r})
            f = app.task(lambda a: a, retries=3, cores=2)
            """,
        )
        done = run("elsewhere.py:f", "a=1", "--retries", 0, "--stack", 4, "--detach")
        assert other.app.batch(name)._stored.spec().settings == {"cores": 2, "stack": 4}
        assert f"SWEEPERY_HOME={other.home}" in done.stderr


def test_an_apps_command_is_a_target(run, pool):
    pool.write("program.py", "import sweepery\nsay = sweepery.App().command('echo {word}')")
    assert columns(run("program.py:say", "word=hi", "--format=json"), "stdout") == [("hi",)]


def test_a_collate_function_is_awaited_and_shown(run):
    done = run("sim.py:f", "a=12..14", "--collate", "sim.py:total", "--format=json", status=1)
    assert "adding 3" in done.stderr
    assert "total returned 26" in done.stderr
    assert len(json.loads(done.stdout)) == 3


def test_a_failing_collate_function_shows_its_traceback_and_the_table_still_comes(run, pool, cli, name):
    done = run("sim.py:f", "a=1", "--collate", "sim.py:broken", "--format=json", status=1)
    assert "return table.absent" in done.stderr
    assert "broken failed: AttributeError" in done.stderr
    assert columns(done, "y") == [(1,)]

    pool.write("mended.py", "def broken(table): return 'mended'")
    run("sim.py:f", "a=1", "--collate", "mended.py:broken")
    said = cli("wait", name).err
    assert "broken returned" in said
    assert "failed" not in said


def test_a_collate_function_runs_with_the_client_gone(run, pool, cli, name):
    run("sim.py:f", "a=1..4", "--collate", "sim.py:total", "--detach")
    until(lambda: "total returned 10" in cli("status", name).out)
    assert (pool.folder / "total.txt").read_text() == "10"
    assert "total returned 10" in cli("wait", name).err


def test_spawned_pilots_drain_the_batch(project):
    project.write("sim.py", "import os\ndef f(a): return os.environ.get('OMP_NUM_THREADS')")
    try:
        done = project.run("sh", "-c", "sweepery run sim.py:f a=1,2 --cores 2 --spawn 1 --backend local --format json")
        assert columns(done, "result") == [("2",), ("2",)]
        assert len(project.ledger.records("pilots")) == 1
    finally:
        project.run("hpc-spawn", "cancel")


def test_a_union_and_its_condition_use_the_functions_defaults(run):
    rows = json.loads(run("sim.py:f", "a=2", "b=0,5", "+", "a=3", "--where", "b > 0", "--format", "json").stdout)
    assert [(row["a"], row["b"], row["y"]) for row in rows] == [(2, 5, 10), (3, 1, 3)]


def test_a_parquet_table_gives_back_mixed_and_huge_values_as_they_were(run, pool):
    pool.write("echo.py", "def f(a, b): return 0")
    run("echo.py:f", "a=0.1,auto", "b=1,100000000000000000001", "-o", "back.parquet")
    assert "4 points, 0 new" in run("echo.py:f", "--points", "back.parquet").stderr

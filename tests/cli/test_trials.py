"""`sweepery run` with `--dry-run`, `--first`, `--derive`, `--parse` and `--commands`."""

import json


def run(project, *argv, **how):
    return project.run("sweepery", "run", *argv, **how)


def test_a_dry_run_shows_the_sweep_and_makes_no_home(project):
    project.write("in", "dt = {dt}\n")
    flags = "--template", "in:cfg", "--derive", "dt=1/nx", "--dry-run"
    shown = run(project, "--command", "cat cfg -n {w}", "nx=1..8", "w=a b,007", *flags).stdout
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert lines[0] == "cat: (nx, dt) 8 x w 2 = 16 points, 16 new, 0 reused, 0 stale"
    assert {"nx int 1, 2, 3, 4, 5, ..., 8 (a column; not passed)", "cat cfg -n 'a b'", "dt = 0.5"} <= set(lines)
    assert [path.name for path in project.folder.iterdir()] == ["in"]


def test_an_edited_parser_file_runs_no_program(pool):
    def table(factor, *more):
        pool.write("read.py", f"def f(folder):\n    return {factor} * int((folder / 'stdout.txt').read_text())\n")
        command = f"printf . >> {pool.folder}/runs; echo {{n}}"
        flags = "--shell", "--command", command, "--parse", "read.py:f", "--derive", "n=2*x", "--format", "json"
        return [row["result"] for row in json.loads(run(pool, *flags, "x=1..3", *more).stdout)]

    assert table(1, "--first", "2") == [2, 4]
    assert table(10, "--if-changed", "rerun") == [20, 40, 60]
    assert (pool.folder / "runs").read_text() == "..."


def test_each_line_is_a_point_in_the_working_folder(pool):
    lines = "echo {x} {{y}}\n# no\nprintf . >> twice\nprintf . >> twice\nexit 3\n"
    rows = json.loads(run(pool, "--commands", "-", "--format", "json", input=lines, status=1).stdout)
    assert [(row["command"], row["_state"]) for row in rows] == [
        ("echo {x} {{y}}", "done"),
        *[("printf . >> twice", "done")] * 2,
        ("exit 3", "failed"),
    ]
    assert rows[0]["stdout"] == "{x} {{y}}"
    assert (pool.folder / "twice").read_text() == ".."


def test_a_changed_script_of_a_line_is_noticed(pool):
    pool.write("jobs.txt", "sh job.sh > job.out\n")
    pool.write("job.sh", "echo 1")
    run(pool, "--commands", "jobs.txt")
    pool.write("job.sh", "echo 22")
    assert "an input has changed: job.sh," in run(pool, "--commands", "jobs.txt").stderr
    run(pool, "--commands", "jobs.txt", "--if-changed", "rerun")
    assert (pool.folder / "job.out").read_text() == "22\n"

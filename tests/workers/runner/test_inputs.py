"""Observed inputs and `depends_on`: a row says what it was computed from."""

import glob
import importlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import sweepery
from support.projects import Project
from sweepery.tasks.batches import observed


@pytest.fixture
def here(pool, monkeypatch, request):
    """A working folder of the test's own, in the pool's project. Its name suits a batch."""
    (folder := pool.folder / request.node.name.replace("/", "")[-90:].strip("_-")).mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def sweep(pool, here):
    def run(function, options=(), **axes):
        task = pool.app.command(function) if isinstance(function, str) else pool.app.task(function)
        return task.options(**{"name": here.name, "stack": 100} | dict(options)).sweep(**axes).wait()

    return run


RERUN = {"if_changed": "rerun"}


def changed(batch):
    batch.counts()
    return {os.path.basename(each.name): each.points for each in observed.changed_inputs(batch._opened.stored)}


def write(**files):
    for name, text in files.items():
        Path(name).write_text(str(text))


def read(name):
    return int(Path(f"{name}.txt").read_text())


@pytest.mark.parametrize("isolate", [False, True])
def test_just_the_points_that_read_a_changed_file_are_counted_and_run_again(sweep, capsys, isolate):
    def scaled(name, x):
        return x * read(name)

    write(**{"a.txt": 1, "b.txt": 2})
    axes, options = {"name": ["a", "b"], "x": [1, 2]}, {"isolate": isolate}
    sweep(scaled, options, **axes)
    write(**{"a.txt": 5, "b.txt": 2})
    capsys.readouterr()
    assert sweep(scaled, options, **axes).values() == [1, 2, 2, 4]
    assert capsys.readouterr().err.count("a.txt, used by 2 finished points") == 1
    batch = sweep(scaled, options | RERUN, **axes)
    assert "2 to compute again" in capsys.readouterr().err
    assert (batch.values(), changed(batch)) == ([5, 10, 2, 4], {})


KEEPERS = {
    "on import": "A = load()\ndef f(x): return A",
    "in a dict": "D = {}\ndef f(x):\n    if 'a' not in D:\n        D['a'] = load()\n    return D['a']",
    "in an lru_cache": "import functools\nonce = functools.cache(load)\ndef f(x): return once()",
    "in prepare": "import sweepery\ndef f(x): return sweepery.current().prepared",
}


@pytest.mark.parametrize("how", KEEPERS)
def test_a_file_that_a_warm_runner_reads_once_counts_for_all_its_points_and_is_read_again(sweep, here, how):
    from sweepery.tasks.code.loading import load_function

    write(**{"keeper.py": f"def load(): return int(open('a.txt').read())\n{KEEPERS[how]}\n", "a.txt": 1})
    function = load_function("keeper.py:f")
    options = {"prepare": function.__globals__["load"]} if how == "in prepare" else {}
    batch = sweep(function, options, x=range(3))
    write(**{"a.txt": 22})
    assert changed(batch) == {"a.txt": 3}
    if how != "on import":  # there it is a global's value, and so a change of code
        assert sweep(function, options | RERUN, x=range(3)).values() == [22] * 3


def test_a_points_own_file_is_told_from_the_one_that_it_caches(sweep):
    kept = {}

    def both(name):
        if "common" not in kept:
            kept["common"] = read("common")
        return kept["common"] + read(name)

    write(**{"common.txt": 1, "a.txt": 1, "b.txt": 1})
    batch = sweep(both, name=["a", "b"])
    write(**{"common.txt": 2, "a.txt": 2})
    assert changed(batch) == {"common.txt": 2, "a.txt": 1}


def test_files_are_seen_through_libraries_forks_and_programs(sweep):
    import sqlite3

    import numpy as np
    import pandas as pd

    def make(number):
        table = pd.DataFrame({"a": [number]})
        np.save("a.npy", [number])
        table.to_csv("pandas.csv"), table.to_csv("arrow.csv"), table.to_parquet("a.parquet"), table.to_feather("a.ipc")
        with sqlite3.connect("a.db") as connection:
            table.to_sql("t", connection, if_exists="replace")
        write(**{"c.txt": number, "fork.txt": number, "cat.txt": number})

    def load(which, path):
        import ctypes
        import multiprocessing

        import pyarrow.csv
        import pyarrow.feather
        import pyarrow.parquet

        fork = multiprocessing.get_context("fork").Process(target=read, args=["fork"])
        [
            lambda: np.load("a.npy", mmap_mode="r"),
            lambda: pd.read_csv("pandas.csv"),
            lambda: pyarrow.csv.read_csv("arrow.csv"),
            lambda: pyarrow.parquet.read_table("a.parquet"),
            lambda: pyarrow.feather.read_table(Path("a.ipc")),
            lambda: sqlite3.connect("a.db").execute("select * from t").fetchall(),
            lambda: (fork.start(), fork.join()),
            lambda: subprocess.run("cat <cat.txt", shell=True, check=True),
            lambda: ctypes.CDLL(None).open(path.encode(), 0),
        ][which]()

    make(1)
    batch = sweep(load, which=range(9), path="c.txt")
    assert (batch.counts()["done"], changed(batch)) == (9, {})
    make(2)
    names = ["a.npy", "pandas.csv", "arrow.csv", "a.parquet", "a.ipc", "a.db", "fork.txt", "cat.txt"]
    assert changed(batch) == dict.fromkeys(names, 1) | {"c.txt": 9}


def test_files_that_points_write_or_that_are_gone_or_only_touched_do_not_count(sweep):
    def busy(x):
        import sqlite3

        with open("log.txt", "a") as file:
            file.write("1")
        subprocess.run(f"echo {x} > scratch.txt", shell=True, check=True)
        with sqlite3.connect("out.db") as connection:
            connection.execute(f"create table t{x} (a)")
        return read("log"), read("scratch"), read("gone"), read("touched")

    write(**{"gone.txt": 1, "touched.txt": 1})
    batch = sweep(busy, x=range(3))
    os.remove("gone.txt")
    write(**{"touched.txt": 1})
    assert (batch.counts()["done"], changed(batch)) == (3, {})


def test_a_file_that_was_missing_and_a_folder_that_was_listed_count(sweep):
    def looks(x):
        try:
            return read("optional")
        except FileNotFoundError:
            return len(list(Path("data").glob("*.csv")))

    os.mkdir("data")
    batch = sweep(looks, x=[1])
    write(**{"optional.txt": 1, "data/new.csv": 1})
    assert changed(batch) == {"optional.txt": 1, "data": 1}


def test_a_file_that_was_asked_for_in_vain_counts(sweep):
    batch = sweep(lambda x: os.path.exists("a.txt") if x == 1 else Path("b.txt").is_file(), x=[1, 2, 3])
    write(**{"a.txt": 1, "b.txt": 1})
    assert changed(batch) == {"a.txt": 1, "b.txt": 2}


def test_a_glob_in_the_working_folder_counts_unless_points_write_its_matches(sweep):
    def count(x):
        Path(f"{x}.out").touch()
        return len(glob.glob("*.dat")), len(list(Path().glob("*.out")))

    batch = sweep(count, x=[1, 2])
    write(**{"notes.txt": 1})
    assert changed(batch) == {}
    write(**{"new.dat": 1})
    assert changed(batch) == {"*.dat": 2}
    assert [found for found, _ in sweep(count, RERUN, x=[1, 2]).values()] == [1, 1]


def test_a_database_that_is_opened_by_its_uri_counts(sweep):
    write(**{"a.db": ""})
    batch = sweep(lambda x: sqlite3.connect("file:a.db?mode=ro", uri=True).close(), x=[1])
    write(**{"a.db": 1})
    assert changed(batch) == {"a.db": 1}


def test_a_subprocess_counts_with_its_program_on_path_and_its_scripts_imports(sweep, tmp_path):
    def run(x, folder):
        argv = ["nice", "solver"] if x == 1 else [sys.executable, "-S", "child.py"]
        subprocess.run(argv, env={"PATH": f"{folder}:{os.defpath}"}, check=True)

    write(**{"child.py": "import part", "part.py": "A = 1", f"{tmp_path}/solver": "#!/bin/sh"})
    (tmp_path / "solver").chmod(0o755)
    batch = sweep(run, x=[1, 2], folder=str(tmp_path))
    write(**{"part.py": "A = 2", f"{tmp_path}/solver": "#!/bin/sh\n:"})
    assert changed(batch) == {"solver": 1, "part.py": 1}


def test_very_many_files_count_by_their_folder(sweep):
    os.mkdir("many")
    write(**{f"many/{number}.txt": 1 for number in range(1100)})
    batch = sweep(lambda x: sum(read(f"many/{number}") for number in range(1100)), x=[1])
    write(**{"many/1099.txt": 22})
    assert changed(batch) == {"many": 1}


def test_a_module_that_is_imported_by_name_counts_for_the_points_that_name_it(sweep, here, monkeypatch):
    def by_name(name, x):
        return importlib.import_module(name).value()

    monkeypatch.syspath_prepend(here)
    write(**{"net_a.py": "def value(): return 1", "net_b.py": "from net_c import value", "net_c.py": "value = int"})
    batch = sweep(by_name, name=["net_a", "net_b"], x=[1, 2])
    write(**{"net_a.py": "# a remark\ndef value():\n    return 1", "net_c.py": "def value(): return 33"})
    assert changed(batch) == {"net_c.py": 2}
    write(**{"net_a.py": "def value(): return 22"})
    assert changed(batch) == {"net_a.py": 2, "net_c.py": 2}
    assert sweep(by_name, RERUN, name=["net_a", "net_b"], x=[1, 2]).values() == [22, 22, 33, 33]


def test_a_new_version_of_a_package_is_named_and_a_warm_runner_gives_way(sweep, here):
    site = here / "site-packages"

    def install(version):
        shutil.rmtree(site, ignore_errors=True)
        (site / f"the_solver-{version}.dist-info").mkdir(parents=True)
        (site / f"the_solver-{version}.dist-info/RECORD").write_text("solving.py,,\n")
        (site / "solving.py").write_text(f"VERSION = {version!r}")

    def version(x, where):
        sys.path.append(where)
        return __import__("solv" + "ing").VERSION

    install("1.0")
    batch = sweep(version, x=[1, 2], where=str(site))
    install("1.10")
    assert changed(batch) == {"the-solver": 2}
    assert sweep(version, RERUN, x=[1, 2], where=str(site)).values() == ["1.10", "1.10"]


def test_status_and_retry_name_a_changed_input_also_after_an_export(pool, sweep, here, tmp_path):
    write(**{"a.txt": 1})
    sweep(lambda x: x / (read("a") - x), x=[1, 2])
    pool.run("sweepery", "export", here.name, tmp_path / "file")
    pool.run("sweepery", "import", tmp_path / "file", "--name", "imported")
    write(**{"a.txt": 5})
    assert "a.txt, used by 1 finished point" in pool.run("sweepery", "status", "imported").stdout
    assert "imported: warning: an input has changed" in pool.run("sweepery", "status").stdout
    (found,) = json.loads(pool.run("sweepery", "status", here.name, "--json").stdout)["changed_inputs"]
    assert found == {"name": str(here / "a.txt"), "kind": "file", "points": 1}
    assert "a.txt, used by 1 finished point" in pool.run("sweepery", "retry", here.name).stderr


def test_a_copied_project_holds_its_points_against_its_own_files(project, tmp_path):
    project.write("sim.py", "def f(x): return open('a.txt').read()")
    project.write("a.txt", "1")
    project.run("sweepery", "run", "sim.py:f", "x=1", "-j", 1)
    project.run("sweepery", "server", "stop")
    with Project(shutil.copytree(project.folder, tmp_path / "copy", symlinks=True)) as copy:
        project.write("a.txt", "2")
        assert changed(copy.app.batch("f")) == {}
        copy.write("a.txt", "3")
        assert changed(copy.app.batch("f")) == {"a.txt": 1}


@pytest.mark.parametrize(
    "work",
    [lambda x, path: int(os.popen("cat $(echo *.dat)").read()), "grep -h -m {x} . {path}"],
    ids=["function", "program"],
)
def test_a_marked_file_that_was_edited_and_put_back_leaves_no_row_from_the_edit(pool, sweep, here, work):
    write(**{"a.dat": 1})
    axes = {"x": [1, 2], "path": sweepery.file("a.dat")}
    batch = sweep(work, **axes)
    before = batch.values()
    write(**{"a.dat": 999})
    batch.retry("x == 2").wait()
    assert batch.values() != before
    write(**{"a.dat": 1})
    assert sweep(work, **axes).values() == before


def test_depends_on_makes_files_code(sweep):
    os.mkdir("mesh")
    write(**{"mesh/a": 1, "b.tab": 1})
    options = {"depends_on": ["mesh", "*.tab"]}
    sweep("echo {x}", options, x=1)
    write(**{"mesh/a": 2, "c.tab": 1})
    with pytest.raises(sweepery.CodeChangedError, match=r"(?s)file mesh/a changed.*file c\.tab is new"):
        sweep("echo {x}", options, x=1)


def test_depends_on_a_missing_file_is_refused(sweep):
    with pytest.raises(sweepery.InputError, match="'absent', which matches no file"):
        sweep("echo {x}", {"depends_on": "absent"}, x=1)

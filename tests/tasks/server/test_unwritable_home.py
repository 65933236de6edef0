"""A home on a full or read-only disk."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.projects import BIN, Project
from support.servers import UNSHARE, need_namespaces

FORMAT_1 = Path(__file__).parents[2] / "formats/format-1/home.tar.gz"
MODEL = """
import os, sweepery
def f(x):
    (sweepery.current().dir / "out").write_bytes(os.urandom(300_000))
    return {"y": x * x, "text": str(x) * 500_000}
"""
FILL = "cat /dev/zero >filler 2>/dev/null; true"


class Disk:
    """A small file system, in namespaces that end with it. Its shell runs one command at a time."""

    def __init__(self, folder):
        self.outside, inside = folder, folder / "disk"
        inside.mkdir()
        isolate = [*UNSHARE, "--pid", "--fork", "--kill-child", "--mount-proc", "bash"]
        self.shell = subprocess.Popen(isolate, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.run(f"PATH={BIN}:$PATH; unset SWEEPERY_HOME; mount -t tmpfs -o size=16m none {inside} && cd {inside}")

    def run(self, command, status=0):
        """Returns its output, or if it is to fail, its complaint."""
        out, err = self.outside / "out", self.outside / "err"
        print(f"{{ {command}; }} </dev/null >{out} 2>{err}; echo $?", file=self.shell.stdin, flush=True)
        assert int(self.shell.stdout.readline()) == status, err.read_text()
        return (err if status else out).read_text()

    def make_read_only(self):
        self.run("mount --bind .sweepery .sweepery && mount -o remount,bind,ro .sweepery")

    def squares(self, name):
        return [row["y"] for row in json.loads(self.run(f"sweepery results {name} --format json"))]

    def names(self):
        return [batch["name"] for batch in json.loads(self.run("sweepery status --json"))]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project with two batches, whose server is stopped."""
    with Project(tmp_path_factory.mktemp("original")) as project:
        project.write("model.py", MODEL)
        for name in ("first", "second"):
            project.run("sweepery", "run", "model.py:f", "x=1..3", "--name", name, "-j", "1")
    return project.folder


@pytest.fixture
def disk(original, tmp_path):
    need_namespaces()
    disk = Disk(tmp_path)
    with disk.shell:
        disk.run(f"cp -a {original}/. .")
        yield disk


@pytest.mark.parametrize("cause", ["No space left", "Read-only"])
def test_results_can_be_taken_out_and_changes_are_refused(disk, project, cause):
    disk.make_read_only() if cause == "Read-only" else disk.run(FILL)
    assert disk.squares("first") == [1, 4, 9]
    assert "3 done" in disk.run("sweepery status first")
    disk.run("sweepery export first ../first.sweepery")
    assert cause in disk.run("sweepery run model.py:f x=4 --name first --detach", status=2)
    assert cause in disk.run("sweepery worker -j 1", status=2)
    assert "redis-server" not in disk.run("cat /proc/[0-9]*/cmdline")

    project.run("sweepery", "import", disk.outside / "first.sweepery")
    assert [value["text"] for value in project.app.batch("first").values()] == [str(x) * 500_000 for x in (1, 2, 3)]


@pytest.mark.parametrize("before", ["true", "sweepery server start", "rm .sweepery/server/reserve"])
def test_a_batch_can_be_deleted_on_a_full_disk(disk, before):
    disk.run(f"{before}; {FILL}")
    disk.run("sweepery delete first")
    disk.run("head -c 2000000 /dev/zero >room && sweepery server stop")
    assert disk.names() == ["second"]
    assert disk.squares("second") == [1, 4, 9]


@pytest.mark.parametrize("before", ["true", "sweepery server start"])
def test_some_points_can_be_deleted_on_a_full_disk(disk, before):
    disk.run(f"{before}; {FILL}")
    disk.run("sweepery delete first --where 'x < 3'")
    disk.run("sweepery server stop")
    assert disk.squares("first") == [None, None, 9]


def test_a_batch_that_a_stage_draws_on_keeps_its_files_on_a_full_disk(disk):
    disk.run("sweepery run --command 'ls {files}' --folder-of files=first --name stage --detach")
    disk.run(f"sweepery server stop; rm .sweepery/server/reserve; {FILL}")
    disk.run("sweepery delete first", status=2)
    assert disk.run("cat .sweepery/results/first/[0-2]/out | wc -c").strip() == "900000"


@pytest.mark.long
def test_a_deletion_that_frees_too_little_to_be_recorded_says_that_the_files_are_gone(disk):
    disk.run("sweepery run model.py:f x=1 --name waiting --detach")
    disk.run(f"sweepery server stop; rm .sweepery/server/reserve; {FILL}")
    assert "files of waiting are deleted" in disk.run("sweepery delete waiting", status=2)
    disk.run("sweepery delete first && sweepery delete waiting")
    assert disk.names() == ["second"]


def test_a_read_only_home_of_the_first_format_with_a_torn_log_is_read(disk):
    disk.run(f"rm -r .sweepery; mkdir -m 700 .sweepery && tar xf {FORMAT_1} --no-same-owner -C .sweepery")
    disk.run(r"printf '*3\r\n$3\r\nSET' >>$(ls .sweepery/server/data/appendonlydir/*.incr.aof | tail -1)")
    disk.make_read_only()
    assert "sim" in disk.names()
    assert json.loads(disk.run("sweepery results sim --format json"))
    disk.run("sweepery export sim ../sim.sweepery")
    assert "Read-only" in disk.run("sweepery delete sim", status=2)


def test_an_output_file_on_a_read_only_disk_is_refused_as_such(disk):
    disk.make_read_only()
    assert "file system is read-only" in disk.run("sweepery results first -o .sweepery/first.csv", status=2)


def test_a_batch_whose_table_found_no_room_says_that_its_results_stay(disk):
    (disk.outside / "noise.py").write_text("import os\ndef f(x): return os.urandom(10**6)")
    disk.run("cp ../noise.py . && sweepery run noise.py:f x=1..7 -j 1 -o ../noise.parquet")
    assert "`sweepery results` does not need that file" in disk.run("sweepery status f")


def test_damage_in_the_log_of_a_read_only_home_is_named(disk):
    disk.run("sed -i '0,/^HSET/s//HSET junk/' .sweepery/server/data/appendonlydir/*.incr.aof")
    disk.make_read_only()
    assert "is damaged" in disk.run("sweepery results first", status=2)


def test_a_process_that_read_a_full_home_follows_it_once_there_is_room(disk):
    disk.run(FILL)
    script = """
import os, subprocess, sweepery
batch = sweepery.App().batch("first")
print(batch.counts()["done"])
os.remove("filler")
subprocess.run("sweepery run model.py:f x=4 --name first -j 1 >/dev/null", shell=True, check=True)
print(batch.counts()["done"])
"""
    (disk.outside / "notebook.py").write_text(script)
    assert disk.run(f"{sys.executable} ../notebook.py").split() == ["3", "4"]

"""Each kind of task, and each option that shapes its points, holds once it is published, or is refused by name."""

import shutil

import pytest

import sweepery
from support.mpi import need_mpi
from support.needs import need
from sweepery.pool import publishing
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe

SOURCE = """
import os
import sweepery

def load():
    return 40

def prepared(x):
    return {"sum": sweepery.current().prepared + x, "pid": os.getpid()}

def length(folder):
    return {"length": len((folder / "copy").read_text())}

def ranks(data):
    from mpi4py import MPI
    return {"texts": MPI.COMM_WORLD.gather(open(data).read())}

def train(x):
    for step in range(1, 30):
        sweepery.report(step=step, loss=x)
    return {"loss": x}
"""


@pytest.fixture
def publish(site):
    """Publishes with these arguments, and returns a new submitter's view of the task."""
    site.write("kinds.py", SOURCE)

    def publish(*arguments):
        site.run("sweepery", "pool", "publish", "kind", *arguments)
        return ada.task("kind")

    ada = publish.submitter = site.submitter()
    yield publish
    publishing.unpublish(site.ledger, "kind")


@pytest.fixture
def upload(publish, tmp_path):
    (tmp_path / "in.txt").write_text("hello")
    return publish.submitter.upload(tmp_path / "in.txt")


def column(batch, name):
    rows = batch.wait(timeout=120).rows()
    assert [row["_error"] for row in rows if row["_state"] != "done"] == []
    return [row[name] for row in rows]


@pytest.mark.parametrize(
    ("program", "file", "text"),
    [
        ("octave", "chars.m", "function n = chars(data, k)\n  n = k * numel(fileread(data));\nend\n"),
        ("Rscript", "chars.R", "chars <- function(data, k = 1) list(n = k * file.size(data))\n"),
    ],
    ids=["octave", "r"],
)
def test_a_script_gets_an_upload_once_its_file_is_gone(site, publish, upload, program, file, text):
    need(shutil.which(program), f"{program} is not installed")
    path = site.write(file, text)
    task = publish(f"{file}:chars", "--file", "data")
    path.unlink()
    assert column(task.sweep(data=upload, k=[1, 2]), "n") == [5, 10]


def test_a_gap_among_octaves_arguments_is_refused(site, publish):
    need(shutil.which("octave"), "octave is not installed")
    body = "if nargin < 2, b = 2 * a; end\nif nargin < 3, c = b + 1; end\nr = a + b + c;"
    site.write("gap.m", f"function r = gap(a, b, c)\n{body}\nend\n")
    task = publish("gap.m:gap")
    with pytest.raises(sweepery.InputError, match="needs a value for 'b'"):
        task.sweep(a=1, c=4)
    assert column(task.sweep(a=1), "r") == [6]


def test_a_programs_folder_is_parsed(publish, upload):
    task = publish("--command", "cp {data} copy", "--file", "data", "--parse", "kinds.py:length")
    assert column(task.sweep(data=upload), "length") == [5]


def test_every_rank_gets_an_upload(publish, upload):
    need_mpi()
    task = publish("kinds.py:ranks", "--ranks", "2", "--file", "data")
    assert column(task.sweep(data=upload), "texts") == [["hello", "hello"]]


def test_isolated_points_get_what_was_prepared(publish):
    batch = publish("kinds.py:prepared", "--prepare", "kinds.py:load", "--isolate").sweep(x=[1, 2, 3, 4])
    assert column(batch, "sum") == [41, 42, 43, 44]
    assert len(set(column(batch, "pid"))) == 4


def test_poor_points_are_pruned_one_at_a_time(site, publish):
    task = publish("kinds.py:train", "--minimize", "loss", "--prune", "asha", "--max-running", "1")
    pruned = column(task.sweep(x=[1, 2, 3, 4, 5, 6]), "_pruned")
    assert (bool(pruned[0]), bool(pruned[-1])) == (False, True)
    assert site.ledger.find(publish.submitter.account()["owner"], "kind").max_running == 1


@pytest.mark.parametrize(("name", "value"), [("first", 2), ("ranks", "{x}")])
def test_an_option_that_cannot_hold_is_refused(site, name, value):
    with pytest.raises(sweepery.InputError, match=name):
        publishing.publish(site.ledger, "refused", Recipe(lambda x: x, Options.parse({name: value})))


@pytest.mark.parametrize("name", ["parse", "ranks", "minimize", "prune", "isolate", "prepare", "max_running", "first"])
def test_a_submitter_cannot_set_them(site, name):
    with pytest.raises(sweepery.InputError, match=f"cannot set '{name}'"):
        site.submitter().task("add").options(**{name: 1}).sweep(a=1)

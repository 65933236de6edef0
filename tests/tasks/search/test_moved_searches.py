"""A search in a project that is moved or copied has the parameters that a plain sweep would have."""

import shutil

import pytest

from support.projects import Project

SCRIPT = """
import sys
from pathlib import Path
import sweepery
from sweepery import result_of, search, uniform

HERE = Path(__file__).parent
app = sweepery.App()

@app.task(minimize="x")
def trial(x, text, path, marked, choice, derived):
    return {"x": x, "read": open(marked).read(), "here": str(HERE)}

@app.task
def after(up, own):
    return own

space = search({"x": uniform(0, 1), "choice": [str(HERE / "a"), str(HERE / "b")]}, 3)
space = space.derive(derived=lambda x: str(HERE / "out"))
trials = trial.sweep(space, text=str(HERE / "t"), path=HERE / "p", marked=sweepery.file(HERE / "data.txt"))
after.sweep(up=result_of(trials), own=str(HERE / "own"))
"""


@pytest.fixture
def old(tmp_path):
    with Project(tmp_path / "old") as project:
        project.write("data.txt", "data")
        project.run("python", project.write("study.py", SCRIPT))
    return project.folder


@pytest.mark.parametrize("is_copy", [False, True])
def test_paths_among_the_parameters_stay_as_they_were_given(old, tmp_path, is_copy):
    folder = shutil.copytree(old, tmp_path / "new", symlinks=True) if is_copy else old.rename(tmp_path / "new")
    if is_copy:
        (old / "data.txt").write_text("of the original")
    with Project(folder) as new:
        new.run("sweepery", "wait", "after", "-j", "1")
        table = new.app.batch("trial").to_pandas()
        assert new.app.batch("after").values() == [f"{old}/own"] * 3
    given = {"text": "t", "path": "p", "marked": "data.txt", "derived": "out"}
    for column, name in given.items():
        assert list(map(str, table[column])) == [f"{old}/{name}"] * 3
    assert set(table.choice) <= {f"{old}/a", f"{old}/b"}
    assert (set(table.read), set(table.here)) == ({"data"}, {str(folder)})


def test_a_sweep_from_a_copy_cannot_make_a_search_read_the_marked_files_of_the_original(old, tmp_path):
    with Project(shutil.copytree(old, tmp_path / "new", symlinks=True)) as new:
        assert "marked files by the paths that they had before" in new.run("python", "study.py", status=1).stderr
        new.run("sweepery", "wait", "after", "-j", "1")
        new.run("python", "study.py")


def test_a_search_imports_from_the_new_place_after_another_was_submitted_there(tmp_path):
    with Project(tmp_path / "old") as old:
        old.write("scale.txt", "2")
        old.write(
            "sim.py",
            """
            from pathlib import Path
            SCALE = float(Path(__file__).with_name("scale.txt").read_text())
            def f(x, k, y): return y
            def scaled(x): return SCALE * x
            """,
        )
        old.write(
            "study.py",
            """
            import sys, sim, sweepery
            space = sweepery.search({"x": sweepery.uniform(0, 1)}, 2).derive(y=sim.scaled)
            sweepery.App().task(sim.f, minimize="result").sweep(space, k=sys.argv[1])
            """,
        )
        old.run("python", "study.py", "first")
    with Project(old.folder.rename(tmp_path / "new")) as new:
        new.run("python", "study.py", "second")
        new.run("sweepery", "wait", "f", "-j", "1")
        table = new.app.batch("f").to_pandas()
    assert sorted(table.k) == ["first", "first", "second", "second"]
    assert (table.result == 2 * table.x).all()

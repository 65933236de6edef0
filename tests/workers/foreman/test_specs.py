"""A point runs where it was submitted, and only with options that its worker knows."""

import json
import shutil

import msgpack
import pytest

from support.projects import Project
from support.waiting import until
from sweepery.tasks.recipes.spec import Spec

READS = "def f(a): return open('data.txt').read()"


def submit(project, *arguments, folder="."):
    return project.run("sweepery", "run", *arguments, "--detach", cwd=project.folder / folder).stderr


def finish(project):
    done = project.run("sweepery", "wait", "f", "-j", "1", "--format", "json")
    return [row["result"] for row in json.loads(done.stdout)]


def submit_from(pool, monkeypatch, folder, task, **axes):
    folder.mkdir(exist_ok=True)
    (folder / "data.txt").write_text(folder.name)
    monkeypatch.chdir(folder)
    return task.sweep(**axes)


@pytest.fixture
def reads(pool, tmp_path):
    """A task whose points wait until it is submitted to the default queue."""
    return pool.app.task(lambda a: open("data.txt").read()).options(name=tmp_path.name, stack=50, queue="unserved")


def test_one_stack_never_takes_points_to_another_submissions_folder(pool, reads, tmp_path, monkeypatch):
    submit_from(pool, monkeypatch, tmp_path / "one", reads, a=range(3))
    submit_from(pool, monkeypatch, tmp_path / "two", reads, a=range(3, 5))
    submit_from(pool, monkeypatch, tmp_path / "one", reads.options(queue="celery"), a=5)
    batch = pool.app.batch(tmp_path.name).wait()
    assert batch.values() == ["one", "one", "one", "two", "two", "one"]
    assert [len(batch[index].history) for index in range(6)] == [1] * 6


def test_points_that_another_folder_asks_for_go_there_with_a_word(pool, reads, tmp_path, monkeypatch, capsys):
    submit_from(pool, monkeypatch, tmp_path / "one", reads, a=range(3))
    submit_from(pool, monkeypatch, tmp_path / "two", reads.options(queue="celery"), a=1)
    assert "1 of these points were first submitted from ../one" in capsys.readouterr().err
    assert pool.app.batch(tmp_path.name).wait().values() == ["one", "two", "one"]


def test_a_copy_of_a_project_works_on_its_own_files(project, tmp_path):
    project.write(
        "sim.py",
        """
        from pathlib import Path
        HERE = Path(__file__).parent
        def f(path):
            Path("out.txt").write_text("new")
            return Path(path).read_text(), (HERE / "beside.txt").read_text()
        """,
    )
    project.write("beside.txt", "original")
    submit(project, "sim.py:f", f"path=file({project.write('data.txt', 'data')})")
    project.run("sweepery", "server", "stop")
    with Project(shutil.copytree(project.folder, tmp_path / "copy", symlinks=True)) as copy:
        copy.write("beside.txt", "copy")
        project.write("data.txt", "of the original")
        assert finish(copy) == [["data", "copy"]]
    assert (copy.folder / "out.txt").exists()
    assert not (project.folder / "out.txt").exists()


def test_a_moved_project_goes_on_in_the_same_subfolder(tmp_path):
    with Project(tmp_path / "old") as old:
        old.write("sim.py", READS)
        old.write("data.txt", "top")
        old.write("case/data.txt", "case")
        submit(old, "../sim.py:f", "a=1", folder="case")
    with Project(old.folder.rename(tmp_path / "new")) as new:
        assert finish(new) == ["case"]
        assert submit(new, "../sim.py:f", "a=1", folder="case").splitlines()[0] == "f: 1 point, 0 new"
    assert not old.folder.exists()


def test_a_project_that_is_renamed_while_it_runs_is_not_made_again_and_loses_no_file(tmp_path):
    with Project(tmp_path / "old") as old:
        old.write(
            "sim.py",
            f"""
            import os, time, sweepery
            def f(a):
                if a == 2:
                    open("{tmp_path}/started", "w").close()
                    while not os.path.exists("{tmp_path}/new"):
                        time.sleep(0.01)
                (sweepery.current().dir / "out.txt").write_text(str(a))
                return a
            """,
        )
        client = old.start("sweepery", "run", "sim.py:f", "a=1..4", "-j", "1")
        until((tmp_path / "started").exists)
        old.folder.rename(tmp_path / "new")
        assert client.wait(60) != 0
    with Project(tmp_path / "new") as new:
        assert finish(new) == [1, 2, 3, 4]
        assert [(new.home / f"results/f/{index}/out.txt").read_text() for index in range(4)] == list("1234")
    assert not old.folder.exists()


@pytest.mark.parametrize("later", [{"settings": {"teleport": 3}}, {"teleport": 3}], ids=["option", "field"])
def test_a_stored_option_that_the_worker_does_not_know_is_named(pool, tmp_path, monkeypatch, later):
    encode = Spec.encode
    monkeypatch.setattr(Spec, "encode", lambda spec: msgpack.packb(msgpack.unpackb(encode(spec)) | later))
    batch = pool.app.task(lambda a: a).options(name=tmp_path.name).sweep(a=1)
    until(lambda: batch[0].state == "failed")
    assert "option 'teleport'" in batch[0].error
    assert "Upgrade" in batch[0].error

"""A study that an earlier version left half done, with a pilot in the queue, goes on as if nothing had changed."""

import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import sweepery
from support.needs import need_the_fixtures_python
from support.projects import Project
from sweepery.tasks.transfer.importing import import_batch

HERE = Path(__file__).resolve().parent
STORED = sorted(folder.name for folder in HERE.glob("study-*"))
VALUES = {
    "nested": [3, 5],
    "bound": [1, 2],
    "objects": [10, 9, 2, 20, 16, 3],
    "marked": [11, 12],
    "handle": ["Program 1", "Program 2"],
}


def run_the_queued_pilot(project, stored):
    project.home.mkdir(mode=0o700)
    with tarfile.open(HERE / stored / "home.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(project.home)
    (project.home / "logs/pilots").mkdir(parents=True)
    project.ledger.open()
    script = (HERE / stored / "pilot.sh").read_text()
    script = script.replace("/srv/fixture", str(project.folder)).replace("/srv/python/bin/python", sys.executable)
    project.run("bash", project.write("pilot.sh", script), env={"SLURM_JOB_ID": "4711"})


def import_and_resume(project, stored):
    for path in (HERE / stored).glob("*.sweepery"):
        import_batch(project.app.sweepery_client, path)
    project.worker(1)
    for batch in project.app.batches():
        batch.retry().wait()


@pytest.fixture(
    scope="module",
    params=[(stored, how) for stored in STORED for how in (run_the_queued_pilot, import_and_resume)],
    ids=lambda param: f"{param[0]} {param[1].__name__}",
)
def study(request, tmp_path_factory):
    """The study, once its waiting points have been run from their stored code alone."""
    need_the_fixtures_python()
    stored, how = request.param
    with Project(tmp_path_factory.mktemp("study")) as project, pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        for name in ("offset.txt", "square.sh"):  # a marked file, and a program that a module looks for on import
            shutil.copy(HERE / "study" / name, project.folder)
        how(project, stored)
        yield project


def test_the_points_that_waited_have_run(study):
    assert {name: study.app.batch(name).values() for name in VALUES} == VALUES
    assert study.app.batch("templated").to_arrow()["stdout"].to_pylist() == ["size = 1", "size = 2"]
    sampled = study.app.batch("sampled")
    assert sampled.values() == [each.params["u"] * each.params["k"] for each in sampled]


def test_a_point_knows_itself_and_our_error_comes_back(study):
    refused, *done = batch = study.app.batch("aware")
    assert [each.value for each in done] == [{"x": x, "seed": batch[x].seed, "part": 3} for x in (1, 2)]
    assert refused.error == "InputError: zero is refused"
    with pytest.raises(sweepery.InputError, match="zero is refused"):
        batch.values()


def test_our_objects_load_from_results(study):
    for x, (corners, draws, fixed) in enumerate(study.app.batch("holding").values(), 1):
        assert list(corners)[-2:] == [{"a": 2, "b": 1}, {"a": 3}] and len(corners * sweepery.grid(c=[1, 2])) == 10
        assert (draws, repr(fixed)) == (x, f"fixed({x})")


@pytest.mark.parametrize(
    ("old", "new", "things", "is_warned"),
    [
        ("", "", "[Scaled(1), Scaled(7)]", False),
        ("", "", "[Scaled(7)]", False),
        ("10 * self.factor", "11 * self.factor", "[Scaled(1)]", True),
        ("    factor: int\n", "    factor: int\n    shift: int = 0\n", "[Scaled(1)]", True),
    ],
    ids=["a wider sweep", "only a new value", "an edited method", "a new field"],
)
def test_a_batch_of_format_1_warns_only_of_a_new_point_that_may_be_an_old_one(project, old, new, things, is_warned):
    need_the_fixtures_python()
    shutil.copytree(HERE / "study", project.folder, dirs_exist_ok=True)
    import_batch(project.app.sweepery_client, HERE / "study-1" / "objects.sweepery")
    definitions = (project.folder / "study.py").read_text().partition('if __name__ == "__main__":')[0]
    sweep = f"app.task(measure).options(name='objects', if_changed='keep').sweep(thing={things})"
    said = project.run(sys.executable, project.write("study.py", definitions.replace(old, new) + sweep)).stderr
    assert "1 new" in said
    assert ("keeps its rules" in said) == is_warned

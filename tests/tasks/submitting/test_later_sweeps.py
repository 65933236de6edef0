"""What a later sweep, of the same batch or of an earlier one, means for the points that a batch has."""

import pytest


@pytest.fixture
def unserved(pool, tmp_path):
    """A task whose points wait, since no worker has their queue."""
    return pool.app.task(lambda n: n).options(name=tmp_path.name, queue="unserved")


def test_a_sweep_that_resizes_waiting_points_says_so_once(unserved, capsys):
    unserved.options(cores=2, memory="1G").sweep(n=[1, 2])
    capsys.readouterr()
    unserved.sweep(n=3)
    said = capsys.readouterr().err
    assert "2 unfinished points of earlier sweeps now have cores=1 instead of 2, memory=none instead of 1G" in said
    assert "--name" in said
    unserved.sweep(n=4)
    assert "warning" not in capsys.readouterr().err


def test_resizing_the_very_points_that_are_asked_for_needs_no_warning(unserved, capsys):
    unserved.options(cores=2).sweep(n=[1, 2])
    unserved.sweep(n=[1, 2, 3])
    assert "warning" not in capsys.readouterr().err


def test_finished_points_are_not_resized(pool, tmp_path, capsys):
    task = pool.app.task(lambda n: n).options(name=tmp_path.name)
    task.sweep(n=1).wait()
    task.options(time_limit="1h").sweep(n=2)
    assert "warning" not in capsys.readouterr().err


class Study:
    """`use` reads the files that `make` writes, and both have run."""

    def __init__(self, app, folder):
        self.app, self.factor, self.name = app, folder / "factor", f"use-{folder.name}"

        def make(n):
            (folder / f"part{n}").write_text(str(n * int((folder / "factor").read_text())))

        def use(n):
            return int((folder / f"part{n}").read_text())

        self.factor.write_text("2")
        self.make = app.task(make).options(name=f"make-{folder.name}")
        self.made = self.make.sweep(n=[1, 2])
        self.use = app.task(use).options(name=self.name, after=self.made.name)
        assert self.use.sweep(n=[1, 2]).values() == [2, 4]

    def make_again(self):
        self.factor.write_text("3")
        self.made.retry(where="True").wait()


@pytest.fixture
def study(pool, tmp_path, capsys):
    made = Study(pool.app, tmp_path)
    assert "ran again" not in capsys.readouterr().err
    return made


def test_a_batch_names_the_earlier_one_that_ran_again(study, capsys):
    study.make_again()
    study.use.sweep(n=[1, 2]).wait()
    assert capsys.readouterr().err.count(f"{study.made.name} ran again after 2 points of this batch had finished") == 1


@pytest.mark.parametrize("command", ["status", "results"])
def test_commands_name_the_earlier_batch_that_ran_again(study, pool, command):
    study.make_again()
    done = pool.run("sweepery", command, study.name)
    assert "ran again after 2 points" in done.stdout + done.stderr


def test_an_earlier_batch_that_was_deleted_and_made_again_has_run_again(study, capsys):
    study.made.delete()
    study.make.sweep(n=[1, 2]).wait()
    study.use.sweep(n=[1, 2]).wait()
    assert "ran again after 2 points" in capsys.readouterr().err


def test_an_earlier_batch_that_only_grew_has_not_run_again(study, capsys):
    study.make.sweep(n=[1, 2, 3]).wait()
    assert study.use.sweep(n=[1, 2, 3]).wait().values() == [2, 4, 6]
    assert "ran again" not in capsys.readouterr().err


def test_retrying_all_points_ends_the_warning(study, capsys):
    study.make_again()
    assert study.app.batch(study.name).retry(where="True").wait().values() == [3, 6]
    assert "ran again" not in capsys.readouterr().err


def test_rerun_computes_the_overtaken_points_again(study, capsys):
    study.make_again()
    assert study.use.options(if_changed="rerun").sweep(n=[1, 2]).wait().values() == [3, 6]
    said = capsys.readouterr().err
    assert "2 to compute again" in said
    assert "ran again" not in said


def test_keep_lets_the_overtaken_points_stand_from_then_on(study, capsys):
    study.make_again()
    study.use.options(if_changed="keep").sweep(n=[1, 2])
    assert study.use.sweep(n=[1, 2]).wait().values() == [2, 4]
    assert "ran again" not in capsys.readouterr().err

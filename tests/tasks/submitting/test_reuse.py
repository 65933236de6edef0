"""When a stored result may be reused."""

import importlib
import math
import sys

import numpy as np
import pytest

import sweepery
from support.waiting import until
from sweepery.tasks.code.loading import load_function
from sweepery.tasks.recipes import marked


@pytest.fixture
def lab(pool, tmp_path, monkeypatch):
    """Writes and loads versions of `sim.py`, whose `f` notes each execution in a file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    class Lab:
        def define(self, body="return x * 2", signature="x", helper="SCALE = 1", file="sim.py", **options):
            (tmp_path / "aid.py").write_text(helper + "\n")
            source = f"import aid, sweepery\ndef f({signature}):\n    open('runs', 'a').write(f'{{x}} ')\n    {body}\n"
            (tmp_path / file).write_text(source)
            self.forget()
            return pool.app.task(load_function(f"{file}:f")).options(**{"name": tmp_path.name} | options)

        def runs(self):
            """Since the last call."""
            found = sorted((tmp_path / "runs").read_text().split()) if (tmp_path / "runs").exists() else []
            (tmp_path / "runs").write_text("")
            return found

        def forget(self):
            for name in ("sim", "aid", "other"):
                sys.modules.pop(name, None)
            importlib.invalidate_caches()

    yield Lab()
    Lab().forget()


def test_running_again_skips_what_is_done_retries_failures_and_runs_only_new_points(lab, tmp_path):
    task = lab.define("return open('fixed') and x * y if x == 2 else x * y", "x, y")
    task.sweep(x=[1, 2], y=[10, 20]).wait()
    assert lab.runs() == ["1", "1", "2", "2"]
    (tmp_path / "fixed").touch()
    again = task.sweep(y=[30, 10], x=[2, 1])
    assert again.values() == [60, 30, 20, 10]
    assert lab.runs() == ["1", "2", "2"]
    assert [point.index for point in again] == [4, 5, 2, 0] and again[2].attempts == 2


def test_identity_ignores_form_but_not_type(lab):
    task = lab.define("return repr(x)", "x, y=1")
    assert task.sweep(x=[1, 1.0, True, float("nan")]).values() == ["1", "1.0", "True", "nan"]
    lab.runs()
    assert task.sweep(y=np.int32(1), x=[np.float64("nan"), np.int64(1)]).values() == ["nan", "1"]
    assert lab.runs() == []


def test_adding_to_a_running_batch(lab, tmp_path):
    task = lab.define("import os, time\n    while not os.path.exists('gate'): time.sleep(0.01)\n    return x")
    first = task.sweep(x=[1, 2, 3])
    until(lambda: first.counts()["running"] == 2)
    second = task.sweep(x=[1, 2, 3, 4])
    (tmp_path / "gate").touch()
    assert second.values() == [1, 2, 3, 4] and lab.runs() == ["1", "2", "3", "4"]


def test_changed_code_stops_until_told_to_keep_or_rerun(lab):
    body = "return aid.SCALE * 6 // x"
    lab.define(body).sweep(x=[0, 1]).wait()
    lab.define(body + "  # a comment", helper="SCALE  =  1").sweep(x=[1])
    with pytest.raises(sweepery.CodeChangedError, match=r"(?s)1 point finished.*SCALE.*keep.*rerun"):
        lab.define(body, helper="SCALE = 2").sweep(x=[1, 2])
    lab.runs()
    kept = lab.define(body, helper="SCALE = 2", if_changed="keep").sweep(x=[1, 2])
    assert kept.values() == [6, 6] and kept.to_pandas()._code.nunique() == 2
    assert lab.define(body, helper="SCALE = 2").sweep(x=[1, 2]).values() == [6, 6]
    assert lab.define(body, helper="SCALE = 2", if_changed="rerun").sweep(x=[1, 2]).values() == [12, 6]
    assert lab.runs() == ["1", "2"]


def test_rerunning_part_of_a_batch_does_not_hide_the_stale_rest(lab):
    lab.define().sweep(x=[1, 2]).wait()
    assert lab.define("return x * 3", if_changed="rerun").sweep(x=[1]).values() == [3]
    assert lab.define("return x * 3").sweep(x=[1, 5]).values() == [3, 15]
    with pytest.raises(sweepery.CodeChangedError):
        lab.define("return x * 3").sweep(x=[1, 2])


def test_changed_code_replaces_running_points_and_their_checkpoints(lab):
    saving = "(sweepery.current().checkpoint / 'state').touch(); print('saved'); import time; time.sleep(600)"
    first = lab.define(saving).sweep(x=[1])
    until(lambda: first[0].log == "saved\n")
    assert lab.define("return list(sweepery.current().checkpoint.parent.parent.glob('*/*/*'))").sweep(
        x=[1]
    ).values() == [[]]


def test_the_seed_is_code_and_kept_results_keep_their_seeds(lab):
    body = "return sweepery.current().seed"
    lab.define(body, seed=1).sweep(x=[1]).wait()
    with pytest.raises(sweepery.CodeChangedError, match="seed"):
        lab.define(body, seed=2).sweep(x=[1])
    table = lab.define(body, seed=2, if_changed="keep").sweep(x=[1, 2]).wait().to_pandas()
    assert table.result.tolist() == table._seed.tolist()


def test_an_edit_after_submission_changes_nothing_and_retry_says_so(lab, tmp_path, capsys):
    batch = lab.define("import aid as late; return late.SCALE * x").sweep(x=[1, 2])
    (tmp_path / "aid.py").write_text("SCALE = 100\n")
    assert batch.values() == [1, 2]
    lab.runs()
    assert batch.retry(where="x == 2").values() == [1, 2] and lab.runs() == ["2"]
    assert "stored code, which differs from" in capsys.readouterr().err


def test_a_changed_input_file_runs_its_own_points_again(lab, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(name)
    task = lab.define("(sweepery.current().dir / open(x).read()).touch(); return open(x).read()")
    assert task.sweep(x=sweepery.files("*.txt")).values() == ["a", "b"]
    lab.runs()
    (tmp_path / "a.txt").write_text("a")
    (tmp_path / "b.txt").write_text("c")
    old = task.sweep(x=sweepery.files("a.txt"))._stored.store.folder
    batch = task.sweep(x=sweepery.files("*.txt"))
    assert batch.values() == ["a", "c"] and lab.runs() == ["b.txt"]
    assert sorted(path.name for path in old.glob("points/*/*")) == ["a", "c"]


def test_a_marked_file_in_a_global_concerns_all_points_and_a_default_only_its_own(lab, tmp_path):
    for name in ("shared", "usual", "special"):
        (tmp_path / name).write_text("1")
    body, signature = "return open(aid.DATA).read() + open(x).read()", "x=sweepery.file('usual')"
    task = lab.define(body, signature, "import sweepery; DATA = sweepery.file('shared')")
    axis = [sweepery.file("usual"), sweepery.file("special")]
    assert task.sweep(x=axis).values() == ["11", "11"]
    (tmp_path / "shared").write_text("2")
    assert task.sweep(x=axis).values() == ["21", "21"]
    lab.runs()
    (tmp_path / "usual").write_text("3")
    assert task.sweep(x=axis).values() == ["23", "21"] and lab.runs() == ["usual"]


def test_the_wait_names_an_input_file_that_changed_meanwhile(lab, tmp_path, capsys):
    (tmp_path / "data").write_text("1")
    batch = lab.define().sweep(x=sweepery.file("data")).wait()
    assert "changed after" not in capsys.readouterr().err
    (tmp_path / "data").write_text("2")
    batch.wait()
    assert "data changed after the submission" in capsys.readouterr().err


@pytest.mark.parametrize("restored", ["during", "after"])
def test_a_file_that_was_edited_during_the_run_counts_as_changed_though_it_is_put_back(lab, tmp_path, restored):
    (data := tmp_path / "data").write_text("right")
    body = (
        "import pathlib, time\n    while not pathlib.Path('edited').exists(): time.sleep(0.01)\n"
        "    text = open(x).read(); print('read')\n"
        "    while not pathlib.Path('gate').exists(): time.sleep(0.01)\n    time.sleep(0.05); return text"
    )
    task = lab.define(body)
    batch = task.sweep(x=sweepery.file("data"))
    data.write_text("wrong")
    (tmp_path / "edited").touch()
    until(lambda: batch[0].log == "read\n")
    if restored == "during":
        data.write_text("right")
    (tmp_path / "gate").touch()
    until(lambda: batch._stored.refresh().is_collated)
    assert batch.values() == ["wrong"]
    data.write_text("right")
    assert task.sweep(x=sweepery.file("data")).values() == ["right"]
    until(lambda: batch._stored.refresh().is_collated)
    lab.runs()
    assert task.sweep(x=sweepery.file("data")).values() == ["right"] and lab.runs() == []


def test_a_sweep_whose_points_a_later_one_took_over_says_so(lab, capsys):
    first = lab.define(queue="nobody").sweep(x=[1, 2])
    second = lab.define("return x * 3").sweep(x=[1, 2])
    assert "unfinished points now run the new code (function sim.f changed)" in capsys.readouterr().err
    assert second.values() == [3, 6] and "warning" not in capsys.readouterr().err
    assert first.values() == [3, 6] and "2 points come from the code of a later sweep" in capsys.readouterr().err


def test_results_that_a_new_validate_has_not_seen_are_mentioned(lab, capsys):
    lab.define().sweep(x=[1]).wait()
    for check, mentioned in ((math.isfinite, True), (math.isfinite, False), (bool, True)):
        lab.define(validate=check).sweep(x=[1])
        assert ("1 finished point did not have this validate" in capsys.readouterr().err) == mentioned


def test_a_priority_stays_until_a_sweep_names_another(lab, pool):
    task = lab.define(queue="nobody")
    batch = task.sweep(x=[1])
    batch.set_priority(1)
    for options, expected in (({}, 1), ({"priority": 5}, 5), ({"priority": 0}, 0), ({}, 0)):
        task.options(**options).sweep(x=[1, 2])
        assert pool.ledger.find(batch.owner, batch.name).priority == expected


def test_a_function_from_another_file_does_not_take_over_a_default_name(lab):
    lab.define(name=None).sweep(x=[1])
    with pytest.raises(sweepery.InputError, match=r"sim\.py.*other\.py.*name"):
        lab.define(name=None, file="other.py").sweep(x=[1])


def test_a_new_parameter_needs_backfill_which_keeps_results_and_seeds(lab):
    seeds = lab.define(seed=3).sweep(x=[1, 2]).wait().to_pandas()._seed.tolist()
    with pytest.raises(sweepery.InputError, match="backfill"):
        lab.define("return x * 2 + rho", "x, rho", seed=3).sweep(x=[1, 2], rho=[0.0, 0.5])
    with pytest.raises(sweepery.CodeChangedError, match="seed changed"):
        lab.define("return x * 2 + rho", "x, rho", seed=4, backfill={"rho": 0.0}).sweep(x=[1, 2], rho=[0.0, 0.5])
    lab.runs()
    batch = lab.define("return x * 2 + rho", "x, rho", seed=3, backfill={"rho": 0.0}).sweep(rho=[0.0, 0.5], x=[1, 2])
    assert batch.values() == [2, 4, 2.5, 4.5] and lab.runs() == ["1", "2"]
    assert batch.to_pandas()._seed.tolist()[:2] == seeds


def test_repeat_can_be_raised_later(lab):
    body = "import random; return random.random()"
    two = lab.define(body, repeat=2).sweep(x=[1]).values()
    lab.runs()
    three = lab.define(body, repeat=3).sweep(x=[1]).values()
    assert three[:2] == two and len(set(three)) == 3 and lab.runs() == ["1"]


def test_two_submissions_at_once_store_each_point_once(pool):
    script = pool.write(
        "race.py",
        """
        import sys, sweepery
        def raced(x):
            return x
        task = sweepery.App().task(raced)
        for step in range(15):
            task.sweep(x=range(step * 2, step * 2 + int(sys.argv[1])))
        """,
    )
    assert [racer.wait() for racer in [pool.start(sys.executable, script, width) for width in (3, 5)]] == [0, 0]
    assert sorted(pool.app.batch("raced").values()) == list(range(33))


def test_a_points_file_may_spell_its_headers_otherwise(lab, tmp_path):
    (tmp_path / "points.csv").write_text("X ;Learning Rate\n1;0,5\n2;1,5\n")
    task = lab.define("return x * learning_rate", "x, learning_rate")
    assert task.sweep(sweepery.points("points.csv")).values() == [0.5, 3.0]


def test_points_that_leave_a_parameter_out_get_its_default(lab):
    task = lab.define("return x * tol", "x, tol=0.5")
    assert task.sweep(sweepery.grid(x=1, tol=[2, 3]) + sweepery.grid(x=8)).values() == [2, 3, 4]
    assert lab.runs() == ["1", "1", "8"]
    assert task.sweep([{"x": 8, "tol": 0.5}, {"x": 2}]).values() == [4, 1]
    assert lab.runs() == ["2"]
    with pytest.raises(sweepery.InputError, match="no value for 'x'"):
        task.sweep([{"x": 1}, {"tol": 1}])


@pytest.mark.parametrize("change", ["retry", "delete", "extend", "rerun"])
def test_the_tables_link_is_gone_while_the_table_is_out_of_date(project, change):
    batch = project.app.task(lambda x: x).options(name="b").sweep(x=[1, 2]).wait(workers=1)
    link = project.home / "results/b/table.parquet"
    project.app.task(lambda x: x).options(name="b").sweep(x=[1, 2])
    assert link.resolve() == batch.table_path
    if change in ("retry", "delete"):
        project.run("sweepery", change, "b", "--where", "x == 1")
    elif change == "extend":
        project.app.task(lambda x: x).options(name="b").sweep(x=[3])
    else:
        project.app.task(lambda x: -x).options(name="b", if_changed="rerun").sweep(x=[1, 2])
    assert not link.is_symlink()


def test_a_batch_with_repeats_stays_seeded_and_says_if_it_was_not(lab, capsys):
    task = lab.define("import random; return random.random() == random.Random(sweepery.current().seed).random()")
    assert task.sweep(x=[1]).values() == [False]
    assert task.options(repeat=2).sweep(x=[1]).values() == [False, True]
    assert "1 finished point did not have seeded random numbers" in capsys.readouterr().err
    assert task.sweep(x=[2]).values() == [True]


def test_refining_an_axis_of_integers_warns_that_its_values_come_twice(lab, capsys):
    task = lab.define()
    task.sweep(x=range(1, 3))
    task.sweep(x=[0.5, 3.0])
    assert "warning" not in capsys.readouterr().err
    task.sweep(x=[1.5, 2.0]).wait()
    assert "x now has both 2 and 2.0" in capsys.readouterr().err


@pytest.mark.parametrize("holder", ["frame", "array"])
def test_a_file_stays_marked_in_pandas_and_numpy(lab, tmp_path, holder):
    import pandas as pd

    for text in ("old", "newer"):
        (tmp_path / "in.dat").write_text(text)
        task, paths = lab.define("return open(x).read()"), sweepery.files("*.dat")
        batch = task.sweep(pd.DataFrame({"x": paths})) if holder == "frame" else task.sweep(x=np.array(paths))
        assert batch.values() == [text]


def test_files_of_one_name_size_and_date_in_two_folders_are_told_apart(tmp_path, monkeypatch):
    first, second = (tmp_path / name / "d.txt" for name in "AB")
    for path in (first, second):
        path.parent.mkdir()
    first.write_text("1")
    second.write_text("2")  # most often within one tick of the file system's clock
    monkeypatch.chdir(first.parent)
    known = marked.mark(["d.txt"], {})
    monkeypatch.chdir(second.parent)
    assert marked.changed(known, marked.mark(["d.txt"], known)) == ["d.txt"]

"""Studies of several stages, on a real worker."""

import importlib
import json
import sys
import time

import numpy as np
import pytest

import sweepery
from support.waiting import until
from sweepery import InputError, PointError, folder_of, result_of, table_of


@pytest.fixture
def stage(pool, tmp_path):
    """Makes a task under a name of this test's own."""
    return lambda function, **options: pool.app.task(function).options(
        **{"name": f"{tmp_path.name}-{function.__name__}"} | options
    )


def train(lr, fold, folder):
    """Its result differs each time. Files in `folder` make it wait or fail."""
    while (folder / f"wait-{lr}-{fold}").exists():
        time.sleep(0.01)
    if (folder / f"fail-{lr}-{fold}").exists():
        raise ValueError("diverged")
    (sweepery.current().dir / "weights").write_text(str(stamp := time.time_ns()))
    return {"weight": lr * 10 + fold, "stamp": stamp}


def evaluate(model, data):
    return {"score": model["weight"] + len(data), "seen": model["stamp"], "stamp": time.time_ns()}


def average(rows):
    return {"mean": rows.score.mean(), "n": len(rows), "seen": int(rows.stamp.max()), "stamp": time.time_ns()}


@pytest.fixture
def study(stage, tmp_path):
    def submit(folds=2, **options):
        models = stage(train).sweep(lr=[1, 2], fold=range(folds), folder=tmp_path)
        scores = stage(evaluate).sweep(model=result_of(models), data=["a", "bb"])
        return models, scores, stage(average, **options).sweep(rows=table_of(scores, by=["lr", "data"]))

    return submit


def column(batch, name):
    return batch.to_pandas()[name].tolist()


def states(batch):
    return "".join(point.state[0] for point in batch)


def ran_again(batch, before):
    return [at for at, stamp in enumerate(column(batch, "stamp")) if stamp != before[at]]


@pytest.mark.quick
def test_results_fan_out_and_in_with_their_parameters_as_columns(study):
    _, scores, means = study()
    table = means.wait().to_pandas()
    assert table[["lr", "data", "mean", "n"]].to_numpy().tolist() == [
        [1, "a", 11.5, 2],
        [1, "bb", 12.5, 2],
        [2, "a", 21.5, 2],
        [2, "bb", 22.5, 2],
    ]
    assert list(scores.to_pandas())[:5] == ["lr", "fold", "folder", "data", "score"]


def test_an_upstream_parameter_is_passed_only_where_it_is_named(stage, tmp_path):
    def use(model, fold, **others):
        return fold, sorted(others)

    models = stage(train).sweep(lr=1, fold=[3, 4], folder=tmp_path)
    assert stage(use).sweep(model=result_of(models), own=0).values() == [(3, ["own"]), (4, ["own"])]


def test_a_point_starts_as_soon_as_its_own_sources_are_done(study, tmp_path):
    (gate := tmp_path / "wait-1-0").touch()
    _, scores, means = study()
    until(lambda: states(means) == "ppdd")
    assert states(scores) == "ppdddddd"
    gate.unlink()
    assert states(means.wait()) == "dddd"


def test_starting_over_withdraws_exactly_what_drew_on_the_point(study, tmp_path):
    models, scores, means = study()
    before = column(means.wait(), "stamp"), column(scores, "stamp")
    (gate := tmp_path / "wait-2-0").touch()
    models.retry(where="lr == 2 and fold == 0")
    assert (states(scores), states(means)) == ("ddddppdd", "ddpp")
    gate.unlink()
    assert (ran_again(means.wait(), before[0]), ran_again(scores, before[1])) == ([2, 3], [4, 5])
    assert column(scores, "seen") == np.repeat(column(models, "stamp"), 2).tolist()


def test_a_point_that_reads_a_folder_is_ended_before_the_folder_is_replaced(stage, tmp_path):
    def read(run, folder):
        first = (run / "weights").read_text()
        (sweepery.current().checkpoint / first).touch()
        (folder / "reading").touch()
        while (folder / "hold").exists():
            time.sleep(0.01)
        return (run / "weights").read_text(), [each.name for each in sweepery.current().checkpoint.iterdir()]

    (tmp_path / "hold").touch()
    models = stage(train).sweep(lr=1, fold=0, folder=tmp_path)
    reader = stage(read).sweep(run=folder_of(models))
    until((tmp_path / "reading").exists)
    models.retry(where="True")
    (tmp_path / "hold").unlink()
    assert reader.values() == [(stamp := str(models[0].value["stamp"]), [stamp])]


def test_a_failure_cancels_what_draws_on_it_and_is_named(study, tmp_path):
    (tmp_path / "fail-2-1").touch()
    models, scores, means = study()
    assert (states(means.wait()), states(scores)) == ("ddcc", "ddddddcc")
    assert scores[6].error == column(scores, "_error")[6]
    assert f"point 3 of {models.name} (lr=2, fold=1," in scores[6].error and scores[6].error.endswith("which failed")
    with pytest.raises(PointError, match=rf"point 6 of {scores.name} .* which is cancelled"):
        means.values()


def test_cancelled_points_come_back_when_the_failure_is_retried(study, tmp_path):
    (broken := tmp_path / "fail-2-1").touch()
    models, _, means = study()
    means.wait()
    broken.unlink()
    models.retry()
    assert column(means.wait(), "mean") == [11.5, 12.5, 21.5, 22.5]


def test_a_table_may_run_on_the_rows_that_it_has_and_runs_again_with_more(study, tmp_path):
    (broken := tmp_path / "fail-2-1").touch()
    models, _, means = study(after_failure="run")
    assert column(means.wait(), "n") == [2, 2, 1, 1]
    broken.unlink()
    models.retry()
    assert column(means.wait(), "n") == [2, 2, 2, 2]


def test_a_table_that_lacked_rows_does_not_stand_once_all_are_asked_for(study, stage, tmp_path):
    (tmp_path / "fail-2-1").touch()
    _, scores, means = study(after_failure="run")
    means.wait()
    assert states(stage(average).sweep(rows=table_of(scores, by=["lr", "data"])).wait()) == "ddcc"


def test_submitting_the_same_study_again_runs_nothing(study):
    before = column(study()[2].wait(), "stamp")
    assert column(study()[2], "stamp") == before


def test_added_points_get_their_downstream_points_and_grown_groups_run_again(study):
    _, scores, means = study()
    before = column(scores.wait(), "stamp")
    means.wait()
    assert column(study(folds=3)[2].wait(), "mean") == [12, 13, 22, 23]
    assert not ran_again(scores, before)


def test_a_group_that_gains_nothing_stands(stage, tmp_path):
    def count(rows):
        return {"n": len(rows), "stamp": time.time_ns()}

    models = stage(train).sweep(lr=[1, 2], fold=0, folder=tmp_path)
    before = column(stage(count).sweep(rows=table_of(models.name, by="lr")).wait(), "stamp")
    stage(train).sweep(lr=2, fold=1, folder=tmp_path)
    counts = stage(count).sweep(rows=table_of(models.name, by="lr")).wait()
    assert (column(counts, "n"), ran_again(counts, before)) == ([1, 2], [1])


def test_a_view_gives_only_its_own_points(stage, tmp_path):
    stage(train).sweep(lr=[1, 2, 3], fold=0, folder=tmp_path)
    view = stage(train).sweep(lr=[3, 1], fold=0, folder=tmp_path)
    assert column(stage(evaluate).sweep(model=result_of(view), data="").wait(), "score") == [30, 10]


def test_references_and_axes_are_joined_on_the_parameters_that_they_share(stage):
    def left(a, b):
        return f"{a}{b}"

    def right(b, c):
        return f"{b}{c}"

    def both(x, y, k):
        return x, y, k

    x, y = stage(left).sweep(a=[1, 2], b=["p", "q"]), stage(right).sweep(b=["q", "r"], c=[7, 8])
    joined = stage(both).sweep(sweepery.zipped(c=[8, 7], k=["i", "j"]), x=result_of(x), y=result_of(y))
    assert joined.values() == [("1q", "q7", "j"), ("1q", "q8", "i"), ("2q", "q7", "j"), ("2q", "q8", "i")]


def test_repeats_stay_apart_downstream(stage):
    def draw(x):
        return sweepery.current().seed

    def same(seed):
        return seed

    draws = stage(draw, repeat=3).sweep(x=[1, 2])
    assert stage(same).sweep(seed=result_of(draws)).values() == draws.values()


def test_each_stage_of_a_chain_draws_random_numbers_of_its_own(stage, tmp_path):
    def walk(steps):
        return (*steps, (sweepery.current().seed, np.random.random()))

    def start(x):
        return walk(())

    batch = stage(start, seed=1).sweep(x=[1, 2])
    for step in range(2):
        batch = stage(walk, name=f"{tmp_path.name}-{step}", seed=1).sweep(steps=result_of(batch))
    steps = [step for value in batch.values() for step in value]
    assert len({seed for seed, _ in steps}) == len({number for _, number in steps}) == 6
    assert column(batch, "_seed") == [value[-1][0] for value in batch.values()]
    assert [seed for seed, _ in steps[:3]] == [2269733150, 1120975911, 2032598887]  # part of the format


def test_a_large_value_is_not_copied_and_no_point_sees_anothers_change(stage, pool):
    def make(n):
        return np.ones(n)

    def spoil(array, k):
        array *= k
        return float(array.sum())

    sums = stage(spoil).sweep(array=result_of(stage(make).sweep(n=10**6)), k=[2, 3, 4])
    assert sums.values() == [2e6, 3e6, 4e6]
    own = pool.home / "batches" / pool.app.sweepery_client.header(sums.name).id
    # The value has 8 MB. What is there is the code, which holds all the test modules that have been imported.
    assert sum(file.stat().st_size for file in own.glob("blobs/*")) < 4 * 10**6


def test_an_object_arrives_though_only_the_upstream_code_has_its_class(stage, tmp_path, monkeypatch):
    def size(mesh):
        return mesh.cells

    (tmp_path / "meshing.py").write_text(
        "class Mesh:\n    cells = 7\n\ndef mesh(n):\n    made = Mesh()\n    made.cells *= n\n    return made\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    meshes = stage(importlib.import_module("meshing").mesh).sweep(n=[1, 2])
    del sys.modules["meshing"]
    (tmp_path / "meshing.py").unlink()
    assert stage(size).sweep(mesh=result_of(meshes)).values() == [7, 14]


def test_programs_get_fields_folders_and_tables_from_the_command_line(pool):
    def run(name, command, *more):
        done = pool.run("sweepery", "run", "--name", name, "--shell", "--command", command, *more, "--format", "json")
        return json.loads(done.stdout)

    run("mesh", """echo {n} > grid; echo '{"cells": {n}0}'""", "n=1..3", "kind=a,b")
    references = "--result-of", "m=mesh", "--folder-of", "run=mesh"
    solved = run("solve", """echo '{"u":' $(({m.cells} + $(cat {run}/grid))) '}'""", *references, "--where", "n > 1")
    assert [(row["n"], row["u"]) for row in solved] == [(2, 22), (2, 22), (3, 33), (3, 33)]
    fitted = run("fit", "cut -d, -f1-3 {rows} | xargs", "--table-of", "rows=solve:kind")
    assert [row["stdout"] for row in fitted] == ["n,kind,u 2,a,22 3,a,33", "n,kind,u 2,b,22 3,b,33"]


def test_local_workers_also_run_what_the_batch_draws_on(stage, tmp_path):
    def count(rows):
        return len(rows)

    models = stage(train, queue="unserved").sweep(lr=[1, 2], fold=0, folder=tmp_path)
    scores = stage(evaluate, queue="unserved").sweep(model=result_of(models), data="a")
    assert stage(count, queue="unserved").sweep(rows=table_of(scores)).wait(workers=1).values() == [2]


def test_deleting_a_batch_names_those_that_draw_on_it(study):
    models, scores, means = study()
    with pytest.raises(InputError, match=f"{scores.name} draws on it"):
        models.delete()
    for batch in (means, scores, models):
        batch.delete()
    assert "deleted" in repr(models)


def test_a_batch_does_not_expire_before_those_that_draw_on_it(study, pool):
    models, scores, means = study()
    models.expire_after(0.001)
    assert len(means.values()) == len(pool.app.batch(models.name)) == 4
    means.delete()
    scores.delete()
    with pytest.raises(InputError, match="There is no batch"):
        pool.app.batch(models.name)


def anything(**arguments):
    return 0


def test_a_function_among_the_upstream_parameters_stays_the_same_point(project):
    script = """
        import sweepery
        app = sweepery.App()
        def negative(x): return -x
        def up(act): return act(1)
        def down(x): return x + EDIT
        ups = app.task(up).sweep(act=[negative, abs])
        print(len(app.task(down).sweep(x=sweepery.result_of(ups), act=negative)), len(app.batch("down")))
    """
    for edit in "01":
        project.write("study.py", script.replace("EDIT", edit))
        assert project.run(sys.executable, "study.py").stdout == "1 1\n"


REFUSALS = {
    "There is no batch 'nowhere'": lambda up: {"x": result_of("nowhere")},
    "takes what sweep": lambda up: {"x": result_of(anything)},
    "'lr' is the argument for .* a parameter of": lambda up: {"lr": result_of(up)},
    "grouped by 'flod'.* 'fold'": lambda up: {"x": table_of(up, by="flod")},
    "ambiguous: fold is an axis": lambda up: {"x": table_of(up, by="lr"), "fold": [0, 1]},
    "join on lr is ambiguous.* 1 and the other 1.0": lambda up: {"x": result_of(up), "lr": [1.0, 2.0]},
    "join on lr leaves no point": lambda up: {"x": result_of(up), "lr": 5},
    "only as a keyword of sweep": lambda up: {"x": [result_of(up)]},
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_bad_reference_is_refused_by_name_before_anything_is_stored(stage, pool, words):
    up = stage(anything, name="refusals", queue="unserved").sweep(lr=[1, 2], fold=[0, 1])
    before = [header.name for header in pool.ledger.headers()]
    with pytest.raises(InputError, match=words):
        stage(anything).sweep(**REFUSALS[words](up))
    assert [header.name for header in pool.ledger.headers()] == before


@pytest.mark.parametrize("how", ["itself", "reference", "after"])
def test_a_cycle_is_refused(stage, how, tmp_path):
    first = stage(anything, queue="unserved")
    second = stage(anything, name=f"{tmp_path.name}-2").sweep(x=result_of(up := first.sweep(a=1)))
    with pytest.raises(InputError, match="waits for it" if how == "after" else "would be a cycle"):
        if how == "after":
            first.options(after=second).sweep(a=1)
        else:
            first.sweep(y=result_of(up if how == "itself" else second))


def test_a_batch_keeps_its_references(stage, tmp_path):
    one, other = (stage(anything, name=f"{tmp_path.name}-{n}", queue="unserved").sweep(a=1) for n in (1, 2))
    stage(anything).sweep(x=result_of(one))
    for axes in ({"x": result_of(other)}, {"x": folder_of(one)}, {"a": 1}):
        with pytest.raises(InputError, match=f"draw on x=result_of.{one.name}"):
            stage(anything).sweep(**axes)


def test_two_sources_of_repeats_clash(stage, tmp_path):
    up = stage(anything, name=f"{tmp_path.name}-up", repeat=2, queue="unserved").sweep(a=1)
    with pytest.raises(InputError, match="_repeat would come both from"):
        stage(anything, repeat=2).sweep(x=result_of(up))


def test_an_axis_value_that_meets_nothing_is_mentioned(stage, tmp_path, capsys):
    up = stage(anything, name=f"{tmp_path.name}-up", queue="unserved").sweep(a=[1, 2])
    assert len(stage(anything).sweep(x=result_of(up), a=[2, 3])) == 1
    assert "nothing for 1 point of this sweep's own axes, such as a=3" in capsys.readouterr().err


@pytest.mark.parametrize("is_opaque", [False, True])
def test_a_program_whose_table_has_only_previews_is_warned(pool, stage, is_opaque):
    def fit(x):
        return {"loss": x, "model": range(x) if is_opaque else np.arange(x)}

    name = f"previews-{is_opaque}"
    pool.app.command("cat {rows}", name=name).sweep(rows=table_of(stage(fit).sweep(x=[2, 3]))).wait()
    said = pool.run("sweepery", "status", name).stdout
    assert ("only previews of the objects in 'model'" in said) == is_opaque

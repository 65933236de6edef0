import os
import time
from dataclasses import dataclass

import pytest

from support.waiting import until
from sweepery import InputError, folder_of, result_of, search, table_of, uniform
from sweepery.tasks.transfer.exporting import export_batch
from sweepery.tasks.transfer.importing import import_batch

X = {"x": uniform(-10, 10)}


@dataclass(frozen=True)
class Layer:
    width: int


def gated(x, gate, layer=None):
    while not os.path.exists(gate):
        time.sleep(0.02)
    return x


def scaled(model, k):
    return model * k


def count(rows):
    return len(rows)


@pytest.fixture
def gate(tmp_path):
    """No trial ends before this file exists."""
    yield tmp_path / "open"
    (tmp_path / "open").touch()


@pytest.fixture
def stage(pool, request):
    return lambda function, **more: pool.app.task(function).options(
        name=f"{request.node.name[-40:]}_{function.__name__}", **more
    )


def test_workers_make_the_points_of_a_chain_of_stages_as_a_later_submission_would(task, stage, gate, capsys):
    def score(model, run, layer, k, scale=2):
        return model * k * scale * layer.width * run.is_dir()

    def study():
        models = task(gated, minimize="result").sweep(search(X | {"layer": [Layer(1), Layer(2)]}, 4), gate=str(gate))
        scores = stage(score, time_limit="{k}m").sweep(model=result_of(models), run=folder_of(models), k=[5, 10])
        return models, scores, stage(count).sweep(rows=table_of(scores, by="k"))

    models, scores, counts = study()
    assert (len(scores), scores.counts()["pending"], scores._stored.header.runnable) == (0, 8, 0)
    gate.touch()
    assert counts.wait(timeout=90).values() == [4, 4]
    assert scores.values() == [each.value * k * 2 * each.params["layer"].width for each in models for k in (5, 10)]
    capsys.readouterr()
    assert [batch.counts()["done"] for batch in study()] == [4, 8, 2]
    assert capsys.readouterr().err.count(", 0 new") == 3


def test_a_table_has_parameters_of_a_class_that_its_function_does_not_name(task, stage):
    def widths(rows):
        return [each.width for each in rows.layer]

    models = task(lambda layer: 0).sweep(layer=[Layer(1), Layer(2)])
    assert stage(widths).sweep(rows=table_of(models)).wait().values() == [[1, 2]]


def test_a_table_is_computed_again_when_its_search_goes_on(task, stage, gate):
    def study(n):
        return stage(count).sweep(rows=table_of(task(gated, minimize="result").sweep(search(X, n), gate=str(gate))))

    gate.touch()
    assert study(2).wait(timeout=90).values() == [2]
    gate.unlink()
    later = study(6)
    gate.touch()
    assert later.wait(timeout=90).values() == [6]


def test_a_stage_says_that_its_search_was_cancelled_and_goes_on_with_it(task, stage, gate, pool, tmp_path, capsys):
    models = task(gated, minimize="result").sweep(search(X, 5), gate=str(gate))
    counts = stage(count).sweep(rows=table_of(models.name))
    until(lambda: models.counts()["running"])
    models.cancel()
    assert len(counts.wait(timeout=90)) == 0
    assert f"`sweepery retry {models.name}` goes on with both" in capsys.readouterr().err
    export_batch(pool.app.sweepery_client, counts.name, tmp_path / "export")
    gate.touch()
    models.retry()
    assert counts.wait(timeout=90).values() == [5]

    counts.delete()
    models.delete()
    import_batch(pool.app.sweepery_client, tmp_path / "export")
    pool.app.batch(models.name).retry()
    assert pool.app.batch(counts.name).wait(timeout=90).values() == [5]


@pytest.mark.parametrize("is_other_done", [False, True])
def test_a_search_that_was_cancelled_beside_another_goes_on_with_its_stage(task, stage, gate, pool, is_other_done):
    sweep = task(gated, minimize="result").sweep
    models, other = (sweep(search(X, 5), gate=str(gate), layer=layer) for layer in (1, 2))
    counts = stage(count).sweep(rows=table_of(models))
    until(lambda: models.counts()["running"] + other.counts()["running"])
    models.cancel()
    if is_other_done:
        gate.touch()
        assert len(counts.wait(timeout=90)) == 0
    pool.app.batch(models.name).retry()
    gate.touch()
    assert counts.wait(timeout=90).values() == [5] and len(other.values()) == 5


def test_a_promise_that_was_cancelled_beside_another_is_kept_on_retry(task, stage, gate):
    models = task(gated, minimize="result").sweep(search(X, 3), gate=str(gate))
    sweep = stage(scaled).sweep
    once, twice = (sweep(model=result_of(models), k=k) for k in (1, 2))
    once.cancel()
    gate.touch()
    assert len(twice.values()) == 3 and len(once) == 0
    assert once.retry().values() == models.values()


def test_what_needs_the_trials_at_once_is_refused_while_they_are_to_come(task, stage, gate):
    models = task(gated, minimize="result").sweep(search(X, 5), gate=str(gate))
    with pytest.raises(InputError, match=f"--first cannot be honoured.*`sweepery wait {models.name}`"):
        stage(count, first=1).sweep(rows=table_of(models))
    with pytest.raises(InputError, match="'y', which is not a parameter"):
        stage(count).sweep(rows=table_of(models, by="y"))
    models.cancel()


def test_a_stage_over_a_name_does_not_wait_for_a_search_that_was_cancelled_before(task, stage, gate, capsys):
    sweep = task(gated, minimize="result").sweep
    first = sweep(search(X, 5), gate=str(gate), layer=1)
    until(lambda: first.counts()["running"])
    had = len(first.cancel())
    second = sweep(search(X, 3), gate=str(gate), layer=2)
    scores = stage(scaled).sweep(model=result_of(second.name), k=1)
    assert f"model lacks {5 - had} points of {first.name}" in capsys.readouterr().err
    gate.touch()
    counts = scores.wait(timeout=90).counts()
    assert (counts["done"], counts["cancelled"]) == (3, had)


@pytest.mark.parametrize("is_other_done", [False, True])
def test_retry_goes_on_with_the_stage_of_a_search_that_another_has_followed(task, stage, gate, is_other_done):
    sweep, other = task(gated, minimize="result").sweep, gate.with_name("other")
    first = sweep(search(X, 5), gate=str(gate))
    counts = stage(count).sweep(rows=table_of(first, by="gate"))
    first.cancel()
    counts.wait(timeout=90)
    second = sweep(search(X, 3), gate=str(other))
    if is_other_done:
        other.touch()
        second.wait(timeout=90)
    later = stage(count).sweep(rows=table_of(second, by="gate"))
    first.retry()
    gate.touch()
    other.touch()
    assert [each.wait(timeout=90).values() for each in (counts, later)] == [[5], [3]]


def test_a_stage_that_is_submitted_again_takes_the_trials_that_a_cancelled_search_has(task, stage, gate, capsys):
    models = task(gated, minimize="result").sweep(search(X, 5), gate=str(gate))
    stage(scaled).sweep(model=result_of(models), k=1)
    until(lambda: models.counts()["running"])
    models.cancel()
    again = stage(scaled).sweep(model=result_of(models), k=1).wait(timeout=90)
    assert len(again) == len(models) and "never made" not in capsys.readouterr().err

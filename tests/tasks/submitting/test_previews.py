"""Previews, `first`, and sweeps with derived parameters."""

import pytest

import sweepery as sw
from sweepery.tasks.errors import InputError
from sweepery.tasks.submitting.preview import Counts, preview


@pytest.fixture
def task(pool, tmp_path):
    return lambda function, **options: pool.app.task(function).options(name=tmp_path.name[-60:], **options)


def previewed(task, *spaces, **axes):
    return preview(task.sweepery_client, task.recipe(), spaces, axes)


def values(batch):
    return [point.value for point in batch.wait(workers=0)]


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda nx: nx, 4), (lambda dt: dt, 0.25), (lambda nx, dt=9: nx * dt, 1.0), (lambda **named: named, {"nx": 4})],
)
def test_a_derived_parameter_is_passed_where_it_is_named(task, function, expected):
    batch = task(function).sweep(sw.grid(nx=[4]).derive(dt=lambda nx: 1 / nx))
    assert values(batch) == [expected]
    assert batch[0].params == {"nx": 4, "dt": 0.25}


def test_an_edited_formula_gives_new_points(task, capsys):
    step = task(lambda dt: dt)
    values(step.sweep(sw.grid(nx=[2]).derive(dt=lambda nx: 1 / nx)))
    values(step.options(repeat=2).sweep(sw.grid(nx=[2, 4]).derive(dt=lambda nx: 1 / nx)))
    assert "the formula" not in capsys.readouterr().err
    assert values(step.sweep(sw.grid(nx=[2, 4]).derive(dt=lambda nx: 2 / nx))) == [1.0, 0.5]
    assert "the formula of dt gives other values than before" in capsys.readouterr().err


def test_a_misspelt_derived_parameter_is_mentioned(task, capsys):
    previewed(task(lambda nx, step=1: 0), sw.grid(nx=[2]).derive(stepp=lambda nx: nx))
    assert "Did you mean 'step'" in capsys.readouterr().err


def test_the_full_sweep_reuses_the_first_points(task):
    add = task(lambda a, b: a + b)
    assert values(add.options(first=4).sweep(a=[10, 20], b=range(3))) == [10, 11, 12, 20]
    assert previewed(add, a=[10, 20], b=range(3)).counts == Counts(new=2, reused=4)
    assert values(add.sweep(a=[10, 20], b=range(3))) == [10, 11, 12, 20, 21, 22]


def test_a_preview_counts_stale_points_and_changes_nothing(task, pool):
    batch = task(lambda x: 1 / x).sweep(x=[0, 1, 2]).wait(workers=0)
    before = batch._stored.refresh()
    found = previewed(task(lambda x: 2 / x), x=[0, 1, 3, 4])
    assert found.counts == Counts(new=2, stale=1, to_retry=1)
    assert "has changed" in found.refusal
    assert batch._stored.refresh().revision == before.revision
    assert (batch._stored.header.code, batch._stored.header.total) == (before.code, 3)


def test_a_preview_stores_no_large_value(task, pool):
    blobs = set(pool.ledger.endpoint.client().scan_iter("*blob*"))
    assert previewed(task(lambda x: 0), x=[bytes(10**6)]).parameters[0].types == ["bytes"]
    assert set(pool.ledger.endpoint.client().scan_iter("*blob*")) == blobs


def test_a_preview_has_the_commands_that_run(pool):
    echo = pool.app.command("""echo {x} "{x}" '{x}' {_seed}""", shell=True, name="quoting")
    value = """a "b' $c"""
    command = previewed(echo, x=value).examples[0].command
    assert pool.run("bash", "-c", command).stdout == values(echo.sweep(x=value))[0]["stdout"] + "\n"


def test_a_preview_refuses_a_format_that_does_not_suit(pool):
    with pytest.raises(InputError, match=r"\{x:d\} cannot be filled in with 0.5"):
        previewed(pool.app.command("echo {x:d}", name="format"), x=0.5)

"""How a function's signature becomes a point's call, and mistakes in calling a batch's methods."""

import functools

import numpy as np
import pytest

import sweepery


def test_defaults_that_a_copy_would_not_do_for_are_left_to_the_function(pool):
    class Plain:
        pass

    unset, settings = Plain(), Plain()

    def is_unset(value):
        return value is unset

    def optional(x, limit=unset, config=settings):
        return is_unset(limit)

    batch = pool.app.task(optional).sweep(x=[1])
    assert batch.values() == [True] and list(batch[0].params) == ["x", "config"]
    assert pool.app.task(np.sqrt).sweep(x=[4]).values() == [2]


def test_a_decorator_may_supply_an_argument_or_change_a_default(pool):
    def inner(x, scale=1, offset=0):
        return x * scale + offset

    @functools.wraps(inner)
    def rescaled(*args, scale=2, **kwargs):
        return inner(*args, scale=scale, **kwargs)

    @functools.wraps(inner)
    def supplied(x):
        return inner(x, 3)

    batches = [pool.app.task(each).options(name=each.__code__.co_name).sweep(x=[1]) for each in (rescaled, supplied)]
    assert [batch.values() for batch in batches] == [[rescaled(1)], [supplied(1)]]
    assert [batch[0].params for batch in batches] == [{"x": 1, "scale": 2, "offset": 0}, {"x": 1}]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda app, batch: batch.retry(where=lambda x: x > 1), sweepery.InputError, "condition as text"),
        (lambda app, batch: batch["x"], TypeError, "to_pandas"),
        (lambda app, batch: batch.set_priority(None), sweepery.InputError, "from 0 to 9"),
        (lambda app, batch: batch.wait(timeout="soon"), sweepery.InputError, "timeout"),
        (lambda app, batch: batch.wait(timeout="1ms"), TimeoutError, "0.001 s"),
        (lambda app, batch: app.batch(batch), sweepery.InputError, "by its name"),
    ],
)
def test_a_mistaken_call_is_explained(pool, call, error, message):
    batch = pool.app.task(abs).options(queue="nobody").sweep(x=[1])
    with pytest.raises(error, match=message):
        call(pool.app, batch)

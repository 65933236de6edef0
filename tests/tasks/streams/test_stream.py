import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import sweepery
from support.remains import assert_nothing_is_left, keys, stored_files
from support.waiting import until
from sweepery.tasks.batches import changes
from sweepery.tasks.ledger import PAGE


def test_each_point_comes_out_once_with_all_that_is_known_of_it(pool):
    def scale(x, factor=2):
        print("at", x)
        if x == 3:
            raise ValueError("three")
        return x * factor

    stream = pool.app.task(scale).stream([0, 1, {"x": 1, "factor": 5}, 3, 1])
    found = sorted(stream, key=lambda outcome: outcome.index)

    assert [(each.index, each.params, each.state, each.value, each.error, each.log) for each in found] == [
        (0, {"x": 0, "factor": 2}, "done", 0, None, "at 0\n"),
        (1, {"x": 1, "factor": 2}, "done", 2, None, "at 1\n"),
        (2, {"x": 1, "factor": 5}, "done", 5, None, "at 1\n"),
        (3, {"x": 3, "factor": 2}, "failed", None, "ValueError: three", "at 3\n"),
        (4, {"x": 1, "factor": 2}, "done", 2, None, "at 1\n"),
    ]
    with pytest.raises(ValueError, match="three") as caught:
        found[3].result()
    assert 'raise ValueError("three")' in str(caught.value.__cause__)
    assert stream.counts() == {"done": 4, "failed": 1, "cancelled": 0}
    assert_nothing_is_left(pool)


def test_an_endless_generator_is_drawn_only_a_window_ahead_and_leaving_the_loop_deletes_the_stream(pool):
    drawn = []

    def endless():
        for x in itertools.count():
            drawn.append(x)
            yield x

    stream = pool.app.task(lambda x: x).stream(endless(), window=10)
    for handed, _ in enumerate(stream):
        assert len(drawn) <= handed + 10
        if handed == 0:
            until(lambda: len(drawn) == 10, "the window to fill")
        if handed == 50:
            break
    assert_nothing_is_left(pool)
    with pytest.raises(sweepery.InputError, match="looped over once"):
        list(stream)


def test_a_generator_may_wait_for_the_outcomes_of_its_earlier_items(pool):
    answered = threading.Semaphore(0)

    def in_turn():
        for x in range(3):
            yield x
            assert answered.acquire(timeout=90)

    values = []
    pool.app.task(lambda x: -x).stream(in_turn(), assimilate=lambda o: (values.append(o.value), answered.release()))
    assert values == [0, -1, -2]


def test_keys_do_not_grow_with_the_number_of_points(pool):
    total, seen, samples = 4 * PAGE + 5, set(), []
    for outcome in pool.app.task(lambda x: x + 1).stream(range(total), window=4000):
        assert outcome.value == outcome.index + 1 and outcome.index not in seen
        seen.add(outcome.index)
        if len(seen) == 1:
            assert pool.ledger.batches.segments(pool.app.batches()[0]._stored.id)
        if len(seen) == total - 1:
            header = pool.app.batches()[0]._stored.header
            until(lambda id=header.id: pool.ledger.header(id).freed_pages >= 3, "pages to be dropped")
            samples = keys(pool), pool.ledger.batches.segments(header.id)
    assert len(seen) == total
    pages = {page for key in samples[0] for page in key.split(":")[2:3] if page.isdigit()}
    assert "4" in pages and pages <= {"3", "4"}
    assert not [start for start, _ in samples[1] if start < 3 * PAGE]  # the last may be gone too, once they are read


def test_large_arguments_results_and_folders_are_freed_as_it_goes(pool):
    def double(array):
        (sweepery.current().dir / "first.txt").write_text(str(array[0]))
        return 2 * array

    def refilled():
        array = np.zeros(20_000)
        for x in range(30):
            array[:] = x
            yield array

    for count, outcome in enumerate(pool.app.task(double).stream(refilled(), window=3), 1):
        assert (outcome.value == 2 * outcome.index).all() and (outcome.params["array"] == outcome.index).all()
        assert (outcome.dir / "first.txt").read_text() == f"{outcome.index}.0"
        if count == 30:  # the code's two blobs, and the folder in hand
            until(lambda: len(stored_files(pool)) <= 3, "files to be freed")
            until(lambda: sum(key.startswith("blob:") and "holders" not in key for key in keys(pool)) == 2, "blobs too")
            assert (outcome.dir / "first.txt").exists()
    assert count == 30
    assert_nothing_is_left(pool)


def test_a_point_has_the_seed_that_it_would_have_in_a_sweep(pool):
    task = pool.app.task(lambda x, shape=(1, 2): sweepery.current().seed)
    batch = task.sweep(x=[1, 2.5, "a"])
    expected = batch.values()
    batch.delete()
    assert [each.value for each in sorted(task.stream([1, 2.5, "a"]), key=lambda each: each.index)] == expected


def test_a_bad_item_is_raised_after_the_outcomes_before_it(pool):
    values = []
    with pytest.raises(sweepery.InputError, match=r"Item 2 of the stream .* no parameter 'z'"):
        pool.app.task(lambda x, y: x + y).stream(
            [{"x": 1, "y": 2}, {"x": 3, "y": 4}, {"x": 1, "z": 2}], assimilate=lambda each: values.append(each.value)
        )
    assert sorted(values) == [3, 7]
    assert_nothing_is_left(pool)


def test_a_value_that_cannot_be_loaded_fails_alone(pool):
    def make(x):
        class Bad:
            def __reduce__(self):
                return int, ("no number",)

        return Bad() if x == 2 else x

    found = {each.index: each for each in pool.app.task(make, stack=4).stream(range(4))}
    assert [found[x].state for x in range(4)] == ["done", "done", "failed", "done"]
    assert "while loading the result" in found[2].error


def test_max_failures_ends_it_with_the_reason(pool):
    with pytest.raises(sweepery.PointError, match="max_failures=3"):
        list(pool.app.task(lambda x: 1 / 0, max_failures=3).stream(itertools.count()))
    assert_nothing_is_left(pool)


@pytest.mark.parametrize(
    ("options", "points", "how", "message"),
    [
        ({}, {"x": 1}, {}, "iterable with a dict for each point, not a dict"),
        ({}, 5, {}, "not a int"),
        ({}, [1], {"window": 0}, "window must be"),
        ({}, [1], {"worker": 2}, "Did you mean 'workers'"),
        ({}, [1], {"cores": 2}, r"\.options\(cores=\.\.\.\)"),
        ({"repeat": 2}, [1], {}, "cannot honour repeat"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_once(pool, options, points, how, message):
    with pytest.raises(sweepery.InputError, match=message):
        pool.app.task(lambda x: x, **options).stream(points, **how)


ENDLESS = """
    import itertools, sweepery
    task = sweepery.App().task(lambda x: x, expire_after="5s")
    for outcome in task.stream(itertools.count(), window=4):
        if outcome.index == 8:
            print("going", flush=True)
            input()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_or_killed_client_leaves_nothing(pool, number):
    script = pool.write("endless.py", ENDLESS)
    client = pool.start(sys.executable, script, stdout=subprocess.PIPE, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert client.stdout.readline() == "going\n"
    (header,) = pool.ledger.headers()
    until(lambda: pool.ledger.header(header.id).expires > header.expires, "a renewal while the loop's body waits")
    os.kill(client.pid, number)
    client.wait()
    if number == signal.SIGKILL:
        until(lambda: changes.expire(pool.ledger) or not pool.app.batches(), "the expiry")
    assert_nothing_is_left(pool)


def test_a_worker_on_which_everything_fails_does_not_fail_the_stream(pool):
    def picky(x):
        if os.environ.get("BROKEN_NODE"):
            raise OSError("no library")
        time.sleep(0.05)
        return x

    broken = pool.worker(1, env={"BROKEN_NODE": "1"})
    try:
        values = []
        for outcome in pool.app.task(picky, stack=1).stream(itertools.count(), window=20):
            values.append(outcome.result())
            standing = pool.ledger._connection.hash(
                pool.ledger._connection.key(pool.ledger.headers()[0].id, "standing")
            )
            if b"aside" in standing.values() and {*range(30)} <= {*values}:
                break
    finally:
        broken.end()
    assert len(set(values)) == len(values)

import asyncio
import concurrent.futures as futures
import os
import sys
import threading
import time

import numpy as np
import pytest

import sweepery
from support.waiting import until


@pytest.fixture(scope="module")
def executor(pool):
    with pool.app.executor() as made:
        yield made


def blocked(path):
    while not os.path.exists(path):
        time.sleep(0.01)
    return "through"


def test_any_callable_gets_its_arguments_as_they_were_given(pool, executor):
    async def later(x):
        return x + 1

    items = [1]
    calls = [
        executor.submit(divmod, 7, 2),
        executor.submit(lambda *args, **kwargs: (args, kwargs), items, (2,), fn=3, function=None),
        executor.submit(pool.app.task(lambda x: -x), 4),
        executor.submit(later, 1),
        executor.submit(lambda x: type(x).__name__, np.float32(1)),
        executor.submit(np.sum, np.ones(100_000)),
    ]
    items.append("too late")
    expected = [(3, 1), (([1], (2,)), {"fn": 3, "function": None}), -4, 2, "float32", 100_000]
    assert [each.result() for each in calls] == expected


def test_equal_calls_all_run_and_new_functions_share_the_runners(executor):
    assert len({each.result() for each in [executor.submit(os.urandom, 8) for _ in range(50)]}) == 50
    found = [executor.submit(lambda x=x: (x, os.getpid())) for x in range(300)]
    assert [each.result()[0] for each in found] == list(range(300))
    assert len({each.result()[1] for each in found}) <= 2


def test_an_exception_comes_back_with_its_remote_traceback(executor):
    def fail():
        raise KeyError("lost")

    error = executor.submit(fail).exception()
    assert type(error) is KeyError
    assert 'raise KeyError("lost")' in str(error.__cause__)


def test_map_keeps_order_and_can_be_lazy(executor):
    assert list(executor.map(lambda x, y: x * y, range(200), range(1, 999))) == [x * (x + 1) for x in range(200)]
    source = iter(range(100))
    results = executor.map(abs, source, buffersize=3)
    assert [next(results), next(results)] == [0, 1]
    assert next(source) == 5


def test_only_calls_that_have_not_started_can_be_cancelled(pool, tmp_path):
    gate, ran = tmp_path / "gate", tmp_path / "ran"
    with pool.app.executor(stack=1) as executor:
        busy = [executor.submit(blocked, gate) for _ in range(2)]
        try:
            until(lambda: all(each.running() for each in busy), "both slots to be taken")
            unsent, waiting, kept = (executor.submit(call) for call in (ran.touch, ran.touch, int))
            assert unsent.cancel()
            with pytest.raises(TimeoutError):
                next(executor.map(lambda _: ran.touch(), [1], timeout=0.2))
            heard = []
            waiting.add_done_callback(heard.append)
            assert not waiting.running() and waiting.cancel() and waiting.cancel() and not busy[0].cancel()
            assert heard == [waiting]
            assert futures.wait([unsent, waiting, kept], 0).done == {unsent, waiting}
        finally:
            gate.touch()
        assert {each.result() for each in futures.as_completed([*busy, kept])} == {"through", 0}
    assert not ran.exists()


def test_shutdown_lets_running_calls_end_and_then_deletes_the_batch(pool, tmp_path):
    executor = pool.app.executor(stack=1, name="closing")
    calls = [executor.submit(blocked, tmp_path / "gate") for _ in range(4)]
    try:
        until(lambda: sum(each.running() for each in calls) == 2, "both slots to be taken")
        executor.shutdown(wait=False, cancel_futures=True)
        with pytest.raises(RuntimeError, match="after shutdown"):
            executor.submit(int)
    finally:
        (tmp_path / "gate").touch()
    executor.shutdown()
    assert [each.cancelled() or each.result() for each in calls] == ["through", "through", True, True]
    assert "closing" not in [batch.name for batch in pool.app.batches()]


def test_deleting_its_batch_breaks_it_and_no_future_hangs(pool, tmp_path):
    with pool.app.executor(name="doomed") as executor:
        future = executor.submit(blocked, tmp_path / "never")
        until(future.running)
        pool.app.batch("doomed").delete()
        with pytest.raises(futures.BrokenExecutor, match="doomed was deleted"):
            future.result()
        with pytest.raises(futures.BrokenExecutor):
            executor.submit(int)


def test_asyncio_and_callbacks_can_submit(executor):
    async def gather():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, pow, x, 2) for x in range(5)))

    assert asyncio.run(gather()) == [0, 1, 4, 9, 16]
    second = []
    executor.submit(abs, -2).add_done_callback(lambda done: second.append(executor.submit(str, done.result())))
    assert until(lambda: second)[0].result() == "2"


def test_what_cannot_be_honoured_is_refused(pool, executor):
    with pytest.raises(sweepery.InputError, match="cannot be pickled"):
        executor.submit(id, threading.Lock())
    with pytest.raises(sweepery.InputError, match=r"app.executor\(cores=2\)"):
        executor.submit(pool.app.task(lambda: 1, cores=2))
    with pytest.raises(sweepery.InputError, match="workers=N"):
        pool.app.executor(max_workers=2)
    assert executor.submit(int).result() == 0


def test_a_script_runs_its_code_as_it_is_in_memory_on_local_slots_and_waits_at_exit(project):
    project.write("model.py", "SCALE = 1\ndef scale(x):\n    return SCALE * x\n")
    script = """
        import dataclasses, importlib, pathlib, sweepery, model

        @dataclasses.dataclass
        class Pair:
            x: int

        def shifted(pair):
            print("shifting")
            return Pair(pair.x + SHIFT)

        executor = sweepery.App().executor(1)
        model.SCALE = 10
        assert executor.submit(model.scale, 2).result() == 20
        for SHIFT in (1, 2):
            assert executor.submit(shifted, Pair(1)).result() == Pair(1 + SHIFT)
        pathlib.Path("model.py").write_text("def scale(x):\\n    return -x  # edited\\n")
        importlib.reload(model)
        assert executor.submit(model.scale, 2).result() == -2
        executor.submit(print, "at exit")
    """
    done = project.run(sys.executable, project.write("script.py", script))
    assert done.stdout == "shifting\nshifting\nat exit\n"
    assert project.app.batches() == []

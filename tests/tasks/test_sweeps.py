"""Sweeps from Python, on a standing worker."""

import ctypes
import dataclasses
import functools
import importlib.util
import math
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sweepery
from support.waiting import until


@dataclasses.dataclass
class Fit:
    slope: float
    label: str


@pytest.mark.quick
def test_a_grid_gives_one_row_a_point_with_the_last_axis_fastest(pool, capsys):
    @pool.app.task
    def train(lr, depth, data, scale=10):
        return {"loss": lr * depth * scale, "depth": -depth}

    batch = train.sweep(lr=[0.5, 0.25], depth=range(2, 5), data="cifar")
    assert "lr 2 x depth 3 = 6 points, 6 new" in capsys.readouterr().err
    table = batch.wait().to_pandas()
    assert list(table) == [
        *("lr", "depth", "data", "scale", "loss", "result.depth"),
        *("_index", "_state", "_error", "_attempts", "_seconds", "_memory", "_host", "_code", "_seed"),
    ]
    assert table.loss.tolist() == [10, 15, 20, 5, 7.5, 10]
    assert table._attempts.tolist() == [1] * 6
    assert (table._seconds > 0).all() and (table._memory > 2**20).all()
    assert batch.counts() == {"pending": 0, "running": 0, "done": 6, "failed": 0, "cancelled": 0}
    assert batch.to_arrow()["loss"].to_pylist() == table.loss.tolist()
    assert batch.to_xarray().loss.sel(lr=0.25, depth=3).item() == 7.5
    assert batch[-1].params == {"lr": 0.25, "depth": 4, "data": "cifar", "scale": 10}
    assert pool.app.batch("train").values() == batch.values()
    assert "train" in [each.name for each in pool.app.batches()]
    assert "6/6 done" in repr(batch) and "<table" in batch._repr_html_()


@pytest.mark.quick
def test_a_failure_in_a_stack_fails_that_point_alone(pool):
    @pool.app.task
    def fragile(x):
        print("working on", x)
        return 1 / (x % 10_000 - 7)

    batch = fragile.sweep(x=range(20_000)).wait()
    assert batch.counts()["failed"] == 2
    assert batch.values(errors="ignore") == [None if x % 10_000 == 7 else 1 / (x % 10_000 - 7) for x in range(20_000)]
    assert (batch[7].state, batch[7].error, batch[7].attempts) == ("failed", "ZeroDivisionError: division by zero", 1)
    assert [batch[x].log for x in (6, 7, 19_999)] == ["working on 6\n", "working on 7\n", "working on 19999\n"]
    with pytest.raises(ZeroDivisionError) as raised:
        batch.values()
    assert "return 1 / (x % 10_000 - 7)" in str(raised.value.__cause__)
    assert "sweepery/workers" not in str(raised.value.__cause__)
    assert "x=7" in raised.value.__notes__[0]


def test_output_of_c_code_and_subprocesses_is_each_points_own(pool):
    @pool.app.task(stack=30)
    def noisy(x):
        if x % 3 == 0:
            ctypes.CDLL(None).printf(b"c %d\n", x)
            subprocess.run(["sh", "-c", f"echo shell {x} > /dev/stderr"], check=True)
            print("python", x, file=sys.stderr)

    batch = noisy.sweep(x=range(30)).wait()
    assert [point.log for point in batch] == [f"c {x}\nshell {x}\npython {x}\n" * (x % 3 == 0) for x in range(30)]


def test_points_cannot_disturb_each_other(pool):
    buffer = []

    @pool.app.task(stack=5)
    def rude(x, items, matrix):
        items.append(x)
        matrix += x
        buffer[:] = [len(items), float(matrix.sum()), os.getcwd()]
        os.chdir("/")
        return buffer

    values = rude.sweep(x=range(5), items=sweepery.fixed([0]), matrix=np.zeros((300, 300))).values()
    assert values == [[2, 90_000.0 * x, os.getcwd()] for x in range(5)]


@pytest.mark.quick
def test_results_keep_their_types(pool):
    @pool.app.task
    def various(kind):
        return {
            "class": Fit(0.1, "a"),
            "array": np.arange(200_000.0),
            "frame": pd.DataFrame({"t": [1, 2]}),
            "huge": 2**80,
            "none": None,
        }[kind]

    fit, array, frame, huge, none = various.sweep(kind=["class", "array", "frame", "huge", "none"]).values()
    assert (fit.slope, fit.label, huge, none) == (0.1, "a", 2**80, None)
    assert (array == np.arange(200_000.0)).all() and frame.t.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("value", "columns"),
    [
        (pd.DataFrame({"u": [1.0, 3.0]}).agg(["mean", "max"]), {"index": ["mean", "max"], "u": [2, 3]}),
        (pd.DataFrame({"u": [1, 3]}, index=[5, 9]), {"u": [1, 3]}),
        (pd.DataFrame([[1, 2]], ["a"], ["g", "g"]).rename_axis("g"), {"g": ["a"], "g.1": [1], "g.2": [2]}),
        (pd.Series([3, 9, 9]).value_counts(), {"index": [9, 3], "count": [2, 1]}),
        (pd.Series({"m": 1, "k": 2}), {"m": [1], "k": [2]}),
        (pd.Series([7, 8], pd.Index([1, 4], name="t")), {"t": [1, 4], "result": [7, 8]}),
    ],
)
def test_the_labels_of_pandas_results_reach_the_table(pool, value, columns):
    batch = pool.app.task(lambda x: value).options(name=f"labels-{'-'.join(columns)}").sweep(x=[0]).wait()
    for table in (batch.to_pandas().to_dict("list"), batch.to_arrow().to_pydict()):
        assert {name: cells for name, cells in table.items() if name[0] not in "x_"} == columns


def test_a_result_that_cannot_be_pickled_fails_its_point_and_says_so(pool):
    batch = pool.app.task(lambda x: threading.Lock() if x else 5).sweep(x=[0, 1]).wait()
    assert batch[0].value == 5
    assert "cannot be pickled" in batch[1].error and "lock" in batch[1].error


def test_any_callable_can_be_a_task(pool):
    async def later(x):
        return x + 1

    assert pool.app.task(math.sqrt).sweep(x=[4, 9]).values() == [2, 3]
    assert pool.app.task(functools.partial(pow, exp=3)).sweep(base=[2]).values() == [8]
    assert pool.app.task(later).sweep(x=[1]).values() == [2]
    assert [pool.app.task(each).sweep(x=[3]).values() for each in (lambda x: -x, lambda x: x * x)] == [[-3], [9]]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"rate": 1, "dept": 2}, "no parameter 'dept'. Did you mean 'depth'"),
        ({"rate": 1}, "needs a value for 'depth'"),
        ({"rate": [], "depth": 1}, "rate"),
        ({"rate": [1, 1], "depth": 1}, "repeat"),
        ({"rate": threading.Lock(), "depth": 1}, "'rate'"),
        ({"rate": range(10**8), "depth": range(10**7)}, "100,000,000"),
        ({"rate": 1, "depth": 1, "queue": "gpu"}, r"options\(queue="),
    ],
)
def test_bad_parameters_are_refused_and_nothing_is_stored(pool, axes, message):
    def refused(rate, depth):
        return 0

    with pytest.raises(sweepery.InputError, match=message):
        pool.app.task(refused).sweep(**axes)
    assert "refused" not in [batch.name for batch in pool.app.batches()]
    assert not pool.ledger.endpoint.client().exists(f"{pool.ledger._connection.prefix}trash")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"core": 2}, "Did you mean 'cores'"),
        ({"memory": 2000}, "ambiguous"),
        ({"gpus": 1.5}, "fraction below 1"),
        ({"rate_limit": "1/s"}, "cannot be honoured"),
        ({"name": "a/b"}, "no slash"),
        ({"quorum": 2}, "only with verify"),
        ({"seed_by": ["y"]}, "seed_by names 'y'"),
        ({"after": print}, "after_point"),
        ({"before_point": lambda: None}, "function of the dict of parameters"),
        ({"after_point": lambda result: None}, "function of the parameters and the result"),
        ({"validate": lambda params, result: None}, "function of the result"),
        ({"verify": 2, "compare": lambda result: None}, "function of one result and another"),
    ],
)
def test_bad_options_are_refused(pool, options, message):
    with pytest.raises(sweepery.InputError, match=message):
        pool.app.task(lambda x: x).options(**options).sweep(x=1)


def test_as_completed_gives_each_point_once_as_it_settles(pool, tmp_path):
    @pool.app.task(stack=1)
    def gated(x, gate):
        until(lambda: x or os.path.exists(gate))
        return x

    arrivals = []
    for point in gated.sweep(x=range(4), gate=str(tmp_path / "gate")).as_completed():
        arrivals.append(point.value)
        if len(arrivals) == 3:
            (tmp_path / "gate").touch()
    assert arrivals == [1, 2, 3, 0]


def test_a_timeout_leaves_the_batch_and_cancel_stops_its_running_points(pool, tmp_path):
    @pool.app.task
    def endless(x, folder):
        with open(f"{folder}/{x}", "w") as file:
            file.write(str(os.getpid()))
        until(lambda: os.path.exists(f"{folder}/gate"))
        return x

    batch = endless.sweep(x=range(5), folder=str(tmp_path))
    pids = [until(lambda x=x: (tmp_path / str(x)).exists() and (tmp_path / str(x)).read_text()) for x in (0, 1)]
    with pytest.raises(TimeoutError):
        batch.wait(timeout=0.1)
    assert batch.cancel().counts()["cancelled"] == 5
    until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids), "the runners to end")
    with pytest.raises(sweepery.PointError, match="cancelled"):
        batch.values()
    (tmp_path / "gate").touch()
    assert batch.retry(where="x == 3").wait().values(errors="ignore") == [None, None, None, 3, None]
    assert batch.retry().values() == [0, 1, 2, 3, 4]


def test_cancelling_a_view_leaves_the_rest_of_its_batch(pool):
    task = pool.app.task(lambda x: x).options(name="partly", queue="nobody")
    task.sweep(x=range(10))
    assert task.sweep(x=[3, 12]).cancel().counts()["cancelled"] == 2
    whole = pool.app.batch("partly").cancel(where="x < 2")
    assert whole.to_pandas().query("_state == 'cancelled'").x.tolist() == [0, 1, 3, 12]


@pytest.mark.quick
def test_the_chord_writes_parquet_and_calls_collate_with_failed_points_present(pool):
    @pool.app.task
    def collated(x):
        return {"y": 6 // x}

    def total(table):
        return {"sum": int(table.y.sum()), "states": table._state.tolist(), "pid": os.getpid()}

    batch = collated.sweep(x=[3, 0, 2])
    answer = batch.collate(total).get(timeout=90)
    assert (answer["sum"], answer["states"]) == (5, ["done", "failed", "done"]) and answer["pid"] != os.getpid()
    assert pq.read_table(until(lambda: batch.table_path))["y"].to_pylist() == [2, None, 3]

    wider = collated.sweep(x=[1, 2])
    assert wider.collate(total).get(timeout=90)["sum"] == 9
    until(lambda: wider.table_path)
    assert pq.read_table(pool.home / "results/collated/table.parquet")["x"].to_pylist() == [3, 0, 2, 1]
    with pytest.raises(KeyError, match="nope"):
        wider.collate(lambda table: table["nope"]).get(timeout=90)


def test_seeds_follow_the_parameters_and_not_the_order_or_the_stack(pool):
    def draw(x, method="a"):
        import random

        return {"drawn": random.random() + np.random.rand(), "seed": sweepery.current().seed}

    task = pool.app.task(draw, seed=7)
    forward = task.options(name="forward", stack=1).sweep(x=[1, 2, 3]).wait().to_pandas()
    backward = task.options(name="backward", stack=3).sweep(x=[3, 2, 1]).wait().to_pandas()
    assert forward.drawn.tolist() == backward.drawn.tolist()[::-1] and forward.drawn.nunique() == 3
    assert forward.seed.tolist() == forward._seed.tolist()
    common = task.options(name="common", seed_by=["x"], repeat=2).sweep(x=1, method=["a", "b"]).wait().to_pandas()
    assert common._repeat.tolist() == [0, 1, 0, 1]
    assert common.drawn[0] == common.drawn[2] != common.drawn[1] == common.drawn[3]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_torch_is_seeded_even_when_the_point_is_the_first_to_import_it(pool):
    @pool.app.task(seed=1, stack=2)
    def lazy(x):
        return __import__("to" + "rch").initial_seed()

    batch = lazy.sweep(x=[1, 2])
    assert batch.values() == [point.seed for point in batch]


def test_hooks_run_around_each_point_and_validate_rejects(pool):
    task = pool.app.task(
        lambda x: x,
        before_point=lambda params: print("before", params["x"]),
        after_point=lambda params, value: value * 10,
        validate=lambda value: value != 20,
    )
    batch = task.options(retries=1).sweep(x=[1, 2]).wait()
    assert (batch[0].value, batch[0].log) == (10, "before 1\n")
    assert "validate rejected the result 20" in batch[1].error and batch[1].attempts == 2


@pytest.mark.parametrize(("mode", "shown"), [("always", "abc"), ("error", "b"), ("warning", "c"), ("never", "")])
def test_diary_prints_the_output_that_its_mode_asks_for(pool, capsys, mode, shown):
    def chatty(x):
        import warnings

        print(f"said {x}")
        if x == "c":
            warnings.warn(f"careful {sweepery.current().seed}", stacklevel=1)
        assert x != "b"

    pool.app.task(chatty, diary=mode).options(name=f"diary-{mode}").sweep(x=["a", "b", "c"]).wait()
    printed = capsys.readouterr().err
    assert "".join(x for x in "abc" if f"said {x}" in printed) == shown


def test_max_failures_stops_a_failing_batch(pool, capsys):
    batch = pool.app.task(lambda x: 1 / 0, max_failures=3).sweep(x=range(100_000)).wait()
    counts = batch.counts()
    assert 3 <= counts["failed"] <= 8 and counts["cancelled"] == 100_000 - counts["failed"]
    assert "max_failures=3" in capsys.readouterr().err


def test_after_waits_for_other_batches_and_says_what_their_failure_means(pool, tmp_path, capsys):
    @pool.app.task
    def first(x, folder):
        until(lambda: os.path.exists(f"{folder}/gate"))
        open(f"{folder}/{1 // x}", "w").close()

    good, bad = (first.options(name=f"first-{x}").sweep(x=x, folder=str(tmp_path)) for x in (1, 0))
    look = pool.app.task(lambda folder: os.path.exists(f"{folder}/1"))
    then = look.options(name="then", after=good).sweep(folder=str(tmp_path))
    never = look.options(name="never", after=[good, "first-0"]).sweep(folder=str(tmp_path))
    anyway = look.options(name="anyway", after=[good, bad], after_failure="run").sweep(folder=str(tmp_path))
    with pytest.raises(sweepery.InputError, match="waits for it"):
        first.options(name="first-1", after=then).sweep(x=1, folder=str(tmp_path))
    (tmp_path / "gate").touch()
    assert then.values() == anyway.values() == [True]
    assert never.wait().counts()["cancelled"] == 1
    assert "after first-0, which did not finish" in capsys.readouterr().err


@pytest.mark.quick
def test_a_program_runs_in_its_own_folder_and_its_outputs_are_collected(pool):
    program = pool.app.command(
        "echo {word} > out.txt; test {word} != bad && echo '{{\"n\": 1}}'", shell=True, outputs=["out.txt"], name="prog"
    )
    batch = program.sweep(word=["a b; $HOME", "bad"]).wait()
    assert batch[0].value == {"n": 1} and (batch[0].dir / "out.txt").read_text() == "a b; $HOME\n"
    until((pool.home / "results/prog/0").exists, "the link, which follows the commit")
    assert (pool.home / "results/prog/0/out.txt").read_text() == "a b; $HOME\n"
    assert "status 1" in batch[1].error and (batch[1].dir / "out.txt").read_text() == "bad\n"


def test_delete_and_expiry_free_all_that_a_batch_alone_held(project):
    project.worker()

    def holder(x, constant):
        print("log")
        (sweepery.current().dir / "file").touch()
        return np.ones(100_000) / x if x else 1 // x

    def stored():
        keys = [key.decode() for key in project.ledger.endpoint.client().scan_iter()]
        return {key for key in keys if ":b:" in key or ":blob:" in key or "taskset" in key or ":lease:" in key}

    task = project.app.task(holder)
    batches = [task.options(name=name).sweep(x=[0, 1], constant=np.ones((500, 500))) for name in "ab"]
    until(lambda: all(batch.table_path for batch in batches))
    batches[0].delete()
    assert batches[1].retry(where="x == 1").wait()[1].value.sum() == 100_000
    with pytest.raises(sweepery.InputError, match="no batch 'a'"):
        project.app.batch("a")
    batches[1].expire_after(0.01)
    until(
        lambda: not stored() and not list(project.home.glob("batches/*")) and not list(project.home.glob("results/*"))
    )


def test_a_large_constant_is_a_label_in_files_and_itself_in_pandas(pool):
    @pool.app.task
    def heavy(x, data, text):
        return int(data.sum()) + len(text)

    arrays = [np.zeros(100_000, np.uint8), np.ones(100_000, np.uint8)]
    batch = heavy.sweep(x=[1, 2], data=arrays, text="t" * 100_000)
    assert batch.values() == [100_000, 200_000] * 2
    labels = batch.to_arrow()["data"].to_pylist()
    assert labels[0].startswith("<array 100000 uint8> ") and labels[0] == labels[2] != labels[1]
    assert batch.to_arrow()["text"][0].as_py().startswith("<str of ")
    assert batch.to_pandas().data[1].sum() == 100_000


def test_a_batch_past_its_expiry_is_not_extended(project, capsys):
    task = project.app.task(lambda x: x).options(name="brief")
    task.options(expire_after="1h").sweep(x=[1])
    old = task.sweep(x=[1, 2])
    assert "brief will still be deleted in" in capsys.readouterr().err
    old.expire_after("0.1s")
    due = old._stored.refresh().expires
    until(lambda: project.ledger.now() > due)
    task.sweep(x=[3])
    assert [len(batch) for batch in project.app.batches()] == [1]

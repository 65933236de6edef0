"""One point leaves nothing for the next. With `stack`, a sweep's points run in one runner, in order."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import sweepery
from support.waiting import until
from sweepery.tasks.batches import observed

GAINS = """
    SETTINGS = {"gain": 1}
    def f(x):
        if x == 2:
            SETTINGS["gain"] = 10
        return x * SETTINGS["gain"]
"""


def findings(batch):
    batch.counts()
    return [each.text for each in observed.findings(batch._opened.stored)]


def test_a_changed_global_is_named_once_by_each_command_until_isolate_mends_the_table(pool):
    pool.write("gains.py", GAINS)
    run = ("sweepery", "run", "gains.py:f", "x=1..4", "--name", "gains", "--stack", 4, "--format=csv")
    assert pool.run(*run).stderr.count("gains.SETTINGS") == 1
    for command in ("status", "results", "wait"):
        done = pool.run("sweepery", command, "gains")
        assert (done.stdout + done.stderr).count("gains.SETTINGS") == 1
    assert "SETTINGS" not in pool.run(*run, "--isolate", "--if-changed", "rerun").stderr
    assert pool.app.batch("gains").values() == [1, 20, 3, 4]


def test_a_change_among_many_brief_points_is_still_found(pool):
    state = {}

    def brief(x):
        if x == 4990:
            state["late"] = x

    assert "state" in findings(pool.app.task(brief, stack=5000).sweep(x=range(5000)).wait())[0]


def test_the_environment_and_the_working_folder_are_restored(pool):
    @pool.app.task(stack=3)
    def moves(x):
        seen = os.environ.get("FAST"), os.environ["PATH"], os.getcwd(), os.system('test -z "$FAST"')
        os.environ["FAST"] = "on"
        del os.environ["PATH"]
        os.chdir("/")
        return seen

    first, *others = moves.sweep(x=range(3)).values()
    assert others == [first, first] and first[0] is None and first[3] == 0


def test_a_variable_that_is_set_once_with_a_cache_lasts(pool):
    ready = []

    @pool.app.task(stack=2)
    def once(x):
        if not ready:
            os.environ["LIBRARY_READY"] = "yes"
            ready.append(True)
        return os.environ.get("LIBRARY_READY")

    batch = once.sweep(x=range(2))
    assert (batch.values(), findings(batch)) == (["yes", "yes"], [])


def test_settings_of_libraries_are_restored(pool):
    @pool.app.task(stack=2)
    def precise(x):
        import decimal
        import warnings

        import numpy

        seen = decimal.getcontext().prec, numpy.geterr()["divide"], warnings.filters[0][0]
        decimal.getcontext().prec = 5
        numpy.seterr(divide="raise")
        warnings.simplefilter("error")
        return seen

    assert [(*each[:2], each[2] == "error") for each in precise.sweep(x=range(2)).values()] == [(28, "warn", False)] * 2


def test_an_argument_that_a_point_changes_is_its_own(pool):
    import numpy

    @pool.app.task(stack=3)
    def grows(x, items, array, default=[]):  # noqa: B006
        items["a"].append(x)
        default.append(x)
        array += 1
        return len(items["a"]), len(default), float(array[-1])

    batch = grows.sweep(x=range(3), items={"a": []}, array=sweepery.fixed(numpy.zeros(10**5)))
    assert batch.values() == [(1, 1, 1.0)] * 3


def test_a_thread_that_ends_soon_writes_into_its_own_points_log(pool):
    @pool.app.task(stack=2)
    def late(x):
        threading.Timer(0.05, print, [f"from {x}"]).start()

    batch = late.sweep(x=range(2)).wait()
    assert ([point.log for point in batch], findings(batch)) == (["from 0\n", "from 1\n"], [])


def test_a_thread_that_goes_on_is_ended_and_named(pool):
    @pool.app.task(stack=2)
    def chatty(x):
        def chatter():
            while True:
                print(f"from {x}")
                time.sleep(0.01)

        threading.Thread(target=chatter, daemon=True).start()

    batch = chatty.sweep(x=range(2)).wait()
    assert [set(point.log.split()) for point in batch] == [{"from", "0"}, {"from", "1"}]
    assert ["thread chatter" in each for each in findings(batch)] == [True]


def test_an_idle_pool_of_threads_is_kept_without_a_word(pool):
    pools = {}

    @pool.app.task(stack=2)
    def pooled(x):
        from concurrent.futures import ThreadPoolExecutor

        if "one" not in pools:
            pools["one"] = ThreadPoolExecutor(1)
        return pools["one"].submit(lambda: (os.getpid(), threading.get_ident())).result()

    batch = pooled.sweep(x=range(2))
    assert (len(set(batch.values())), findings(batch)) == (1, [])


def test_a_subprocess_that_goes_on_is_named(pool):
    @pool.app.task(isolate=True)
    def detached(x):
        subprocess.Popen(["sleep", "60"])

    assert "subprocess sleep" in findings(detached.sweep(x=range(2)).wait())[0]


def test_a_process_of_multiprocessing_that_goes_on_is_named(pool):
    def hasty(x):
        import multiprocessing

        multiprocessing.Process(target=time.sleep, args=(5,), name="writer", daemon=True).start()

    assert "its subprocess writer" in findings(pool.app.task(hasty).sweep(x=[1, 2]).wait())[0]


def test_a_module_that_an_earlier_point_took_from_another_folder_is_named_until_isolate(pool, tmp_path):
    def variant(folder):
        sys.path.insert(0, folder)
        return __import__("vari" + "ant").NAME

    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "variant.py").write_text(f"NAME = {name!r}")
    task, folders = pool.app.task(variant, stack=2), [str(tmp_path / name) for name in "ab"]
    assert "already imported variant" in findings(task.sweep(folder=folders).wait())[0]
    assert task.options(isolate=True, if_changed="rerun").sweep(folder=folders).values() == ["a", "b"]


def test_a_seed_at_the_top_of_a_module_is_named_unless_the_sweep_has_one(pool):
    pool.write("top.py", "import random\nrandom.seed(1)\ndef f(x):\n    return random.random()\n")
    run = ("sweepery", "run", "top.py:f", "x=1,2")
    assert "--seed" in pool.run(*run, "--name", "top").stderr
    assert "warning" not in pool.run(*run, "--name", "top-seeded", "--seed", 1).stderr


def test_isolated_points_share_what_was_prepared_and_nothing_else(pool):
    @pool.app.task(isolate=True, prepare=lambda: [os.getpid()], stack=3)
    def alone(x):
        sweepery.current().prepared.append(x)
        print(x)
        (sweepery.current().dir / "out").write_text(str(x))
        return sweepery.current().prepared, os.getppid(), bytes(100_000)

    batch = alone.sweep(x=range(3)).wait()
    runner = batch[0].value[1]
    assert batch.values() == [([runner, x], runner, bytes(100_000)) for x in range(3)]
    assert [(point.log, (point.dir / "out").read_text()) for point in batch] == [(f"{x}\n", str(x)) for x in range(3)]


def test_isolated_points_draw_different_numbers(pool):
    @pool.app.task(isolate=True, prepare=lambda: None, stack=3)
    def forked_draws(x):
        import random

        return random.random(), sys.modules["numpy"].random.rand()

    assert len({number for pair in forked_draws.sweep(x=range(3)).values() for number in pair}) == 6


def test_isolated_points_fail_as_others_do(pool):
    @pool.app.task(isolate=True, stack=6, memory="200M", time_limit=20, soft_time_limit=5)
    def ends(how):
        if how == "error":
            raise KeyError("boom")
        if how == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if how == "exit":
            os._exit(3)
        time.sleep(60 if how == "slow" else 0)
        return len(b"x" * 2**28) if how == "large" else 1

    errors = [point.error for point in ends.sweep(how=["error", "crash", "exit", "slow", "large", "well"]).wait()]
    wanted = ["KeyError", "SIGSEGV", "status 3", "SoftTimeLimitExceeded", "Out of memory"]
    assert [word in error for word, error in zip(wanted, errors, strict=False)] == [True] * 5 and errors[5] is None


def test_an_isolated_point_that_is_signalled_to_stop_is_not_done(pool, tmp_path):
    @pool.app.task(isolate=True)
    def struck(flag):
        if not os.path.exists(flag):
            open(flag, "w").close()
            os.kill(os.getppid(), signal.SIGTERM)
            while not sweepery.current().stopping:
                time.sleep(0.01)
            return "unfinished"
        return "whole"

    assert struck.sweep(flag=str(tmp_path / "flag")).values() == ["whole"]


def draw_once():
    import random

    import numpy

    return os.getpid(), random.random(), numpy.random.rand()


def test_prepare_is_called_once_in_a_runner_and_follows_the_seed_alone(pool):
    def prepared(x):
        return sweepery.current().prepared

    def values(name, **options):
        return (
            pool.app.task(prepared, prepare=draw_once, stack=2, **options).options(name=name).sweep(x=[1, 2]).values()
        )

    one, isolated, other = values("p1", seed=1), values("p2", seed=1, isolate=True), values("p3", seed=2**40)
    assert one[0] == one[1] and one[0][1:] == isolated[0][1:] != other[0][1:]


def test_prepare_counts_as_code(pool):
    task = pool.app.task(lambda x: sweepery.current().prepared).options(name="prepare-code")
    assert task.options(prepare=lambda: 1).sweep(x=1).values() == [1]
    with pytest.raises(sweepery.CodeChangedError, match="prepare"):
        task.options(prepare=lambda: 2).sweep(x=1)


def test_a_failure_of_prepare_is_named(pool):
    batch = pool.app.task(lambda x: x, prepare=lambda: 1 / 0).sweep(x=1).wait()
    assert "ZeroDivisionError" in batch[0].error and "prepare" in batch[0].error


def test_debug_prepares_too(pool):
    pool.write("ready.py", "import sweepery\ndef load(): return 41\ndef f(x): return sweepery.current().prepared + x\n")
    pool.run("sweepery", "run", "ready.py:f", "x=1", "--prepare", "ready.py:load", "--isolate", "--name", "ready")
    assert pool.run("sweepery", "debug", "ready", 0).stdout == "42\n"


@pytest.mark.parametrize(("keep", "found"), [(True, ["saved"]), (False, [])])
def test_checkpoints_outlive_a_change_of_code_only_if_kept(pool, keep, found):
    def breaks(x):
        (sweepery.current().checkpoint / "saved").touch()
        raise ValueError

    def mended(x):
        return os.listdir(sweepery.current().checkpoint)

    pool.app.task(breaks).options(name=f"kept-{keep}").sweep(x=1).wait()
    batch = pool.app.task(mended).options(name=f"kept-{keep}", keep_checkpoints=keep).sweep(x=1)
    assert batch.values() == [found]
    until(lambda: not list(batch._opened.stored.store.checkpoints.glob("*/*")), "the checkpoint to be freed")


def trial(p):
    import random

    return random.random()


def test_equal_items_of_a_seeded_stream_are_said_to_be_one_sample(pool, capsys):
    assert len({each.result() for each in pool.app.task(trial, seed=1).stream([0.5] * 4)}) == 1
    assert capsys.readouterr().err.count("seed_by=['_index']") == 1


def test_by_index_a_streams_items_get_seeds_that_do_not_depend_on_its_window(pool):
    task = pool.app.task(trial, seed=1, seed_by=["_index"])
    one, other = ({each.index: each.result() for each in task.stream([0.5] * 4, window=size)} for size in (1, 4))
    assert one == other and len(set(one.values())) == 4


def test_an_executor_takes_these_options(pool):
    with pool.app.executor(seed_by=["_index"], isolate=True, prepare=lambda: 7) as executor:
        assert len(set(executor.map(trial, [0.5] * 3))) == 3
        assert executor.submit(lambda: sweepery.current().prepared).result() == 7


def test_a_stream_says_a_finding_once(pool, capsys):
    seen = []
    list(pool.app.task(lambda x: seen.append(x)).stream(range(20)))
    assert capsys.readouterr().err.count("a point changed") == 1


def test_options_that_cannot_be_honoured_are_refused(pool):
    with pytest.raises(sweepery.InputError, match="repeat=N"):
        pool.app.task(trial, seed_by=["_index"]).sweep(p=1)
    with pytest.raises(sweepery.InputError, match="keep_checkpoints"):
        pool.app.task(trial, keep_checkpoints=True).stream([1])
    with pytest.raises(sweepery.InputError, match="prepare must be a function of no arguments"):
        pool.app.task(trial, prepare=trial)

import os
import signal
import time

import pytest

from sweepery.tasks.batches import causes as grouping


@pytest.fixture(scope="module")
def mixed(pool):
    def mixed(n, method):
        print("starting", n)
        if n >= 4096:
            raise ValueError(f"size {n} is over the limit of 4095")
        if method == "cg" and n <= 4:
            raise ValueError(f"size {n} is over the limit of 4095")
        return n

    return pool.app.task(mixed).sweep(n=[2**k for k in range(15)], method=["cg", "lu"]).wait()


def causes(batch, limit=None):
    return grouping.causes(batch._opened, limit)


def sweep(pool, name, function, **axes):
    return pool.app.task(function).options(name=name).sweep(**axes).wait()


def test_one_message_from_two_lines_is_two_causes_each_with_its_region(mixed):
    assert [(cause.count, cause.message, cause.region) for cause in causes(mixed)] == [
        (6, "ValueError: size ... is over the limit of 4095", "n >= 4096"),
        (3, "ValueError: size ... is over the limit of 4095", "n <= 4 and method == 'cg'"),
    ]


def test_errors_prints_a_count_a_region_and_one_traceback_for_each_cause(cli, mixed):
    text = cli("errors", "mixed").out
    assert "9 of 30 points failed, with 2 causes" in text
    assert "all 6 have n >= 4096" in text
    assert "indices 24-29\n" in text
    assert "indices 0, 2, 4\n" in text
    assert text.count("Traceback") == 2
    assert "starting 4096" in text
    assert "1 more cause, for 3 points" in cli("errors", "mixed", "--limit", 1).out
    assert [each["indices"] for each in cli("errors", "mixed", "--json").json] == [list(range(24, 30)), [0, 2, 4]]


def test_a_limit_reads_that_many_and_then_claims_no_region(mixed):
    assert [(cause.count, cause.region) for cause in causes(mixed, limit=4)] == [(3, None), (1, None)]
    assert [bool(cause.region) for cause in causes(mixed, limit=9)] == [True, True]


def test_a_librarys_error_is_placed_at_the_line_that_called_it(pool, name):
    def f(a):
        import json

        if a:
            return json.loads("x")
        return json.loads("y")

    first, second = causes(sweep(pool, name, f, a=[0, 1]))
    lines = [int(cause.place.removeprefix(f"{__file__}:").removesuffix(", in f")) for cause in (first, second)]
    assert lines == [f.__code__.co_firstlineno + 5, f.__code__.co_firstlineno + 4]


def test_one_line_with_several_wordings_shows_the_commonest(pool, name):
    def f(a):
        raise OSError("disk full" if a == 0 else f"no file '/data/{'ab'[a % 2]}.h5'")

    (cause,) = causes(sweep(pool, name, f, a=range(4)))
    assert (cause.message, cause.wordings, cause.example.index) == ("OSError: no file ...", 2, 1)
    assert cause.example.error == "OSError: no file '/data/b.h5'"


def test_crashes_and_timeouts_are_causes(pool, name):
    def f(a):
        print("last words", flush=True)
        os.kill(os.getpid(), signal.SIGABRT) if a else time.sleep(60)

    batch = pool.app.task(f).options(name=name, time_limit=2).sweep(a=range(3)).wait()
    found = causes(batch)
    assert [(cause.ending, cause.count) for cause in found] == [("crash", 2), ("timeout", 1)]
    assert found[0].example.log.startswith("last words\n")
    assert found[0].example.log.endswith(" in f")


def test_programs_are_grouped_by_status_and_last_words(pool, name):
    command = "echo step {a} >&2; echo {words} at 0.{a} >&2; exit {status}"
    program = pool.app.command(command, shell=True, name=name)
    batch = program.sweep(status=[3, 4], words=["diverged", "singular"], a=[1, 2]).wait()
    assert [cause.message.partition("status ")[2] for cause in causes(batch)] == [
        f"{status}. {words} at ..." for status in (3, 4) for words in ("diverged", "singular")
    ]


def test_nothing_is_unpickled_and_no_control_character_is_printed(cli, pool, name, tmp_path):
    mark = str(tmp_path / "unpickled")

    def f(a):
        class Telltale(Exception):
            def __reduce__(self):
                return os.mkdir, (mark,)

        raise Telltale("\x1b[2J")

    sweep(pool, name, f, a=1)
    text = cli("errors", name).out
    assert r"Telltale: \x1b[2J" in text
    assert not os.path.exists(mark)


def test_a_batch_without_failures_says_so(cli, pool, name):
    sweep(pool, name, lambda a: a, a=1)
    assert "no point has failed" in cli("errors", name).out
    assert cli("errors", name, "--json").json == []


def test_groups_with_different_members_are_different_causes(pool, name):
    def f(a):
        raise ExceptionGroup("some failed", [KeyError(a) if a < 2 else OSError(f"disk {a}")])

    found = causes(sweep(pool, name, f, a=range(5)))
    assert [cause.message.partition("sub-exception): ")[2] for cause in found] == ["OSError: disk ...", "KeyError: ..."]


def test_an_exception_with_a_constructor_and_a_cause_comes_back_as_it_was(pool, name):
    class Diverged(Exception):
        def __init__(self, *, step):
            super().__init__(f"diverged at step {step}")
            self.step = step

    def f(a):
        raise Diverged(step=a) from KeyError("dt")

    with pytest.raises(Diverged) as raised:
        sweep(pool, name, f, a=12).values()
    assert (str(raised.value), raised.value.step) == ("diverged at step 12", 12)
    assert repr(raised.value.__cause__) == "KeyError('dt')"
    assert "raise Diverged(step=a)" in str(raised.value.__cause__.__cause__)

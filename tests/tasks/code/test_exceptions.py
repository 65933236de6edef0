import dataclasses
import errno
import json
import pickle
import subprocess
import threading
import urllib.error

import numpy as np
import pytest

from sweepery.tasks.code.exceptions import add_first_cause, pack, unpack


class Diverged(Exception):
    def __init__(self, step):
        super().__init__(f"diverged at step {step}")
        self.step = step


class Named(Exception):
    def __init__(self, *, step, residual):
        super().__init__("no convergence")
        self.step, self.residual = step, residual

    def __str__(self):
        return f"{self.residual:.1e} at step {self.step}"


class Slotted(Exception):
    __slots__ = ("__hidden", "nothing", "step", "unset")

    def __init__(self, step):
        super().__init__()
        self.step, self.nothing, self.__hidden = step, None, 7

    def __str__(self):
        return f"{self.step} {self.nothing} {self.__hidden} {hasattr(self, 'unset')}"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    step: int


class Made(Exception):
    def __new__(cls, step, *, scale):
        return super().__new__(cls)

    def __init__(self, step, *, scale):
        super().__init__(step * scale)


class NoMesh(ValueError, FileNotFoundError):
    def __init__(self, name):
        FileNotFoundError.__init__(self, errno.ENOENT, "no mesh", name)


class WronglyReduced(Diverged):
    def __reduce__(self):
        return type(self), self.args


class BadConfig(json.JSONDecodeError):
    def __init__(self, text):
        super().__init__("bad config", text, 1)


class Many(ExceptionGroup):
    def __new__(cls, errors, code):
        return super().__new__(cls, f"code {code}", errors)

    def __init__(self, errors, code):
        super().__init__(f"code {code}", errors)
        self.code = code


def caught(function, *arguments):
    with pytest.raises(Exception) as raised:
        function(*arguments)
    return raised.value


def carried(error):
    return unpack(pack(error), lambda load: load())


def outline(error):
    return type(error), str(error), repr(error), repr(error.args), repr(vars(error))


@pytest.mark.parametrize(
    "error",
    [
        Diverged(12),
        Named(step=3, residual=0.5),
        Slotted(4),
        Frozen(5),
        Made(2, scale=3),
        NoMesh("a.msh"),
        WronglyReduced(6),
        BadConfig("{x"),
        Many([Diverged(1), ExceptionGroup("inner", [Named(step=1, residual=2.0)])], 9),
        RuntimeError(Diverged(2)),
        KeyError("k"),
        StopIteration(3),
        ModuleNotFoundError("No module named 'm'", name="m"),
        subprocess.CalledProcessError(returncode=2, cmd=["solver"], stderr="singular"),
        urllib.error.URLError(OSError(errno.EPIPE, "Broken pipe")),
        np.exceptions.AxisError(3, 2),
        caught(open, "/no/such/file"),
        caught(b"\xff".decode),
        caught(compile, "x = (", "model.py", "exec"),
        caught(json.loads, "[1,"),
        caught(np.add, "a", 1),
        caught(np.empty, 2**58),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_comes_back_as_it_was(error):
    assert outline(carried(error)) == outline(error)


def test_the_fields_of_a_built_in_exception_come_back():
    error = carried(caught(open, "/no/such/file"))
    assert (error.errno, error.filename, error.filename2) == (errno.ENOENT, "/no/such/file", None)


def test_notes_causes_and_contexts_come_back():
    error = RuntimeError("failed")
    error.add_note("in the third sweep")
    error.__cause__ = error.__context__ = Diverged(1)
    error.__cause__.__context__ = error
    back = carried(error)
    assert back.__notes__ == ["in the third sweep"]
    assert outline(back.__cause__) == outline(Diverged(1))
    assert back.__context__ is back.__cause__
    assert back.__cause__.__context__ is back
    assert (back.__suppress_context__, back.__cause__.__suppress_context__) == (True, False)


def test_a_first_cause_goes_behind_the_exceptions_own():
    error, own, first = RuntimeError(), Frozen(1), Exception("remote")
    error.__cause__ = own
    add_first_cause(error, first)
    assert (error.__cause__, own.__cause__) == (own, first)


@pytest.mark.parametrize("state", [threading.Lock(), np.zeros(10**6)], ids=["unpicklable", "large"])
def test_an_attribute_that_cannot_travel_is_named_and_costs_no_other(state):
    error = Diverged(12)
    error.state, error.later = state, [1]
    back = carried(error)
    assert (type(back), str(back), back.step, back.later) == (Diverged, "diverged at step 12", 12, [1])
    assert back.__notes__ == ["Too large or not picklable, so only a preview came back: state."]
    assert len(pack(error)) < 2000


def test_a_reduction_of_its_own_makes_anew_what_cannot_travel():
    class Guarded(Exception):
        def __init__(self):
            self.lock = threading.Lock()

        def __reduce__(self):
            return type(self), ()

    assert carried(Guarded()).lock.acquire()


def test_a_cause_whose_class_is_missing_here_does_not_cost_the_exception():
    error = RuntimeError("failed")
    error.__cause__ = subprocess.SubprocessError("gone")
    back = unpack(pack(error).replace(b"subprocess", b"submissing"), lambda load: load())
    assert (repr(back), str(back.__cause__)) == ("RuntimeError('failed')", "SubprocessError('gone')")


def test_an_exception_whose_class_is_missing_here_is_none():
    assert unpack(pack(subprocess.SubprocessError()).replace(b"subprocess", b"submissing"), lambda load: load()) is None


def test_a_huge_group_keeps_its_first_members_and_says_so():
    back = carried(ExceptionGroup("all", [Diverged(step) for step in range(5000)]))
    assert [each.step for each in back.exceptions] == list(range(99))
    assert "Only the first members of this group came back." in back.__notes__


def test_a_long_chain_keeps_its_head():
    error = Diverged(0)
    for step in range(1, 3000):
        error, error.__context__ = Diverged(step), error
    assert carried(error).__context__.step == 2998


def test_an_exception_of_format_1_is_read():
    assert repr(unpack(pickle.dumps(KeyError("k")), lambda load: load())) == "KeyError('k')"

"""What a Python version makes a constant of travels, and counts as code."""

import pickle

import pytest

from sweepery.tasks.code import pickling
from sweepery.tasks.code.fingerprint import fingerprint


def function(expression):
    namespace = {"__name__": "__main__"}
    exec(f"def f(x): return {expression}", namespace)
    return namespace["f"]


@pytest.mark.parametrize("expression", ["x[1:3]", "x[::-1]", "[y[:1] for y in [x]]", "x[0] in {1, 2}", "(x, ..., 2j)"])
def test_a_function_with_it_travels(expression):
    original = function(expression)
    assert pickle.loads(pickling.dumps(original))([1, 2, 3, 4]) == original([1, 2, 3, 4])


def test_another_slice_is_other_code():
    first, same, other = (fingerprint({"f": function(text)}) for text in ("x[1:3]", "x[1:3]", "x[1:4]"))
    assert first == same != other

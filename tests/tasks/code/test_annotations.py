"""Annotations that name what does not exist when the code runs, and the `type` statement."""

import sys

import pytest

ONLY_FOR_CHECKERS = """
import dataclasses, functools, typing
if typing.TYPE_CHECKING:
    from decimal import Decimal
"""
UNDEFINED = {
    "function": "def f(x: Decimal, y: list[Decimal] = ()) -> Decimal: return x",
    "helper": "def g(x: Decimal): return x\ndef f(x): return g(x)",
    "wrapped": "@functools.cache\ndef f(x: Decimal): return x",
    "wraps": "def g(x: Decimal): return x\n@functools.wraps(g)\ndef f(*a, **k): return g(*a, **k)",
    "dataclass": "@dataclasses.dataclass\nclass C:\n    x: Decimal\n    def get(self) -> Decimal: return self.x\n"
    "def f(x): return C(x).get()",
    "named tuple": "class C(typing.NamedTuple):\n    x: Decimal\ndef f(x): return C(x).x",
    "alias": "type Rate = Decimal\ndef f(x: Rate): return x if Rate else 0",
}
TYPED = {
    "annotation": "type Rate = float\ndef f(x: Rate) -> Rate: return x",
    "value": "type Rate = float\ndef f(x): return Rate.__value__.__name__ == 'float' and x",
    "field": "type Rate = float\n@dataclasses.dataclass\nclass C:\n    x: Rate\ndef f(x): return C(x).x",
    "generic alias": "type Pair[T] = tuple[T, T]\ndef f(x: Pair[int]): return Pair[int] and x",
    "recursive": "type Tree = int | list[Tree]\ndef f(x: Tree): return Tree.__value__ and x",
    "generic function": "def f[T: int](x: T) -> T: return x",
    "generic class": "class Box[T]:\n    def __init__(self, x: T): self.x = x\ndef f(x): return Box[int](x).x",
}
NAMED = {
    "new type": "Rate = typing.NewType('Rate', int)\ndef f(x: Rate): return Rate(x)",
    "type variable": "T = typing.TypeVar('T')\nclass Box(typing.Generic[T]): pass\ndef f(x: T): return Box[T] and x",
}


def needing(version, cases):
    mark = pytest.mark.skipif(sys.version_info < version, reason=f"this is an error before Python {version}")
    return [pytest.param(text, id=name, marks=mark) for name, text in cases.items()]


@pytest.mark.parametrize("text", needing((3, 14), UNDEFINED) + needing((3, 12), TYPED) + needing((3, 11), NAMED))
def test_a_scripts_task_runs(pool, tmp_path, text):
    rest = f"\nimport sweepery\nprint(sweepery.App().task(f, name='{tmp_path.name}').sweep(x=7).wait().values())"
    script = pool.write(f"{tmp_path.name}.py", ONLY_FOR_CHECKERS + text + rest)
    assert pool.run("python", script).stdout == "[7]\n"


@pytest.mark.parametrize("text", needing((3, 14), {"undefined": UNDEFINED["function"], "alias": TYPED["annotation"]}))
def test_a_modules_function_runs_from_the_command_line(pool, tmp_path, text):
    module = pool.write(f"{tmp_path.name}.py", ONLY_FOR_CHECKERS + text)
    done = pool.run("sweepery", "run", f"{module}:f", "x=7", "--name", tmp_path.name, "--format", "csv")
    assert done.stdout.splitlines()[1].startswith("7,")

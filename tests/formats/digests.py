"""Values and code whose identities, seeds and fingerprints are stored in `study-*/digests.json`.

As a script, it prints what the installed version gives them. A case may be added, and none may be changed.
"""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import json
import math
import pathlib
import random

import numpy as np
import pandas as pd

import sweepery
import sweepery.hpc
from sweepery import InputError, current
from sweepery.tasks.code.fingerprint import fingerprint
from sweepery.tasks.codec import File
from sweepery.tasks.layout import seeds
from sweepery.tasks.spaces.columns import plain_key

try:
    from sweepery.tasks.code.identity import digest
except ImportError:  # where version 0.1.0 has it
    from sweepery.tasks.identity import digest

app = sweepery.App()
SCALE = {"b": 2.0, "a": [1, "x"]}
TABLE = np.arange(6.0).reshape(2, 3)


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(frozen=True)
class Config:
    lr: float = 0.1

    def step(self):
        return self.lr * SCALE["b"]


class Model:
    def __init__(self, size):
        self.size = size

    @property
    def area(self):
        return self.size**2


Pair = collections.namedtuple("Pair", "left right")


def helper(x, power=2):
    return math.pow(x, power) * SCALE["b"] + TABLE.sum() + random.random()


@functools.cache
def remembered(x):
    return helper(x)


@app.task(name="task", cores=2)
def task(x):
    if x < 0:
        raise InputError("negative")
    return Config().step() + Model(x).area + remembered(x) + current().seed + sweepery.current().attempt


def caller(x):
    import statistics

    return statistics.mean([task(x), (lambda y: y + x)(1)])


def adder(n):
    return lambda x: x + n


tangle = [1]
tangle.append(tangle)

# The same in every format.
VALUES = {
    "numbers": (0, -1, 2**70, 0.0, -0.0, 1e-300, math.nan, math.inf, 1j, True, None),
    "int": 3,
    "float": 0.1,
    "text": "é",
    "long text": "x" * 300,
    "bytes": (b"\0", bytearray(b"a")),
    "containers": [{"b": 1, "a": (2, [3])}, {1, "a"}, frozenset([2]), range(1, 9, 2)],
    "collections": [collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.deque([1])],
    "tangle": tangle,
    "file": File("data/a.csv"),
    "path": pathlib.PurePosixPath("a/b"),
    "standard objects": [fractions.Fraction(1, 3), decimal.Decimal("1.10"), datetime.date(2020, 2, 29)],
    "namespace": argparse.Namespace(b=1, a=2),
    "arrays": [TABLE, TABLE.T, np.array(["a", "bc"]), np.zeros(2, "i4,f8"), np.float32(0.5)],
    "frames": [pd.DataFrame({"a": [1.5, 2.5]}), pd.Series([1, 2], index=[3, 4], name="s")],
    "library functions": [np.sin, math.sqrt, json.dumps],
    "function": helper,
    "closure": adder(3),
    "partial": functools.partial(helper, power=3),
    "class": Config,
    "object": Model(2),
    "method": Model(2).__init__,
    "enum": Colour.RED,
    "named tuple": Pair(1, 2),
    "task": task,
    "caller": caller,
    "variant": task.options(cores=3),
    "app": app,
    "sweep": task.sweep,
    "grid": sweepery.grid(a=[1, 2], b=range(3), c="x"),
    "grid of objects": sweepery.grid(a=[(1, 2), {"b": File("a")}], c=[None, True]),
    "long axis": sweepery.grid(a=np.arange(70_000.0)),
    "union": sweepery.zipped(a=[1, 2], b=[3, 4]) + sweepery.grid(a=1),
    "distributions": [sweepery.uniform(0, 1), sweepery.loguniform(1, 2), sweepery.integer(1, 3), sweepery.choice([1])],
    "fixed value": sweepery.fixed([1]),
    "error": InputError("x"),
    "planning": [sweepery.hpc.plan, sweepery.hpc.spawn],
    **{f"sweepery.{name}": getattr(sweepery, name) for name in sweepery.__all__},
}
# Each format has its own identities for these.
CHANGED_IN_2 = {"config": Config(), "configs in a dict": {"cfg": [Config(0.2)]}}


def digests(value, **format):
    identity = digest(value, **format)
    key = identity if (plain := plain_key(value)) is None else plain
    seed = seeds.finish(seeds.term("x", key, None), 7)
    return {"identity": identity.hex(), "seed": seed, "fingerprint": fingerprint({"function": value}, **format).digest}


if __name__ == "__main__":
    print(json.dumps({name: digests(value) for name, value in (VALUES | CHANGED_IN_2).items()}, indent=1))

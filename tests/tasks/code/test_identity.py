import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import functools
import math
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sweepery.tasks.code.identity import digest
from sweepery.tasks.codec import File


@dataclasses.dataclass
class Config:
    rate: float
    tags: object = None


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Node:
    def __init__(self, weight):
        self.weight, self.near = weight, []


def mesh(side, odd_one=None):
    nodes = {(x, y): Node(int((x, y) == odd_one)) for x in range(side) for y in range(side)}
    for (x, y), node in nodes.items():
        node.near = [nodes[at] for at in ((x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)) if at in nodes]
    return nodes[0, 0]


def nested(depth, leaf):
    return functools.reduce(lambda inner, _: [inner, inner], range(depth), leaf)


def scaled_by(factor):
    return lambda x: x * factor


def different_values():
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    return [
        *(
            1,
            1.0,
            True,
            "1",
            b"1",
            bytearray(b"1"),
            1 + 0j,
            None,
            0,
            0.0,
            -0.0,
            False,
            "",
            math.nan,
            2**70,
            -1,
            "\udc80",
        ),
        *([1], (1,), {1}, frozenset([1]), {1: None}, range(1, 2), [[1]], [], (), {}, ["a", "b"], ["ab"], [["a"], "b"]),
        *({"a": 1, "b": 2}, {"a": 2, "b": 1}, "a", File("a"), Path("a"), decimal.Decimal(1), datetime.date(2020, 1, 1)),
        *(collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), collections.Counter(a=1, b=2)),
        *(
            np.zeros(4),
            np.zeros((2, 2)),
            np.zeros(4, int),
            np.zeros(4, "f4"),
            np.array(0.0),
            np.array([1, "a"], object),
        ),
        *(np.arange(4).reshape(2, 2), np.arange(4).reshape(2, 2).T, np.zeros(2, "i4,f8"), np.ones(2, "i4,f8")),
        *(np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0]), np.longdouble(1), np.longdouble(2)),
        *(np.datetime64(1, "ns"), np.datetime64(1, "s"), np.random.default_rng(1), np.random.default_rng(2)),
        *(frame, frame[["b", "a"]], frame.set_axis([5, 6]), frame.astype({"a": float}), frame["a"], frame["b"]),
        *(frame.astype({"b": "category"}), Config(0.1), Config(0.2), Colour.RED, Colour.BLUE, Config, Node),
        *(np.sin, np.cos, math.sin, math, np, scaled_by(2), scaled_by(3), functools.partial(pow, 2)),
        *(functools.partial(pow, 3), Config(0.1, scaled_by(2)), Config(0.1, scaled_by(3)), "a".upper, "b".upper),
        *(types.MappingProxyType({"a": 1}), mesh(8), mesh(8, (7, 7)), nested(50, 1), nested(50, 2)),
        *(nested(3000, 1), nested(3000, 2)),
    ]


def test_different_values_differ_and_equal_ones_agree():
    digests = [digest(value) for value in different_values()]
    assert [at for at, each in enumerate(digests) if digests.count(each) > 1] == []
    assert [digest(value) for value in different_values()] == digests


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.int32(3), 3),
        ([np.float64(0.1), np.bool_(True), np.str_("a")], [0.1, True, "a"]),
        (math.nan, -math.nan),
        (np.array([math.nan]), np.array([-math.nan])),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (collections.defaultdict(int, a=1, b=2), collections.defaultdict(int, b=2, a=1)),
        (np.arange(6).reshape(2, 3), np.asfortranarray(np.arange(6).reshape(2, 3))),
        (np.arange(6)[::2], np.array([0, 2, 4])),
        ([[1]] * 2, [[1], [1]]),
        (pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"a": [1]}).assign(b=[2])),
        (mesh(3), copy.deepcopy(mesh(3))),
    ],
)
def test_how_a_value_was_built_does_not_count(a, b):
    assert digest(a) == digest(b)


def test_hash_randomisation_does_not_count():
    script = (
        "import types; from sweepery.tasks.code.identity import digest\n"
        "words = set('abcdefgh'); loop = [words, dict.fromkeys(words)]; loop.append(loop)\n"
        "print(digest([words, dict.fromkeys(words), types.SimpleNamespace(w=frozenset(words))]), digest(loop))"
    )
    printed = {
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(printed) == 1


def test_a_digest_knows_the_files_inside_its_value():
    assert digest({"k": [File("b"), Config(1, (File("a"), "c"))]}).files == ("a", "b")


def test_the_encoding_is_the_released_one():
    loop = [1]
    loop.append(loop)
    values = [None, -1, 0.5, "é", File("a"), (1, [2], {"k": {3}}), np.arange(3, dtype="<i8"), loop]
    assert [digest(value).hex()[:16] for value in values] == [
        "954c6197cdb1e83c",
        "c90ffc317d5be1a1",
        "014e1abdb4786634",
        "0de5e2aa87b9d91b",
        "c0038ebd96c97a73",
        "657372b118cf83e0",
        "c79a811ee2a15d3f",
        "3e931330def18a2d",
    ]

"""The code and the sweeps of the stored fixtures. To them, a change here is a change of code or of points."""

import random
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

import sweepery

HUGE = 2**70


@dataclass(frozen=True)
class Power:
    exponent: int = 2

    def of(self, x):
        return x**self.exponent


def sim(x, label, shape=(2, 0.5)):
    print(f"point {x:d} {label!s}")
    if x == 2:
        raise ValueError("two is refused")
    return {
        "square": Power().of(x),
        "third": x / 3,
        "huge": HUGE + x,
        "odd": x % 2 == 1,
        "pair": (x, label),
        "fraction": Fraction(x, 7),
        "array": np.full(10_000 if x == 1 else 2, x, "<i8"),
    }


def draw(value):
    return {"seed": sweepery.current().seed, "drawn": random.random()}


def count_done(table):
    return int((table["_state"] == "done").sum())


# One of each kind that a point's identity tells apart.
VALUES = [1, 1.0, True, None, float("nan"), -HUGE, "é", b"\0", (1, "a"), {"k": [0.5]}, np.eye(2), Fraction(1, 3)]


def sweeps(app):
    """Submit them all, and return what each asked for."""
    task = app.task(sim).options(name="sim", seed=7)
    program = app.command("./square.sh {n}", outputs=["out.txt"])
    return [
        task.sweep(x=[1, 2, 3], label="a"),
        task.sweep(sweepery.points([{"x": 4, "label": "b"}])),
        app.task(draw).options(name="draw", repeat=2).sweep(value=VALUES),
        program.options(name="program").sweep(n=[2, 3]),
    ]


def unfinished(app):
    return app.task(sim).options(name="unfinished").sweep(x=[3, 4], label="u")

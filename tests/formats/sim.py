"""The code of the stored fixtures. A change here is a change of code to them."""

from fractions import Fraction

import numpy as np


def sim(x, label, shape=(2, 0.5)):
    print("point", x, label)
    if x == 2:
        raise ValueError("two is refused")
    return {
        "square": x * x,
        "third": x / 3,
        "huge": 2**70 + x,
        "odd": x % 2 == 1,
        "pair": (x, label),
        "fraction": Fraction(x, 7),
        "array": np.full(5000 if x == 1 else 2, x, "<i8"),
    }


def count_done(table):
    return int((table["_state"] == "done").sum())

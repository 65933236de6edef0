"""The functions that are swept. Every engine's workers load this module, so it imports next to nothing."""

import time
from typing import Any

LENGTHS = (0.0001, 0.001, 0.01, 0.1)  # of the calls whose efficiency is measured


def spin(x: int, seconds: float) -> dict[str, int]:
    if seconds:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
    return {"y": x * 2}


def import_numpy() -> None:
    import numpy.random  # noqa: F401


def nap(x: int, seconds: float) -> int:
    time.sleep(seconds)
    return x * 2


def number(a: int, b: int) -> float:
    """Every value differs and uses all its digits, so that none can be compressed away."""
    return (a * 1000 + b) / 7


def double(value: float) -> float:
    return 2 * value


def pick(x: int, data: Any) -> int:
    time.sleep(0.002)  # long enough that every worker takes part
    return int(data[-x])


def world(size: int, x: int) -> dict[str, int]:
    from mpi4py import MPI

    return {"world": MPI.COMM_WORLD.size}


def field(x: int, numbers: int) -> dict[str, object]:
    import math

    import numpy as np

    return {"loss": math.sin(x), "field": np.random.default_rng(x).random(numbers)}


def record(x: int) -> dict[str, float]:
    import math

    return {"loss": math.sin(x)} | {f"measure_{number}": math.sin(x + number / 7) for number in range(1, 20)}

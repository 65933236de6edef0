"""Standard functions to minimize, each 0 at its best. Workers load this module, so it imports next to nothing."""

import itertools
import math
import random
import time

NAMES = [f"x{number}" for number in range(6)]


def sphere(x: list[float]) -> float:
    return sum(each * each for each in x)


def rosenbrock(x: list[float]) -> float:
    return sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(x))


def rastrigin(x: list[float]) -> float:
    return sum(10 + each * each - 10 * math.cos(2 * math.pi * each) for each in x)


def ackley(x: list[float]) -> float:
    waves = sum(math.cos(2 * math.pi * each) for each in x) / len(x)
    return 20 + math.e - 20 * math.exp(-0.2 * math.sqrt(sphere(x) / len(x))) - math.exp(waves)


FUNCTIONS = {each.__name__: each for each in (sphere, rosenbrock, rastrigin, ackley)}
BOUNDS = (-4, 6)  # no best point is in the middle, where samplers look first


def evaluate(function: str, seconds: float, spread: float, **x: float) -> dict[str, float]:
    """Takes `seconds`, give or take the share `spread`."""
    began = time.time()
    if seconds:
        time.sleep(seconds * random.Random(str(x)).uniform(1 - spread, 1 + spread))
    return {"loss": FUNCTIONS[function]([x[name] for name in NAMES]), "began": began, "ended": time.time()}

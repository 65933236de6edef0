"""The user's code of a search. Each result is signed, and says which parameters it was computed from."""

import os
import time

import sweepery

NAME = "tune"


def tune(x, k, journal, seconds):
    run = int.from_bytes(os.urandom(6))
    with open(journal, "ab", buffering=0) as file:
        file.write(b"%d\n" % run)
    time.sleep(seconds)
    return {"loss": loss(x, k), "run": run}


def loss(x, k):
    return (x - 7) ** 2 + k / 10


def submit(n, journal, seconds):
    """The space is discrete and only a few times `n`, so that the sampler often proposes a point twice."""
    space = sweepery.search({"x": sweepery.integer(0, 39), "k": list(range(10))}, n)
    task = sweepery.App().task(tune).options(name=NAME, minimize="loss", priority=0, max_running=2)
    task.sweep(space, journal=journal, seconds=seconds)

"""The script of the stored study: `python study.py 1` submits its first points, and `python study.py 2` one more each.

To the stored study, a change here is a change of code or of points.
"""

import sys
from dataclasses import dataclass

import shelf
from shelf import app

import sweepery
from sweepery import InputError, chunk, current

CORNERS = sweepery.grid(a=[1, 2], b=range(2)) + sweepery.grid(a=3)
PRIOR = sweepery.uniform(0, 1)


@dataclass
class Scaled:
    factor: int

    def size(self):
        return 10 * self.factor


class Counted:
    def __init__(self, items):
        self.items = items

    def size(self):
        return len(self.items)


def aware(x):
    if x == 0:
        raise InputError("zero is refused")
    return {"x": current().params["x"], "seed": sweepery.current().seed, "part": len(chunk(10, x, 3))}


def holding(x):
    draws = sweepery.sample({"u": PRIOR}, x)
    return [CORNERS, len(draws), sweepery.fixed(x)]


@app.task
def double(x):
    return 2 * x


def nested(x):
    return double(x) + 1


def bound(self, x):
    return self.request.retries + x


def measure(thing):
    return thing.size()


def read(path, x):
    with open(path) as file:
        return int(file.read()) + x


def product(u, k):
    return u * k


def sweeps(count):
    xs = list(range(1, count + 1))
    things = [Scaled(1), shelf.Layer(3), Counted("ab")]
    things += [Scaled(2), shelf.Layer(4), Counted("abc")] if count > 1 else []
    draws = sweepery.sample({"u": sweepery.loguniform(1, 10), "k": sweepery.integer(1, 9)}, count, seed=3)
    shell = "./square.sh {n} >/dev/null; read line <deck.in; echo $line"
    return [
        app.task(aware).options(name="aware", seed=1).sweep(x=[0, *xs] if count == 1 else xs),
        app.task(holding).options(name="holding").sweep(x=xs),
        app.task(nested).options(name="nested").sweep(x=xs),
        app.task(bound, bind=True).options(name="bound").sweep(x=xs),
        app.task(measure).options(name="objects").sweep(thing=things),
        app.task(read).options(name="marked").sweep(path=sweepery.file("offset.txt"), x=xs),
        app.task(product).options(name="sampled").sweep(draws),
        app.task(shelf.kind_of_program).options(name="handle").sweep(x=xs),
        app.command(shell, shell=True, templates=["deck.in"], name="templated").sweep(n=xs),
    ]


if __name__ == "__main__":
    # A snapshot records the search path, where an editable install has put the checkout.
    sys.path = [each for each in sys.path if not each.endswith("/src")]
    batches = sweeps(int(sys.argv[1]))
    for batch in batches if "--wait" in sys.argv else ():
        batch.wait(workers=1)

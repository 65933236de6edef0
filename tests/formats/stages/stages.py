"""The code and the sweeps of `stages-N`. To those fixtures, a change here is a change of code or of points."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import sweepery


@dataclass(frozen=True)
class Optimizer:
    lr: float = 1.0


@dataclass(frozen=True)
class Config:
    opt: Optimizer = Optimizer()
    depth: int = 3


def read_cells(folder):
    return {"cells": int((folder / "stdout.txt").read_text().split()[-1])}


def solve(mesh, run, order):
    return {"work": mesh["cells"] * order, "grid": (run / "grid.txt").read_text()}


def total(rows):
    return int(rows["work"].sum())


def fit(cfg):
    length = 10_000 if cfg.opt.lr == 0.5 else 2  # the longer one goes to a pack
    return {"score": cfg.opt.lr * int(Path("scale.txt").read_text()), "weights": np.full(length, cfg.depth, "<i8")}


def train(start):
    for step in (1, 2, 3):
        sweepery.report(step, loss=start - step)
    return {"loss": start - 3.5}


def tune(x):
    return {"loss": (x - 3) ** 2}


def check(trial):
    return trial["loss"] + 100


def sweeps(app, meshes, trials):
    """Submit all but `check`, and return the search."""
    mesh = app.command("./mesh.sh {n}", parse=read_cells).options(name="mesh").sweep(n=meshes)
    sizes = {"memory": "{order}00M", "time_limit": lambda n: 600 * n, "max_running": 1}
    solved = app.task(solve, name="solve", **sizes).sweep(
        mesh=sweepery.result_of(mesh), run=sweepery.folder_of(mesh), order=[2, 3]
    )
    app.task(total, name="total").sweep(rows=sweepery.table_of(solved, by=["n"]))
    app.task(fit, name="fit").sweep(cfg=sweepery.vary(Config(), {"opt.lr": [0.5, 0.25]}))
    app.task(train, name="train", minimize="loss", prune="asha", stack=1).sweep(start=[5, 9, 4])
    return app.task(tune, name="tune", minimize="loss").sweep(sweepery.search({"x": sweepery.integer(1, 5)}, trials))


def sweeps_and_check(app, meshes):
    app.task(check, name="check").sweep(trial=sweepery.result_of(sweeps(app, meshes, trials=5)))

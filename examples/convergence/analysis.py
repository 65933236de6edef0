"""What the study does with the solver's files."""

import re

import numpy as np


def summary(folder):
    """The parser: columns from what the solver has printed."""
    steps, t = re.search(r"after (\d+) steps, at t = +(\S+)", (folder / "stdout.txt").read_text()).groups()
    return {"steps": int(steps), "t": float(t)}


def error(run, solved, nx):
    """The post-processor: how far one solution is from the exact one."""
    x, u = np.loadtxt(run / "solution.dat", ndmin=2).T
    if len(x) != nx:
        raise ValueError(f"solution.dat has {len(x)} of {nx} cells")
    difference = u - np.sin(2 * np.pi * (x - solved["t"]))
    return {"error": np.sqrt(np.mean(difference**2))}


def order(rows):
    """The order of accuracy: the slope of the error against the cell size, on logarithmic axes."""
    slope, _ = np.polyfit(np.log(1 / rows["nx"]), np.log(rows["error"]), 1)
    return {"order": slope, "meshes": len(rows), "least_error": rows["error"].min()}

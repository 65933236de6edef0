"""`mb_worker`: one unit of the Mandelbrot workload. It draws every `card`-th row, from row `cardinal`."""

import argparse
import json
import os
import sys

import numpy as np
from numpy.typing import NDArray

from sweepery.hpc.troy.mandelbrot import STRIP, Picture

# What TROY's own workload and unit descriptions mean when they come without their application.
DEMO = {"app_id": "mb_demo", "min": [-1.0, -0.5], "max": [1.0, 0.5], "res": [2048, 1024], "iter": 1024}
_PIXELS_AT_ONCE = 2**16


def escape_steps(picture: Picture, rows: range) -> NDArray[np.int32]:
    """For each pixel, the step at which z -> z*z + c leaves the circle of radius 2, or 0 if it stays."""
    a, b = (
        each.ravel()
        for each in np.meshgrid(
            picture.left + (picture.right - picture.left) * (np.arange(picture.width) + 0.5) / picture.width,
            picture.top - (picture.top - picture.bottom) * (np.array(rows) + 0.5) / picture.height,
        )
    )
    steps = np.zeros(len(a), dtype=np.int32)
    # Nothing leaves from the main cardioid or from the disc beside it, and they are most of the set.
    q = (a - 0.25) ** 2 + b * b
    pixel = np.flatnonzero((q * (q + a - 0.25) >= b * b / 4) & ((a + 1) ** 2 + b * b >= 1 / 16))
    x, y = a, b = a[pixel], b[pixel]
    for step in range(1, picture.iterations + 1):
        if not len(pixel):
            break
        xx, yy = x * x, y * y
        left = xx + yy > 4
        x, y = xx - yy + a, 2 * x * y + b
        if left.any():
            steps[pixel[left]] = step
            pixel, x, y, a, b = pixel[~left], x[~left], y[~left], a[~left], b[~left]
    return steps.reshape(len(rows), picture.width)


def main() -> None:
    parser = argparse.ArgumentParser(prog="mb_worker", description=__doc__)
    parser.add_argument("--app_id", required=True)
    app_id = parser.parse_args().app_id
    application = json.loads(os.environ.get("SWEEPERY_PARAM_application") or json.dumps(DEMO))  # noqa: SIM112
    if str(application.get("app_id")).strip() != app_id:
        sys.exit(f"mb_worker has no description of {app_id!r}. Give `sweepery troy` its app_description too.")
    picture = Picture.of(application)
    cardinal, card = (int(os.environ[f"SWEEPERY_PARAM_{name}"]) for name in ("cardinal", "card"))
    rows = range(cardinal, picture.height, card)
    steps = np.empty((len(rows), picture.width), dtype=np.int32)
    block = _PIXELS_AT_ONCE // picture.width
    for start in range(0, len(rows), block):
        steps[start : start + block] = escape_steps(picture, rows[start : start + block])
    np.save(STRIP, steps)
    print(json.dumps({"rows": len(rows), "inside": steps.size - int(np.count_nonzero(steps))}))


if __name__ == "__main__":
    main()

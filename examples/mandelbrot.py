"""Draw the Mandelbrot set: a point for each tile, then one collate function to join them.

    python examples/mandelbrot.py
    sweepery run examples/mandelbrot.py:tile row=0..7 column=0..15 -j 4 --collate examples/mandelbrot.py:join

A second run reuses the tiles.
"""

import os

import numpy as np

import sweepery

WIDTH, HEIGHT, TILE = 2048, 1024, 128
LEFT, RIGHT, BOTTOM, TOP = -1.0, 1.0, -0.5, 0.5

app = sweepery.App()


@app.task
def tile(row, column, iterations=1024):
    """For each pixel, the step at which z -> z*z + c leaves the circle of radius 2, or 0 if it stays."""
    down, across = np.divmod(np.arange(TILE * TILE), TILE)
    a = LEFT + (RIGHT - LEFT) * (column * TILE + across + 0.5) / WIDTH
    b = TOP - (TOP - BOTTOM) * (row * TILE + down + 0.5) / HEIGHT
    steps = np.zeros(TILE * TILE, dtype=np.int32)
    pixel, x, y = np.arange(TILE * TILE), a, b  # z = x + iy, for the pixels that are still inside
    for step in range(1, iterations + 1):
        xx, yy = x * x, y * y
        left = xx + yy > 4
        x, y = xx - yy + a, 2 * x * y + b
        if left.any():
            steps[pixel[left]] = step
            pixel, x, y, a, b = (each[~left] for each in (pixel, x, y, a, b))
    return steps.reshape(TILE, TILE)


def join(table):
    """Runs on a worker once every tile has settled. The table has a row for each."""
    from matplotlib.image import imsave

    if (table["_state"] != "done").any():
        raise RuntimeError("Some tiles are missing. `sweepery errors tile` says why.")
    tiles = table.pivot(index="row", columns="column", values="result")
    imsave("mandelbrot.png", np.log1p(np.block(tiles.to_numpy().tolist())), cmap="magma")
    return os.path.abspath("mandelbrot.png")


if __name__ == "__main__":
    batch = tile.sweep(row=range(HEIGHT // TILE), column=range(WIDTH // TILE))
    image = batch.collate(join)
    batch.wait(workers=os.cpu_count())
    print("Wrote", image.get())

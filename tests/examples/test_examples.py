import csv
import functools
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def escape_step(a, b):
    if abs(1 - (1 - 4 * complex(a, b)) ** 0.5) < 1 or abs(complex(a + 1, b)) < 0.25:
        return 0  # z is drawn to a fixed point or a cycle of two
    x = y = 0.0
    for step in range(1, 1025):
        x, y = x * x - y * y + a, 2 * x * y + b
        if x * x + y * y > 4:
            return step
    return 0


@functools.cache
def serial_image():
    """One pixel at a time in plain Python, with no tiles. The lower half mirrors the upper."""
    upper = [[escape_step((2 * i - 2047) / 2048, (1023 - 2 * j) / 2048) for i in range(2048)] for j in range(512)]
    shade = np.log1p(upper + upper[::-1])
    return colormaps["magma"](shade / shade.max(), bytes=True)


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def test_the_demo_draws_the_serial_image_and_draws_it_again_from_the_stored_tiles(project):
    script, image = shutil.copy(EXAMPLES / "mandelbrot.py", project.folder), project.folder / "mandelbrot.png"
    first = project.run("python", script)
    assert first.stdout == f"Wrote {image}\n"
    assert np.array_equal(pixels(image), serial_image())

    command = ("sweepery", "run", f"{script}:tile", "row=0..7", "column=0..15", "-j", 2, "--collate", f"{script}:join")
    for again in (("python", script), command):
        image.unlink()
        assert "128 points, 0 new" in project.run(*again).stderr
        assert np.array_equal(pixels(image), serial_image())
    assert set(project.app.batch("tile").to_pandas()["_attempts"]) == {1}


def test_the_troy_application_description_yields_the_demos_image(project):
    done = project.run("sweepery", "troy", EXAMPLES / "troy" / "1-application.json", "-j", 2)
    assert [line.split()[:2] for line in done.stdout.splitlines()[1:]] == [
        [f"workers.{n}", "done"] for n in range(1, 11)
    ]
    assert np.array_equal(pixels(project.folder / "mb.png"), serial_image())


def test_the_digits_table_matches_grid_search(project):
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    printed = project.run("python", EXAMPLES / "digits.py").stdout
    grid = {"C": [0.1, 1.0, 10.0], "gamma": [0.0001, 0.001, 0.01]}
    search = GridSearchCV(SVC(), grid, cv=3, refit=False).fit(*load_digits(return_X_y=True))
    table = project.app.batch("accuracy").to_pandas()
    assert table[["C", "gamma"]].to_dict("records") == search.cv_results_["params"]
    assert table["mean"].tolist() == pytest.approx(search.cv_results_["mean_test_score"], abs=1e-15)
    assert table["std"].tolist() == pytest.approx(search.cv_results_["std_test_score"], abs=1e-15)
    best = next(csv.DictReader(io.StringIO(printed.lstrip()), delimiter=" ", skipinitialspace=True))
    assert {name: float(best[name]) for name in grid} == search.best_params_

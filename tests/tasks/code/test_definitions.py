"""Edits of a batch's code are told from other edits by the text of its files."""

from pathlib import Path

import pytest

from sweepery.tasks.code import definitions

FILES = {
    "sim": """
import mesh
from params import N, UNUSED
from solvers import euler, rk4
from units import *

BASE = 2
DT = BASE / N / mesh.CELLS / METRE
TABLE = {"a": 1}
TABLE["b"] = 2
TABLE.update(c=3)
FAST = True
if FAST:
    STEPS = 10
else:
    STEPS = 100
solver = euler
x = [1, 2, 3]

def scaled(by):
    return lambda function: lambda x: by * function(x)

@app.task(cores=1, seed=5)
@scaled(7)
def run(x):
    return solver(x * DT, STEPS, TABLE)

def other():
    return 11

run.sweep(x=x, y=[8])
if __name__ == "__main__":
    other(12)
""",
    "params": "N = 20\nUNUSED = 21\n",
    "mesh": "CELLS = 30\nFACES = 31\n",
    "units": "METRE = 40\nSECOND = 41\n",
    "solvers": "def euler(*given): return 50\ndef rk4(*given): return 51\n",
}
PARTS = ["the choice of function", "function sim.run", "function solvers.euler", "global sim.DT", "global sim.STEPS"]


def edited(folder, module, old, new, parts=PARTS):
    paths = {name: str(folder / f"{name}.py") for name in FILES}
    assert old in FILES[module]
    for name, text in FILES.items():
        Path(paths[name]).write_text(text.replace(old, new) if name == module else text)
    stored = {
        "files": {paths[name]: text for name, text in FILES.items()},
        "modules": {name: {"file": path} for name, path in paths.items()},
    }
    return [Path(path).stem for path in definitions.edited(stored, parts)]


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        ("sim", "@scaled(7)", "@scaled(8)"),
        ("sim", "@scaled(7)\n", ""),
        ("sim", "by * function", "by + function"),
        ("sim", "seed=5", "seed=6"),
        ("sim", "BASE = 2", "BASE = 3"),
        ("sim", "BASE = 2", "BASE = 2\nBASE *= 2"),
        ("sim", '["b"] = 2', '["b"] = 4'),
        ("sim", "c=3", "c=4"),
        ("sim", "FAST = True", "FAST = False"),
        ("sim", "solver = euler", "solver = rk4"),
        ("sim", "from solvers", "from better"),
        ("params", "20", "22"),
        ("mesh", "30", "32"),
        ("units", "40", "42"),
        ("solvers", "50", "52"),
    ],
)
def test_an_edit_of_what_the_code_is_made_from_is_named(tmp_path, module, old, new):
    assert edited(tmp_path, module, old, new) == [module]


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        ("sim", "cores=1", "cores=2"),
        ("sim", "[1, 2, 3]", "[1, 2]"),
        ("sim", "y=[8]", "y=[9]"),
        ("sim", "return 11", "return 13"),
        ("sim", "other(12)", "other(13)"),
        ("sim", "N, UNUSED", "N"),
        ("sim", "BASE = 2", "BASE = 2  # of the time step"),
        ("params", "21", "22"),
        ("mesh", "31", "32"),
        ("units", "41", "42"),
        ("solvers", "51", "52"),
    ],
)
def test_another_edit_is_not_named(tmp_path, module, old, new):
    assert edited(tmp_path, module, old, new) == []


def test_a_module_that_is_used_as_a_whole_counts_as_a_whole(tmp_path):
    assert edited(tmp_path, "mesh", "31", "32", ["module mesh"]) == ["mesh"]


SCRIPT = {
    "study": """
import model
import params
from model import TABLE, step

def configure(steps):
    global STEPS
    double = 2 * steps
    print("configured")
    STEPS = double

def run(x):
    return step(x) * N * STEPS * TOLERANCE

def main():
    import mesh
    cells = 50
    mesh.CELLS = cells
    configure(60)
    xs = [1, 2]
    run.sweep(x=xs)

model.SCALE = params.SCALE
model.OTHER = 70
if __name__ == "__main__":
    N = 80
    TABLE["a"] = 81
    model.set_order(82)
    with App() as app:
        TOLERANCE = 83
        run.sweep(x=[3, 4])
    main()
    print(run(84))
""",
    "model": """
import mesh
SCALE = OTHER = ORDER = 1
TABLE = {}

def set_order(order):
    global ORDER
    ORDER = order + 90

def step(x):
    return x * SCALE * ORDER * TABLE["a"] * mesh.CELLS

if __name__ == "__main__":
    SCALE = 91
""",
    "mesh": "CELLS = 1\n",
    "params": "SCALE = 20\n",
}


def edited_script(folder, module, old, new):
    paths = {name: str(folder / f"{name}.py") for name in SCRIPT}
    assert old in SCRIPT[module]
    for name, text in SCRIPT.items():
        Path(paths[name]).write_text(text.replace(old, new) if name == module else text)
    stored = {
        "files": {paths[name]: text for name, text in SCRIPT.items()},
        "modules": {"__main__" if name == "study" else name: {"file": path} for name, path in paths.items()},
    }
    return [Path(path).stem for path in definitions.edited(stored, ["function study.run"])]


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        ("study", "N = 80", "N = 8"),
        ("study", "81", "8"),
        ("study", "82", "8"),
        ("study", "83", "8"),
        ("study", "cells = 50", "cells = 5"),
        ("study", "configure(60)", "configure(6)"),
        ("study", "2 * steps", "3 * steps"),
        ("study", "    main()\n", ""),
        ("study", "= params.SCALE", "= 2"),
        ("study", "model.OTHER", "model.ORDER"),
        ("params", "20", "2"),
        ("model", "90", "9"),
    ],
)
def test_an_edit_of_what_running_the_script_sets_is_named(tmp_path, module, old, new):
    assert edited_script(tmp_path, module, old, new) == [module]


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        ("study", "[1, 2]", "[1]"),
        ("study", "[3, 4]", "[3]"),
        ("study", "configured", "ready"),
        ("study", "84", "8"),
        ("model", "91", "9"),
    ],
)
def test_another_edit_of_the_script_is_not_named(tmp_path, module, old, new):
    assert edited_script(tmp_path, module, old, new) == []

"""What a user's type checker makes of a task."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sweepery.tasks.recipes.options import NAMES
from sweepery.tasks.typed import Keywords

PROGRAM = """\
from typing import Any, assert_type

import sweepery

app = sweepery.App()

@app.task
def plain(lr: float, depth: int = 2) -> float:
    return lr

@app.task(cores=2, memory="1G", acks_late=True)
def sized(lr: float) -> str:
    return ""

@app.task(bind=True, max_retries=2)
def bound(self: Any, lr: float) -> int:
    return 1

assert_type(plain(0.1, depth=3), float)
assert_type(sized.options(name="other", gpus=0.5)(0.1), str)
assert_type(bound(0.1), int)
assert_type(app.task(len, retries=1)([]), int)
batch = plain.options(retries=1).sweep(lr=[0.1]).wait()
assert_type(batch, sweepery.Batch)
assert_type(batch[0], sweepery.Point)
assert_type(batch[0].params, dict[str, Any])
assert_type(app.command("sim {a}").options(cores=2).sweep(a=1), sweepery.Batch)
assert_type(app.executor().submit(plain, 0.1).result(), float)
plain.s(0.1).apply_async()
plain("fast")  # wrong
sized()  # wrong
bound(0.1, 0.2)  # wrong
plain.delay(rate=1)  # wrong
plain.options(corse=2)  # wrong
plain.options(if_changed="maybe")  # wrong
batch.to_panda()  # wrong
batch[0].parameters  # wrong
sweepery.grdi  # wrong
"""


def _inside(package, path):
    return Path(importlib.util.find_spec(package).origin).parent / path


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_checker_finds_exactly_the_wrong_lines(tmp_path, checker):
    (tmp_path / "use.py").write_text(PROGRAM)
    if checker == "mypy":
        (tmp_path / "mypy.ini").write_text(f"[mypy]\nmypy_path = {Path(__file__).parents[2] / 'src'}\n")
        # Reading the libraries that Sweepery uses would take most of a minute.
        argv = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--no-site-packages"]
    else:  # the package's own command would look for a newer version, and for Node.js, on the network
        argv = [
            _inside("playwright", "driver/node"),
            _inside("pyright", "dist/index.js"),
            "--pythonpath",
            sys.executable,
        ]
    shown = subprocess.run([*argv, "use.py"], cwd=tmp_path, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"use\.py:(\d+)\S* (?:- )?error", shown))) == wrong, shown


def test_every_option_has_a_type():
    assert set(Keywords.__annotations__) == set(NAMES)

"""`sweepery troy` with real workers. `-j 0` leaves the units to the worker that these tests share."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support.needs import need
from sweepery.workers.base.resources import machine_memory

FILES = APPLICATION, WORKLOAD, OVERLAY, UNITS, COSTED = sorted(Path(__file__).parents[3].glob("examples/troy/*.json"))


def describe(project, name, *components, relations=()):
    body = {"name": name, "components": components, "relations": [{"head": a, "tail": b} for a, b in relations]}
    return project.write(f"{name}.json", json.dumps({"twl_description": body}))


def shell(name, script, **more):
    return {"id": name, "exe": "sh", "args": ["-c", script], **more}


def troy(project, *argv, status=0):
    """Each unit's row, and the messages."""
    done = project.run("sweepery", "troy", *argv, status=status)
    return {line.split()[0]: line for line in done.stdout.splitlines()[1:]}, done.stderr


def states(rows):
    return {unit: row.split()[1] for unit, row in rows.items()}


def test_troys_own_units_run_without_their_application_and_then_show_their_cost(pool):
    rows, _ = troy(pool, COSTED, OVERLAY, "-j", 0)
    assert states(rows) == {"workers.1": "done", "workers.2": "done"}
    assert all('"rows": 512' in row for row in rows.values())
    assert pool.app.batch(rows["workers.1"].split()[4])._stored.header.shape["memory"] == 2**30
    assert not pool.ledger.records("pilots")
    shown = json.loads(pool.run("sweepery", "troy", COSTED, "--show").stdout)
    units = shown["swl_description"]["compute_unit_descriptions"]
    assert [(unit["flops"], unit["measured_seconds"] > 0) for unit in units] == [(12345678, True)] * 2


def test_an_mb_worker_on_path_is_the_one_that_troys_workload_runs(pool):
    need(machine_memory() >= 8 * 2**30, "the workload asks for 8G")
    pool.write("bin/mb_worker", '#!/bin/sh\necho "$1 part $SWEEPERY_PARAM_cardinal"').chmod(0o755)
    path = f"{pool.folder / 'bin'}:{pool.environment()['PATH']}"
    done = pool.run("sweepery", "troy", WORKLOAD, "-j", 0, env={"PATH": path})
    assert re.findall(r"--app_id=mb_demo part (\d)", done.stdout) == list("0123456789")


def test_another_region_is_drawn_the_right_way_up_from_unequal_strips(pool):
    from matplotlib import colormaps
    from PIL import Image

    def step(c, z=0):
        return next((n for n in range(1, 51) if abs(z := z * z + c) > 2), 0)

    picture = {"app_id": "x", "min": [-2, 0], "max": [1, 1.25], "res": [24, 10], "iter": 50, "concurrency": 3}
    troy(pool, pool.write("app.json", json.dumps({"app_description": picture | {"output": "x.png"}})), "-j", 0)
    shade = np.log1p([[step(complex(-2 + (i + 0.5) / 8, 1.25 - (j + 0.5) / 8)) for i in range(24)] for j in range(10)])
    with Image.open(pool.folder / "x.png") as image:
        assert np.array_equal(image, colormaps["magma"](shade / shade.max(), bytes=True))


def test_a_head_that_runs_again_leaves_nothing_stale_in_its_folder_or_its_tail(pool):
    split = "mkdir parts; for i in $(seq $(cat n.txt)); do touch parts/$i; done"
    head = shell("split", split, inputs=["n.txt"], outputs=["parts"])
    tail = shell("list", f"echo $(ls {pool.folder}/parts)")  # by a path that Sweepery does not follow
    path = describe(pool, "parts", head, tail, relations=[("split", "list")])
    pool.write("parts/mine", "")
    for count, choice, listed in ((3, "error", "1 2 3 mine"), (1, "keep", "1 2 3 mine"), (1, "rerun", "1 mine")):
        pool.write("n.txt", str(count))
        assert troy(pool, path, "-j", 0, "--if-changed", choice)[0]["list.1"].rstrip().endswith(listed)
    assert "again" not in troy(pool, path, "-j", 0)[1]


def test_relations_order_the_units_and_files_flow_between_them(project):
    trace = project.folder / "trace"
    project.write("seed.txt", "7\n")
    make = f"echo $(( $(cat in) + %(cardinal)s )) > n; echo make >> {trace}"
    path = describe(
        project,
        "flow",
        shell("add", "echo $(( $(cat a) + $(cat b) )) > sum", inputs=["n/0 > a", "n/1 > b"], outputs="sum"),
        shell("tell", f"echo tell >> {trace}", card=2),
        shell("make", make, card=2, inputs="seed.txt > in", outputs="n/%(cardinal)s < n"),
        relations=[("make", "add"), ("make", "tell")],
    )
    troy(project, path, "-j", 2)
    assert trace.read_text().split() == ["make", "make", "tell", "tell"]
    assert (project.folder / "sum").read_text() == "15\n"

    (project.folder / "sum").unlink()
    troy(project, path, "-j", 2)
    assert len(trace.read_text().split()) == 4
    assert (project.folder / "sum").read_text() == "15\n"

    project.write("seed.txt", "10\n")
    assert "--if-changed" in troy(project, path, "-j", 2, status=2)[1]
    troy(project, path, "-j", 2, "--if-changed", "rerun")
    assert trace.read_text().split() == ["make", "make", "tell", "tell"] * 2
    assert (project.folder / "sum").read_text() == "21\n"


def test_a_failure_cancels_what_follows_and_the_same_command_takes_it_up_again(pool):
    mended = pool.folder / "mended"
    path = describe(
        pool,
        "chain",
        shell(
            "a",
            f"test %(cardinal)s = 0 || test -e {mended} && touch made%(cardinal)s",
            card=2,
            outputs="made%(cardinal)s",
        ),
        *(shell(name, "true") for name in "bc"),
        shell("d", "cat made1", inputs="made1"),
        shell("apart", "true"),
        relations=["ab", "bc", "ad"],
    )
    rows, messages = troy(pool, path, "-j", 0, status=1)
    after = dict.fromkeys(["b.1", "c.1", "d.1"], "cancelled")
    assert states(rows) == {"a.1": "done", "a.2": "failed", "apart.1": "done", **after}
    assert "4 of 6 units did not finish" in messages
    mended.touch()
    assert set(states(troy(pool, path, "-j", 0)[0]).values()) == {"done"}


def test_units_with_files_of_their_own_share_a_batch_and_see_no_others(pool):
    for name in ("in0", "in1", "data/0", "data/1", "common"):
        pool.write(name, name.upper() + "\n")
    args = ["-c", 'cat common mine "$0"; ls data', "data/%(cardinal)s"]
    part = {"id": "a", "card": 2, "exe": "sh", "args": args, "inputs": ["common", "in%(cardinal)s > mine"]}
    path = describe(pool, "own", part)
    first, second = (row.split()[4:] for row in troy(pool, path, "-j", 0)[0].values())
    assert first[0] == second[0]
    assert (first[1:], second[1:]) == (["COMMON", "IN0", "DATA/0", "0"], ["COMMON", "IN1", "DATA/1", "1"])
    pool.write("data/1", "edited")
    assert "--if-changed" in troy(pool, path, "-j", 0, status=2)[1]


def test_a_planner_of_the_users_own_runs_and_its_text_stays_text(pool):
    words = ["{x} $HOME", "a; b", "{{}}"]
    pool.write("words.json", json.dumps({"app_description": {"words": words}}))
    pool.write(
        "planner.py",
        """
        def plan(application):
            args = ["-c", 'printf "%s\\\\n" "$@" > said', "sh", *application["words"]]
            return {
                "components": [{"id": "say", "exe": "sh", "args": args}],
                "finish": lambda folders: (folders["say.1"] / "said").read_text().splitlines(),
            }
        """,
    )
    assert str(words) in troy(pool, "words.json", "--planner", "planner.py:plan", "-j", 0)[1]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"exe": "no-such-program"}, "component 'b': The program 'no-such-program' is not on PATH"),
        ({"exe": "true", "inputs": "absent.txt"}, "'absent.txt' does not exist"),
        ({"exe": "true", "conditions": "mem:900T"}, "needs 900T of memory"),
    ],
)
def test_a_later_component_that_cannot_run_stops_all_before_anything_is_submitted(project, second, cause):
    path = describe(project, "bad", shell("a", "true"), {"id": "b", **second}, relations=["ab"])
    assert cause in troy(project, path, "-j", 1, status=2)[1]
    assert not project.home.exists()

"""A stage passes on what casts doubt on the points that it draws on."""

import importlib
import sys
from pathlib import Path

import pytest

from sweepery import InputError, result_of, search, table_of, uniform

MODULE = "doubted"
SOURCE = """
FACTOR = 2

def scaled(x):
    return FACTOR * x

def read(x):
    with open(__file__.replace(".py", ".txt")) as file:
        return {"v": scaled(x) * float(file.read())}

def follow(up):
    return {"w": up["v"] + 1}

def same(up):
    return up

def weighted(rows, k):
    return k * float(rows.v.sum())

def total(rows):
    return float(rows.w.sum())
"""


class Study:
    """All tests write the same module, so that they can share warm runners."""

    def __init__(self, app, name, capsys):
        self.app, self.name, self._capsys = app, name, capsys
        self.file, self.data = Path(f"{MODULE}.py").absolute(), Path(f"{MODULE}.txt").absolute()
        self.file.write_text(SOURCE)
        self.data.write_text("1")

    def sweep(self, function, options=None, **axes):
        importlib.invalidate_caches()
        try:
            task = self.app.task(getattr(importlib.import_module(MODULE), function))
            return task.options(**{"name": f"{self.name}-{function}", **(options or {})}).sweep(**axes).wait()
        finally:
            del sys.modules[MODULE]

    def first(self, x, **options):
        return self.sweep("read", options, x=x)

    def rest(self):
        self.sweep("follow", up=result_of(f"{self.name}-read"))
        return self.last()

    def last(self):
        return self.sweep("total", rows=table_of(f"{self.name}-follow"))

    def edit(self, old, new):
        self.file.write_text(self.file.read_text().replace(old, new))

    def said(self, action):
        self._capsys.readouterr()
        action()
        return self._capsys.readouterr().err

    def said_on_reading(self):
        return self.said(self.app.batch(f"{self.name}-total").to_pandas)


@pytest.fixture
def study(pool, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(pool.folder)
    monkeypatch.syspath_prepend(pool.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within a second would not reach it
    made = Study(pool.app, tmp_path.name, capsys)
    made.first([1, 2])
    made.rest()
    return made


def test_a_changed_input_is_named_two_stages_on_until_it_has_run_again(study):
    assert study.said_on_reading() == ""
    study.data.write_text("10")
    assert f"an input has changed: {study.data.name}, used by 2 of those points" in study.said_on_reading()
    study.first([1, 2], if_changed="rerun")
    assert study.app.batch(f"{study.name}-total").values() == [62]
    assert study.said_on_reading() == ""


def test_a_stage_that_draws_on_no_doubtful_point_is_quiet(study):
    study.data.write_text("10")
    fresh = study.first([3])
    assert "warning" not in study.said(lambda: study.sweep("follow", up=result_of(fresh)))


def test_a_table_says_that_it_leaves_out_new_points_until_it_takes_them_in(study):
    study.first([1, 2, 3])
    assert f"leaves out 1 point that {study.name}-read has gained" in study.said_on_reading()
    assert study.rest().values() == [15]
    assert study.said_on_reading() == ""


def test_points_that_a_narrower_sweep_left_with_their_old_rows_are_named(study):
    def weighted(k):
        return study.sweep("weighted", rows=table_of(f"{study.name}-read"), k=k)

    weighted([1, 2])
    study.first([1, 2, 3])
    assert "leaves out" not in study.said(lambda: weighted([1]))
    assert "leaves out 1 point" in study.said(study.app.batch(f"{study.name}-weighted").values)
    assert weighted([1, 2]).values() == [12, 24]
    assert study.said(study.app.batch(f"{study.name}-weighted").values) == ""


def test_a_group_that_gained_no_row_is_not_named_after_a_narrower_sweep(study):
    for x in (2, 3):
        study.first([x])
        study.sweep("weighted", rows=table_of(f"{study.name}-read", by="x"), x=x, k=1)
    assert study.said(study.app.batch(f"{study.name}-weighted").values) == ""


def test_results_of_mixed_code_are_named(study):
    study.edit("FACTOR = 2", "FACTOR = 3")
    study.first([1, 2, 3], if_changed="keep")
    study.rest()
    assert f"2 versions of the code of {study.name}-read" in study.said_on_reading()


def test_results_that_a_rerun_of_other_points_left_behind_are_named(study):
    study.edit("FACTOR = 2", "FACTOR = 3")
    study.first([3], if_changed="rerun")
    assert f"an earlier version of the code of {study.name}-read" in study.said_on_reading()


@pytest.mark.parametrize(
    ("old", "new", "is_named"),
    [("FACTOR = 2", "FACTOR = 3", True), ("FACTOR * x", "FACTOR + x", True), ("def total", "N = 1\ndef total", False)],
)
def test_submitting_a_stage_names_an_edit_of_what_its_sources_run(study, old, new, is_named):
    study.edit(old, new)
    assert (f"before the edit of {study.file.name}" in study.said(study.last)) == is_named


def test_reading_a_stage_names_an_edit_upstream_until_that_is_submitted(study):
    study.edit("FACTOR = 2", "FACTOR = 3")
    assert f"before the edit of {study.file.name}" in study.said_on_reading()
    study.first([1, 2], if_changed="rerun")
    assert study.app.batch(f"{study.name}-total").values() == [11]
    assert study.said_on_reading() == ""


def test_a_name_is_said_to_stand_for_more_than_the_latest_sweep(study):
    study.first([1])
    assert f"all 2 points of {study.name}-read, not just the 1 of its latest sweep" in study.said(study.rest)
    study.first([1, 2])
    assert "latest sweep" not in study.said(study.rest)


def test_a_sweep_says_that_a_later_one_has_given_its_table_other_rows(study):
    follows = [study.sweep("follow", up=result_of(study.first(x))) for x in ([1, 4], [2, 3])]
    earlier, later = (study.sweep("total", rows=table_of(each)) for each in follows)
    assert "a later sweep has given its points other rows" in study.said(earlier.values)
    assert study.said(later.values) == ""


def test_a_stage_says_that_the_table_of_the_sweep_it_draws_on_has_other_rows(study):
    last = study.sweep("same", up=result_of(study.last()))
    study.sweep("total", rows=table_of(study.sweep("follow", up=result_of(study.first([1])))))
    assert "a later sweep has given its points other rows" in study.said(last.to_pandas)


def test_tables_of_sweeps_that_are_grouped_apart_are_quiet(study):
    follows = [study.sweep("follow", up=result_of(study.first([x]))) for x in (1, 2)]
    totals = [study.sweep("total", {"name": f"{study.name}-by"}, rows=table_of(each, by="x")) for each in follows]
    assert study.said(totals[0].values) == ""
    assert [each.values() for each in totals] == [[3], [5]]


def test_a_promised_table_says_that_a_later_one_has_other_rows(study):
    trials = search({"x": uniform(0, 1)}, 2)
    first = study.app.task(lambda x, m: {"w": x + m}).options(name=f"{study.name}-search", minimize="w")
    total = study.app.task(lambda rows: float(rows.w.min())).options(name=f"{study.name}-least")
    earlier, later = (total.sweep(rows=table_of(first.sweep(trials, m=m))).wait() for m in (0, 100))
    assert "a later sweep has given its points other rows" in study.said(earlier.values)
    assert study.said(later.values) == ""


def test_a_stage_says_that_a_later_sweep_has_computed_its_sources_with_other_code(study):
    follow = study.sweep("follow", up=result_of(study.first([1, 2])))
    study.edit("FACTOR = 2", "FACTOR = 3")
    study.first([1, 2], if_changed="rerun")
    assert "come from the code of a later sweep" in study.said(follow.values)


def test_an_inherited_repeat_is_refused_as_a_placeholder(pool):
    repeated = pool.app.command("true", name="repeated", repeat=2, queue="unserved").sweep()
    with pytest.raises(InputError, match=r"_repeat} in the command is not a parameter"):
        pool.app.command("echo {up} {_repeat}").sweep(up=result_of(repeated))


SCRIPT = """
import json
import sweepery

app = sweepery.App()
with open("config.json") as file:
    CONFIG = json.load(file)

@app.task(name="NAME-up", if_changed="rerun", depends_on=["unread.txt"])
def up(x):
    return x * N * CONFIG["k"]

@app.task(name="NAME-down")
def down(value):
    return value

if __name__ == "__main__":
    N = 3
    down.sweep(value=sweepery.result_of(up.sweep(x=1))).wait()
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "value"),
    [("study.py", "N = 3", "N = 4", 8), ("config.json", "2", "5", 15), ("unread.txt", "1", "2", 6)],
)
def test_reading_a_stage_names_an_edit_of_what_a_script_has_set_up(pool, tmp_path, capsys, file, old, new, value):
    def read():
        pool.app.batch(f"{tmp_path.name}-down").to_pandas()
        return pool.app.batch(f"{tmp_path.name}-down").values(), capsys.readouterr().err

    texts = {"study.py": SCRIPT.replace("NAME", tmp_path.name), "config.json": '{"k": 2}', "unread.txt": "1"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    pool.run("python", "study.py", cwd=tmp_path)
    (tmp_path / file).write_text(texts[file])
    assert "warning" not in read()[1]
    (tmp_path / file).write_text(texts[file].replace(old, new))
    assert file in read()[1]
    pool.run("python", "study.py", cwd=tmp_path)
    values, said = read()
    assert values == [value] and "warning" not in said

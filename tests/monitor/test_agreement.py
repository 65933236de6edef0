"""A page, its download and the command line give one answer."""

import csv
import io
import os
import random
import time

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from support.waiting import until
from sweepery.cli.results import results


class Model:
    pass


def mixed(a, cfg):
    """Each of its columns is small for some points, and too large to keep inline for others."""
    if a == 7:
        raise ValueError("diverged")
    return {
        "curve": np.full(1500 * a, float(a)),
        "steps": list(range(6000 * a)),
        "stats": {"best": a % 3, "trace": [0.5] * (2000 * a)},
        "text": "ab"[a % 2] * 15_000 * a,
        "loss": [0.25, float("nan"), None, 3][a % 4],
        "model": Model(),
    }


def frames(a, cfg):
    """A row for each element, and too many of them to keep inline."""
    return pd.DataFrame({"loss": np.arange(3 if a < 3 else 500) * a / 8, "text": "ab"[a % 2] * 150})


def plain(a, cfg):
    """None of its cells is large."""
    return {"loss": [0.25, float("nan"), None, 3][a % 4], "text": "ab"[a % 2]}


def waits(x, gates):
    while not os.path.exists(f"{gates}/{x}"):
        time.sleep(0.02)
    return time.time_ns()


COMMON = ["a", "cfg.lr", "loss", "len(text)", "_attempts"]
NUMBERS = [*COMMON, "len(curve) / 1500", "curve[-1]", "max(curve)", "steps[-1] // 6000", "stats.best", "curve.0"]
TESTS = ["loss is None", "text.startswith('a')", "'b' in text", "_state == 'failed'", "isnan(loss)", "_error is None"]
LARGE_TESTS = ["20000 in steps", "'best' in stats", "model is None", "len(model) > 3", "stats.bets > 1", "curve > 'a'"]
SORTS = [None, "-a", "loss desc", "+cfg.lr,-loss", "text:desc,a"]
LARGE_SORTS = ["-stats.best,a", "curve.0:desc", "-curve", "model"]


def condition(chance, numbers, tests, depth=2):
    if depth and chance.random() < 0.4:
        left, right = (condition(chance, numbers, tests, depth - 1) for _ in range(2))
        return f"({left}) {chance.choice(['and', 'or', 'and not'])} ({right})"
    if chance.random() < 0.35:
        return chance.choice(tests)
    return f"{chance.choice(numbers)} {chance.choice(['<', '>=', '==', '!='])} {chance.choice([0.25, 1, 2, 4])}"


def keys(rows):
    return [
        (int(row["_index"]), float(row["loss"] or "nan").hex() if row["loss"] != 0 else (0.0).hex()) for row in rows
    ]


def keys_of_csv(text):
    csv.field_size_limit(2**30)
    return keys(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(("function", "cases"), [(mixed, 30), (frames, 10), (plain, 20)])
def test_the_page_the_download_and_the_command_agree(site, monkeypatch, function, cases):
    monkeypatch.setenv("SWEEPERY_HOME", str(site.project.home))
    cfgs = [{"lr": 0.25}, {"lr": 2}][: 2 if function is plain else 1]
    name, chance, answers = site.sweep(function, a=range(1, 8), cfg=cfgs).wait().name, random.Random(17), set()
    is_mixed = function is mixed
    for _ in range(cases):
        where = condition(chance, NUMBERS if is_mixed else COMMON, TESTS + LARGE_TESTS * is_mixed)
        query = {"where": where, "sort": chance.choice(SORTS + LARGE_SORTS * is_mixed) or ""}
        options = [f"--{option}={value}" for option, value in query.items()]
        command = CliRunner().invoke(results, [name, *options, "--columns=_index,loss", "--format=csv"])
        page = site.ask(f"/api/sweepery/batches/{name}/table", limit=10_000, **query)
        download = site.ask(f"/api/sweepery/batches/{name}/table.csv", **query)
        if command.exception:
            assert (page.status, download.status) == (400, 400), (query, command.exception)
            answers.add("refused")
        else:
            assert (page.status, download.status) == (200, 200), (query, page.body[:300])
            expected = keys_of_csv(command.stdout)
            assert keys(page.json()["rows"]) == keys_of_csv(download.body.decode()) == expected, query
            answers.add(len(expected))
    assert len(answers) > 3


def curve_of(a):
    return {"curve": np.full(20_000 * a, float(a)), "model": Model()}


@pytest.mark.parametrize(("where", "expected"), [("len(curve) < 50000", [1, 2]), ("curve[-1] > 4", [5, 6])])
def test_the_filter_sees_all_of_a_large_result(site, where, expected):
    site.sweep(curve_of, a=range(1, 7)).wait()
    assert [row["a"] for row in site.api("batches/curve_of/table", where=where)["rows"]] == expected


@pytest.mark.parametrize("where", ["len(model) > 3", "model[0] == '<'", "1 in model", "model > 1", "model.depth > 1"])
def test_what_needs_an_object_is_refused_by_name(site, where):
    site.sweep(curve_of, a=range(1, 7)).wait()
    assert " 'model" in site.api("batches/curve_of/table", where=where, status=400)["error"]


def test_a_change_acts_on_the_points_that_were_shown_though_more_match_by_then(site, tmp_path, request):
    batch = site.sweep(waits, options={"stack": 1}, x=[0, 1], gates=str(tmp_path))
    request.addfinalizer(batch.cancel)
    (tmp_path / "0").touch()
    shown = until(lambda: site.api("batches/waits/table", where="_state == 'done'")["shown"], "the first point")
    (tmp_path / "1").touch()
    before = batch.values()
    assert site.api("batches/waits/retry", "POST", shown=shown["token"])["points"] == shown["points"] == 1
    assert [old == new for old, new in zip(before, batch.values(), strict=True)] == [False, True]


def test_cancelling_takes_only_the_points_that_were_shown(site, tmp_path, request):
    batch = site.sweep(waits, "shown", x=[0, 1, 2], gates=str(tmp_path))
    request.addfinalizer(batch.cancel)
    shown = site.api("batches/shown/table", where="x == 1")["shown"]
    site.api("batches/shown/cancel", "POST", shown=shown["token"])
    assert [point.state == "cancelled" for point in batch] == [False, True, False]


def test_rows_that_match_only_for_want_of_a_column_cannot_be_changed(site, tmp_path, request):
    request.addfinalizer(site.sweep(waits, "unsure", x=[0], gates=str(tmp_path)).cancel)
    table = site.api("batches/unsure/table", where="lost is None")
    assert (table["matched"], table["shown"]) == (1, None)


def test_a_token_that_the_monitor_does_not_know_changes_nothing(site):
    site.sweep(curve_of, a=range(1, 7)).wait()
    assert "changed nothing" in site.api("batches/curve_of/retry", "POST", shown="0" * 24, status=400)["error"]


def renamed(a):
    """The last point is beyond the first rows that are read together."""
    return {1: a} if a < 99 else {"1": np.full(20_000, 0.5)}


def test_keys_with_the_same_text_keep_their_own_columns(site):
    site.sweep(renamed, a=range(100)).wait()
    rows = site.api("batches/renamed/table", where="`1 (str)`[-1] == 0.5 or `1` == 98")["rows"]
    assert [(row["a"], row["1"]) for row in rows] == [(98, 98), (99, None)]

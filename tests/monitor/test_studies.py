"""The pages of stages, searches and curves, in headless Chromium, and the replies behind them."""

import os
import time

import numpy as np
import pytest
from monitor.sites import HOSTILE, traces
from playwright.sync_api import expect

import sweepery
from support import mpi
from support.waiting import until
from sweepery.monitor.trials import importances
from sweepery.tasks.tables.columns import column_of

PHONE = 390
SVG = """<svg xmlns="http://www.w3.org/2000/svg" width="900" height="20" onload="top.hacked = 1">
<script>top.hacked = 1</script><rect width="900" height="20"/></svg>"""


def fit(lr, note, mended):
    if lr == 2 and not os.path.exists(mended):
        raise ValueError(note)
    return lr


def score(model, data):
    return {"score": model * data}


def average(rows):
    return rows["score"].mean()


def trained(x, kind):
    for step in range(1, 10):
        sweepery.report(step, **{"loss": (x - 0.3) ** 2 + 1 / step, HOSTILE: step})
    return {"loss": (x - 0.3) ** 2}


def traded(x, y):
    return {"cost": x + y, HOSTILE: x - y}


def paused(gates):
    for step in (1, 2):
        sweepery.report(step, loss=step / 4)
        while not os.path.exists(f"{gates}/{step}"):
            time.sleep(0.02)


def spiked(x):
    for step in range(5000 if x == 0 else 3):
        sweepery.report(step, loss=9 if step == 1234 else 1 / (step + 1))


def paints():
    from matplotlib.image import imsave

    folder = sweepery.current().dir
    imsave(folder / f"{HOSTILE.replace('/', '')}.png", np.eye(7))
    (folder / "wide.svg").write_text(SVG)
    (folder / "page.html").write_text(SVG)


def check_text_and_width(page):
    assert page.locator("main img[src=x], main a[href='/x'], main svg a").count() == 0
    assert page.evaluate("() => window.hacked") is None
    assert page.evaluate("() => document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.mark.parametrize("width", [1280, PHONE])
def test_follow_a_cancelled_point_to_its_cause_and_watch_the_study_recover(site, visit, tmp_path, width):
    fits, scores, means = (f"{name}{width}" for name in ("fits", "scores", "means"))
    first = site.sweep(fit, fits, lr=[1, 2], note=HOSTILE, mended=str(tmp_path / "mended"))
    second = site.sweep(score, scores, model=sweepery.result_of(first), data=[1, 3])
    site.sweep(average, means, rows=sweepery.table_of(second, by=["lr"])).wait()
    page = visit(site, f"/batches/{means}", width)
    tallies = page.locator(".stage .tallies")
    expect(tallies).to_have_text(["1 done1 failed", "2 done2 cancelled", "1 done1 cancelled"])
    expect(page.locator("#arrows path")).to_have_count(2)
    expect(page.locator("#table")).to_contain_text(f"Cancelled: it draws on point 2 of {scores}")
    check_text_and_width(page)

    page.get_by_role("link", name=f"Point 1 of {means}").click()
    expect(page.locator("#cause a")).to_have_text([f"Point 1 of {means}", f"point 2 of {scores}", f"point 1 of {fits}"])
    expect(page.locator("#cause")).to_contain_text(f"ValueError: {HOSTILE}")
    expect(page.locator("#sources a")).to_have_text([scores, "Point 2", "Point 3"])
    check_text_and_width(page)
    page.locator("#cause a").last.click()
    expect(page.locator("#users a")).to_have_text([scores, "Point 2", "Point 3", means, "Point 1"])

    page.locator("#batch").click()
    (tmp_path / "mended").touch()
    page.get_by_role("button", name="Retry 1 failed").click()
    expect(tallies).to_have_text(["2 done", "4 done", "2 done"])


@pytest.fixture(scope="module")
def searched(site):
    space = sweepery.search({"x": sweepery.uniform(0, 1), "kind": sweepery.choice([HOSTILE, "plain"])}, 24)
    return site.project.app.task(trained, minimize="loss", prune="asha").sweep(space).wait()


@pytest.mark.parametrize("width", [1280, PHONE])
def test_a_search_shows_its_best_and_sets_pruned_curves_apart(site, visit, searched, width):
    best, table = searched.best(), searched.to_pandas()
    page = visit(site, "/batches/trained", width)
    expect(page.locator("#history-note")).to_contain_text(f"Point {best.index} is best")
    records = table["loss"][table["_pruned"].isna()].cummin().unique().tolist()
    assert until(lambda: traces(page, "history", "y"))[2] == records
    assert set(until(lambda: traces(page, "lines", "customdata"))[2]) == {best.index, None}
    ends = dict(zip(until(lambda: traces(page, "curves", "name")), traces(page, "curves", "customdata"), strict=True))
    assert ends["pruned"] == table["_index"][table["_pruned"].notna()].tolist() != []
    page.locator("#curves-y").select_option(HOSTILE)
    expect(page.locator("#curves .ytitle")).to_have_text(HOSTILE)
    expect(page.locator("#front-card")).to_be_hidden()
    check_text_and_width(page)

    page.goto(f"{site.url}/batches/trained/points/{ends['pruned'][0]}")
    expect(page.locator("#state")).to_contain_text(f"pruned at step {table['_pruned'][ends['pruned'][0]]:.0f}")


def test_the_plot_of_a_result_leaves_out_pruned_points(site, searched):
    (series,) = site.api("batches/trained/plot", x="x", y="loss")["series"]
    assert sum(series["rows"]) == searched.to_pandas()["_pruned"].isna().sum() < 24


def test_importances_count_pruned_trials(site, searched):
    found = site.api("batches/trained/trials")["importances"]
    assert (found[0]["name"], found[0]["share"] > 0.3) == ("x", True)


def test_a_search_that_has_no_trial_yet_has_a_page(site, visit, request):
    space = sweepery.search({"x": sweepery.uniform(0, 1)}, 5)
    task = site.project.app.task(trained, minimize="loss").options(name="unstarted", queue="unserved")
    request.addfinalizer(task.sweep(space, kind="plain").cancel)
    page = visit(site, "/batches/unstarted")
    expect(page.locator("#history + .empty")).to_have_text("There is no trial yet.")
    expect(page.locator("#bar")).to_have_text("5 pending")


def test_the_best_follows_the_filter_as_on_the_command_line(site, searched):
    where = f"_index != {searched.best().index}"
    assert site.api("batches/trained/trials", where=where)["best"]["index"] == [searched.best(where=where).index]


def test_a_grid_with_two_objectives_has_a_front_and_importances(site, visit):
    options = {"minimize": "cost", "maximize": HOSTILE}
    batch = site.sweep(traded, options=options, x=range(0, 50, 10), y=range(4)).wait()
    page = visit(site, "/batches/traded", PHONE)
    assert until(lambda: traces(page, "front", "customdata"))[1] == [point.index for point in batch.best()]
    expect(page.locator("#importances .ytick")).to_have_text(["y", "x"])
    page.locator("#objective").select_option(HOSTILE)
    expect(page.locator("#history-note")).to_contain_text("Point 16 is best, with 40: x=40, y=0")
    check_text_and_width(page)


def test_a_parameter_that_a_search_only_narrowed_is_not_important():
    chance = np.random.default_rng(0)
    matters, idle = chance.normal(size=(2, 1000)) * np.linspace(1, 0.01, 1000) ** 2
    found = importances({"idle": column_of(idle.tolist()), "matters": column_of(matters.tolist())}, matters**2)
    assert [(each["name"], round(each["share"], 1)) for each in found] == [("matters", 0.9), ("idle", 0)]


def test_curves_grow_while_a_point_runs(site, visit, tmp_path, request):
    request.addfinalizer(site.sweep(paused, gates=str(tmp_path)).cancel)
    batch, point = visit(site, "/batches/paused"), visit(site, "/batches/paused/points/0")
    until(lambda: traces(batch, "curves", "y") == [[0.25, None], [0.25]] and traces(point, "curve", "y") == [[0.25]])
    (tmp_path / "1").touch()
    until(lambda: traces(batch, "curves", "y")[1] == [0.5] and traces(point, "curve", "y") == [[0.25, 0.5]])
    assert traces(batch, "curves", "name") == ["running", "running"]


def test_many_curves_are_sampled_and_a_long_one_keeps_its_spike(site):
    site.sweep(spiked, x=range(300)).wait()
    reply = site.api("batches/spiked/curves", y="loss")
    first = reply["curves"][0]
    assert (len(reply["curves"]), reply["cut"], first["reports"], first["steps"][-1]) == (120, True, 5000, 4999)
    assert len(first["steps"]) <= 200
    assert first["values"][first["steps"].index(1234)] == 9


def test_pictures_are_shown_and_run_nothing(site, visit):
    site.sweep(paints).wait()
    page = visit(site, "/batches/paints/points/0", PHONE)
    until(lambda: page.locator("#pictures img").evaluate_all("all => all.map(it => it.naturalWidth)") == [7, 900])
    check_text_and_width(page)
    with page.expect_download() as download:
        page.locator("#pictures a").last.click()
    assert download.value.suggested_filename == "wide.svg"


def test_a_point_names_its_ranks_and_nodes(site, visit):
    mpi.need_mpi()
    site.project.run(
        "sweepery", "run", "--command", "true", "--ranks", 2, "--name", "ranked", "-j", 0, env=mpi.VARIABLES
    )
    (attempt,) = site.project.app.batch("ranked")[0].history
    page = visit(site, "/batches/ranked/points/0")
    expect(page.locator("#attempts th").nth(5)).to_have_text("Ranks")
    expect(page.locator("#attempts td:nth-child(n+6)")).to_have_text(["2", *attempt.nodes, ""])


def test_an_input_that_has_changed_shows_on_the_batch_and_on_just_its_point(site, visit):
    for name in "ab":
        site.project.write(f"{name}.txt", "1")
    site.project.write("reads.py", "def reads(name):\n    return open(name + '.txt').read()\n")
    site.project.run("sweepery", "run", "reads.py:reads", "name=a,b")
    site.project.write("b.txt", "22")
    warning = site.project.run("sweepery", "results", "reads").stderr.partition("warning: ")[2].strip()
    assert "b.txt" in warning
    page = visit(site, "/batches/reads")
    expect(page.locator("#doubts")).to_have_text(f"Warning: {warning}")
    page.goto(f"{site.url}/batches/reads/points/1")
    expect(page.locator("#doubts")).to_have_text("Changed since this point ran: b.txt.")
    assert site.api("batches/reads/points/0/doubts") == {"changed": [], "findings": []}

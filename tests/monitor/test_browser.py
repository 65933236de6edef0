"""The pages, in headless Chromium."""

import csv
import os
import re
import time
from urllib.parse import quote

from monitor.sites import HOSTILE, Monitor, traces
from playwright.sync_api import expect

import sweepery
from support.waiting import until
from sweepery.tasks.base.home import Home
from sweepery.tasks.server import control


def gated(a, b, gates):
    print("at the gate", flush=True)
    while not os.path.exists(f"{gates}/{a}"):
        time.sleep(0.02)
    if (a, b) == (1, 20) and not os.path.exists(f"{gates}/mended"):
        raise ValueError("the mesh is inverted")
    return {"total": a + b}


def product(a, b):
    return a * b


def echo(text, fails):
    print(text)
    (sweepery.current().dir / text.replace("/", "")).touch()
    if fails:
        raise ValueError(text)
    return {text: 1.5, "said": text}


def click_cell(page, across, down):
    """At these shares of the map's width and height, arriving so fast that the label still names another cell."""
    expect(page.locator("#map + .empty")).to_be_hidden()
    area = page.locator("#map .nsewdrag")
    area.evaluate("(node) => node.scrollIntoView({block: 'center', behavior: 'instant'})")
    box = area.bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 0.6 * box["height"], steps=2)
    page.mouse.click(box["x"] + across * box["width"], box["y"] + down * box["height"])


def test_watch_a_sweep_open_its_failure_retry_it_and_download_the_table(site, visit, tmp_path, request):
    page = visit(site, "/")
    batch = site.sweep(gated, options={"stack": 1}, a=[0, 1, 2], b=[10, 20], gates=str(tmp_path))
    request.addfinalizer(batch.cancel)  # or a failure here would leave the other tests no slot
    row = page.locator("[data-batch=gated]")
    expect(row).to_contain_text("2 running4 pending")
    (tmp_path / "0").touch()
    expect(row).to_contain_text("2 done2 running2 pending")
    expect(row).to_contain_text("left")

    row.get_by_role("link").click()
    page.locator("#table").get_by_role("link", name="3", exact=True).click()
    expect(page.locator("#state")).to_have_text("running")
    expect(page.locator("#log")).to_have_text("at the gate")
    page.locator("#batch").click()
    until(lambda: traces(page, "plot", "y") == [[10], [20]], "the first results in the plot")
    (tmp_path / "1").touch()
    (tmp_path / "2").touch()
    expect(page.locator("#bar")).to_have_text("5 done1 failed")
    until(lambda: (traces(page, "map", "z") or [0])[0] == [[0, 0, 0], [0, 1, 0]], "the failure on the map")
    until(lambda: [each[-1] for each in traces(page, "progress", "y") or ()] == [5, 1], "the progress chart")

    page.get_by_role("link", name="ValueError: the mesh is inverted").click()
    expect(page.locator("#traceback")).to_contain_text("in gated")
    expect(page.locator("#params")).to_contain_text("a1b20")
    expect(page.locator("#debug")).to_have_text("sweepery debug gated 3")
    page.locator("#copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    (tmp_path / "mended").touch()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#value")).to_have_text("total21")
    expect(page.locator("#attempts .state")).to_have_text(["done", "error"])

    page.locator("#batch").click()
    with page.expect_download() as download:
        page.locator("#csv[href]").click()
    assert download.value.suggested_filename == "gated.csv"
    with open(download.value.path(), newline="") as file:
        assert [each["total"] for each in csv.DictReader(file)] == ["10", "20", "11", "21", "12", "22"]


def test_the_table_and_the_map_follow_the_readers_choices(site, visit):
    batch = site.sweep(product, a=range(10), b=range(6)).wait()
    page = visit(site, "/batches/product", expected="400")
    note, first = page.locator("#table-note"), page.locator("#table tbody tr:first-child td")
    page.get_by_role("button", name="Last").click()
    expect(note).to_have_text("Rows 51 to 60 of 60.")
    for order in ("ascending", "descending"):
        page.get_by_role("button", name="result").click()
        expect(page.locator("th[aria-sort]")).to_have_attribute("aria-sort", order)
    expect(first.nth(4)).to_have_text("45")

    page.locator("#where").fill("c < 3")
    page.keyboard.press("Enter")
    expect(page.locator("#filter-note")).to_contain_text("'c'")
    page.locator("#where").fill("a < 3")
    page.keyboard.press("Enter")
    expect(note).to_have_text("Rows 1 to 18 of 18 that match the filter.")
    page.get_by_role("button", name="Run these again").click()
    expect(page.locator("#message")).to_have_text("18 points will run again.")
    assert batch.wait().counts()["done"] == 60

    page.locator("#map-y").select_option("")
    until(lambda: (traces(page, "map", "z") or [0])[0] == [[0, 2.5, 5]], "means on the map")
    click_cell(page, 0.85, 0.5)
    expect(page.locator("#where")).to_have_value("(a < 3) and a == 2")
    page.go_back()
    expect(page.locator("#where")).to_have_value("a < 3")
    page.locator("#map-y").select_option("b")
    until(lambda: len(traces(page, "map", "z")[0]) == 6 and len(traces(page, "map", "z")[0][0]) == 3, "all cells")
    click_cell(page, 0.85, 0.08)
    expect(page.locator("h1")).to_contain_text("Point 17")


def test_a_quick_second_click_on_the_map_opens_the_cell_that_is_drawn_now(site, visit):
    site.sweep(product, "clicks", a=range(3), b=range(6)).wait()
    page = visit(site, "/batches/clicks?map-y=")
    page.clock.set_fixed_time(time.time())  # so that two clicks are a double click, which resets the axes
    click_cell(page, 0.85, 0.5)
    expect(page.locator("#where")).to_have_value("a == 2")
    page.locator("#map-y").select_option("b")
    until(lambda: [len(row) for row in traces(page, "map", "z")[0]] == [1] * 6, "the chosen column")
    page.locator("#map .nsewdrag").hover()  # with the clock stopped, a label is always late, and a click needs one
    expect(page.locator("#map .hovertext")).to_be_visible()
    click_cell(page, 0.85, 0.08)
    expect(page.locator("h1")).to_contain_text("Point 17")


def test_users_text_stays_text_and_fits_a_narrow_screen(site, visit):
    site.worker_names()
    site.sweep(echo, options={"stack": 1}, text=[HOSTILE, "x" * 200], fails=[False, True]).wait()
    page = visit(site, "/batches", width=390, expected="404")

    def check(*places):
        for place in places:
            expect(page.locator(place)).to_contain_text(HOSTILE[:14])
        assert page.locator("main img[src=x], main a[href='/x'], main svg a").count() == 0
        assert page.evaluate("() => window.hacked") is None
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 390

    page.goto(f"{site.url}/batches/echo?map-colour=said&plot-by=said")
    check("#table thead", "#table tbody", "#causes", "#map .legend", "#map .xaxislayer-above", "#plot .legend")
    expect(page.locator("#plot .ytitle")).to_have_text(HOSTILE)
    page.goto(f"{site.url}/batches/echo/points/0")
    check("#params", "#value", "#log", "#files")
    page.goto(f"{site.url}/batches/echo/points/1")
    check("#error", "#traceback", "#attempts")
    page.goto(f"{site.url}/batches/{quote(HOSTILE, '')}?owner={quote(HOSTILE, '')}")
    check("h1", "#trouble")
    until(lambda: site.ask("/api/tasks", taskname="echo").json(), "the tasks' events")
    page.goto(f"{site.url}/tasks")
    check("#tasks-table")


def test_pages_say_why_nothing_runs_and_what_to_do(project, visit):
    site = Monitor(project)
    page = visit(site, "/pilots", expected="503|ERR_")
    expect(page.locator("#none")).to_contain_text("hpc-spawn -n", use_inner_text=True)
    page.get_by_role("link", name="Batches").click()
    expect(page.get_by_text("No batches yet")).to_be_visible()
    batch = site.sweep(product, a=[1, 2], b=3)
    expect(page.locator(".note")).to_contain_text("No worker is running. Start some with sweepery worker")

    control.stop(Home.find(project.home))
    expect(page.locator("#trouble")).to_contain_text("sweepery server start")
    assert "sweepery_up 0" in site.ask("/metrics").body.decode()
    control.start(Home.find(project.home))
    expect(page.locator("#trouble")).to_be_hidden()

    page.get_by_role("link", name="product").click()
    page.get_by_role("button", name="Cancel batch").click()
    expect(page.locator("#figures")).to_contain_text("Cancelled")
    page.get_by_role("button", name="Retry 2 cancelled").click()
    expect(page.locator("#figures")).to_contain_text("Waiting")

    gate = project.folder / "gate"
    options = ("-n", "1", "--time", "1h", "--setup", f"until [ -e {gate} ]; do sleep 0.1; done")
    project.run("hpc-spawn", "--backend", "local", *options)
    try:
        expect(page.locator("#notes")).to_contain_text("Waiting for 1 pilot")
        gate.touch()
        assert batch.values() == [3, 6]
        page.get_by_role("link", name="Pilots").click()
        expect(page.locator("#pilots tbody tr")).to_contain_text(re.compile(r"running5\dm \d\ds0 of 12"))
        until(lambda: traces(page, "timeline", "name") == ["used", "idle"], "the timeline")
        (task, *_) = until(lambda: site.ask("/api/tasks").json().values(), "events after the server's restart")
        assert task["worker"] in site.worker_names()
    finally:
        project.run("hpc-spawn", "cancel")
    expect(page.locator("#pilots tbody tr")).to_contain_text("endedcancelled")

    site.process.terminate()
    expect(page.locator("#trouble")).to_contain_text("ssh tunnel")

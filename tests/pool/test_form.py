"""The submitters' web form, in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.needs import need
from sweepery.pool import tokens
from sweepery.pool.submitter import Submitter


@pytest.fixture(scope="module")
def browser():
    need(program := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium is not installed")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as made:
        yield made


@pytest.fixture
def page(browser, site):
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(90_000)
        page.on("pageerror", lambda error: faults.append(error.message))
        # The browser also logs each refusal of the pool's, and those are expected.
        page.on("console", lambda said: "status of 4" in said.text or faults.append(said.text))
        page.goto(site.url + "submit")
        yield page
        assert faults == []


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def sign_in(page, token):
    page.get_by_label("The token").fill(token)
    press(page, "Sign in")


def submit(page, task, **values):
    page.get_by_label("Task", exact=True).select_option(task)
    for name, text in values.items():
        page.get_by_label(name, exact=True).fill(text)
    press(page, "Submit")
    return page.locator(".batch").filter(has=page.locator("strong", has_text=task))


def downloaded(page, act):
    with page.expect_download() as download:
        act()
    return download.value.suggested_filename, download.value.path().read_text()


def test_a_sweep_is_submitted_watched_and_downloaded_and_its_text_stays_text(site, page):
    sign_in(page, site.token(tasks=["add"]))
    expect(page.locator("#about")).to_have_text("Adds <b>two</b> numbers.")
    expect(page.locator("#task option")).to_have_text(["add"])
    submit(page, "add", a="1,1")
    expect(page.locator("#submitting .error")).to_contain_text("more than once")

    card = submit(page, "add", a=f"bad,{2**70},1..28")
    expect(card).to_contain_text("29 done, 1 failed")
    press(card, "Results")
    rows = page.locator("#table tr")
    expect(rows.nth(1)).to_contain_text("ValueError: <img src=x onerror=alert(1)>")
    expect(rows.nth(2)).to_contain_text(str(2**70 + 10))
    press(rows.nth(1), "0")
    expect(page.locator("#point pre")).to_contain_text("adding bad")
    assert page.locator("main img, main b").count() == 0
    press(page, "Next")
    expect(rows).to_have_count(1 + 5)
    expect(rows.last.locator("td")).to_have_text(["29", "28", "10", "38", "kept", "done"])

    name, text = downloaded(page, lambda: card.get_by_label("Download").select_option("csv"))
    assert (name, len(text.splitlines())) == ("add.csv", 31)


def test_an_upload_reaches_the_task_and_its_output_comes_back(site, page, tmp_path):
    sign_in(page, site.token(file_bytes=100))
    expect(page.locator("main")).to_be_visible()
    (path := tmp_path / "run 1, é (b).csv").write_text("x" * 101)
    page.get_by_label("Upload files").set_input_files(path)
    expect(page.locator("#sandbox .error")).to_contain_text("there is room for 100B")
    path.write_text("hello")
    page.get_by_label("Upload files").set_input_files(path)
    expect(page.locator("#files")).to_contain_text(path.name)

    card = submit(page, "read", data=page.locator("#uploads option").get_attribute("value"))
    expect(card).to_contain_text("1 done")
    press(card, "Results")
    press(page.locator("#table"), "0")
    assert downloaded(page, lambda: press(page, "sub/copy é.html (5B)"))[1] == "HELLO"
    press(page, "Remove")
    expect(page.locator("#files tr")).to_have_count(0)


def test_a_batch_is_cancelled_retried_and_retired(site, page):
    sign_in(page, token := site.token())
    card = submit(page, "hold", i="0")
    press(card, "Cancel")
    expect(card).to_contain_text("1 cancelled")
    press(card, "Retry")
    expect(card).to_contain_text("1 running")
    page.once("dialog", lambda dialog: dialog.accept())
    press(card, "Retire")
    expect(page.locator("#no-batches")).to_be_visible()
    assert Submitter(site.url, token).batches() == []


def test_a_token_outlasts_a_reload_and_once_revoked_leaves_nothing_on_the_page(site, page):
    sign_in(page, "swp_mistyped")
    expect(page.locator("#door .error")).to_contain_text("mistyped or revoked")
    sign_in(page, token := site.token("leaver"))
    card = submit(page, "add", a="314159")
    expect(card).to_contain_text("1 done")
    page.reload()
    press(card, "Results")
    expect(page.locator("#table")).to_contain_text("314169")

    tokens.revoke(site.ledger, token)
    expect(page.locator("#door .error")).to_contain_text("mistyped or revoked")
    assert [word for word in ("leaver", "314169", "add", "Adds") if word in page.locator("body").text_content()] == []
    assert page.evaluate("sessionStorage.length") == 0

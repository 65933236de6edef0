"""The submitters' web form, in a real browser."""

import pytest
from playwright.sync_api import expect

from support.browsers import chromium
from sweepery.pool import tokens
from sweepery.pool.submitter import Submitter


@pytest.fixture(scope="module")
def browser():
    with chromium() as made:
        yield made


LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 740}


@pytest.fixture
def page(browser, site):
    with browser.new_context(viewport=LAPTOP) as context:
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


def field(page, label):
    return page.get_by_label(label, exact=True)


def beside(page, label):
    return page.locator("#" + field(page, label).get_attribute("aria-describedby"))


def fill(page, task, **values):
    field(page, "Task").select_option(task)
    for name, text in values.items():
        field(page, name).fill(text)


def answer(page, *, yes):
    """Answer the next question. Returns a list that will hold it."""
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept() if yes else dialog.dismiss()))
    return asked


def submit(page, task, **values):
    fill(page, task, **values)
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
    expect(beside(page, "a")).to_contain_text("more than once")
    fill(page, "add", a="<b>x</b>")
    expect(beside(page, "a")).to_have_text("1 value (text): '<b>x</b>'")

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
    answer(page, yes=True)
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
    assert token not in page.evaluate("JSON.stringify(sessionStorage)")


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_values_are_shown_as_they_are_typed_and_a_mistake_stops_the_submission(site, page, sim, screen):
    page.set_viewport_size(screen)
    sign_in(page, token := site.token())
    fill(page, "sim", alpha="0..1:0.5", n="1,2", label="x" * 200)
    expect(beside(page, "alpha")).to_have_text("3 values (float): 0.0, 0.5, 1.0")
    expect(page.locator("#summary")).to_contain_text("6 points: 6 new.")

    submit(page, "sim", alpha="0:0.1:1")
    expect(page.locator("#submitting > .error")).to_contain_text("Nothing was submitted")
    expect(beside(page, "alpha").locator(".mistake")).to_contain_text("write 0..1:0.1")
    expect(field(page, "alpha")).to_be_focused()
    assert Submitter(site.url, token).batches() == []
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


def test_a_mistake_under_more_is_brought_into_view(site, page):
    sign_in(page, site.token())
    page.locator("summary").click()
    fill(page, "add", a="1", Repeat="0")
    expect(field(page, "Repeat")).to_have_attribute("aria-invalid", "true")
    page.locator("summary").click()
    expect(field(page, "Repeat")).to_be_hidden()
    press(page, "Submit")
    expect(field(page, "Repeat")).to_be_focused()
    expect(beside(page, "Repeat")).to_contain_text("1 or more")


def test_points_join_an_earlier_batch_only_after_a_question(site, page):
    sign_in(page, token := site.token())
    expect(card := submit(page, "add", a="1,2")).to_contain_text("2 done")
    asked = answer(page, yes=False)
    submit(page, "add", a="1..3")
    expect(page.locator("#submitting > .error")).to_contain_text("Nothing was submitted")
    assert "1 new, 2 done already" in asked[0]
    assert Submitter(site.url, token).batch("add").status()["total"] == 2

    answer(page, yes=True)
    press(page, "Submit")
    expect(page.locator("#submitting > .message")).to_have_text("Added to add: 1 new, 2 done already.")
    expect(card).to_contain_text("3 done")


def test_what_was_typed_is_kept_for_each_task_and_owner(site, page):
    def expect_kept():
        expect(field(page, "Task")).to_have_value("hold")
        for label, text in typed.items():
            expect(field(page, label)).to_have_value(text)

    sign_in(page, site.token("typist"))
    fill(page, "hold")
    page.locator("summary").click()
    fill(page, "hold", **(typed := {"i": "1 2", "Batch name": "monday", "Seed": "7"}))
    fill(page, "add", a="5")
    expect(field(page, "Batch name")).to_have_value("")
    fill(page, "hold")
    expect_kept()
    page.reload()
    expect_kept()

    press(page, "Sign out")
    sign_in(page, site.token())
    fill(page, "hold")
    expect(field(page, "i")).to_have_value("")
    press(page, "Sign out")
    sign_in(page, site.token("typist"))
    expect_kept()
    press(page, "Clear")
    expect(field(page, "i")).to_have_value("")


def test_each_upload_is_tried_and_none_replaces_another_unasked(site, page):
    def upload(**contents):
        files = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in contents.items()]
        expect(page.get_by_label("Upload files")).to_be_enabled()
        page.get_by_label("Upload files").set_input_files(files)

    sign_in(page, token := site.token(file_bytes=100))
    expect(page.locator("main")).to_be_visible()
    lines = page.locator("#sandbox > .message > div")
    upload(large=b"x" * 101, small=b"old")
    expect(lines).to_have_text(["large was not uploaded. It is 101B, and there is room for 100B.", "Uploaded small."])
    for yes, said, content in ((False, "is kept", b"old"), (True, "Replaced small", b"new")):
        answer(page, yes=yes)
        upload(small=b"new")
        expect(lines).to_contain_text([said])
        assert site.ask(token, "GET", "files/small")[2] == content

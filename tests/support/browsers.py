"""A real browser."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from support.needs import need

PATIENCE_MS = 90_000  # it only bounds a failing test
PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")  # the first draws no window, and costs least


@contextlib.contextmanager
def chromium():
    need(program := next(filter(None, map(shutil.which, PROGRAMS)), None), "needs Chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as made:
        yield made

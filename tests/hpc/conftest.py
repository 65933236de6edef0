import contextlib

import pytest

from support.labs import open_lab


@pytest.fixture
def lab_on(monkeypatch):
    with contextlib.ExitStack() as stack:
        yield lambda backend, **options: stack.enter_context(open_lab(backend, monkeypatch, **options))


@pytest.fixture
def lab(lab_on):
    return lab_on("local")

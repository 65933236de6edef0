import re

import pytest


@pytest.fixture
def task(pool, request, monkeypatch):
    """Makes a task of the shared pool, whose batch has a name that no other test has."""
    monkeypatch.chdir(pool.folder)
    name = re.sub(r"\W", "_", request.node.name)[-60:]
    return lambda function, **options: pool.app.task(function).options(name=name, **options)

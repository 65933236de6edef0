from concurrent.futures import ThreadPoolExecutor

import pytest

from support.needs import need
from support.servers import record
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server.program import find_program


@pytest.fixture
def path(tmp_path, monkeypatch):
    """An empty PATH and an empty cache."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPERY_CONDA_CHANNEL", (tmp_path / "no-channel").as_uri())


def claiming_version(path, version):
    path.write_text(f"#!/bin/sh\necho 'Redis server v={version} sha=00000000:0 malloc=libc bits=64'\n")
    path.chmod(0o755)
    return path


def test_offline_the_message_gives_the_cause_and_the_ways_out(path, offline, tmp_path):
    claiming_version(path / "redis-server", "6.2.14")
    with pytest.raises(ServerError, match=r"(?s)version 6\.2\.14.*no-channel.*PATH.*online.*mirror.*SWEEPERY_URL"):
        find_program()
    assert not list((tmp_path / "cache/sweepery").iterdir())


def test_offline_a_server_without_tls_is_better_than_none(path, offline, caplog):
    program = claiming_version(path / "valkey-server", "8.0.1")
    assert find_program() == program
    assert "cannot serve other hosts" in caplog.text


def test_racers_install_one_redis_which_then_serves_offline(path, endpoint, tmp_path, monkeypatch):
    claiming_version(path / "redis-server", "7.2.0")
    with ThreadPoolExecutor() as pool:
        (program,) = set(pool.map(lambda _: find_program(), range(2)))
    need(program.parent != path, "conda-forge cannot be reached")
    assert len([entry for entry in (tmp_path / "cache/sweepery").iterdir() if not entry.is_symlink()]) == 1
    monkeypatch.setenv("SWEEPERY_CONDA_CHANNEL", (tmp_path / "no-channel").as_uri())
    endpoint.expose()
    assert record(endpoint).program == str(program)
    assert endpoint.client().ping()

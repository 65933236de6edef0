import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.servers import UNSHARE, need_namespaces, output, python, run
from support.waiting import until
from sweepery.tasks.errors import ServerError
from sweepery.tasks.server import append_only, control


def written(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


def stopped_with_one_key(endpoint):
    endpoint.ensure()
    endpoint.client().set("kept", 1)
    control.stop(endpoint.home)
    (path,) = endpoint.home.path.glob("server/data/appendonlydir/*.incr.aof")
    return path


def test_a_copy_made_of_hard_links_keeps_its_log_as_it_was(endpoint, tmp_path):
    path = stopped_with_one_key(endpoint)
    os.link(path, backup := tmp_path / "backup")
    before = backup.read_bytes()
    endpoint.ensure()
    assert endpoint.client().delete("kept") == 1
    control.stop(endpoint.home)
    assert backup.read_bytes() == before


@pytest.mark.parametrize(
    "tail",
    [written(b"SET", b"lost", b"1")[:-3], written(b"MULTI") + written(b"SET", b"lost", b"1"), b"\0" * 4096],
    ids=["half a command", "half a transaction", "zeros"],
)
def test_a_torn_file_is_mended_and_a_copy_kept(endpoint, caplog, tail):
    path = stopped_with_one_key(endpoint)
    path.write_bytes(torn := path.read_bytes() + tail)
    endpoint.ensure()
    assert endpoint.client().keys() == [b"kept"]
    (copy,) = endpoint.home.path.glob("server/torn/*")
    assert copy.read_bytes() == torn
    assert str(copy) in caplog.text


def test_a_cut_at_any_byte_keeps_exactly_the_whole_changes(tmp_path):
    folder = tmp_path / "data" / "appendonlydir"
    folder.mkdir(parents=True)
    (folder / "appendonly.aof.manifest").write_text("file base seq 1 type b\nfile new seq 1 type i\n")
    first = written(b"SET", b"a", written(b"DEL", b"x"))
    second = written(b"multi") + written(b"DEL", b"a") + written(b"exec")
    for cut in range(len(first + second) + 1):
        (folder / "new").write_bytes((first + second)[:cut])
        append_only.mend(folder.parent)
        expected = max((whole for whole in (b"", first, first + second) if len(whole) <= cut), key=len)
        assert (folder / "new").read_bytes() == expected


def test_damage_in_the_middle_is_refused_with_a_way_out_that_works(endpoint):
    path = stopped_with_one_key(endpoint)
    path.write_bytes(damaged := path.read_bytes() + b"garbage\r\n" + written(b"SET", b"later", b"1"))
    with pytest.raises(ServerError, match="later changes follow") as refusal:
        endpoint.ensure()
    assert path.read_bytes() == damaged
    subprocess.run(str(refusal.value).split("`")[1], shell=True, check=True)
    endpoint.ensure()
    assert endpoint.client().keys() == [b"kept"]


def test_a_server_that_cannot_start_is_quoted(endpoint):
    stopped_with_one_key(endpoint).unlink()
    with pytest.raises(ServerError, match=r"(?s)as it started:.*incr\.aof"):
        endpoint.ensure()


def test_concurrent_syncs_leave_the_server_as_it_was(endpoint):
    endpoint.ensure()
    client = endpoint.client()
    (path,) = endpoint.home.path.glob("server/data/appendonlydir/*.incr.aof")

    def write(number):
        client.sadd("set", f"<{number}>")
        endpoint.sync()
        assert b"<%d>" % number in path.read_bytes()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(120)))
    assert client.config_get("appendfsync") == {"appendfsync": "everysec"}
    assert client.keys() == [b"set"]


def test_a_sync_does_not_switch_off_that_of_a_later_caller(endpoint, monkeypatch):
    endpoint.ensure()
    client = endpoint.client()
    pipeline, calls = client.pipeline, []

    def with_a_rival_before_the_second_step():
        calls.append(None)
        if len(calls) == 2:
            client.set("sweepery:sync", "rival")
        return pipeline()

    monkeypatch.setattr(client, "pipeline", with_a_rival_before_the_second_step)
    endpoint.sync()
    assert client.config_get("appendfsync") == {"appendfsync": "always"}
    endpoint.sync()
    assert client.config_get("appendfsync") == {"appendfsync": "everysec"}


def test_deleting_works_at_maxmemory_and_frees_the_disk(endpoint):
    endpoint.ensure()
    client = endpoint.client()
    client.set("big", os.urandom(2**20))
    client.config_set("maxmemory", 1)
    client.delete("big")
    endpoint.sync()
    endpoint.compact()
    until(lambda: int(output(["du", "-sk", endpoint.home.path / "server/data"]).split()[0]) < 500)


FULL_DISK = """
import redis, pytest
def fill():
    with pytest.raises(OSError), open(filler, "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
filler, client = endpoint.home.path.with_name("filler"), endpoint.client()
endpoint.ensure()
client.set("kept", 1)
fill()
with pytest.raises(redis.ResponseError):
    while True:
        client.set("more", bytes(10000))
with pytest.raises(ServerError, match="free some space"):
    endpoint.sync()
endpoint.ensure()
assert client.get("kept") == b"1"
assert control.stop(endpoint.home)
fill()
with pytest.raises(ServerError, match="No space left.*Free some space"):
    endpoint.ensure()
filler.unlink()
endpoint.ensure()
print(client.get("kept").decode())
"""


def test_a_full_disk_is_named_and_loses_nothing(tmp_path):
    need_namespaces()
    isolate = [*UNSHARE, "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = 'mount -t tmpfs -o size=256k none "$0" && exec "$@"'
    done = run([*isolate, "sh", "-c", script, tmp_path, *python(FULL_DISK)])
    assert done.stdout == "1\n", done.stderr
    assert "probably full" in done.stderr

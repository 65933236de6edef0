"""Make the stored fixtures of the current format: `python tests/formats/make_fixtures.py`.

Those of a released format must never be made again: they stand for what users have on their disks. Code snapshots
hold paths and outcomes hold a host's name, so the batches are made in /tmp/fixture, under the name `fixture`.
"""

import contextlib
import gzip
import os
import shutil
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import msgpack

import sweepery
from sweepery.tasks.ledger import FORMAT

HERE = Path(__file__).resolve().parent
FOLDER = Path("/tmp/fixture")
HOME = FOLDER / ".sweepery"
BATCHES = ("sim", "program")

SUBMIT = """
import time
import sweepery
import sim

app = sweepery.App()
task = app.task(sim.sim, seed=7)
task.sweep(x=[1, 2, 3], label="a").wait(workers=1)
task.sweep(x=[4], label=["b"]).wait(workers=1)
task.sweep(x=[5], label="c").cancel()
batch = app.batch("sim")
batch.collate(sim.count_done)
batch.wait(workers=1)
program = app.command("echo {n} squared > out.txt; echo $(( {n} * {n} ))", shell=True, outputs=["out.txt"])
program.options(name="program").sweep(n=[2, 3]).wait(workers=1)

# Redis then has both a snapshot and a log that follows it.
ledger = app.sweepery_client.ledger
redis = ledger.endpoint.client()
redis.bgrewriteaof()
while (info := redis.info("persistence"))["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]:
    time.sleep(0.05)
batch.set_priority(3)
assert redis.info("server")["redis_version"].startswith("7.0."), "use the oldest supported Redis, 7.0"
"""


def run(*command):
    # The user's own git repository and host name are no part of a fixture.
    isolate = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--uts"]
    environment = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    script = 'hostname fixture && exec "$@"'
    subprocess.run([*isolate, "sh", "-c", script, "sh", *command], cwd=FOLDER, env=environment, check=True)


def opened(value):
    """Every byte string in a value, however deeply it is packed or compressed."""
    if isinstance(value, str):
        yield value.encode()
    elif isinstance(value, bytes):
        yield value
        for unpack in (zlib.decompress, lambda data: msgpack.unpackb(data, strict_map_key=False)):
            with contextlib.suppress(Exception):
                yield from opened(unpack(value))
    elif isinstance(value, dict | list | tuple | set):
        for item in value.items() if isinstance(value, dict) else value:
            yield from opened(item)


def redis_content():
    redis = sweepery.App(home=HOME).sweepery_client.ledger.endpoint.client()
    readers = {b"string": redis.get, b"hash": redis.hgetall, b"set": redis.smembers}
    readers |= {b"zset": lambda key: redis.zrange(key, 0, -1), b"list": lambda key: redis.lrange(key, 0, -1)}
    return {key: readers[redis.type(key)](key) for key in redis.scan_iter()}


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main():
    FOLDER.mkdir()  # if it is there, it may be someone else's
    try:
        shutil.copy(HERE / "sim.py", FOLDER)
        (FOLDER / "submit.py").write_text(SUBMIT)
        try:
            run("python", "submit.py")
            for name in BATCHES:
                run("sweepery", "export", name, f"{name}.sweepery")
            content = [redis_content()]
            private = [(HOME / "server/password").read_text().strip(), str(HERE.parents[1]), sys.prefix]
        finally:
            run("sweepery", "server", "stop")
        kept = [HOME / part for part in ("home.json", "server/data", "batches", "results")]
        content += [path.read_bytes() for top in kept for path in (top, *top.rglob("*")) if path.is_file()]
        content += [
            gzip.decompress(path.read_bytes().partition(b"\n")[2])
            for path in FOLDER.glob("*.sweepery")
            if path.is_file()
        ]
        for text in opened(content):
            assert private[0].encode() not in text, "the fixture would hold the password"
            for word in map(str.encode, private[1:]):
                assert (at := text.find(word)) < 0, f"the fixture would hold {text[max(0, at - 80) : at + 120]}"
        target = HERE / f"format-{FORMAT}"
        target.mkdir(exist_ok=True)
        for name in BATCHES:
            shutil.copy(FOLDER / f"{name}.sweepery", target)
        with tarfile.open(target / "home.tar.gz", "w:gz") as archive:
            for path in kept:
                archive.add(path, path.relative_to(HOME), filter=anonymous)
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()

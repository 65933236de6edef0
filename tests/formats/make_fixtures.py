"""Make the stored fixtures of the current format: `python tests/formats/make_fixtures.py [--force]`.

Those of a released format must never be made again: they stand for what users have on their disks. Code snapshots
hold paths and outcomes hold a host's name, so the batches are made in namespaces of their own: in /srv/fixture, on a
host named `fixture`, by a Sweepery and a Python that are seen under /srv too.
"""

import argparse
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
FOLDER = Path("/srv/fixture")  # stored code imports from here, so it must not be a place that anyone can make
HOME = FOLDER / ".sweepery"
CHECKOUT = Path(sweepery.__file__).resolve().parents[2]

OPEN = """
import os, sys, time
import sweepery

# A snapshot records the search path, where an editable install has put the checkout.
sys.path = [each for each in sys.path if not os.path.isdir(f"{each}/sweepery")]

app = sweepery.App()
ledger = app.sweepery_client.ledger
ledger.open()
redis = ledger.endpoint.client()
assert redis.info("server")["redis_version"].startswith("7.0."), "put the oldest supported Redis, 7.0, first on PATH"
"""

REWRITE = """
redis.bgrewriteaof()
while (info := redis.info("persistence"))["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]:
    time.sleep(0.05)
"""

SUBMIT = f"""
import sim
{OPEN}
sim.sweeps(app)
app.task(sim.sim, seed=7).sweep(x=[5], label="c").cancel()
batch = app.batch("sim")
batch.collate(sim.count_done)
for each in app.batches():
    each.wait(workers=1)
sim.unfinished(app)

# Redis then has both a snapshot and a log that follows it.
{REWRITE}
batch.set_priority(3)
"""

SUBMIT_STAGES = f"""
import stages
{OPEN}
stages.sweeps(app, meshes=[1, 2, 3], trials=2)
for name in ("total", "solve", "mesh", "fit", "train", "tune"):
    app.batch(name).wait(workers=1)
{REWRITE}
stages.sweeps_and_check(app, meshes=[4])
"""

# Takes a job, and leaves it queued.
SBATCH = """#!/bin/sh
cat >pilot.sh
echo 4711
"""


def run(*command, **how):
    subprocess.run(command, cwd=FOLDER, check=True, **how)


def submit_sweeps():
    for name in ("sim.py", "square.sh"):
        shutil.copy(HERE / name, FOLDER)
    (FOLDER / "submit.py").write_text(SUBMIT)
    run(sys.executable, "submit.py")


def submit_study():
    """Leaves finished points, points that wait, and a queued pilot."""
    shutil.copytree(HERE / "study", FOLDER, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    run(sys.executable, "study.py", "1", "--wait")
    run(sys.executable, "study.py", "2")
    commands = FOLDER.parent / "commands"
    commands.mkdir()
    for name, text in {"sbatch": SBATCH, "squeue": "#!/bin/sh\n"}.items():
        (commands / name).write_text(text)
        (commands / name).chmod(0o755)
    spawn = "import sweepery.hpc; sweepery.hpc.spawn(1, backend='slurm', cores=1, memory='1G', idle='1s')"
    run(sys.executable, "-c", spawn, env=os.environ | {"PATH": f"{commands}:{os.environ['PATH']}"})
    with (FOLDER / "digests.json").open("w") as file:
        run(sys.executable, HERE / "digests.py", stdout=file)


def submit_stages():
    """Leaves a failed source, blocked points, and a stage that is promised over an unfinished search."""
    shutil.copytree(HERE / "stages", FOLDER, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    (FOLDER / "submit.py").write_text(SUBMIT_STAGES)
    run(sys.executable, "submit.py")


FIXTURES = {"format": submit_sweeps, "study": submit_study, "stages": submit_stages}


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


def make(kind, private):
    """`private` are this machine's folders, which the fixture must not name."""
    try:
        FIXTURES[kind]()
        for batch in sweepery.App(home=HOME).batches():
            if not batch._stored.header.feeds:  # else it is in the export of its last stage
                run("sweepery", "export", batch.name, f"{batch.name}.sweepery")
        content = [redis_content()]
        password = (HOME / "server/password").read_bytes().strip()
    finally:
        run("sweepery", "server", "stop")
    kept = [HOME / part for part in ("home.json", "server/data", "batches", "results")]
    content += [path.read_bytes() for top in kept for path in (top, *top.rglob("*")) if path.is_file()]
    exports, others = list(FOLDER.glob("*.sweepery")), [*FOLDER.glob("pilot.sh"), *FOLDER.glob("digests.json")]
    exports.remove(HOME)
    content += [gzip.decompress(path.read_bytes().partition(b"\n")[2]) for path in exports]
    content += [path.read_bytes() for path in others]
    for text in opened(content):
        assert password not in text, "the fixture would hold the password"
        for place in private:
            at = text.find(os.fsencode(f"{place}/"))
            assert at < 0, f"the fixture would hold {text[max(0, at - 80) : at + 120]}"
    target = HERE / f"{kind}-{FORMAT}"
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    for path in exports + others:
        shutil.copyfile(path, target / path.name)
    with tarfile.open(target / "home.tar.gz", "w:gz") as archive:
        for path in kept:
            archive.add(path, path.relative_to(HOME), filter=anonymous)


ISOLATED = """
hostname fixture && mount -t tmpfs -o mode=755 none /srv && mkdir /srv/fixture /srv/sweepery /srv/python &&
mount --bind "$1" /srv/sweepery && mount --bind "$2" /srv/python && shift 2 && exec /srv/python/bin/python "$@"
"""


def make_isolated(kind):
    environment = {name: os.environ[name] for name in ("HOME", "SWEEPERY_BIND") if name in os.environ}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "SWEEPERY_HOME": str(HOME)}
    environment["PYTHONPATH"] = "/srv/sweepery/src"
    isolate = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--uts", "--mount"]
    again = [__file__, "--only", kind, "--isolated-from", HERE.parents[1], CHECKOUT, sys.prefix, Path.home()]
    subprocess.run([*isolate, "sh", "-c", ISOLATED, "sh", CHECKOUT, sys.prefix, *again], env=environment, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--force", action="store_true", help="replace the fixtures of a format that is not released")
    parser.add_argument("--only", choices=FIXTURES, help="make this one alone")
    parser.add_argument("--isolated-from", nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.isolated_from:
        make(given.only, given.isolated_from)
        return
    kinds = [given.only] if given.only else list(FIXTURES)
    for kind in kinds:
        if (target := HERE / f"{kind}-{FORMAT}").exists() and not given.force:
            parser.error(f"{target} exists. If format {FORMAT} has never been released, --force replaces it.")
    for kind in kinds:
        make_isolated(kind)


if __name__ == "__main__":
    main()

import re
import signal
import subprocess
import sys

import pytest

from support.files import paths_under
from support.waiting import until

MODEL = """
    import os, random, time
    import sweepery

    def prepare(params):
        os.environ["PREPARED"] = "yes"

    def f(a):
        now = sweepery.current()
        (now.dir / "note").touch()
        (now.checkpoint / str(len(os.listdir(now.checkpoint)))).touch()
        facts = [random.random(), now.seed, now.params, os.environ["PREPARED"], os.environ["OMP_NUM_THREADS"]]
        raise ValueError(facts)

    def hang(a):
        print("hanging", flush=True)
        while True:
            time.sleep(0.01)
"""


@pytest.fixture
def debug(pool, name, tmp_path):
    def call(*flags, input="", status=1):
        return pool.run("sweepery", "debug", name, *flags, input=input, status=status, env={"TMPDIR": str(tmp_path)})

    return call


def snapshot(pool, batch):
    redis, stored = pool.ledger.endpoint.client(), batch._stored
    keys = {key: redis.dump(key) for key in redis.scan_iter(pool.ledger._connection.key(stored.id) + "*")}
    assert keys
    return keys, sorted(paths_under(stored.store.folder))


def test_a_point_runs_as_it_did_on_the_worker_and_the_batch_does_not_change(pool, debug, name):
    pool.write("model.py", MODEL)
    flags = ("a=1,2", "--repeat", 2, "--seed", 5, "--cores", 2, "--before-point", "model.py:prepare", "--name", name)
    pool.run("sweepery", "run", "model.py:f", *flags, status=1)
    batch = pool.app.batch(name)
    until(lambda: batch.table_path)
    before = snapshot(pool, batch)
    pool.write("model.py", MODEL.replace("raise ValueError(facts)", "return facts"))
    facts = batch[3].error.removeprefix("ValueError: ")

    stored = debug(3, input="p facts\np sorted(os.listdir(now.checkpoint))\n")
    assert f"-> raise ValueError(facts)\n(Pdb) {facts}\n(Pdb) ['0', '1']" in stored.stdout
    assert "Changed since: model.py" in stored.stderr
    assert debug(3, "--current", status=0).stdout == f"{facts}\n"
    assert snapshot(pool, batch) == before


def test_a_retrying_task_from_a_script_stops_at_its_own_exception(pool, debug, name):
    pool.write(
        "script.py",
        f"""
        import sweepery
        app = sweepery.App()

        @app.task(bind=True, autoretry_for=(ZeroDivisionError,))
        def f(self, a):
            return 1 / a

        if __name__ == "__main__":
            f.options(name={name!r}, queue="nobody").sweep(a=[0])
        """,
    )
    pool.run(sys.executable, "script.py")
    assert "-> return 1 / a\n(Pdb) 0\n" in debug(0, input="p a\n").stdout
    assert "might submit again" in debug(0, "--current", status=2).stderr
    assert "-> return 1 / a\n" in debug(0, "--function", "script.py:f").stdout


def test_ctrl_c_opens_pdb_where_a_point_hangs(pool, name):
    pool.write("hanging.py", MODEL)
    pool.run("sweepery", "run", "hanging.py:hang", "a=7", "--name", name, "-Q", "nobody", "--detach")
    process = pool.start("sweepery", "debug", name, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == "hanging\n"
    process.send_signal(signal.SIGINT)
    assert "(Pdb) 7" in process.communicate("p a\n")[0]
    assert process.returncode == 130


def test_a_program_stays_within_reach_of_the_terminal(pool, name):
    command = f"{sys.executable} -c 'import os; print(os.getpgrp())'"
    pool.run("sweepery", "run", "--command", command, "--name", name, "-Q", "nobody", "--detach")
    process = pool.start("sweepery", "debug", name, 0, stdout=subprocess.PIPE)
    assert process.communicate()[0].startswith(f"{process.pid}\n")


@pytest.mark.parametrize("shell", [(), ("--shell",)], ids=["plain", "shell"])
def test_a_programs_printed_command_does_what_the_point_did(pool, debug, name, shell):
    pool.write("show.sh", '#!/bin/sh\ncat filled; echo " $1 $SWEEPERY_SEED"; exit 3\n').chmod(0o755)
    pool.write("form", "<{word}>")
    flags = ("--template", "form:filled", "--name", name, *shell)
    pool.run("sweepery", "run", "--command", "./show.sh {word}", "word=it's $HOME", *flags, status=1)
    done = debug(0)
    assert done.stdout == pool.app.batch(name)[0].log
    assert "exited with status 3" in done.stderr
    command = re.search(r"  cd .*?[^\\]\n", done.stderr, re.DOTALL)[0]
    assert pool.run("sh", "-c", command, status=3).stdout == done.stdout

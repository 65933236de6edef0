"""What a submitter can do, through the Python client. The published file is gone, and the worker lacks the home."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest

import sweepery
from support.waiting import until
from sweepery import InputError
from sweepery.pool import publishing
from sweepery.pool.submitter import Submitter
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe


def column(batch, name):
    return [row[name] for row in batch.wait(timeout=90).rows()]


def test_a_submitter_sweeps_a_task_whose_file_is_gone_and_downloads_all_of_it(site, tmp_path):
    ada = site.submitter(tasks=["add"])
    (task,) = ada.tasks()
    assert (task["name"], task["about"]) == ("add", "Adds <b>two</b> numbers.")
    assert [(each["name"], each["required"], each["default"]) for each in task["parameters"]] == [
        ("a", True, None),
        ("b", False, "10"),
        ("where", False, None),
    ]
    batch = ada.task("add").sweep(a=[1, 2**70, "bad"])
    assert column(batch, "sum") == [11, 2**70 + 10, None]
    assert column(batch, "place") == ["kept", "kept", None]
    failed = batch.point(2)
    assert (failed["state"], failed["attempts"]) == ("failed", 2)
    assert failed["error"].startswith("ValueError: <img")
    assert "secret_model" not in json.dumps([task, failed, batch.status(), batch.rows()])

    assert batch.save(tmp_path / "t.csv").read_text().splitlines()[1].startswith("1,10,11,kept")
    assert pq.read_table(batch.save(tmp_path / "t.parquet")).num_rows == 3
    assert "== point 0 (done)\nadding 1\n" in batch.save(tmp_path / "t.log").read_text()
    with pytest.raises(InputError, match="no format 'pkl'"):
        batch.save(tmp_path / "t.pkl")
    assert not (tmp_path / "t.pkl").exists()


def test_every_way_of_giving_values_names_the_same_points(site):
    add = site.submitter().task("add")
    assert column(add.sweep("a=1..3", "b=10,20"), "sum") == [11, 21, 12, 22, 13, 23]
    add.sweep(a=range(1, 4))
    add.sweep(a=np.arange(1, 3), b=np.int64(20))
    add.sweep([{"a": 1}, {"a": 2, "b": 20}])
    assert add.sweep(sweepery.zipped(a=[1, 2], b=[20, 10])).status()["total"] == 6
    whole = [(1, 2), sweepery.fixed([3]), {"$file": "/etc/passwd"}]
    batches = [add.options(name=f"whole{at}").sweep(a=value) for at, value in enumerate(whole)]
    assert [column(batch, "sum") for batch in batches] == [[[1, 2]], [[3]], [{"$file": "/etc/passwd"}]]


def test_a_batch_keeps_the_upload_that_it_was_given(site, tmp_path):
    ada = site.submitter()
    gate = ada.task("hold").sweep(i=0)
    read = ada.task("read").options(after=gate, after_failure="run")
    (path := tmp_path / "in put.csv").write_text("first")
    batch = read.sweep(data=ada.upload(path))
    path.write_text("second")
    ada.upload(path)
    assert read.sweep("data=files(*.csv)").counts()["pending"] == 2
    ada.remove("in put.csv")
    assert ada.files() == {}

    gate.cancel()
    assert column(batch, "text") == ["first", "second"]
    assert column(batch, "name") == ["in put.csv"] * 2
    assert batch.point(0)["files"] == [{"name": "sub/copy é.html", "size": 5}]  # and not the link
    assert batch.save_file(1, "sub/copy é.html", tmp_path / "out").read_text() == "SECOND"
    with zipfile.ZipFile(batch.save(tmp_path / "all.zip")) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {
            "0/sub/copy é.html": b"FIRST",
            "1/sub/copy é.html": b"SECOND",
        }
    for name in ("link", "../../blobs", "/etc/passwd"):
        with pytest.raises(InputError, match="left no file"):
            batch.save_file(0, name, tmp_path / "out")

    blobs = [f"{site.ledger._connection.prefix}blob:upload-{name.rpartition('@')[2]}" for name in column(batch, "data")]
    assert site.ledger._connection.read(lambda redis: redis.exists(*blobs)) == 2
    batch.delete()
    assert site.ledger._connection.read(lambda redis: redis.exists(*blobs)) == 0
    assert [each.name for each in ada.batches()] == ["hold"]


def test_a_published_command_gets_uploads_and_keeps_values_as_text(site, tmp_path):
    script = site.write("join.sh", '#!/bin/sh\necho "$(cat "$1") $2 $SWEEPERY_PARAM_end" | tee out.txt\n')
    script.chmod(0o755)
    command = ("--command", "./join.sh {data} {word}", "--collect", "out.txt")
    site.run("sweepery", "pool", "publish", "join", *command, "--file", "data", "--parameter", "end")
    script.unlink()
    ada = site.submitter()
    (tmp_path / "a").write_text("hello")
    batch = ada.task("join").sweep(data=ada.upload(tmp_path / "a"), word="$(id); `id`", end="!")
    assert column(batch, "stdout") == ["hello $(id); `id` !"]
    assert [each["name"] for each in batch.point(0)["files"]] == ["out.txt"]
    refusal = site.run("sweepery", "pool", "publish", "any", "--command", "{program} x", status=2)
    assert "a submitter could run any" in refusal.stderr


def test_cancel_retry_and_priority(site):
    batch = site.submitter().task("hold").sweep(i=range(3))
    until(lambda: batch.counts()["running"])
    with pytest.raises(TimeoutError):
        batch.wait(timeout=0)
    batch.set_priority(1)
    assert batch.status()["priority"] == 1
    assert batch.cancel().counts()["cancelled"] == 3
    assert batch.retry().counts()["cancelled"] == 0
    batch.delete()
    with pytest.raises(InputError, match="You have no batch 'hold'"):
        batch.status()


def test_publishing_again_is_a_change_of_code_and_withdrawing_spares_batches(site):
    def publish(factor):
        return publishing.publish(site.ledger, "scale", Recipe(lambda x: x * factor, Options()))

    ada = site.submitter()
    scale = ada.task("scale")
    publish(2)
    assert column(scale.sweep(x=[1]), "result") == [2]
    publish(2)
    assert column(scale.sweep(x=[1, 2]), "result") == [2, 4]
    publish(3)
    with pytest.raises(InputError, match="another version of scale"):
        scale.sweep(x=[3])
    assert column(scale.options(if_changed="keep").sweep(x=[3]), "result") == [2, 4, 9]
    assert column(scale.options(if_changed="rerun").sweep(x=[1, 2, 3]), "result") == [3, 6, 9]
    with pytest.raises(InputError, match="another seed"):
        scale.options(seed=1).sweep(x=[1])
    with pytest.raises(InputError, match="not made by the published task add"):
        ada.task("add").options(name="scale").sweep(a=1)

    last = publish(5)
    gate = ada.task("hold").sweep(i=0)
    waiting = scale.options(name="waiting", after=gate, after_failure="run").sweep(x=1)
    assert site.app.batch(f"{ada.account()['owner']}/waiting")._stored.code().provenance == last.provenance
    site.run("sweepery", "pool", "unpublish", "scale")
    gate.cancel()
    assert column(waiting, "result") == [5]
    for refused in (lambda: scale.sweep(x=1), waiting.retry):
        with pytest.raises(InputError, match="No task 'scale' is published for you"):
            refused()
    blobs = [f"{site.ledger._connection.prefix}blob:{name}:holders" for name in last.blobs]
    assert last.holder.encode() not in site.ledger._connection.read(lambda redis: redis.sunion(blobs))


def test_a_default_that_stays_with_the_function_counts_as_code(site):
    def publish(default):
        return publishing.publish(site.ledger, "default", Recipe(lambda x=default: x, Options())).spec.code

    assert publish({1}) == publish({1}) != publish({2})
    publishing.unpublish(site.ledger, "default")


def test_the_tasks_own_hook_sees_paths_and_its_options_hold(site, tmp_path):
    def before(params):
        params["data"] = [open(each).read() for each in params["data"]]  # noqa: SIM115

    task = site.app.task(lambda self, data: [self.request.retries, data], bind=True, before_point=before)
    publishing.publish(site.ledger, "hooked", task.recipe())
    ada = site.submitter()
    (tmp_path / "a").write_text("text")
    assert column(ada.task("hooked").sweep(data=(ada.upload(tmp_path / "a"),)), "result") == [[0, ["text"]]]


def test_the_client_needs_only_the_standard_library(site):
    script = f"""
import sys
before = set(sys.modules)
from sweepery.pool.submitter import Submitter
print(Submitter({site.url + "submit"!r}).account()["owner"])
print(*{{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)
"""
    done = site.run(sys.executable, "-c", script, env={"SWEEPERY_TOKEN": site.token("plain")}, stdin=subprocess.DEVNULL)
    assert done.stdout.split() == ["plain", "sweepery"]


def test_a_wrong_address_is_named_as_such(site):
    with pytest.raises(sweepery.ServerError, match="Check the address"):
        Submitter(site.url + "elsewhere", site.token()).tasks()


def test_the_client_samples_and_says_when_a_batch_mixes_versions(site, capsys):
    add = site.submitter().task("add")
    drawn = column(add.options(sample=3).sweep("a=uniform(0,1)"), "a")
    assert len(set(drawn)) == 3 and all(0 <= each < 1 for each in drawn)
    assert "versions" not in capsys.readouterr().err
    assert column(add.options(seed=1, if_changed="keep").sweep(a=5), "a") == [*drawn, 5]
    assert "come from 2 versions of the task" in capsys.readouterr().err

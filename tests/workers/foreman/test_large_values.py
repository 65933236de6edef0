"""Large results, output and code on their way through Redis, which may forget them with the end of its log."""

import mmap
import subprocess

import numpy as np

from support.waiting import until
from sweepery.tasks.ledger.connection import Connection
from sweepery.tasks.ledger.store import Store

MEGABYTE = 2**20


def test_a_worker_without_the_home_sends_a_large_result_in_pieces_and_the_ends_of_a_large_output(project, far_worker):
    def vast(what):
        if what == "output":
            return subprocess.call("echo first; head -c 64M /dev/zero; echo last", shell=True)
        return np.arange(3 * MEGABYTE)

    far_worker()
    batch = project.app.task(vast).sweep(what=["result", "output"]).wait(workers=0)
    assert np.array_equal(batch[0].value, np.arange(3 * MEGABYTE))
    log = batch[1].log
    assert log.startswith("first\n") and log.endswith("last\n") and len(log) < 4.1 * MEGABYTE
    client = project.ledger.endpoint.client()
    blobs = [key for key in client.keys("*:blob:*") if not key.endswith(b":holders")]
    sizes = [client.hstrlen(key, piece) for key in blobs for piece in client.hkeys(key)]
    assert max(sizes) == MEGABYTE and sum(sizes) > 24 * MEGABYTE


def test_a_result_over_the_limit_fails_its_point_and_fills_no_disk(project):
    def too_large(x):
        no_reserve = 0x4000  # its pages are never touched, so it takes no memory
        return np.frombuffer(mmap.mmap(-1, 17 * 2**30, mmap.MAP_PRIVATE | no_reserve), np.uint8)

    project.worker(slots=1)
    batch = project.app.task(too_large).sweep(x=[1]).wait()
    assert "over the limit of 16G" in batch[0].error and "current().dir" in batch[0].error
    # What is there is the code, which holds all the test modules that have been imported.
    assert sum(path.stat().st_size for path in project.home.glob("batches/*/blobs/*")) < 4 * MEGABYTE


def test_a_submission_whose_code_redis_forgot_meanwhile_stores_it_again(project, monkeypatch):
    plain, forgotten = Connection.run, []

    def run(ledger, operation, *attachments, **args):
        if operation == "submit" and not forgotten:
            forgotten.extend(ledger.endpoint.client().keys("*blob*"))
            ledger.endpoint.client().delete(*forgotten)
        return plain(ledger, operation, *attachments, **args)

    monkeypatch.setattr(Connection, "run", run)
    batch = project.app.task(lambda x: -x).sweep(x=[1, 2])
    project.worker(slots=1)
    assert forgotten and batch.values() == [-1, -2]


def test_a_value_whose_first_piece_redis_forgot_is_sent_again(project, monkeypatch):
    plain, forgotten = Connection.run, []

    def run(ledger, operation, *attachments, **args):
        if operation == "blob" and args.get("piece") == 2 and not forgotten:
            forgotten.append(ledger.endpoint.client().delete(f"{ledger.prefix}blob:{args['name']}"))
        return plain(ledger, operation, *attachments, **args)

    monkeypatch.setattr(Connection, "run", run)
    content = np.arange(MEGABYTE // 2).tobytes()
    store = Store(project.ledger, "some")
    assert store.path(store.put([content])).read_bytes() == content
    assert forgotten == [1]


def test_a_table_that_redis_forgot_before_its_collation_ended_is_written_again(project, far_worker):
    def forgetful(table, folder=project.folder):
        (folder / "calling").touch()
        until((folder / "gate").exists)
        return len(table)

    batch = project.app.task(lambda x: -x).sweep(x=[1, 2])
    result = batch.collate(forgetful)
    far_worker()
    until((project.folder / "calling").exists)
    client = project.ledger.endpoint.client()
    assert client.delete(*client.keys("*:blob:table-*"))
    (project.folder / "gate").touch()
    assert result.get(timeout=90) == 2
    assert until(lambda: batch.table_path).read_bytes().startswith(b"PAR1")


def test_results_that_lie_in_the_home_are_collated_by_a_worker_that_sees_it(project, far_worker):
    near = project.worker(slots=1)
    batch = project.app.task(lambda x: "x" * MEGABYTE).sweep(x=[1]).wait()
    until(lambda: batch.table_path)
    near.end()
    result = batch.collate(lambda table: len(table.result[0]))
    far_worker()
    # Collation goes first, so by the end of these points the far worker has passed it over.
    assert project.app.task(lambda x: -x).sweep(x=[1]).values() == [-1]
    assert not result.ready()
    project.worker(slots=1)
    assert result.get(timeout=90) == MEGABYTE

"""No point runs on a stored input whose file in the home is damaged."""

import numpy as np
import pytest

from support.damage import cut, zero
from sweepery.tasks.ledger import store
from sweepery.tasks.transfer.exporting import export_batch
from sweepery.tasks.transfer.importing import import_batch

COUNT = 50_000


def largest_blob(batch):
    return max(batch._stored.store.folder.glob("blobs/*"), key=lambda path: path.stat().st_size)


def total(x, data):
    return x + float(data.sum())


@pytest.mark.parametrize("harm", [cut, zero])
def test_a_programs_damaged_input_is_fetched_again(project, harm):
    project.write("mesh.txt", "x\n" * COUNT)
    task = project.app.command("grep -c -m {most} x mesh.txt", inputs=["mesh.txt"], name="count")
    harm(largest_blob(task.sweep(most=COUNT).wait(workers=1)))
    assert [int(value["stdout"]) for value in task.sweep(most=COUNT + 1).wait(workers=1).values()] == [COUNT]


def test_an_export_takes_a_damaged_input_from_redis(project, tmp_path):
    batch = project.app.task(total).sweep(x=1, data=[np.ones(COUNT)]).wait(workers=1)
    zero(next(path for path in batch._stored.store.folder.glob("blobs/*") if path.stat().st_size == 8 * COUNT))
    export_batch(project.app.sweepery_client, "total", tmp_path / "export")
    batch.delete()
    import_batch(project.app.sweepery_client, tmp_path / "export", "copy")
    assert project.app.batch("copy")[0].params["data"].sum() == COUNT


def test_a_damaged_input_that_redis_lacks_is_named(project, monkeypatch):
    monkeypatch.setattr(store, "INPUT_BYTES_IN_REDIS", COUNT)
    batch = project.app.task(total).sweep(x=1, data=[np.ones(COUNT)])
    zero(largest_blob(batch))
    assert batch.wait(workers=1).counts()["failed"] == 1
    assert "is damaged. Restore it" in project.run("sweepery", "errors", "total", status=None).stdout

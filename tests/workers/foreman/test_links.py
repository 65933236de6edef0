"""`results/NAME/INDEX` leads to the folder that `Point.dir` gives."""

import sweepery
from support.waiting import until


def fails_until(flag):
    import os

    if os.path.exists(flag):
        return "mended"
    (sweepery.current().dir / "partial.txt").write_text("so far")
    raise ValueError("not yet")


def failed_batch(pool, name, flag):
    batch = pool.app.task(fails_until).options(name=name).sweep(flag=str(flag)).wait()
    until((pool.home / f"results/{name}/0").exists)
    return batch


def test_a_failed_point_has_a_link_to_its_folder(pool, tmp_path):
    batch = failed_batch(pool, "linked", tmp_path / "flag")
    assert (pool.home / "results/linked/0").resolve() == batch[0].dir
    assert (pool.home / "results/linked/0/partial.txt").read_text() == "so far"


def test_a_success_without_files_does_not_show_the_failures_folder(pool, tmp_path):
    batch = failed_batch(pool, "mended", tmp_path / "flag")
    (tmp_path / "flag").touch()
    batch.retry()
    assert batch.wait().values() == ["mended"]
    until(lambda: not (pool.home / "results/mended/0").is_symlink())


def test_an_imported_failed_point_has_its_link(pool, tmp_path):
    failed_batch(pool, "carried", tmp_path / "flag")
    pool.run("sweepery", "export", "carried", tmp_path / "file")
    pool.run("sweepery", "import", tmp_path / "file", "--name", "arrived")
    assert (pool.home / "results/arrived/0/partial.txt").read_text() == "so far"

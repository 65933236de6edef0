"""Stages on workers that do not share the home."""

import numpy as np

import sweepery


def test_a_large_value_and_a_folder_reach_another_worker_through_redis(project, far_worker):
    def make(n):
        (sweepery.current().dir / "size").write_text(str(n))
        return np.ones(n)

    def use(array, run):
        return float(array.sum()), (run / "size").read_text()

    first = far_worker()
    made = project.app.task(make).sweep(n=10**5).wait(workers=0)
    first.end()
    far_worker()
    used = project.app.task(use).sweep(array=sweepery.result_of(made), run=sweepery.folder_of(made))
    assert used.wait(workers=0).values() == [(1e5, "100000")]

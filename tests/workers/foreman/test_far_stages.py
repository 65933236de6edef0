"""Stages and searches on workers that do not share the home."""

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


def test_a_search_says_that_its_results_are_out_of_its_workers_reach(project, far_worker):
    task = project.app.task(lambda x: {"loss": x, "field": np.ones(10**5)}).options(name="fit", minimize="loss")
    task.sweep(x=0.5).wait(workers=1)
    task.sweep(sweepery.search({"x": sweepery.uniform(0, 1)}, 3))
    far_worker()
    assert "only in the home, which none of its workers shares" in project.run("sweepery", "status", "fit").stdout

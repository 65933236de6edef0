from sweepery import uniform
from sweepery.tasks.spaces.searching import search


def bowl(x, shift=0):
    return {"loss": (x - shift) ** 2}


def test_a_search_ends_with_n_points_and_homes_in(task):
    batch = task(bowl, minimize="loss", max_running=1).sweep(search({"x": uniform(-10, 10)}, 60), shift=3)
    assert batch.counts()["pending"] + batch.counts()["running"] + batch.counts()["done"] == 60
    table = batch.wait(timeout=40).to_pandas()
    assert len(table) == table.x.nunique() == batch.counts()["done"] == 60
    assert (table.x[30:] - 3).abs().median() < 2 < (table.x[:10] - 3).abs().median()

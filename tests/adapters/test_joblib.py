import os
import sys
import threading

import joblib
import numpy as np
import pytest
from joblib import Parallel, delayed

import sweepery
import sweepery.joblib
from support.waiting import until
from sweepery.tasks.base.blobs import BlobFolder


@pytest.fixture
def backend(pool):
    with joblib.parallel_config(backend="sweepery", app=pool.app):
        yield


def test_scikit_learn_gets_the_results_that_it_gets_alone(pool):
    from sklearn.datasets import load_iris
    from sklearn.model_selection import GridSearchCV, cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    def scores():
        data, tree = load_iris(return_X_y=True), DecisionTreeClassifier(random_state=0)
        search = GridSearchCV(tree, {"max_depth": [1, 2, 3]}, cv=3).fit(*data)
        places = cross_val_score(tree, *data, cv=2, scoring=lambda *_: sweepery.current().attempt if remote else 1)
        return [*search.cv_results_["mean_test_score"], *cross_val_score(search, *data, cv=3), *places]

    remote = False
    alone, remote = scores(), True
    with joblib.parallel_config(backend="sweepery", app=pool.app):
        assert scores() == alone


def test_results_come_in_order_from_workers_and_leave_no_batch(pool, backend):
    found = Parallel(n_jobs=2)(delayed(lambda x: (x, os.getpid()))(x) for x in range(300))
    assert [x for x, _ in found] == list(range(300))
    assert os.getpid() not in {pid for _, pid in found}
    assert pool.app.batches() == []


def test_each_call_gets_its_own_copy_of_a_callable(backend):
    draw = np.random.default_rng(0).random
    assert len(set(Parallel(batch_size=1)(delayed(draw)() for _ in range(6)))) == 1


def test_nested_calls_run_in_the_slot_of_their_caller(backend):
    def outer():
        import sweepery.joblib  # noqa: F401

        implied = Parallel(n_jobs=-1)(delayed(os.getpid)() for _ in range(3))
        with joblib.parallel_config(backend="sweepery"):
            return {*implied, *Parallel(n_jobs=4)(delayed(os.getpid)() for _ in range(3))} == {os.getpid()}

    assert Parallel()(delayed(outer)() for _ in range(4)) == [True] * 4


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_large_argument_is_stored_once(backend, monkeypatch, kind):
    import pandas as pd

    large = np.random.default_rng(0).random((100_000, 2))
    given, put, sizes = pd.DataFrame(large) if kind == "frame" else large, BlobFolder.put, []

    def measured(self, parts):
        name = put(self, parts)
        sizes.append((name, self.path(name).stat().st_size))
        return name

    monkeypatch.setattr(BlobFolder, "put", measured)
    rows = Parallel(n_jobs=2, batch_size=1)(delayed(lambda x, at: np.asarray(x)[at, 0])(given, at) for at in range(20))
    assert rows == list(large[:20, 0])
    written = [name for name, size in sizes if size >= large.nbytes]
    assert 1 <= len(written) == len(set(written)) <= (2 if kind == "frame" else 1)


def test_an_array_that_changes_between_calls_is_sent_as_it_is_then(pool):
    large = np.zeros(300_000)
    with pool.app.executor() as executor:
        sums = []
        for _ in range(4):
            sums.append(executor.submit(np.sum, large))
            large[150_000] += 1
        assert [each.result() for each in sums] == [0, 1, 2, 3]


def test_a_failure_is_raised_and_stops_the_other_calls(pool, backend):
    with pytest.raises(ZeroDivisionError):
        Parallel()([delayed(divmod)(1, 0), delayed(lambda: threading.Event().wait())()])
    until(lambda: pool.app.batches() == [])


def test_a_late_argument_that_cannot_be_sent_is_raised(backend):
    with pytest.raises(sweepery.InputError, match="cannot be pickled"):
        Parallel(n_jobs=2, batch_size=1)(delayed(str)(threading.Lock() if x == 9 else x) for x in range(12))


def test_a_misspelt_option_is_refused_at_once():
    with pytest.raises(sweepery.InputError, match="memory"):
        joblib.parallel_config(backend="sweepery", memroy="1G")


def test_a_script_with_classes_of_its_own_and_of_its_module_runs(pool):
    pool.write("shapes.py", "class Square:\n    def area(self, x):\n        return x * x\n")
    script = """
        import joblib, sweepery.joblib
        from shapes import Square

        class Area(float):
            pass

        with joblib.parallel_config(backend="sweepery"):
            found = joblib.Parallel()(joblib.delayed(lambda s, x: Area(s.area(x)))(Square(), x) for x in range(3))
        print(found, {type(each) for each in found} == {Area})
    """
    assert pool.run(sys.executable, pool.write("use.py", script)).stdout == "[0.0, 1.0, 4.0] True\n"

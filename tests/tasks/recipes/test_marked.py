"""Marked files on file systems whose dates are coarse, or from another clock."""

import os
import time
import types

import pytest

from sweepery.tasks.base import file_times
from sweepery.tasks.recipes import marked


@pytest.fixture
def data(tmp_path):
    (path := tmp_path / "data").write_text("right")
    return path


@pytest.fixture
def date_files(monkeypatch, data):
    """From here on the file's dates are `skew` seconds ahead, and cut to a multiple of `step` nanoseconds."""

    def apply(skew, step):
        def stat(path, **options):
            status = real(path, **options)
            if str(path) != str(data):
                return status
            facts = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
            for name in ("st_mtime", "st_ctime"):
                facts[f"{name}_ns"] = (facts[f"{name}_ns"] + skew * 10**9) // step * step
                facts[name] = facts[f"{name}_ns"] / 1e9
            return types.SimpleNamespace(**facts)

        real = os.stat
        monkeypatch.setattr(os, "stat", stat)

    return apply


def test_an_edit_in_the_second_of_the_submission_is_noticed(data, date_files):
    date_files(0, 10**9)
    time.sleep(1.02 - time.time() % 1)  # so that both writes would fall in one second
    data.write_text("right")
    known = marked.mark([str(data)], {})
    data.write_text("wrong")
    assert marked.changed(known, marked.mark(known, known)) == [str(data)]


@pytest.mark.parametrize("skew", [-300, 300])
@pytest.mark.parametrize(("step", "measurable"), [(10**9, False), (1, True)], ids=["lustre", "nfs"])
def test_an_edit_during_the_run_counts_though_it_is_put_back(data, date_files, skew, step, measurable):
    date_files(skew, step)
    known, started = marked.mark([str(data)], {}), time.time() - 1
    time.sleep(0.02)  # a tick of the clock that dates files
    data.write_text("wrong")
    data.write_text("right")
    doubted = marked.doubt(known, started, time.time() + 1, skew if measurable else 0)
    assert marked.changed(doubted, marked.mark(doubted, doubted)) == [str(data)]


def test_an_untouched_file_is_not_doubted_for_its_coarse_date(data, date_files):
    date_files(300, 10**9)
    known = marked.mark([str(data)], {})
    assert marked.doubt(known, time.time(), time.time() + 600) == known


def test_only_a_fresh_file_with_a_coarse_date_is_waited_for(data, date_files, monkeypatch):
    monkeypatch.setattr(file_times.time, "sleep", lambda seconds: pytest.fail("It waited."))
    assert marked.mark([str(data)], {})
    date_files(-86400, 10**9)
    assert marked.mark([str(data)], {})

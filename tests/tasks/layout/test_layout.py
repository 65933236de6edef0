import pickle
import subprocess
import sys
import threading
import tracemalloc
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.layout import Layout, Segment, View
from sweepery.tasks.spaces import columns, combine, fixed, grid, points
from sweepery.tasks.spaces.builders import rekeyed
from sweepery.tasks.stand_ins import Measure, Opaque


def cells(labels):
    return [labels.values[code] for code in labels.codes]


def test_a_fresh_grid_is_indexed_in_order_and_an_extension_appends_only_what_is_new(batch):
    assert batch.sweep(grid(a=[1, 2], b=["x", "y"])).indices(0, 9).tolist() == [0, 1, 2, 3]
    view = batch.sweep(grid(b=["y", "z"], a=[2, 1]))
    assert batch.rows()[4:] == [{"a": 2, "b": "z"}, {"a": 1, "b": "z"}]
    assert view.indices(0, 4).tolist() == [3, 1, 4, 5]
    assert batch.layout.names == ("a", "b")
    assert not view.is_everything(6)
    assert View.everything(6).indices(4, 6).tolist() == [4, 5]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            lambda: grid(a=range(100), b=range(100), c=range(1000)),
            lambda: grid(c=range(1001), a=range(-1, 100), b=range(100)),
        ),
        (lambda: grid(x=range(0, 10**7, 3)), lambda: grid(x=range(10**7))),
        (lambda: points([{"a": 5, "b": 7}, {"a": 9, "b": 1}]), lambda: grid(a=range(10**4), b=range(10**3))),
    ],
)
def test_ten_million_points_are_extended_without_storing_each(batch, first, second):
    batch.sweep(first())
    view = batch.sweep(space := second())
    assert batch.total == view.size == len(space) >= 10**7
    blobs = sum(batch.blobs.path(digest).stat().st_size for digest in batch.blobs.written)
    assert sum(len(data) for _, data in batch.stored) + blobs + len(view.encode()) < 100_000
    assert batch.layout.params(view.index(0), safe=True) == next(iter(space))


@pytest.mark.parametrize("way", [1, -1])
def test_a_long_array_is_refined_without_copying_it(batch, way):
    fine = np.linspace(0, 1, 3_000_001)[::way].copy()
    batch.sweep(grid(x=fine[::2]))
    tracemalloc.start()
    view = batch.sweep(grid(x=fine))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < fine.nbytes / 2
    assert batch.total == len(fine)
    labels = batch.layout.columns(view.indices(10**6, 2 * 10**6), safe=True)["x"]
    assert np.array_equal(labels.values[labels.codes], fine[10**6 : 2 * 10**6])


def test_a_batch_cannot_grow_past_the_limit(batch):
    batch.sweep(grid(x=range(10**8)))
    with pytest.raises(InputError, match="100,000,001 points"):
        batch.sweep(grid(x=[5, -1]))


def test_points_too_scattered_to_store_around_are_refused(batch):
    batch.sweep(points({"a": i, "b": i * 7 % 3000} for i in range(3000)))
    with pytest.raises(InputError, match="another name"):
        batch.sweep(grid(a=range(3000), b=range(3000)))


def test_reading_a_few_of_many_rows_loads_one_page_of_each_column(batch, monkeypatch):
    batch.sweep(points({"name": f"sample {i}", "x": i / 2} for i in range(50_000)))
    opened, path = [], batch.blobs.path
    monkeypatch.setattr(batch.blobs, "path", lambda digest: opened.append(digest) or path(digest))
    assert list(batch.readers()[0].rows(40_000, 2)) == [{"name": f"sample {i}", "x": i / 2} for i in (40_000, 40_001)]
    assert len(opened) == 2 < len(batch.blobs.written)


def test_a_segment_stays_small_however_many_columns_it_has(batch):
    batch.sweep(points(rows := [{f"c{column}": row + 0.5 for column in range(20)} for row in range(3000)]))
    ((_, data),) = batch.stored
    assert len(data) < 256 * 1024
    assert list(Segment.decode(data).rows(2998, 2, batch.blobs)) == rows[2998:]


def test_a_point_that_changes_its_arguments_does_not_affect_the_next(batch):
    batch.sweep(grid(i=range(3), items=fixed([0]), cfg={"k": [0]}, big=np.zeros((100, 100))))
    seen = []
    for row in batch.readers()[0].rows(0, 3):
        seen.append((row["items"][0], row["cfg"]["k"][0], row["big"][0, 0]))
        row["items"][0] = row["cfg"]["k"][0] = row["big"][0, 0] = 1
    assert seen == [(0, 0, 0)] * 3


def test_a_large_constant_is_hashed_once_a_submission_and_stored_once(batch, monkeypatch):
    big, hashed, digest = np.ones((300, 300)), [], columns.digest
    monkeypatch.setattr(columns, "digest", lambda value, *how: hashed.append(value is big) or digest(value, *how))
    batch.sweep(combine([], {"a": [1], "b": [1], "big": big}))
    batch.sweep(combine([grid(a=[1, 2]) + grid(a=[3])], {"b": [1, 2], "big": big}))
    assert len(batch.stored) == 4
    assert hashed.count(True) == len(batch.blobs.written) == 2
    assert len(list(batch.blobs.folder.iterdir())) == 1


def test_a_value_changed_after_its_space_was_made_counts_as_it_now_is(batch):
    space = grid(cfg=[config := {"k": 1}, {"k": 0}])
    batch.sweep(combine([space], {}))
    config["k"] = 2
    batch.sweep(combine([space], {}))
    assert [row["cfg"]["k"] for row in batch.rows()] == [1, 0, 2]


def test_an_argument_that_cannot_be_pickled_is_named(batch):
    with pytest.raises(InputError, match=r"'guard' cannot be sent.*lock"):
        batch.sweep(grid(a=[1, 2], guard={"inner": threading.Lock()}))


def test_matching_seeds_files_and_safe_columns_never_unpickle(batch, monkeypatch):
    batch.sweep(space := grid(f=[Fraction(1, 3), Fraction(2, 3)], data=File("a")))
    assert batch.layout.params(1, safe=False)["f"] == Fraction(2, 3)
    monkeypatch.delattr(pickle, "loads")
    assert cells(batch.layout.columns(np.array([1, 0]), safe=True)["f"]) == [2 / 3, 1 / 3]
    assert batch.seeds()[1] == batch.readers()[0].seed(1, 0, None) != batch.seeds()[0]
    assert batch.layout.files() == {"a"}
    assert batch.sweep(space).is_everything(batch.total)


def test_marked_files_lead_to_their_own_points(batch):
    batch.sweep(grid(data=[File("a"), {"pair": (File("b"), File("c"))}, "a"], n=[1, 2]))
    batch.sweep(grid(data=[File("a")], n=[3], mask=File("m")), backfill={"mask": File("old")})
    assert batch.layout.files() == {"a", "b", "c", "m", "old"}
    for paths, indices in [(["a"], [0, 1, 6]), (["c", "m"], [2, 3, 6]), (["old"], [0, 1, 2, 3, 4, 5]), (["z"], [])]:
        assert [index for part in batch.layout.using(paths) for index in part] == indices


def test_repeat_can_be_added_and_raised_keeping_points_and_seeds(batch):
    batch.sweep(grid(a=[1, 2]))
    before = batch.seeds()
    assert batch.sweep(grid(a=[1, 2]), repeat=1).is_everything(2)
    assert batch.layout.names == ("a",)
    view = batch.sweep(grid(a=[1, 2]), repeat=3)
    assert cells(batch.layout.columns(view.indices(0, 6), safe=True)["_repeat"]) == [0, 1, 2, 0, 1, 2]
    assert batch.seeds()[:2] == before
    assert len(set(batch.seeds())) == 6
    assert batch.rows()[-1] == batch.layout.params(5, safe=True) == {"a": 2}


def test_seed_by_gives_common_seeds_that_still_differ_by_repeat_and_seed(batch):
    batch.sweep(grid(method=["a", "b"], n=[1, 2]), repeat=2)
    common = batch.seeds(0, ["n"])
    assert common[:4] == common[4:] == [batch.readers()[0].seed(offset, 0, ["n"]) for offset in range(4)]
    assert len({*common, *batch.seeds(1, ["n"])}) == 8


def test_the_seeds_are_the_released_ones(batch):
    batch.sweep(grid(n=[-1, 2**70], x=0.5, s="a", t=(1, None)), repeat=2)
    assert batch.seeds(42) == [1593943090, 2759467527, 2860363895, 479685489]


def test_backfill_keeps_old_points_and_seeds_and_a_fresh_batch_agrees(new_batch):
    batch, fresh = new_batch(), new_batch()
    batch.sweep(grid(a=[1, 2]))
    before = batch.seeds()
    space = grid(rho=[0.0, 0.5], a=[1, 2, 3])
    with pytest.raises(InputError, match=r'backfill={"rho": \.\.\.}'):
        batch.sweep(space)
    view = batch.sweep(space, backfill={"rho": 0.0})
    assert batch.total == 6
    assert batch.rows()[:2] == [{"a": 1, "rho": 0.0}, {"a": 2, "rho": 0.0}]
    assert cells(batch.layout.columns(view.indices(0, 6), safe=True)["rho"]) == [0.0] * 3 + [0.5] * 3
    assert batch.seeds()[:2] == before
    fresh.sweep(space, backfill={"rho": 0.0})
    assert batch.layout.seeds(view.indices(0, 6), 0, None).tolist() == fresh.seeds()


def test_a_backfill_that_no_point_needs_changes_no_seed(new_batch):
    batch, plain = new_batch(), new_batch()
    batch.sweep(grid(a=[1], rho=0.0))
    batch.sweep(grid(a=[2], rho=0.0), backfill={"rho": 0.0})
    plain.sweep(grid(a=[1, 2], rho=0.0))
    assert batch.seeds() == plain.seeds()


@pytest.mark.parametrize(
    ("space", "backfill", "message"),
    [
        (grid(rho=1.0), None, "parameter 'a', which this sweep lacks"),
        (grid(a=1, rho=1.0), {"rho": 0}, "already records.*rho=0.0"),
        (grid(a=1, rho=1.0, beta=1), {"bta": 0}, "Did you mean 'beta'"),
    ],
)
def test_a_changed_set_of_parameters_is_refused(batch, space, backfill, message):
    batch.sweep(grid(a=[1, 2]))
    batch.sweep(grid(a=1, rho=1.0), backfill={"rho": 0.0})
    with pytest.raises(InputError, match=message):
        batch.sweep(space, backfill=backfill)


def test_streamed_rows_may_repeat_and_differ_in_their_parameters(batch):
    rows = [{"a": 1}, {"a": 1}, {"b": [2]}, {}, {}, {"a": 0.5}]
    for start, stop in [(0, 3), (3, 5), (5, 6)]:
        batch.stream(rows[start:stop])
    assert batch.rows() == [batch.layout.params(index, safe=False) for index in range(6)] == rows
    assert cells(batch.layout.columns(np.arange(6), safe=True)["a"]) == [1, 1, None, None, None, 0.5]
    assert batch.seeds() == [reader.seed(at, 0, None) for reader in batch.readers() for at in range(reader.size)]


def test_a_sweep_over_streamed_duplicates_finds_the_first_and_misses_nothing(batch):
    batch.stream([{"a": 1}, {"a": 1}])
    batch.stream([{"a": 1}])
    assert batch.sweep(grid(a=[2, 1])).indices(0, 2).tolist() == [3, 0]


def test_a_layout_needs_only_the_segments_that_are_read(batch):
    for start in range(0, 30, 10):
        batch.sweep(grid(a=range(start, start + 10)))
    some = Layout([(start, Segment.decode(data)) for start, data in batch.stored[::2]], None, batch.blobs)
    assert cells(some.columns(np.array([25, 3]), safe=True)["a"]) == [25, 3]
    assert some.seeds(np.array([25]), 0, None).tolist() == batch.seeds()[25:26]
    with pytest.raises(IndexError):
        some.columns(np.array([3, 15, 25]), safe=True)
    assert some.holds(0, 10) and some.holds(20, 30) and batch.layout.holds(0, 30)
    assert not any(some.holds(*span) for span in [(0, 11), (5, 25), (15, 16), (25, 31)])


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (Decimal("0.10"), Measure("0.10", 0.1, "")),
        ((Fraction(1, 2), 1), (Measure("1/2", 0.5, ""), 1)),
        (SimpleNamespace(lr=0.1), Opaque("namespace(lr=0.1)")),
        (np.longdouble(2), Opaque(repr(np.longdouble(2)))),
    ],
    ids=repr,
)
def test_a_batch_of_format_1_shows_the_values_of_new_points_as_it_does_those_of_old_ones(batch, value, shown):
    batch.sweep(rekeyed(grid(p=[value]), lambda name, values: columns.keys_of(name, values, 1)))
    assert cells(batch.layout.columns(np.arange(1), safe=True)["p"]) == [shown]


class Solver:
    pass


def test_equal_objects_of_two_sweeps_have_one_preview(batch):
    solvers = [Solver(), Solver()]
    for seed, solver in enumerate(solvers):
        batch.sweep(grid(solver=[solver], seed=[seed]))
    layout = batch.layout
    shown = [cells(layout.columns(np.array([index]), safe=True)["solver"]) for index in range(2)]
    assert shown == [[Opaque(repr(solvers[0]))]] * 2


def test_a_newer_format_is_refused():
    with pytest.raises(SweeperyError, match="Upgrade"):
        Segment.decode(msgpack.packb([2, "anything"]))


def test_small_sweeps_and_the_runner_do_without_numpy():
    script = """
import sys
from sweepery.tasks.codec import Encoder
from sweepery.tasks.layout import Layout, Reader
from sweepery.tasks.spaces import grid, zipped
(first,), _ = Layout([], None, None).extend(zipped(a=[1, 2], b=[0.5, (1,)]), Encoder(None), None)
more, view = Layout([(0, first)], None, None).extend(grid(a=range(3), b=[0.5, "x"]), Encoder(None), None)
reader = Reader(first.data, None, None)
assert list(reader.rows(1, 1)) == [{"a": 2, "b": (1,)}] and view.index(2) == 0 and view.encode()
reader.seed(1, 0, None)
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)

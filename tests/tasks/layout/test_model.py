"""Spaces, extension and views against a model that lists every point."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sweepery.tasks.code.identity import python_scalar
from sweepery.tasks.layout import difference, pieces
from sweepery.tasks.spaces import boxes, columns, grid, indexes, numbers, overlap, points

NAMES = ("a", "b", "c")
MIXED = [0, 1, 2, 3, 1.0, 0.0, -0.0, math.nan, True, None, "1", (1,), [1], 2**70]
FLOATS = [0.0, -0.0, 0.5, 1.0, 2.0, math.nan]

ranges = st.builds(
    lambda start, step, n: range(start, start + step * n, step),
    st.integers(0, 3),
    st.sampled_from([1, 1, 2, 3, -1]),
    st.integers(1, 5),
)
axes = st.one_of(
    ranges,
    st.lists(st.integers(0, 4), min_size=1, max_size=5, unique=True),
    st.lists(st.sampled_from(FLOATS), min_size=1, max_size=4, unique_by=repr),
    st.lists(st.sampled_from(MIXED), min_size=1, max_size=4, unique_by=repr),
)


def key(point):
    return repr(sorted(point.items()))


@st.composite
def spaces(draw, names=NAMES, depth=2):
    """A space over these names, and its points listed the slow way."""
    how = draw(st.sampled_from(["grid", "rows", "product", "union", "where"][: 5 if depth else 2]))
    names = draw(st.permutations(names))
    if how == "rows":
        row = st.fixed_dictionaries(dict.fromkeys(names, st.integers(0, 2) | st.sampled_from([0, 1, 0.5, "1"])))
        rows = draw(st.lists(row, min_size=1, max_size=8, unique_by=key))
        return points(rows), rows
    if how == "product" and len(names) > 1:
        cut = draw(st.integers(1, len(names) - 1))
        (left, ours), (right, theirs) = draw(spaces(names[:cut], depth - 1)), draw(spaces(names[cut:], depth - 1))
        return left * right, [a | b for a in ours for b in theirs]
    if how == "union":
        (left, ours), (right, theirs) = draw(spaces(names, depth - 1)), draw(spaces(names, depth - 1))
        return left + right, list({key(point): point for point in ours + theirs}.values())
    if how == "where":
        space, listed = draw(spaces(names, depth - 1))
        tests = [lambda row: len(key(row)) % 2]
        if "a" in names and "b" in names:
            tests.append(lambda a, b: repr(a) <= repr(b))
        test = draw(st.sampled_from(tests))
        return space.where(test), [p for p in listed if (test(p) if test is tests[0] else test(p["a"], p["b"]))]
    chosen = {name: draw(axes) for name in names}
    return grid(**chosen), [dict(zip(names, each, strict=True)) for each in itertools.product(*chosen.values())]


@pytest.fixture(params=["as released", "with tiny thresholds"])
def thresholds(request, monkeypatch):
    """Tiny thresholds send small spaces down the paths that large ones take."""
    if request.param != "as released":
        for module in (indexes, columns, boxes, overlap):
            monkeypatch.setattr(module, "SHORT", 2)
        for module in (pieces, numbers):
            monkeypatch.setattr(module, "STEP", 2)
        monkeypatch.setattr(boxes, "_BLOCK", 7)
        monkeypatch.setattr(pieces, "PAGE_CELLS", 3)
        monkeypatch.setattr(difference, "FEW", 1)
        monkeypatch.setattr(difference, "SMALL", 3)
        monkeypatch.setattr(difference, "MOST_ROWS", 4)
        monkeypatch.setattr(difference, "ROWS_PER_HOLE", 1)


@settings(max_examples=70, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(sweeps=st.lists(st.tuples(spaces(), st.sampled_from([None, None, 1, 2, 3])), min_size=2, max_size=5))
def test_any_sweeps_hold_each_point_once_and_view_it_in_order(new_batch, thresholds, sweeps):
    batch, held, seen = new_batch(), [], set()
    for (space, listed), repeat in sweeps:
        assert len(space) == len(listed)
        assert [key(point) for point in space] == [key(point) for point in listed]
        wanted = [(key(point), turn) for point in listed for turn in range(repeat or 1)]

        view = batch.sweep(space, repeat=repeat)

        turns = [reader.repeat(offset) for reader in batch.readers() for offset in range(reader.size)]
        now = list(zip(map(key, batch.rows()), turns, strict=True))
        seen.update(wanted)
        assert now[: len(held)] == held
        assert sorted(now) == sorted(seen)
        found = view.indices(0, view.size).tolist()
        assert [now[index] for index in found] == wanted
        assert [view.index(position) for position in range(view.size)] == found
        assert view.indices(view.size // 3, view.size - 1).tolist() == found[view.size // 3 : -1]
        assert view.is_everything(batch.total) == (set(wanted) == seen)
        held = now

    layout, order = batch.layout, np.random.default_rng(0).permutation(batch.total)[: batch.total // 2 + 1]
    table = layout.columns(order, safe=True)
    for row, index in enumerate(order.tolist()):
        point = {name: python_scalar(table[name].values[table[name].codes[row]]) for name in NAMES}
        assert key(point) == key(layout.params(index, safe=False)) == held[index][0]
    alone = [reader.seed(offset, 7, None) for reader in batch.readers() for offset in range(reader.size)]
    assert batch.seeds(7) == alone

    other = new_batch()
    for (space, _), repeat in reversed(sweeps):
        other.sweep(space, repeat=repeat)
    assert sorted(other.seeds(7)) == sorted(alone)

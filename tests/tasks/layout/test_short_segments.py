import random
from fractions import Fraction

import numpy as np

from sweepery.tasks.layout import Layout, Segment
from sweepery.tasks.spaces import grid
from sweepery.tasks.tables.columns import column_of_labels

VALUES = [1, 1.0, -0.0, float("nan"), 2**70, True, None, "a", b"a", (1, 2), Fraction(1, 3)]


def read(layout, indices):
    """Each point's parameters as text, which tells 1 from 1.0, and its seeds."""
    columns = layout.columns(indices := np.array(indices), safe=False).values()
    cells = [column_of_labels(each).each(repr) for each in columns]
    seeds = [layout.seeds(indices, 3, by).tolist() for by in (None, ["b"])]
    return list(zip(*cells, *seeds, strict=True))


def test_many_short_segments_read_together_as_they_do_one_by_one(batch):
    chance = random.Random(0)
    for trial in range(130):
        b = range(40) if trial == 50 else chance.sample(VALUES, chance.randint(1, 3))
        more = {"c": chance.sample([0.5, 2.5], chance.randint(1, 2))} if trial >= 80 else {}
        backfill = {"c": 0.5} if trial == 80 else None
        batch.sweep(grid(a=[trial], b=b, **more), repeat=2 if trial % 20 < 5 else None, backfill=backfill)
    layout, order = batch.layout, chance.sample(range(batch.total), batch.total)
    expected = [row for index in order for row in read(layout, [index])]
    assert read(layout, order) == expected
    assert len(layout._joined._segments) < 20


def test_a_layout_that_lacks_some_segments_keeps_its_indices(batch):
    for trial in range(120):
        batch.stream([{"b": trial}, {"b": trial, "c": "x"} if trial > 100 else {"b": 0.5}])
    some = [(start, Segment.decode(data)) for start, data in batch.stored if start != 40]
    indices = [index for index in range(240) if index not in (40, 41)]
    expected = [row for index in indices for row in read(batch.layout, [index])]
    assert read(Layout(some, None, batch.blobs), indices) == expected

"""Joins of listed points, against loops over their dicts."""

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sweepery import grid, points, zipped
from sweepery.tasks.spaces.joins import Listing, Matches

VALUES = st.sampled_from([0, 1, 1.0, 2.5, "a", None, True, (1, 2)])


def spaces(*names):
    rows = st.lists(st.tuples(*[VALUES] * len(names)), min_size=1, max_size=8, unique_by=repr)
    return rows.map(lambda found: points([dict(zip(names, row, strict=True)) for row in found]))


def listing(space):
    return Listing.of_space(space, space.names)


@seed(1)
@settings(max_examples=60, deadline=None, database=None)
@given(spaces("a", "b"), spaces("b", "c"))
def test_rows_match_exactly_when_their_values_are_the_same_point(left, right):
    rows, others = Matches(listing(left), listing(right), ["b"]).pairs()
    expected = [(i, j) for i, p in enumerate(left) for j, q in enumerate(right) if repr(p["b"]) == repr(q["b"])]
    assert list(zip(rows.tolist(), others.tolist(), strict=True)) == expected


@seed(1)
@settings(max_examples=60, deadline=None, database=None)
@given(spaces("a"), spaces("b", "c"), spaces("a"), st.data())
def test_any_rows_of_a_listing_are_a_space_of_those_points(outer, inner, more, data):
    space = (outer + more) * inner
    rows = data.draw(st.just(range(space.size)) | st.lists(st.integers(0, space.size - 1), min_size=1, unique=True))
    assert repr(list(listing(space).take(list(rows)).as_space())) == repr([list(space)[row] for row in rows])


def test_a_grid_is_found_again():
    space = grid(a=range(30), k="same") * zipped(b=[1, 2], c=["x", "y"]) * grid(d=[0.5, 1.5, 2.5])
    assert listing(space).as_space().shape_text() == "a 30 x (b, c) 2 x d 3"

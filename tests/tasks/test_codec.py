import collections
import dataclasses
import datetime
import math
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.codec import INLINE_BYTES, Encoder, File, decode, decode_safely
from sweepery.tasks.stand_ins import Opaque


@dataclasses.dataclass
class Fit:
    slope: float
    residuals: tuple


@pytest.fixture
def blobs(tmp_path):
    return BlobFolder(tmp_path / "blobs")


def round_trip(value, blobs):
    return decode(Encoder(blobs).pack(value), blobs)


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.complex_numbers()
nested = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(nested)
def test_plain_values_come_back_exactly_and_without_pickle(value):
    assert repr(decode_safely(Encoder(None).pack(value))) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(0.1),
        np.int8(-3),
        np.bool_(True),
        np.str_("x"),
        np.arange(6).reshape(2, 3).T,
        np.array(4.5),
        np.zeros((0, 3)),
        np.array(["a", "bc"]),
        np.array([{"a": 1}]),
        np.arange(100_000.0),
        Fit(2.0, (1, 2)),
        collections.OrderedDict(a=1),
        datetime.date(2020, 1, 2),
        {1, 2},
        "\udc80",
        File("data/a.h5"),
        -(10**40),
        list(range(100_000)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_objects_keep_their_type_and_content(value, blobs):
    back = round_trip(value, blobs)
    assert type(back) is type(value)
    assert repr(back) == repr(value)


def test_a_value_that_contains_itself_survives(blobs):
    loop = [1]
    loop.append((loop,))
    back = round_trip(loop, blobs)
    assert back[1][0] is back


def test_changing_a_decoded_array_leaves_the_stored_one_alone(blobs):
    data = Encoder(blobs).pack(pd.DataFrame({"x": np.arange(50_000.0)}))
    frame = decode(data, blobs)
    frame.loc[0, "x"] = -1
    assert decode(data, blobs).x.sum() == 49_999 * 50_000 / 2


def test_small_columns_stay_inline_beside_a_large_one(blobs):
    data = Encoder(blobs).pack({"loss": 0.5, "text": "x" * 10**6, "weights": np.ones(10**5)})
    assert len(data) < INLINE_BYTES
    assert decode_safely(data) == {
        "loss": 0.5,
        "text": Opaque("<str of 976.6K>"),
        "weights": Opaque("<array 100000 float64>"),
    }
    assert decode_safely(data, blobs)["text"] == "x" * 10**6


def test_safe_decoding_never_unpickles(blobs, monkeypatch):
    data = Encoder(blobs).pack([Fit(math.pi, (1,)), pd.DataFrame({"a": [1, 2]}), datetime.date(2020, 1, 2)])
    monkeypatch.delattr(pickle, "loads")
    assert decode_safely(data, blobs) == [
        {"slope": math.pi, "residuals": (1,)},
        [{"a": 1}, {"a": 2}],
        Opaque("2020-01-02"),
    ]


def test_what_cannot_be_pickled_raises(blobs):
    with pytest.raises(TypeError, match="lock"):
        Encoder(blobs).pack({"a": threading.Lock()})


def test_pandas_times_read_as_times_and_missing_ones_as_missing(blobs):
    data = Encoder(blobs).pack(pd.DataFrame({"t": pd.to_datetime(["2020-01-02", None])}))
    assert [row["t"] and str(row["t"]) for row in decode_safely(data, blobs)] == ["2020-01-02 00:00:00", None]


@pytest.mark.parametrize("depth", [1, 3])
def test_an_array_beside_a_long_list_is_stored_once(blobs, depth):
    value = {"array": np.arange(9000.0), (1, 2): 3, "numbers": [x / 7 for x in range(10_000)]}
    for _ in range(depth - 1):
        value = {"inner": value}
    assert repr(round_trip(value, blobs)) == repr(value)
    assert len(blobs.written) == 2

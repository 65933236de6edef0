"""What objects show in a table, where nothing is unpickled."""

import argparse
import pickle
import threading
from decimal import Decimal
from fractions import Fraction

import attrs
import msgpack
import numpy as np
import pint
import pydantic
import pytest
import xarray as xr

from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.codec import Encoder, decode_safely
from sweepery.tasks.stand_ins import Fields, Measure, Opaque

UNITS = pint.get_application_registry()


@pytest.fixture
def shown(tmp_path, monkeypatch):
    def shown(value):
        data = Encoder(BlobFolder(tmp_path)).pack(value)
        with monkeypatch.context() as patch:
            patch.delattr(pickle, "loads")
            return decode_safely(data)

    return shown


@pytest.mark.parametrize(
    ("value", "number"),
    [
        (Decimal("0.1"), 0.1),
        (Decimal("12345678901234567891"), 12345678901234567891),
        (Decimal("NaN"), float("nan")),
        (Fraction(1, 4), 0.25),
        (np.longdouble(1.5), 1.5),
        (np.ma.array([2.5]), 2.5),
        (xr.DataArray(3), 3),
        (xr.DataArray([[True]]), True),
        (UNITS.Quantity(2.5, ""), 2.5),
        (UNITS.Quantity(np.array([2.5]), "km"), Measure("2.5 kilometer", 2.5, "kilometer")),
    ],
    ids=repr,
)
def test_a_numeric_scalar_shows_as_its_number(shown, value, number):
    assert repr(shown({"loss": value})["loss"]) == repr(number)


@pytest.mark.parametrize(
    "value",
    [
        Decimal("1e400"),
        Decimal("1e-400"),
        np.ma.masked,
        np.timedelta64(5, "ns"),
        xr.DataArray([1.0, 2.0]),
        xr.DataArray("1"),
        xr.DataArray(1j),
        UNITS.Quantity(np.ones(2), "m"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_not_one_real_number_stays_opaque(shown, value):
    assert type(shown(value)) is Opaque


@pytest.mark.parametrize("value", [Decimal("10.5"), Fraction(21, 2)])
def test_a_number_that_format_1_stored_as_text_has_its_number(value):
    content = [str(value), msgpack.packb(str(value)), pickle.dumps(value, 5), []]
    assert decode_safely(msgpack.packb(msgpack.ExtType(5, msgpack.packb(content)))) == Measure(str(value), 10.5, "")


@attrs.define
class Optimiser:
    lr: float


class Training(pydantic.BaseModel):
    epochs: int


def test_a_config_shows_its_fields(shown):
    fields = shown(argparse.Namespace(opt=Optimiser(0.1), run=Training(epochs=3)))
    assert type(fields) is Fields
    assert fields == {"opt": {"lr": 0.1}, "run": {"epochs": 3}}


@attrs.define(getstate_setstate=False)
class Guarded:
    lock: object

    def __reduce__(self):
        return Guarded, (None,)


def test_a_config_with_a_field_that_it_does_not_pickle_is_still_stored(shown):
    assert type(shown(Guarded(threading.Lock()))) is Opaque

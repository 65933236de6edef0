import argparse
import collections
import dataclasses

import attrs
import pydantic
import pytest
from omegaconf import OmegaConf

from sweepery import InputError
from sweepery.tasks.base import configs


@dataclasses.dataclass(frozen=True, slots=True)
class Data:
    lr: float
    opt: object = None


@attrs.frozen
class Attrs:
    lr: float
    opt: object = None


class Model(pydantic.BaseModel, frozen=True):
    lr: float
    opt: object = None


Record = collections.namedtuple("Record", "lr opt", defaults=[None])


def read_only(**fields):
    return OmegaConf.create(fields, flags={"readonly": True, "struct": True})


KINDS = [Data, Attrs, Model, read_only, dict, argparse.Namespace, Record]


@pytest.mark.parametrize("make", KINDS)
def test_a_copy_has_the_nested_field_set(make):
    base = make(lr=1.0, opt=make(lr=2.0, opt=[3, 4]))
    changed = configs.with_fields(base, {"opt.lr": 5.0, "opt.opt.1": 6})
    assert changed == make(lr=1.0, opt=make(lr=5.0, opt=[3, 6])) and type(changed) is type(base)
    assert base == make(lr=1.0, opt=make(lr=2.0, opt=[3, 4]))
    assert configs.field_at(changed, "opt.opt.1") == 6


@pytest.mark.parametrize("make", KINDS)
def test_a_path_that_leads_nowhere_is_named(make):
    base = make(lr=1.0, opt=make(lr=2.0))
    with pytest.raises(InputError, match=r"no field 'lrr' in cfg\.opt\. Did you mean 'lr'"):
        configs.with_fields(base, {"opt.lrr": 5.0}, "cfg")
    with pytest.raises(InputError, match=r"no fields in cfg\.lr, whose type is float"):
        configs.with_fields(base, {"lr.x": 5.0}, "cfg")


def test_only_objects_of_the_four_libraries_are_configs():
    assert [configs.is_config(make(lr=1.0)) for make in KINDS] == [True] * 4 + [False] * 3
    assert not configs.is_config(Data) and configs.fields_of(Data) is None


def test_what_a_dataclass_derives_follows_the_field():
    @dataclasses.dataclass
    class Run:
        epochs: int

        def __post_init__(self):
            self.steps = 10 * self.epochs

    base = Run(1)
    base.note = "added later"
    assert vars(configs.with_fields(base, {"epochs": 3})) == {"epochs": 3, "steps": 30, "note": "added later"}


def test_an_interpolation_follows_the_field():
    base = OmegaConf.create({"lr": 1.0, "opt": {"lr": "${lr}"}})
    assert configs.fields_of(configs.with_fields(base, {"lr": 2.0})) == {"lr": 2.0, "opt": {"lr": 2.0}}


def test_a_model_validates_the_new_values_together():
    class Span(pydantic.BaseModel):
        low: int = pydantic.Field(alias="from")
        high: int

        @pydantic.model_validator(mode="after")
        def ordered(self):
            assert self.low < self.high
            return self

    base = Span(**{"from": 1, "high": 2})
    assert configs.fields_of(configs.with_fields(base, {"low": 5, "high": 6})) == {"low": 5, "high": 6}
    with pytest.raises(InputError, match="Cannot set low=3 in cfg"):
        configs.with_fields(base, {"low": 3}, "cfg")

import dataclasses

import attrs
import pydantic
import pytest
from omegaconf import OmegaConf

import sweepery
from sweepery import InputError, grid, vary
from sweepery.tasks.base.configs import field_at


@dataclasses.dataclass(frozen=True)
class Opt:
    lr: float = 1.0


@dataclasses.dataclass(frozen=True)
class Plain:
    opt: Opt = Opt()
    depth: int = 2


@attrs.frozen
class Attrs:
    opt: Opt = Opt()
    depth: int = 2


class Model(pydantic.BaseModel):
    opt: Opt = Opt()
    depth: int = pydantic.Field(2, gt=0)


NESTED = {"opt": {"lr": 1.0}, "depth": 2}


def loss(cfg, data="a"):
    return {"loss": (cfg.opt.lr - 0.3) ** 2 + cfg.depth}


@pytest.mark.parametrize("base", [Plain(), Attrs(), Model(), OmegaConf.create(NESTED), NESTED], ids=type)
def test_each_copy_has_its_fields_set_and_shown(base):
    points = list(grid(cfg=vary(base, {"opt.lr": [0.1, 0.2], "depth": range(3, 5)}), data="a"))
    wanted = [(0.1, 3), (0.1, 4), (0.2, 3), (0.2, 4)]
    assert [(each["cfg.opt.lr"], each["cfg.depth"]) for each in points] == wanted
    assert [(field_at(each["cfg"], "opt.lr"), field_at(each["cfg"], "depth")) for each in points] == wanted
    assert {type(each["cfg"]) for each in points} == {type(base)}
    assert field_at(base, "opt.lr") == 1.0


def test_the_fields_may_be_a_sample():
    fields = sweepery.sample({"opt.lr": sweepery.uniform(0, 1)}, 5)
    assert [each["cfg"].opt.lr for each in grid(cfg=vary(Plain(), fields))] == [each["opt.lr"] for each in fields]


def test_a_field_that_a_point_leaves_alone_shows_its_value():
    base = OmegaConf.create({"a": 1, "b": "${a}"})
    points = grid(cfg=vary(base, grid(a=[2]) + grid(b=[5])))
    assert [(each["cfg.a"], each["cfg.b"]) for each in points] == [(2, 2), (1, 5)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: grid(cfg=vary(Plain(), {"opt.rl": [1]})), "no field 'rl' in cfg.opt"),
        (lambda: grid(cfg=vary(Model(), {"depth": [1, 0]})), "Cannot set depth=0"),
        (lambda: grid(cfg=vary(3, {"a": [1]})), "no fields in cfg"),
        (lambda: grid(cfg=[vary(Plain(), {"depth": [1]}), 1]), "whole axis"),
        (lambda: vary(Plain(), {0: [1]}), "dotted paths"),
    ],
)
def test_a_slip_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_varied_fields_are_columns(pool):
    batch = pool.app.task(loss, name="columns").sweep(cfg=vary(Plain(), {"opt.lr": [0.3, 1.3], "depth": [1, 2]})).wait()
    table = batch.to_pandas()
    assert (list(table["cfg.depth"]), list(table["loss"])) == ([1, 2, 1, 2], [1, 2, 2, 3])
    assert batch.to_xarray()["loss"].dims == ("cfg.opt.lr", "cfg.depth")


def test_a_later_sweep_may_vary_other_fields(pool):
    task = pool.app.task(loss, name="later")
    task.sweep(cfg=vary(Plain(depth=5), {"opt.lr": [0.3, 1.3]})).wait()
    depths = vary(Plain(Opt(0.3)), {"depth": [5, 6]})
    with pytest.raises(InputError, match="backfill"):
        task.sweep(cfg=depths)
    assert task.options(backfill={"cfg.depth": 5}).sweep(cfg=depths).wait()[0].index == 0
    task.sweep(cfg=Plain(Opt(2.3), 7)).wait()
    table = pool.app.batch("later").to_arrow(["cfg.opt.lr", "cfg.depth"]).to_pydict()
    assert table == {"cfg.opt.lr": [0.3, 1.3, 0.3, 2.3], "cfg.depth": [5, 5, 6, 7]}


def test_the_fields_may_be_searched_for(pool):
    task = pool.app.task(loss, name="searched", minimize="loss")
    fields = sweepery.search({"opt.lr": sweepery.uniform(0, 1)}, 4)
    batch = task.sweep(cfg=vary(Plain(depth=5), fields), data=["a", "b"]).wait()
    assert [each.params["cfg"] for each in batch] == [Plain(Opt(each.params["cfg.opt.lr"]), 5) for each in batch]
    assert (len(batch), batch.best().value) == (8, loss(batch.best().params["cfg"]))
    with pytest.raises(sweepery.CodeChangedError, match="derived cfg"):
        task.sweep(cfg=vary(Plain(depth=6), fields), data=["a", "b"])
    again = task.options(if_changed="rerun").sweep(cfg=vary(Plain(depth=6), fields), data=["a", "b"]).wait()
    assert [each.params["cfg"].depth for each in again] == [6] * 8

"""A config is its class's name and its fields. Its methods are code, and a new field is a new parameter."""

import importlib
import json
import sys

import pytest
from omegaconf import OmegaConf

import sweepery

KINDS = {
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass Config:",
    "slots": "import dataclasses\n@dataclasses.dataclass(frozen=True, slots=True)\nclass Config:",
    "attrs": "import attrs\n@attrs.frozen\nclass Config:",
    "pydantic": "import pydantic\nclass Config(pydantic.BaseModel):",
}
DROPOUT = "    dropout: float = 0.5\n"


def source(kind, scale=100, more=""):
    return f"{KINDS[kind]}\n    def scale(self): return {scale}\n    lr: float\n{more}"


def train(cfg):
    return cfg.lr * cfg.scale(), getattr(cfg, "dropout", None), sweepery.current().seed


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Writes the user's module and imports it afresh, as a new run of a script would."""

    def define(text):
        (tmp_path / "settings.py").write_text(text)
        sys.modules.pop("settings", None)
        importlib.invalidate_caches()
        return importlib.import_module("settings").Config

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield define
    sys.modules.pop("settings", None)


@pytest.fixture
def task(pool, tmp_path):
    return pool.app.task(train).options(name=tmp_path.name)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mended_method_is_a_change_of_code(task, define, kind, pool, tmp_path):
    task.sweep(cfg=define(source(kind))(lr=1.0)).wait()
    mended = define(source(kind, scale=2))(lr=1.0)
    with pytest.raises(sweepery.CodeChangedError, match=r"the methods of settings\.Config changed"):
        task.sweep(cfg=mended)
    task.options(if_changed="rerun").sweep(cfg=mended).wait()
    assert [value[0] for value in pool.app.batch(tmp_path.name).values()] == [2.0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_field_needs_a_backfill_and_old_points_then_show_it(task, define, kind, pool, tmp_path):
    (old,) = task.sweep(cfg=define(source(kind))(lr=1.0)).wait().values()
    config = define(source(kind, more=DROPOUT))
    with pytest.raises(sweepery.InputError, match=r'backfill=\{"cfg.dropout": \.\.\.\}'):
        task.sweep(cfg=config(lr=1.0))
    both = [config(lr=1.0, dropout=0.0), config(lr=1.0)]
    values = task.options(backfill={"cfg.dropout": 0.0}).sweep(cfg=both).wait().values()
    assert values[0] == old
    assert values[1][1] == 0.5
    assert list(pool.app.batch(tmp_path.name).to_pandas().cfg) == both
    assert task.sweep(cfg=both).wait().values() == values  # the batch remembers the backfill


def test_an_old_point_that_runs_again_has_the_backfilled_field_and_its_seed(task, define):
    (old,) = task.sweep(cfg=define(source("dataclass"))(lr=1.0)).wait().values()
    config = define(source("dataclass", scale=2, more=DROPOUT))
    again = task.options(backfill={"cfg.dropout": 0.0}, if_changed="rerun").sweep(cfg=config(1.0, 0.0))
    assert again.wait().values() == [(2.0, 0.0, old[2])]


def test_files_and_conditions_see_a_backfilled_field(task, define, pool, tmp_path):
    task.sweep(cfg=define(source("dataclass"))(lr=1.0)).wait()
    task.options(backfill={"cfg.dropout": 0.0}).sweep(cfg=define(source("dataclass", more=DROPOUT))(1.0)).wait()
    shown = pool.run("sweepery", "results", tmp_path.name, "--format", "json").stdout
    assert [row["cfg"] for row in json.loads(shown)] == [{"lr": 1.0, "dropout": 0.0}, {"lr": 1.0, "dropout": 0.5}]


def test_old_rows_do_not_silently_show_the_default_of_a_later_field(task, define, capsys):
    batch = task.sweep(cfg=define(source("dataclass"))(lr=1.0)).wait()
    define(source("dataclass", more="    momentum: float = 0.9\n"))
    batch.to_pandas()
    assert "ran before their cfg had the field 'momentum'" in capsys.readouterr().err


def test_another_default_is_no_change_of_code(task, define, capsys):
    task.sweep(cfg=define(source("dataclass", more=DROPOUT))(1.0)).wait()
    task.sweep(cfg=define(source("dataclass", more=DROPOUT.replace("0.5", "0.1")))(1.0, 0.5))
    assert capsys.readouterr().err.endswith("1 point, 0 new\n")


def test_a_field_that_is_gone_is_refused(task, define):
    task.sweep(cfg=define(source("dataclass", more=DROPOUT))(1.0))
    with pytest.raises(sweepery.InputError, match="the field 'dropout', which that class now lacks"):
        task.sweep(cfg=define(source("dataclass"))(1.0))


def test_two_classes_of_one_name_are_not_taken_for_one(task, define):
    stale, fresh = define(source("dataclass"))(1.0), define(source("dataclass", scale=2))(2.0)
    with pytest.raises(sweepery.InputError, match=r"two different classes that are both called settings\.Config"):
        task.sweep(cfg=[stale, fresh])


def test_a_backfill_of_a_field_that_no_config_has_is_refused(task, define):
    with pytest.raises(sweepery.InputError, match="no value of 'cfg' is a config with that field"):
        task.options(backfill={"cfg.drop": 0.0}).sweep(cfg=define(source("dataclass"))(1.0))


def test_an_omegaconf_container_is_its_resolved_values(pool, tmp_path, capsys):
    task = pool.app.task(lambda cfg: cfg.b).options(name=tmp_path.name)
    assert task.sweep(cfg=OmegaConf.create({"a": 1, "b": "${a}"})).wait().values() == [1]
    task.sweep(cfg=OmegaConf.create({"a": 1, "b": 1}))
    assert capsys.readouterr().err.endswith("1 point, 0 new\n")


def test_a_nested_key_of_omegaconf_is_backfilled(pool, tmp_path):
    task = pool.app.task(lambda cfg: cfg.opt.get("decay")).options(name=tmp_path.name)
    task.sweep(cfg=OmegaConf.create({"opt": {"lr": 1}})).wait()
    grown = OmegaConf.create({"opt": {"lr": 1, "decay": 0}})
    with pytest.raises(sweepery.InputError, match=r"cfg\.opt\.decay"):
        task.sweep(cfg=grown)
    task.options(backfill={"cfg.opt.decay": 0}).sweep(cfg=grown)
    assert list(pool.app.batch(tmp_path.name).to_pandas().cfg) == [grown]


@pytest.mark.parametrize("kind", ["dataclass", "attrs", "pydantic"])
def test_a_scripts_own_class_is_mended_and_gains_a_field_alike(pool, tmp_path, kind):
    def run(text, more, **options):
        rest = f"""
import sweepery
@sweepery.App().task(name="{tmp_path.name}", **{options})
def f(cfg): return cfg.lr * cfg.scale(), getattr(cfg, "dropout", None)
print(f.sweep(cfg=Config(lr=1.0{more})).wait().values(), len(f.app.batch("{tmp_path.name}")))
"""
        return pool.run("python", pool.write(f"{tmp_path.name}.py", text + rest)).stdout.strip()

    assert run(source(kind), "") == "[(100.0, None)] 1"
    later = run(source(kind, 2, DROPOUT), ", dropout=0.0", if_changed="rerun", backfill={"cfg.dropout": 0.0})
    assert later == "[(2.0, 0.0)] 1"


NESTED = """
import dataclasses
@dataclasses.dataclass
class Layer:
    width: int
{more}
@dataclasses.dataclass
class Config:
    layers: list
    def scale(self): return sum(layer.width for layer in self.layers)
    lr: float = 1.0
"""


def test_a_field_of_nested_configs_is_backfilled_by_its_path(task, define, capsys):
    def made(more="", **fields):
        config = define(NESTED.format(more=more))
        return config([sys.modules["settings"].Layer(width, **fields) for width in (1, 2)])

    task.sweep(cfg=made()).wait()
    grown = made("    bias: bool = True", bias=False)
    with pytest.raises(sweepery.InputError, match=r"cfg\.layers\.bias"):
        task.sweep(cfg=grown)
    batch = task.options(backfill={"cfg.layers.bias": False}).sweep(cfg=grown)
    assert capsys.readouterr().err.endswith("1 point, 0 new\n")
    assert batch[0].params == {"cfg": grown}


def test_a_backfilled_field_survives_export_and_import(task, define, pool, tmp_path):
    task.sweep(cfg=define(source("attrs"))(lr=1.0)).wait()
    grown = define(source("attrs", more=DROPOUT))(1.0, 0.0)
    task.options(backfill={"cfg.dropout": 0.0}).sweep(cfg=grown).wait()
    pool.run("sweepery", "export", tmp_path.name, tmp_path / "export")
    pool.run("sweepery", "import", tmp_path / "export", "--name", name := f"{tmp_path.name}-copy")
    assert pool.app.batch(name)[0].params == {"cfg": grown}


def test_a_stage_joins_on_a_config_that_is_stored_under_another_key(task, define, pool):
    task.sweep(cfg=define(source("dataclass"))(lr=1.0)).wait()
    config = define(source("dataclass", more=DROPOUT))
    both = [config(lr=1.0, dropout=0.0), config(lr=2.0)]
    trained = task.options(backfill={"cfg.dropout": 0.0}).sweep(cfg=both)
    stage = pool.app.task(lambda up, cfg: up[0] + cfg.lr).options(name="joined")
    assert stage.sweep(up=sweepery.result_of(trained), cfg=both).wait().values() == [101.0, 202.0]

"""Dotted names, and choosing columns and rows for pandas, Arrow and xarray."""

import argparse
import dataclasses

import attrs
import numpy as np
import pydantic
import pytest
from omegaconf import OmegaConf

from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.codec import Encoder, decode_safely
from sweepery.tasks.errors import InputError
from sweepery.tasks.spaces.arguments import space_from_arguments
from sweepery.tasks.tables.frames import to_arrow, to_pandas
from sweepery.tasks.tables.labelled import to_xarray
from sweepery.tasks.tables.plots import plot
from sweepery.tasks.tables.query import Query, matching, select


@dataclasses.dataclass
class Plain:
    opt: dict


@attrs.define
class Slotted:
    opt: dict


class Checked(pydantic.BaseModel):
    opt: dict


def interpolated(opt):
    return OmegaConf.create({"base": opt["lr"], "opt": {"lr": "${base}"}})


@pytest.fixture
def source(source_of):
    results = [{"m": {"val": {"loss": loss}, "top.1": 1 - loss}} for loss in (0.75, 0.25, 0.5)] + [{"m": {}}]
    return source_of(results, {"cfg": [{"lr": lr, "sizes": [8, n]} for lr in (0.1, 1.0) for n in (1, 2)]}, size=2)


def table(source, **query):
    return select(source, Query(**query)).to_arrow().to_pydict()


@pytest.mark.parametrize("config", [dict, Plain, Slotted, Checked, argparse.Namespace, interpolated])
def test_a_dotted_name_reaches_into_any_config(source_of, tmp_path, config):
    configs = [config(opt={"lr": lr}) for lr in (0.1, 0.2)]
    shown = [decode_safely(Encoder(BlobFolder(tmp_path)).pack(each)) for each in configs]
    for read, given in ((to_pandas, configs), (to_arrow, shown)):
        chosen = read(source_of([1, 2], {"cfg": given}), ["cfg.opt.lr"], "cfg.opt.lr > 0.15")
        assert np.array(chosen["cfg.opt.lr"]).tolist() == [0.2]


def test_a_config_that_is_no_dataclass_stays_one_cell_as_a_result(source_of, tmp_path):
    source = source_of([decode_safely(Encoder(BlobFolder(tmp_path)).pack(Checked(opt={"lr": 1})))])
    assert table(source, columns="result.opt.lr") == {"result.opt.lr": [1]}


def test_sorting_by_a_field_puts_cells_without_it_last(source):
    assert table(source, sort="m.val.loss", columns="_index")["_index"] == [1, 2, 0, 3]


def test_a_field_is_shown_only_if_the_columns_name_it(source):
    assert list(table(source, sort="m.val.loss", where="cfg.lr > 0")) == list(table(source))


def test_keys_with_dots_and_items_of_lists_are_reached(source):
    assert table(source, columns="m.top.1,cfg.sizes.1", limit=2) == {"m.top.1": [0.25, 0.75], "cfg.sizes.1": [1, 2]}


def test_fields_are_grouped_and_averaged(source):
    found = table(source, group="cfg.lr", columns="m.val.loss", sort="-m.val.loss_mean", where="m.top.1 > 0.3")
    assert (found["cfg.lr"], found["m.val.loss_mean"]) == ([1.0, 0.1], [0.5, 0.25])


def test_fields_choose_the_points_to_retry(source):
    assert np.concatenate(list(matching(source, "cfg.lr == 1"))).tolist() == [2, 3]


def test_fields_are_plotted(source, tmp_path):
    assert "m.val.loss against cfg.lr" in plot(source, None, tmp_path / "a.svg", x="cfg.lr", y="m.val.loss")


def test_fields_filter_a_space():
    space = space_from_arguments(['cfg=fixed({"n":1}),fixed({"n":2})'], where="cfg.n > 1")
    assert list(space) == [{"cfg": {"n": 2}}]


@pytest.mark.parametrize("option", ["where", "sort", "columns", "group"])
def test_a_misspelt_field_is_refused_with_the_nearest(source, option):
    with pytest.raises(InputError, match=r"Did you mean 'm\.val\.loss'"):
        table(source, **{option: "m.val.los"})


@pytest.mark.parametrize("columns", [["m.val.loss", "_index"], "m.val.loss,_index"])
def test_a_frame_has_the_chosen_columns_and_rows(source, columns):
    expected = {"m.val.loss": [0.25, 0.5], "_index": [1, 2]}
    assert to_pandas(source, columns, "m.val.loss < 0.6").to_dict("list") == expected
    assert to_arrow(source, columns, "m.val.loss < 0.6").to_pydict() == expected


def test_a_frame_that_no_row_matches_keeps_its_columns(source):
    assert list(to_pandas(source, where="cfg.lr > 9")) == list(to_pandas(source))


@pytest.mark.parametrize("read", [to_pandas, to_arrow, to_xarray])
@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"columns": ["loss"]}, "^columns names 'loss'"),
        ({"columns": []}, "list of names"),
        ({"where": "loss > 1"}, "^where names 'loss'"),
        ({"where": lambda row: True}, "condition as text"),
    ],
)
def test_a_bad_choice_is_refused(source, read, choice, message):
    with pytest.raises(InputError, match=message):
        read(source, **choice)


def test_a_dataset_has_gaps_where_points_do_not_match(source_of):
    results = [{"y": float(y), "z": 0} for y in range(6)]
    source = source_of(results, {"a": [1, 1, 2, 2, 3, 3], "b": [1, 2] * 3})
    dataset = to_xarray(source, ["y"], "y > 2")
    assert list(dataset.data_vars) == ["y"]
    np.testing.assert_array_equal(dataset["y"].sel(a=[2, 3], b=[1, 2]), [[np.nan, 3], [4, 5]])

import csv
import io
import json
import math
import os
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.tables import html, xlsx
from sweepery.tasks.tables.frames import to_arrow
from sweepery.tasks.tables.query import Query, json_rows
from sweepery.tasks.tables.shards import merge_shards, write_shard
from sweepery.tasks.tables.writers import check_target, write

FLOATS = [0.1 + 0.2, 1 / 3, 5e-324, 1.7976931348623157e308, -0.0, 1.0]
TEXTS = ["=1+1", 'a,"b"', "two\nlines\r", " tab\t", "#N/A", "é%s"]
INTEGERS = [2**53 + 1, None, -1, 0, 10**15, 2**63 - 1]
RECORDS = [{"f": f, "t,%": t, "i": i} for f, t, i in zip(FLOATS, TEXTS, INTEGERS, strict=True)]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def printed(source, format=None, stream=io.StringIO, **options):
    output = stream()
    write(source, Query(**options), output, format)
    return output.getvalue()


@pytest.mark.filterwarnings("ignore:The 'float_precision' argument")  # needed before pandas 3.1
@pytest.mark.parametrize("ending", ["csv", "tsv", "parquet"])
def test_values_survive_a_round_trip_through_pandas(source_of, tmp_path, ending):
    path = tmp_path / f"out.{ending}"
    write(source_of(RECORDS, size=2), Query(), path, None)
    if ending == "parquet":
        frame = pd.read_parquet(path)
    else:
        options = {"float_precision": "round_trip", "keep_default_na": False, "na_values": [""]}
        frame = pd.read_csv(path, sep="," if ending == "csv" else "\t", dtype={"i": "Int64"}, **options)
    assert repr(frame["f"].tolist()) == repr(FLOATS)
    assert frame["t,%"].tolist() == TEXTS
    assert [None if pd.isna(i) else i for i in frame["i"].tolist()] == INTEGERS


def test_csv_tells_nan_none_and_empty_text_apart(source_of):
    source = source_of([math.nan, None, "", True, 1, 1.0, np.arange(2)], size=1)
    lines = ["x,result", "0,nan", "1,", '2,""', "3,true", "4,1", "5,1.0", '6,"[0, 1]"']
    assert printed(source, "csv", columns="x,result").splitlines() == lines
    assert len(list(csv.DictReader(io.StringIO(printed(source, "csv", columns="result"))))) == 7


def test_json_is_valid_with_nan_and_infinity(source_of):
    source = source_of([{"v": v, "nested": {1: [v]}} for v in (math.nan, -math.inf, None)])
    expected = [{"v": v, "nested": {"1": [v]}} for v in ("NaN", "-Infinity", None)]
    assert json.loads(printed(source, "json", columns="v,nested"), parse_constant=pytest.fail) == expected
    assert list(map(json.loads, printed(source, "jsonl", columns="v,nested").splitlines())) == expected
    assert json.loads(printed(source, "json", where="x > 9")) == []


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_an_integer_of_any_length_is_written_in_full(source_of, format):
    assert "1" + "0" * 5000 in printed(source_of([10**5000]), format, Terminal)


SCALARS = (
    st.none()
    | st.booleans()
    | st.sampled_from([0, -1, 2**53 + 1, 2**63, -(2**70), 10**40])
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=3)
)
CELLS = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2), max_leaves=3)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), CELLS), min_size=2, max_size=4), st.integers(1, 3))
def test_any_results_survive_json_arrow_and_merged_shards(source_of, tmp_path_factory, records, size):
    def results(rows):
        return [{key: row[key] for key in "ab" if row.get(key) is not None} for row in rows]

    source, folder = source_of(records, size=size), tmp_path_factory.mktemp("shards")
    assert repr(results(json.loads(printed(source, "json")))) == repr(results(records))
    table = to_arrow(source)
    table.validate(full=True)
    assert results(json_rows(table)) == results(records)
    paths = [folder / f"{number}.parquet" for number, _ in enumerate(source())]
    for path, chunk in zip(paths, source(), strict=True):
        write_shard(lambda chunk=chunk: [chunk], path)
    merge_shards(paths, folder / "all.parquet")
    merged = pq.read_table(folder / "all.parquet")
    assert merged.column_names == table.column_names
    assert results(json_rows(merged)) == results(records)


def test_shards_with_different_columns_merge_in_the_tables_order(source_of, tmp_path):
    sources = [source_of([None], failed=[0]), source_of([]), source_of([[]]), source_of([{"id": 2**60 + 1}])]
    paths = [tmp_path / f"{number}.parquet" for number in range(4)]
    for source, path in zip(sources, paths, strict=True):
        write_shard(source, path)
    merge_shards(paths, tmp_path / "all.parquet")
    frame = pd.read_parquet(tmp_path / "all.parquet")
    assert list(frame)[:3] == ["x", "id", "_index"]
    assert frame["id"].tolist() == [pd.NA, pd.NA, 2**60 + 1]
    paths[0].unlink()
    with pytest.raises(SweeperyError, match="Cannot read the shard"):
        merge_shards(paths, tmp_path / "all.parquet")


def test_xlsx_keeps_text_as_text_and_numbers_whole(source_of, tmp_path):
    values = [*FLOATS[:2], 10**15 - 1, True, None, "=1+1", "#N/A", "007", 10**15 + 1, math.nan, "\x1b_x0041_"]
    write(source_of([{"=v": value} for value in values]), Query(), tmp_path / "out.xlsx", None)
    column = [row[1] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()]
    assert [cell.value for cell in column[:-1]] == ["=v", *values[:8], "1000000000000001", "nan"]
    assert openpyxl.utils.escape.unescape(column[-1].value) == values[-1]
    assert {cell.data_type for cell in [column[0], *column[6:]]} == {"s"}


def test_a_refused_table_leaves_the_old_file(source_of, tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MOST_ROWS", 2)
    path = tmp_path / "out.xlsx"
    path.write_text("old")
    for values, message in (([1, 2, 3], "3 rows"), (["a" * 40_000], "40,000 characters")):
        with pytest.raises(InputError, match=message):
            write(source_of(values), Query(), path, None)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_links_permissions_and_pipes_are_respected(source_of, tmp_path):
    real, link, pipe = tmp_path / "real.csv", tmp_path / "link.csv", tmp_path / "pipe"
    real.touch(0o600)
    link.symlink_to(real)
    write(source_of([7]), Query(columns="result"), link, None)
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "result\n7\n", 0o600)
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(source_of([7]), Query(columns="result"), pipe, "csv")
        assert reader.read() == "result\n7\n"


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("out.parqet", None, "Did you mean '.parquet'"),
        ("out", None, "ending must be"),
        ("out.csv.gz", "csv", "ending must be"),
        ("out.csv", "json", "contradicts"),
        ("absent/out.csv", None, "does not exist"),
        (".", "csv", "is a folder"),
        (None, "parquet", "cannot be printed"),
        (None, "jsn", "Did you mean 'json'"),
    ],
)
def test_a_bad_target_is_refused_in_advance(tmp_path, name, format, message):
    with pytest.raises(InputError, match=message):
        check_target(name and tmp_path / name, format)


def test_the_table_aligns_points_and_keeps_every_digit(source_of):
    assert printed(source_of([0.1 + 0.2, 120.5, 1e-08], {"name": ["a", "日本", "c"]})).splitlines() == [
        "name                 result",
        "----  ---------------------",
        "a       0.30000000000000004",
        "日本  120.5",
        "c       1e-08",
    ]


def test_the_table_shows_only_our_columns_that_tell_something(source_of):
    def heading(source, **options):
        return printed(source, **options).splitlines()[0].split()

    assert heading(source_of([1, 2], failed=[1])) == ["x", "result", "_index", "_state", "_error"]
    assert heading(source_of([1, 2]), sort="-_seed") == ["x", "result", "_index", "_seed"]
    assert heading(source_of([])) == ["x"]
    assert printed(source_of([1]), columns="_seconds,_memory").split()[-2:] == ["250ms", "1M"]


def test_a_long_table_is_cut_only_on_a_terminal(source_of):
    source = source_of(["a" * 200] * 150, size=16)
    assert printed(source).count("a" * 200) == 150
    lines = printed(source, stream=Terminal).splitlines()
    assert [line.split()[0] for line in lines[2:-1]] == [*map(str, range(20)), "...", *map(str, range(130, 150))]
    assert "40 of 150 rows" in lines[-1]
    assert max(map(len, lines)) < 80
    assert len(printed(source, stream=Terminal, limit=120).splitlines()) == 122


@pytest.mark.parametrize("format", ["table", "csv", "json", "jsonl"])
def test_control_characters_never_reach_a_terminal(source_of, format):
    odd = "\x1b[2J\x07\r\x7f\x9b\u202e\udcff"
    output = printed(source_of([{odd: odd, "list": [odd]}], {"p": [odd]}), format, Terminal)
    assert output.replace("\n", "").isprintable()
    assert output.count("[2J") == 4


def test_the_preview_escapes_text_and_says_what_it_leaves_out(source_of):
    page = html.preview(source_of([{"<b>": "<script>"}] * 30), total=30)
    assert set(re.findall(r"<(\w+)", page)) == {"div", "table", "thead", "tbody", "tr", "th", "td", "p"}
    assert page.count("&lt;script&gt;") == 10
    assert "The first 10 rows of 30 points." in page

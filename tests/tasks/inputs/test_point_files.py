import datetime
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs import limits
from sweepery.tasks.inputs.point_files import match_names, read_points
from sweepery.tasks.tables.writers import write

POINTS = [{"id": "007", "rate": 0.125, "n": 3, "city": "Zürich"}, {"id": "100", "rate": -2.0, "n": 40, "city": "no"}]
CLEAN = "id,rate,n,city\n007,0.125,3,Zürich\n100,-2,40,no\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = ['{"id": "007", "rate": 0.125, "n": 3, "city": "Zürich"}', '{"id": "100", "rate": -2, "n": 40, "city": "no"}']


@pytest.fixture
def read(tmp_path):
    def read(content, ending="csv", names=None):
        path = tmp_path / f"points.{ending}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_points(path, names)

    return read


@pytest.fixture
def book(tmp_path):
    def save(formats=None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        for cell, format in (formats or {}).items():
            sheet[cell].number_format = format
        book.save(tmp_path / "points.xlsx")
        return tmp_path / "points.xlsx"

    return save


@pytest.mark.parametrize("names", [None, list(POINTS[0])])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace(";", "\t"),
        "sep=;\n" + GERMAN,
        "Runs, second try\n" + GERMAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n,,,,\n"),
        CLEAN.replace("-", "\u2212").replace("ü", "u\u0308").replace("007", '"=""007"""'),
        "Runs\n" + CLEAN,
        "My runs,,,\n\n" + CLEAN,
        "Exported,2024-01-02\nBy,lab\n\n" + CLEAN,
        '# a 5" disc, b, c, d, e\n# ' + CLEAN + "# end\n",
        f"```csv\n{CLEAN}```\n",
        ",id,rate,n,city\n0,007,0.125,3,Zürich\n1,100,-2,40,no",
        CLEAN.replace("100", "id,rate,n,city\n100"),
    ],
)
def test_a_table_gives_the_same_points_however_it_is_laid_out(read, text, names):
    assert repr(read(text, names=names)) == repr(POINTS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("CSV", GERMAN),
        ("json", f"[{','.join(LINES)}]"),
        ("json", f'{{"points": [{",".join(LINES)}]}}'),
        ("jsonl", "\n\n".join(LINES)),
        (
            "yaml",
            "- &a {id: 007, rate: 125e-3, n: 3, city: Zürich}\n- <<: *a\n  id: '100'\n  rate: -2\n  n: 40\n  city: no",
        ),
        ("toml", "[[p]]\nid='007'\nrate=0.125\nn=3\ncity='Zürich'\n[[p]]\nid='100'\nrate=-2\nn=40\ncity='no'"),
    ],
)
def test_every_format_gives_the_same_points_in_every_encoding(read, ending, text, encoding):
    assert repr(read(text.replace("\n", "\r\n").encode(encoding), ending)) == repr(POINTS)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x;y\n1,234;0,5\n2;1", [1.234, 2.0]),
        ("x;y\n1.234;0.5", [1.234]),
        ("x;y\n12.000;1.234,5", [12000]),
        ("x;y\n1\u00a0234,5;1", [1234.5]),
        ('x,y\n"12,000","1,234.5"', [12000]),
        ('x,y\n"a, b",1\n"1,5",2', ["a, b", "1,5"]),
        ("x;y\n'64,32';0.5", ["64,32"]),
        ("x,y\n,1\n0,2", [None, 0]),
        ("x;y\nWAHR;1\nFALSCH;2", [True, False]),
        ("x,y\nmax,1\nmin,2\nsum,3", ["max", "min", "sum"]),
        ("x\nauto\n1\n2", ["auto", 1, 2]),
        ("x\nNA\nNone\na;b", ["NA", "None", "a;b"]),
        ("My runs\n\nx\n1\n2", [1, 2]),
        ("x\n192.168.100.200", ["192.168.100.200"]),
    ],
)
def test_cells_mean_what_the_whole_file_shows(read, text, values):
    assert repr([point["x"] for point in read(text)]) == repr(values)


BOMB = "- a0: &a0 [1,1,1,1,1,1,1,1,1]\n" + "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
REFUSED = [
    ("csv", "", "empty"),
    ("csv", "x,y\n", "no points"),
    ("csv", "1,2\n3,4", "line 1 should name"),
    ("csv", "x,x\n1,2", "line 1 names 'x' twice"),
    ("csv", "x,y\n1,2\n3", "line 3 has only 1"),
    ("csv", "x,y\n1,2,3", "line 2 has '3' in column 3"),
    ("csv", "x,y\na,b,c\nd,e,f", "line 2 has 'c'"),
    ("csv", "x\n0,5\n1,5", "line 2.*decimals"),
    ("csv", "name\nSmith, Jo\nLee, Al", "line 2.*double quotes"),
    ("csv", 'x,y\n1,"a\n2,b', "line 2 has a quote"),
    ("csv", "x;y\n1;1,234", "line 2, column 'y'.*ambiguous"),
    ("csv", "x;y\n1;1.234", "line 2, column 'y'.*ambiguous"),
    ("csv", "x;y\n0,5;1.234", "line 2, column 'y'.*ambiguous"),
    ("csv", "x;y\n0,5;1\n0.5;2", "line 2.*comma.*line 3.*point"),
    ("csv", 'x,y\n"1,5",2', "line 2.*ambiguous"),
    ("csv", "x,y\n1,2\n(3),4", "line 3.*not a plain"),
    ("csv", "x,y\n1,#N/A", "line 2.*error"),
    ("csv", "x,y\nmm,kg\n1,2", "line 2.*units"),
    ("csv", "x,y\na,1\nb,2\nTotal,3", "line 4.*totals"),
    ("csv", "x\n-\n1", "line 2.*units"),
    ("csv", "x\n" + "1\n" * 1_100_000, "1,000,000 lines"),
    ("csv", "x y\n1 2", "spaces between"),
    ("csv", "x\n1\nЩит".encode("cp1251"), "line 3.*encoding"),
    ("csv", "x\nŁódź".encode("cp1250"), "line 2.*encoding"),
    ("csv", "x\n表ズア".encode("shift_jis"), "line 2.*encoding"),
    ("csv", "x\né\n".encode() + "é".encode("cp1252"), "line 2.*encoding"),
    ("csv", ",".join(f"c{n}" for n in range(1001)), "1,000 columns"),
    ("xlsx", "x,y", "not a readable workbook"),
    ("xls", b"\xd0\xcf\x11\xe0", "old .xls"),
    ("parquet", "x,y", "not readable Parquet"),
    ("ods", "", "ending"),
    ("json", '[{"x": 1},\n{"x": 1, "x": 2}]', "line 2.*twice"),
    ("json", '[{"x": 1},\n]', "line 2"),
    ("json", '[{"x": 1}', "line 1"),
    ("json", "[1, 2]", "not a point"),
    ("json", '{"x": [1, 2]}', "not clear"),
    ("json", '{"points": [{"x": 1}], "y": 2}', "'y'.*ignored"),
    ("json", '[{"x": 1e999}]', "range of a float"),
    ("json", "[" * 100_000, "nested"),
    ("jsonl", '{"x": ' + "[" * 21 + "]" * 21 + "}", "line 1 is nested"),
    ("yaml", "- x: 1\n  x: 2", "line 2 repeats"),
    ("yaml", "- {x: 0,5}", "line 1.*not a name"),
    ("yaml", "- x: !!python/name:os.getcwd ''", "tag"),
    ("yaml", "- &a {x: *a}", "not complete"),
    ("yaml", "- x: 1\n  y:\u00a02\n  z: 3", "unusual space"),
    ("yaml", BOMB, "aliases"),
    ("yaml", "[" * 100_000, "nested"),
    ("toml", "[[p]]\nx = 007", "line 2"),
    ("toml", "a." * 100_000 + "a = 1", "nested"),
    ("toml", "a = " + "[" * 100_000, "nested"),
]


@pytest.mark.parametrize(("ending", "content", "message"), REFUSED, ids=[f"{e}-{m}" for e, _, m in REFUSED])
def test_a_doubtful_file_is_refused_with_its_cause_and_line(read, ending, content, message):
    with pytest.raises(InputError, match=f"points.{ending}: .*{message}"):
        read(content, ending)


@pytest.mark.parametrize(
    ("ending", "content", "warning"),
    [
        ("csv", "x,y\n1,2\n,3", "line 3, column 'x': the value is empty"),
        ("csv", "x\n1\nn/a", "line 3, column 'x': 'n/a' is text"),
        ("csv", "x\n1\n\n2", "blank before line 4"),
        ("csv", "x\n5 kg", "'5 kg' is text"),
        ("csv", b"x\ncaf\xe9", "Windows-1252, giving 'café'"),
        ("csv", "x,remarks\n1,a", "'remarks' is not one of the parameters"),
        ("json", '[{"x": "1.5"}]', "'1.5' is text"),
        ("yaml", "- x: no", "Write true or false"),
        ("yaml", "- {x: 1, y: 1}\n- {x: 2}", "line 2, column 'y': the key is missing"),
    ],
)
def test_what_may_surprise_is_reported(read, caplog, ending, content, warning):
    read(content, ending, ["x", "y"])
    assert [warning in message for message in caplog.messages] == [True]


def test_headers_match_parameters_despite_spaces_and_case(read):
    assert read("Learning Rate ,N,n\n1,2,3", names=["learning_rate", "n", "N"]) == [
        {"learning_rate": 1, "N": 2, "n": 3}
    ]
    assert match_names(["A", "other"], ["a"]) == {"A": "a", "other": "other"}
    with pytest.raises(InputError, match="both mean"):
        match_names(["A", "a"], ["a"])
    with pytest.raises(InputError, match="could mean"):
        match_names(["AB"], ["ab", "Ab"])


def test_a_workbook_gives_what_its_cells_show(book):
    rows = [["Runs"], [], [None, "id", "day", "n", "on"], [None, 7, datetime.date(2024, 3, 1), "12", True]]
    path = book({"B4": "000"}, notes=[["Read me"]], data=rows)
    assert repr(read_points(path)) == repr([{"id": "007", "day": "2024-03-01", "n": 12, "on": True}])


def test_one_of_several_sheets_must_be_named(book):
    with pytest.raises(InputError, match="'a', 'b' all hold data"):
        read_points(book(a=[["x"], [1]], b=[["x"], [2]]))
    assert read_points(book(a=[["x"], [1]], Points=[["x"], [2]])) == [{"x": 2}]


def test_a_formula_counts_only_once_calculated(book, read):
    path = book(a=[["x"], ["=1+1"]])
    with pytest.raises(InputError, match=r"A2.*never calculated"):
        read_points(path)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_name("saved.xlsx"), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v></v>", b"<v>2</v>").replace(b"<v />", b"<v>2</v>"))
    assert read_points(path.with_name("saved.xlsx")) == [{"x": 2}]


def test_files_past_the_size_limit_are_refused_unread(book, read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 2**20)
    path = book(a=[["x"], [1]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/large.xml", bytes(2**21))
    with pytest.raises(InputError, match="1M once unpacked"):
        read_points(path)
    with pytest.raises(InputError, match="more than 1M"):
        read("x\n" * 2**20)


@pytest.mark.parametrize("ending", ["csv", "tsv", "json", "jsonl", "xlsx", "parquet"])
def test_an_exported_table_gives_back_its_points(tmp_path, ending):
    points = [{"id": "007", "rate": 0.1 + 0.2, "tag": "1,5"}, {"id": "b", "rate": 1.0, "tag": "=1"}]
    rows = [
        point | {"result": result, "_index": index, "_state": "done", "_seed": result}
        for index, point in enumerate(points)
        for result in (1, 2)
    ]
    path = tmp_path / f"table.{ending}"
    write(pa.Table.from_pylist(rows), None, path)
    assert repr(read_points(path)) == repr(read_points(path, ["id", "rate", "tag", "other"])) == repr(points)


def test_damaged_text_is_read_or_refused_but_never_crashes(read):
    pieces = st.sampled_from(
        [*"xy01.,;\t\n \"'#-[]{}:=&*!²é\x01", "x,y\n", "- x: ", "[[p]]\n", '{"x": ', "Total", "<<"]
    )

    @settings(derandomize=True, max_examples=60, deadline=None, database=None)
    @given(st.lists(pieces, max_size=20).map("".join))
    def check(text):
        for ending in ("csv", "json", "yaml", "toml"):
            try:
                assert all(read(text, ending))
            except InputError as error:
                assert f"points.{ending}" in str(error)

    check()

"""The JSON API, and what Flower's own shows of a sweep."""

import csv
import io
import os
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from prometheus_client.parser import text_string_to_metric_families

import sweepery
from support.waiting import until
from sweepery.tasks.ledger import PAGE


def model(a, b):
    print("working on", a, b)
    if a == 3:
        raise ValueError(f"b={b} diverged")
    folder = sweepery.current().dir
    (folder / "sub").mkdir()
    (folder / "sub" / "é #.html").write_text(f"<b>{a}</b>")
    (folder / "link").symlink_to(__file__)
    return {"product": a * b, "kind": "even" if a % 2 == 0 else "odd"}


def square(x):
    return x * x


def waits(x, gate):
    print("waiting", flush=True)
    while not os.path.exists(gate):
        time.sleep(0.02)
    return x


@pytest.fixture(scope="module")
def batch(site):
    site.worker_names()
    return site.sweep(model, options={"stack": 1}, a=range(5), b=[0.5, 2.0]).wait()


def test_a_batch_is_listed_and_described(site, batch):
    (listed,) = [each for each in site.api("batches") if each["name"] == "model"]
    details = site.api("batches/model")
    counts = {"total": 10, "done": 8, "failed": 2, "pending": 0, "running": 0, "cancelled": 0, "eta": None}
    assert counts.items() <= listed.items() <= details.items()
    assert details["parameters"] == ["a", "b"]
    progress = site.api("batches/model/progress")
    assert (progress["done"][-1], progress["failed"][-1]) == (8, 2)
    assert progress["time"] == sorted(progress["time"])


def test_the_table_is_filtered_sorted_and_paged(site, batch):
    table = site.api("batches/model/table", where="a > 0", sort="-product,a", offset=1, limit=3)
    assert [(row["a"], row["b"], row["product"]) for row in table["rows"]] == [(2, 2, 4), (1, 2, 2), (4, 0.5, 2)]
    assert (table["matched"], table["loaded"], table["current"]) == (8, 10, True)
    assert site.api("batches/model/table", offset=10)["rows"] == []


def test_failures_are_grouped_by_cause(site, batch):
    (cause,) = site.api("batches/model/failures")["causes"]
    assert (cause["count"], cause["indices"], cause["region"]) == (2, [6, 7], "a == 3")
    assert cause["message"] == "ValueError: b=... diverged"


def test_the_map_has_a_cell_for_each_point(site, batch):
    by_result = site.api("batches/model/map", x="a", y="b", colour="product")
    assert (by_result["x"], by_result["y"]) == (["0", "1", "2", "3", "4"], ["0.5", "2.0"])
    assert by_result["values"] == [0, 0.5, 1, None, 2, 0, 2, 4, None, 8]
    assert by_result["index"] == [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]
    for colour, first_row in (("_state", "done done done failed done"), ("kind", "even odd even - even")):
        found = site.api("batches/model/map", x="a", colour=colour)
        assert " ".join("-" if at is None else found["categories"][at] for at in found["values"]) == first_row


def test_the_plot_summarises_rows_that_share_an_x(site, batch):
    (series,) = site.api("batches/model/plot", x="a", y="product")["series"]
    assert (series["x"], series["mean"], series["max"]) == ([0, 1, 2, 4], [0, 1.25, 2.5, 5], [0, 2, 4, 8])
    split = site.api("batches/model/plot", x="a", y="product", by="b", where="a < 2")["series"]
    assert {each["name"]: each["mean"] for each in split} == {"0.5": [0, 0.5], "2.0": [0, 2]}


@pytest.mark.parametrize("path", ["map?x=a&y=b", "map?x=a&colour=kind", "plot?x=a&y=product", "table?sort=a"])
def test_a_filter_may_match_nothing(site, batch, path):
    reply = site.api(f"batches/model/{path}&where=a%3E9")
    assert not any(reply.get(key) for key in ("values", "series", "rows"))


def test_downloads_equal_the_commands_output(site, batch):
    reply = site.ask("/api/sweepery/batches/model/table.csv", where="b == 2", sort="-`a`")
    expected = site.project.run(
        "sweepery", "results", "model", "--where=b == 2", "--sort=-a", "--format=csv", status=None
    )
    rows = list(csv.reader(io.StringIO(reply.body.decode())))
    assert rows == list(csv.reader(io.StringIO(expected.stdout)))
    assert [row[0] for row in rows] == ["a", "4", "3", "2", "1", "0"]
    table = pq.read_table(io.BytesIO(site.ask("/api/sweepery/batches/model/table.parquet").body))
    assert table.to_pylist() == batch.to_arrow().to_pylist()


def test_a_point_has_its_outcome_log_and_files(site, batch):
    done, failed = site.api("batches/model/points/5"), site.api("batches/model/points/6")
    assert (done["params"], done["value"]) == ({"a": 2, "b": 2.0}, {"product": 4.0, "kind": "even"})
    assert (failed["error"], failed["debug"]) == ("ValueError: b=0.5 diverged", "sweepery debug model 6")
    assert "in model" in failed["history"][0]["traceback"]
    assert site.api("batches/model/points/6/log")["text"] == "working on 3 0.5\n"
    assert site.api("batches/model/points/5/files")["files"] == [{"name": "sub/é #.html", "bytes": 8}]
    file = site.ask("/api/sweepery/batches/model/points/5/files/sub/%C3%A9%20%23.html")
    assert (file.body, file.headers["Content-Type"]) == (b"<b>2</b>", "application/octet-stream")
    assert file.headers["Content-Disposition"].startswith("attachment")


@pytest.mark.parametrize("name", ["link", "sub", "../../../../home.json", "..%2F..%2F..%2F..%2Fhome.json", "%00"])
def test_only_plain_files_in_a_points_folder_are_served(site, batch, name):
    assert (batch[5].dir / "../../../../home.json").exists()
    assert "has no file" in site.api(f"batches/model/points/5/files/{name}", status=404)["error"]


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "batches/modle", 404, "model"),
        ("GET", "batches/model/points/10", 404, "0 to 9"),
        ("GET", "batches/model/table?where=c%3E1", 400, "'c'"),
        ("GET", "batches/model/table?where=__import__(1)", 400, "The filter"),
        ("GET", "batches/model/table?sort=prodct", 400, "product"),
        ("GET", "batches/model/table?limit=-1", 400, "whole number"),
        ("GET", "batches/model/table.csv?sort=c", 400, "'c'"),
        ("GET", "batches/model/map", 400, "argument x"),
        ("GET", "batches/model/plot?x=a&y=kind", 400, "numbers"),
        ("GET", "batches/model/retry", 405, "Not Allowed"),
        ("GET", "nothing", 404, "batches"),
        ("POST", "batches/model/retry?wehre=a%3E1", 400, "where"),
        ("POST", "batches/model/retry?where=", 400, "empty"),
    ],
)
def test_a_bad_request_is_explained_and_changes_nothing(site, batch, method, path, status, words):
    assert words in site.api(path, method, status)["error"]
    assert [point.attempts for point in batch] == [1] * 10


def test_points_are_cancelled_and_retried(site, tmp_path):
    gate = tmp_path / "gate"
    batch = site.sweep(waits, x=range(6), gate=str(gate))
    until(lambda: site.api("batches/waits/points/0/log")["text"] == "waiting\n", "a live log")
    assert site.api("batches/waits/points/5/cancel", "POST") == {"points": 1}
    assert site.api("batches/waits/cancel", "POST", body='{"where": "x > 2"}') == {"points": 2}
    assert site.api("batches/waits/cancel", "POST") == {"points": 3}
    assert {row["_state"] for row in site.api("batches/waits/table")["rows"]} == {"cancelled"}
    gate.touch()
    assert site.api("batches/waits/points/1/retry", "POST")["points"] == 1
    batch.wait()
    assert [row.get("result") for row in site.api("batches/waits/table")["rows"]] == [None, 1, None, None, None, None]
    assert site.api("batches/waits/retry", "POST")["points"] == 5
    assert batch.values() == [row["result"] for row in site.api("batches/waits/table")["rows"]] == list(range(6))


def test_a_retry_names_files_that_were_edited_since(site):
    site.project.write("edited.py", "def f(x):\n    return 1 / x\n")
    site.project.run("sweepery", "run", "edited.py:f", "x=0,1", status=1)
    site.project.write("edited.py", "def f(x):\n    return 1 / (x + 1)\n")
    reply = site.api("batches/f/retry", "POST")
    assert (reply["points"], [Path(name).name for name in reply["edited"]]) == (1, ["edited.py"])


def test_a_table_of_several_pages_follows_the_ledger(site):
    size = 5 * PAGE + 3
    batch = site.sweep(square, x=range(size)).wait()
    until(lambda: batch.table_path, "the Parquet file")
    for total in (size, size + 2):
        site.sweep(square, x=range(total)).wait()
        table = site.api("batches/square/table", where="x % 2 == 0", sort="-result", offset=1, limit=2)
        assert [row["result"] for row in table["rows"]] == [(total - 3) ** 2, (total - 5) ** 2]
        drawn = site.api("batches/square/map", x="x", colour="result")
        assert (len(drawn["x"]), sum(drawn["rows"])) == (100, total)
        assert site.api("batches/square/table", where=drawn["x_where"][7], limit=0)["matched"] == drawn["rows"][7]


def awkward(i):
    number = [float("nan"), float("inf"), None, -0.5, 2.0][i % 5]
    cells = {"number": number, "large": 2**60 + i * 7 % 11, "mixed": [i, str(i), None, (1, i)][i % 4]}
    return [cells | {"word": word} for word in ("é", "b", None)[: 1 + i % 3]]


def test_pages_of_a_sorted_table_join_up_to_the_download(site):
    site.sweep(awkward, i=range(24)).wait()
    for sort in ("number", "-number,large", "-large", "mixed", "-mixed", "word,-number", "-word"):
        whole = site.ask("/api/sweepery/batches/awkward/table.csv", sort=sort).body.decode()
        expected = [(int(row["_index"]), row["word"] or None) for row in csv.DictReader(io.StringIO(whole))]
        pages = [site.api("batches/awkward/table", sort=sort, offset=at, limit=7)["rows"] for at in range(0, 48, 7)]
        assert [(row["_index"], row["word"]) for rows in pages for row in rows] == expected, sort
    for column in ("number", "large", "mixed", "word"):
        assert sum(site.api("batches/awkward/map", x=column, y="i", colour=column).get("rows", [48])) == 48


def test_scattered_points_are_mapped_as_dots(site):
    points = [{"a": i / 8, "b": i * 7 % 20} for i in range(20)]
    site.project.app.task(lambda a, b: a + b).options(name="scattered").sweep(sweepery.points(points)).wait()
    found = site.api("batches/scattered/map", x="a", y="b", colour="result")
    assert found["kind"] == "dots"
    assert list(zip(found["x"], found["y"], found["values"], strict=True)) == [
        (each["a"], each["b"], each["a"] + each["b"]) for each in points
    ]


def test_an_executors_batch_has_counts_but_no_points(site):
    with site.project.app.executor() as executor:
        assert executor.submit(divmod, 1, 0).exception()
        (path,) = [f"batches/{each['name']}" for each in site.api("batches") if each["open"]]
        assert {"failed": 1, "has_table": False}.items() <= site.api(path).items()
        assert site.api(f"{path}/failures")["causes"] == []
        assert "freed" in site.api(f"{path}/table", status=400)["error"]
        assert "freed" in site.api(f"{path}/points/0", status=404)["error"]


def test_values_keep_every_digit(site):
    site.sweep(lambda x: x, "digits", x=[2**70 + 1, 0.1 + 0.2, float("nan"), 1.0]).wait()
    texts = [row["result"] for row in site.api("batches/digits/table", text=1)["rows"]]
    assert texts == [str(2**70 + 1), "0.30000000000000004", "nan", "1.0"]
    assert site.api("batches/digits/points/0")["value"] == 2**70 + 1


def test_the_monitor_unpickles_and_imports_nothing_of_the_users(site, tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()
    site.project.write(
        "trap.py",
        f"""
        import sweepery
        MARK = "import os; open({str(marks)!r} + '/%d' % os.getpid(), 'w').close()"
        exec(MARK)

        class Trap(Exception):
            def __reduce__(self):
                return exec, (MARK,)

        def trap(thing, fails):
            if fails:
                raise Trap("sprung")
            return {{"object": Trap(), "number": 1}}

        if __name__ == "__main__":
            batch = sweepery.App().task(trap).sweep(thing=Trap(), fails=[False, True]).wait()
            collated = batch.collate(lambda frame: Trap())
            collated.get()
            print(batch[0].id, batch[1].id, collated.id)
        """,
    )
    ids = site.project.run("python", "trap.py").stdout.split()
    for path in (
        *("", "/progress", "/failures", "/table", "/table.csv", "/table.parquet?sort=fails", "/table.xlsx"),
        *("/map?x=thing&colour=object", "/plot?x=fails&y=number&by=object", "/points/0", "/points/1?text=1"),
        *("/points/1/log", "/points/0/files"),
    ):
        assert site.ask(f"/api/sweepery/batches/trap{path}").status == 200, path
    states = [site.ask(f"/api/task/result/{id}", timeout=1).json()["state"] for id in ids]
    assert states == ["SUCCESS", "FAILURE", "SUCCESS"]
    assert site.api("batches/trap/retry", "POST", where="fails")["points"] == 1
    assert not (marks / str(site.process.pid)).exists()
    assert site.project.app.batch("trap")[0].value["number"] == 1
    assert (marks / str(os.getpid())).exists()


def test_flower_shows_the_worker_and_tasks_under_the_functions_name(site, batch):
    (name,) = site.worker_names()
    assert name in site.ask(f"/worker/{name}").body.decode()

    def ended():
        tasks = site.ask("/api/tasks", taskname="model").json().values()
        return (found := [task for task in tasks if task["state"] in ("SUCCESS", "FAILURE")])[9:] and found

    tasks = until(ended, "the tasks' events")
    assert sorted(task["kwargs"] for task in tasks if task["state"] == "FAILURE") == ["a=3, b=0.5", "a=3, b=2.0"]
    assert {task["worker"] for task in tasks} == {name}
    assert {"name": "celery", "messages": 0}.items() <= site.ask("/api/queues/length").json()["active_queues"][
        0
    ].items()


def test_metrics_cover_batches_and_flowers_own(site, batch):
    families = {each.name: each.samples for each in text_string_to_metric_families(site.ask("/metrics").body.decode())}
    own = [each for each in families["sweepery_batch_points"] if each.labels["batch"] == "model"]
    assert {each.labels["state"]: each.value for each in own} == batch.counts()
    assert (families["sweepery_up"][0].value, families["sweepery_slots"][0].value) == (1, 2)
    assert "flower_worker_online" in families


def test_a_download_has_what_the_collated_table_leaves_out(site):
    batch = site.sweep(lambda x: np.zeros(2**23 + 1), name="huge", x=[1]).wait()
    until(lambda: batch.table_path, "the collation")
    table = pq.read_table(io.BytesIO(site.ask("/api/sweepery/batches/huge/table.parquet").body))
    assert len(table["result"][0]) == 2**23 + 1

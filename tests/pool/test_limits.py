"""A token's limits, which hold while a body is still arriving."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.waiting import until
from sweepery import InputError


def begin(site, token, method, path, **headers):
    connection = site.connection()
    connection.putrequest(method, f"/p/api/sweepery/submit/{path}")
    for name, value in {"Authorization": f"Bearer {token}", **headers}.items():
        connection.putheader(name.replace("_", "-"), value)
    connection.endheaders()
    return contextlib.closing(connection)


def on_disk(site, owner):
    sizes = []
    for path in (site.home / "sandboxes" / owner).glob("*"):
        with contextlib.suppress(FileNotFoundError):
            sizes.append(path.stat().st_size)
    return sorted(sizes)


def test_a_file_and_a_sandbox_hold_exactly_their_limits(site):
    token = site.token("full", file_bytes=100, sandbox_bytes=150, files=3)

    def put(name, size):
        return site.ask(token, "PUT", f"files/{name}", b"x" * size)[0]

    assert [put("a", 101), put("a", 100), put("b", 51), put("b", 50)] == [413, 201, 413, 201]
    assert [put("a", 101), put("a", 100), put("c", 0), put("d", 0)] == [413, 201, 201, 413]
    until(lambda: on_disk(site, "full") == [0, 50, 100])


@pytest.mark.parametrize("name", ["..", "..%2Fx", ".draft-1", "-rf", "a%0Ab", "a%00", "%FF", "x" * 101])
def test_a_file_name_is_never_a_path(site, name):
    assert site.ask(site.token("names"), "PUT", f"files/{name}", b"x")[0] == 400
    assert on_disk(site, "names") == []


@pytest.mark.parametrize(("method", "path"), [("PUT", "files/a"), ("POST", "batches")])
def test_a_body_that_is_announced_too_large_is_refused_before_it_is_sent(site, method, path):
    for token, status in ((site.token(), 413), ("none", 401)):
        with begin(site, token, method, path, Content_Length=10**12) as connection:
            assert connection.getresponse().status == status


@pytest.mark.parametrize(("method", "path"), [("PUT", "files/a"), ("POST", "batches")])
def test_a_body_of_unstated_length_is_stopped_as_it_arrives(site, method, path):
    token, chunk = site.token("endless", file_bytes=1000, request_bytes=1000), b"10000\r\n" + b"x" * 2**16 + b"\r\n"
    status, _, body = site.ask(token, method, path, iter([b"x" * 600] * 2))
    assert (status, b"up to 1000B" in body) == (413, True)
    with begin(site, token, method, path, Transfer_Encoding="chunked") as connection, pytest.raises(ConnectionError):
        for _ in range(1000):
            connection.send(chunk)
    until(lambda: on_disk(site, "endless") == [])


def test_uploads_in_progress_count_and_a_broken_one_leaves_the_old_file(site):
    token = site.token("broken", file_bytes=100, sandbox_bytes=100)
    site.ask(token, "PUT", "files/a", b"old")
    with begin(site, token, "PUT", "files/a", Content_Length=90) as connection:
        connection.send(b"x" * 80)
        until(lambda: on_disk(site, "broken") == [3, 80])
        assert site.ask(token, "PUT", "files/b", b"x" * 30)[0] == 413
    until(lambda: on_disk(site, "broken") == [3])
    assert site.ask(token, "GET", "files/a")[2] == b"old"
    assert site.ask(token, "PUT", "files/b", b"x" * 30)[0] == 201


def test_the_client_explains_a_refusal_of_a_large_body(site, tmp_path):
    ada = site.submitter(file_bytes=2**20)
    (tmp_path / "big").write_bytes(bytes(8 * 2**20))
    with pytest.raises(InputError, match=r"is 8M\. A file may be up to 1M"):
        ada.upload(tmp_path / "big")
    with pytest.raises(InputError, match="request may be up to 1M"):
        ada.task("add").sweep(a="x" * 8 * 2**20)


def test_points_are_limited_however_they_are_asked_for(site):
    token = site.token(points=10)

    def submit(**order):
        status, _, body = site.ask(token, "POST", "batches", {"task": "add"} | order)
        return json.loads(body)["total"] if status == 201 else status

    assert submit(values=["a=1..11"]) == 413
    assert submit(values=["a=1..6"], options={"repeat": 2}) == 413
    assert submit(values=["a=uniform(0,1)"], sample=10**9) == 413
    assert submit(axes={"a": {"$range": [0, 10**30, 1]}}) == 413
    assert submit(values=["a=" + ",".join(["0..1:0.0001"] * 50_000)]) == 400  # refused long before it is all listed
    assert submit(values=["a=1..8"]) == 8
    assert submit(values=["a=1..10"]) == 10
    assert submit(values=["a=11"]) == 413
    assert submit(values=["a=10"]) == 10


def test_the_number_of_batches_holds_against_simultaneous_submissions(site):
    token = site.token(batches=2)

    def submit(name):
        return site.ask(token, "POST", "batches", {"task": "add", "axes": {"a": 1}, "options": {"name": name}})[0]

    with ThreadPoolExecutor(4) as threads:
        statuses = dict(zip("abcd", threads.map(submit, "abcd"), strict=True))
    assert sorted(statuses.values()) == [201, 201, 413, 413]
    kept = min(statuses, key=statuses.get)
    assert submit(kept) == 201
    site.ask(token, "DELETE", f"batches/{kept}")
    assert submit("e") == 201


def test_the_copies_that_batches_hold_are_limited_too(site, tmp_path):
    ada, path = site.submitter(sandbox_bytes=100), tmp_path / "a"

    def submit(name, content):
        path.write_text(content * 60)
        return ada.task("read").options(name=name).sweep(data=ada.upload(path))

    batches = [submit("first", "x"), submit("same", "x")]
    with pytest.raises(InputError, match="would hold 120B of uploads"):
        submit("other", "y")
    for batch in batches:
        batch.delete()
    assert submit("other", "y").wait(timeout=90).rows()[0]["text"] == "y" * 60

"""What a token does not open."""

import base64
import json

import pytest

from support.files import of_each_file
from support.waiting import until
from sweepery import InputError
from sweepery.pool.submitter import Submitter

ABOUT_A_BATCH = [
    ("GET", "", None),
    ("GET", "/table?format=csv", None),
    ("GET", "/logs", None),
    ("GET", "/outputs", None),
    ("GET", "/points/0", None),
    ("GET", "/points/0/files/sub/copy%20%C3%A9.html", None),
    ("POST", "/priority", {"priority": 9}),
    ("POST", "/cancel", None),
    ("POST", "/retry", None),
    ("DELETE", "", None),
]


def test_one_submitter_can_neither_see_nor_touch_anothers_batch(site, tmp_path):
    ada_token, bob_token = site.token("ada"), site.token("bob")
    ada, bob = Submitter(site.url, ada_token), Submitter(site.url, bob_token)
    names = ["mine", "ada%2Fmine", "..%2Fada%2Fmine", "%2Fada%2Fmine", "mine@ada", "mien"]

    def answers():
        requests = [(method, f"batches/{name}{rest}", body) for name in names for method, rest, body in ABOUT_A_BATCH]
        requests += [(method, f"files/{name}", None) for method in ("GET", "DELETE") for name in ("a", "..%2Fada%2Fa")]
        requests += [
            ("POST", "batches", {"task": "add", "axes": {"a": 1}, "options": {"after": name}})
            for name in ("mine", "ada/mine")
        ]
        found = [site.ask(bob_token, *request) for request in requests]
        return [(status, {**headers, "Date": ""}, body) for status, headers, body in found]

    when_there_is_none = answers()
    (tmp_path / "a").write_text("private")
    batch = ada.task("read").options(name="mine").sweep(data=ada.upload(tmp_path / "a")).wait(timeout=90)
    rows, status = batch.rows(), batch.status()

    assert answers() == when_there_is_none
    assert {status for status, _, _ in when_there_is_none} == {404}
    assert (bob.batches(), bob.files()) == ([], {})
    for value in ("file(a)", "file(../ada/a)", "files(../*/*)", f"file({rows[0]['data']})"):
        with pytest.raises(InputError, match="sandbox"):
            bob.task("read").sweep(f"data={value}")
    # The text of an upload is not the upload, and the same name is another batch.
    own = bob.task("add").options(name="mine").sweep(a=rows[0]["data"]).wait(timeout=90)
    assert own.rows()[0]["sum"] == rows[0]["data"]
    own.delete()

    assert (batch.rows(), batch.status(), ada.files()) == (rows, status, {"a": 7})
    for method, rest, body in ABOUT_A_BATCH:  # the very requests work for its owner
        assert site.ask(ada_token, method, f"batches/mine{rest}", body)[0] == 200


def test_a_task_that_is_not_allowed_answers_as_one_that_does_not_exist(site):
    token = site.token(tasks=["hold"])
    forbidden, absent = (site.ask(token, "POST", "batches", {"task": name}) for name in ("read", "reed"))
    assert (forbidden[0], forbidden[2].replace(b"read", b"reed")) == (404, absent[2])


def test_a_token_is_shown_once_stored_hashed_and_can_be_revoked(site):
    token = site.run("sweepery", "pool", "issue", "cy", "--task", "add", "--max-points", "7").stdout.strip()
    assert json.loads(site.ask(token, "GET", "me")[2])["limits"]["points"] == 7
    listed = site.run("sweepery", "pool", "tokens").stdout
    _, token_id, secret = token.split("_")
    assert token_id in listed
    assert secret not in listed
    stored = b"".join(of_each_file(lambda path: path.read_bytes(), site.home))
    assert token_id.encode() in stored
    assert secret.encode() not in stored
    assert site.ask(token[:-1] + "01"[token[-1] == "0"], "GET", "me")[0] == 401
    site.run("sweepery", "pool", "revoke", token_id)
    assert site.ask(token, "GET", "me")[0] == 401

    brief = site.token(seconds=0.01)
    until(lambda: b"expired" in site.ask(brief, "GET", "me")[2])
    with pytest.raises(InputError, match="your own batches"):
        site.token("default")


def test_a_token_opens_nothing_else_of_the_monitor(site):
    token = site.token()
    basic = {"Authorization": "Basic " + base64.b64encode(f"sweepery:{token}".encode()).decode()}
    paths = ["/", "/workers", "/api/tasks", "/api/sweepery/batches", "/metrics", "/submit/../api/sweepery/batches"]
    for path in paths:
        assert site.ask(token, "GET", path)[0] == site.ask(None, "GET", path, headers=basic)[0] == 401, path
    assert site.ask(token, "GET", "../batches")[0] == 404


def test_nothing_that_a_browser_sends_by_itself_counts(site):
    token = site.token()
    login = base64.b64encode((site.home / "monitor/login").read_bytes().strip()).decode()
    order = {"task": "add", "axes": {"a": 1}}
    for headers in ({}, {"Cookie": f"token={token}"}, {"Authorization": f"Basic {login}"}):
        assert site.ask(None, "POST", f"batches?token={token}", order, headers)[0] == 401
    asking = {"Origin": "http://other.invalid", "Access-Control-Request-Headers": "authorization"}
    assert not [name for name in site.ask(None, "OPTIONS", "batches", headers=asking)[1] if "Access-Control" in name]


def test_a_download_is_never_a_page(site):
    token = site.token()
    site.ask(token, "PUT", "files/%22x.html", b"<script>alert(1)</script>")
    _, headers, body = site.ask(token, "GET", "files/%22x.html")
    assert (headers["Content-Type"], headers.get_filename(), body[:8]) == (
        "application/octet-stream",
        '"x.html',
        b"<script>",
    )
    assert "sandbox" in headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ({"values": ["a=file(/etc/passwd)"]}, "sandbox has no file"),
        ({"values": ["a=1,files(/etc/*)"]}, "No file in your sandbox"),
        ({"values": ["a=choice(file('~/.profile'))"], "sample": 1}, "sandbox has no file"),
        ({"axes": {"a": [{"deep": {"$file": "/etc/passwd"}}]}}, "sandbox has no file"),
        ({"points": "/etc/passwd"}, "points must be a list"),
        ({"points": ["/etc/passwd"]}, "must be an object"),
        ({"task": "read", "axes": {"data": "/etc/passwd"}}, "takes a file from your sandbox"),
        ({"task": "read", "points": [{"data": ["/etc/passwd"]}]}, "takes a file from your sandbox"),
        ({"options": {"cores": 64}}, "cannot set 'cores'"),
        ({"options": {"queue": "gpu"}}, "cannot set 'queue'"),
        ({"options": {"before_point": "os:system"}}, "cannot set 'before_point'"),
        ({"options": {"time_limit": "6m"}}, "at most 5m"),
        ({"options": {"retries": 2}}, "at most 1"),
        ({"options": {"memory": "1G"}}, "allows add: none"),
        ({"options": {"time_limit": 10**400}}, "too large"),
        ({"options": {"name": "../x"}}, "no slash"),
        ({"options": {"name": "x@ada"}, "axes": {"a": 1}}, "cannot hold @"),
        ({"options": {"after": [1]}, "axes": {"a": 1}}, "names of your batches"),
        ({"owner": "ada"}, "no field 'owner'"),
        ({"axes": {"aa": 1}}, "Did you mean 'a'"),
        ({}, "needs a value for 'a'"),
        ({"axes": {"a": {"$range": [1, 2]}}}, "three whole numbers"),
        ({"values": ["a=uniform(0,1)"], "sample": 2, "method": "best"}, "best"),
        (b'{"task": "add", "axes": {"a": 1, "a": 2}}', "twice"),
        (b'{"task": "add", "axes": {"a": "\\ud800"}}', "not valid JSON"),
        (b'{"task": "add", "axes": {"a": 1e999}}', "beyond the range"),
        (b"[" * 9000, "not valid JSON"),
        (b"\x80\x04K\x01.", "not valid JSON"),
        (b"[]", "must be a JSON object"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_or_forbidden_submission_is_explained_and_leaves_nothing(site, order, words):
    token = site.token()
    status, _, body = site.ask(token, "POST", "batches", {"task": "add"} | order if isinstance(order, dict) else order)
    assert (status, words in json.loads(body)["error"]) == (400, True), body
    assert str(site.folder).encode() not in body
    assert json.loads(site.ask(token, "GET", "batches")[2]) == []


def test_options_may_be_lowered_and_the_others_stay(site):
    site.submitter("modest").task("add").options(time_limit="1m", repeat=2).sweep(a=1)
    batch = site.app.batch("modest/add")
    options = batch._stored.spec().options
    assert (options.time_limit, options.retries, len(batch)) == (60, 1, 2)


def test_a_program_that_is_cut_short_does_not_give_away_the_owners_inputs(site):
    site.write("licence.key", "the owner's")
    site.write("deck.in", "the owner's, with {x}")
    site.write("cut.sh", "#!/bin/sh\necho $1 > begun.txt\nkill -9 $PPID\n").chmod(0o755)  # as a limit would
    placed = ("--input", "licence.key", "--template", "deck.in")
    site.run("sweepery", "pool", "publish", "cut", "--command", "./cut.sh {x}", *placed)
    token = site.token()
    batch = Submitter(site.url, token).task("cut").sweep(x=1)
    until(lambda: batch.counts()["failed"])
    assert [each["name"] for each in batch.point(0)["files"]] == ["begun.txt"]
    assert site.ask(token, "GET", "batches/cut/points/0/files/licence.key")[0] == 404
    assert b"the owner's" not in site.ask(token, "GET", "batches/cut/outputs")[2]


def test_a_programs_error_does_not_tell_which_files_the_owner_has(site):
    site.write("plans.txt", "")
    site.write("refuse.sh", "#!/bin/sh\nexit 3\n").chmod(0o755)
    site.run("sweepery", "pool", "publish", "refuse", "--command", "./refuse.sh {x}")
    batch = site.submitter().task("refuse").sweep(x=["plans.txt", "absent.txt"])
    until(lambda: batch.counts()["failed"] == 2)
    assert batch.point(0)["error"] == batch.point(1)["error"] == "ProgramError: refuse.sh exited with status 3."

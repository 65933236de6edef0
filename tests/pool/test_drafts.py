"""What the pool makes of the form's fields as they are typed."""

import json
import re

import pytest

from sweepery.pool import publishing
from sweepery.pool.submitter import Submitter
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe

pytestmark = pytest.mark.usefixtures("sim")


@pytest.fixture
def token(site):
    return site.token()


@pytest.fixture
def review(site, token):
    def review(task, fields):
        status, _, body = site.ask(token, "POST", "draft", {"task": task, "fields": fields})
        assert status == 200, body
        found = json.loads(body)
        for remark in found["remarks"]:
            assert not re.search(r"--\w|if_changed|shell|backfill|sandbox|options\(|grid\(|repeat=", remark["text"])
        return found

    return review


def said(found, kind):
    return {each["field"]: each["text"] for each in found["remarks"] if each["kind"] == kind}


@pytest.mark.parametrize(("task", "field"), [("sim", "alpha="), ("add", "a=")], ids=["annotated", "bare"])
@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("1 2 3", "between them: 1,2,3."),
        ("1;2;3", "between them: 1,2,3."),
        ("[-1 -2]", "between them: -1,-2."),
        ("1-10", "write 1..10."),
        ("1 - 10", "write 1..10."),
        ("1\u201310", "write 1..10."),
        ("1 to 10", "write 1..10."),
        ("1:10", "write 1..10."),
        ("1e-3:1", "write 1e-3..1:STEP."),
        ("0:0.1:1", "write 0..1:0.1."),
        ("1/3", "Nothing is computed"),
        ("0,05", "Write 0.05 with a point"),
        ("1,000", "1000 with no comma"),
        ("1,000,000", "1000 with no comma"),
        ("0,05;0,1", "Write 0.05 with a point"),
        ("1,2,...,9", "For a range"),
        ("1,1", "set Repeat"),
        ("uniform(0,1)", "in Sample, under More"),
        ("norm(0,1)", "in Sample, under More"),
        ("linspace(0,1", "Add the )."),
        ("0..1:1e-9", "Use fewer."),
        ("1..200000", "your limit is 100,000"),
        ("file(a.csv)", "Your files do not include 'a.csv'"),
        ("files(*.csv)", "No file of yours matches"),
        ("1," * 50 + "'", "more than once"),
    ],
)
def test_a_mistake_is_named_at_its_field_in_the_forms_words(review, task, field, text, advice):
    found = review(task, {field: text})
    ((where, mistake),) = said(found, "mistake").items()
    assert (where, found["order"]) == (field, None)
    assert advice in mistake
    assert not mistake.startswith("In ")


def test_no_mistake_hides_another(review):
    found = review("sim", {"n=": "2.5", "others": "x=1 2", "name": "a/b", "repeat": "0", "seed": "-1", "sample": "x"})
    assert said(found, "mistake").keys() == {"n=", "others", "name", "repeat", "seed", "sample"}
    assert said(found, "missing").keys() == {"alpha="}


@pytest.mark.parametrize(
    ("task", "fields", "field"),
    [
        ("sim", {"alpha=": "fast"}, "alpha="),
        ("sim", {"alpha=": "1", "sample": "3"}, "sample"),
        ("sim", {"alpha=": "integer(1,2)", "sample": "3"}, "alpha="),
        ("sim", {"alpha=": "1", "others": "alpha=2"}, "others"),
        ("sim", {"alpha=": "1", "others": "+"}, "others"),
        ("add", {"a=": "1", "b=": "5x"}, "b="),
        ("add", {"a=": "1", "name": "x@y"}, "name"),
        ("add", {"a=": "1..1000", "b=": "1..1000"}, ""),
        ("read", {"data=": "a.csv"}, "data="),
    ],
)
def test_each_field_gets_its_own_mistake(review, task, fields, field):
    assert list(said(review(task, fields), "mistake")) == [field]


@pytest.mark.parametrize(
    "text", ["text(1-10)", "2024-01-05", "01..03", "007,008", "v1.2-3", "1e-3", "-1,-2,3", "1,0.5"]
)
def test_what_may_be_meant_is_not_refused(review, text):
    found = review("add", {"a=": text})
    assert json.loads(found["order"])["values"] == [f"a={text}"]


def test_a_parameter_for_text_takes_any(review):
    assert said(review("sim", {"alpha=": "1", "label=": "1-10"}), "values")["label="] == "1 value (text): '1-10'"


@pytest.mark.parametrize(("text", "advice"), [("0,5", "write 0.5."), ("1,500", "write 1500 or 1.500.")])
def test_a_comma_that_may_be_inside_a_number_gets_a_warning(review, text, advice):
    assert said(review("sim", {"alpha=": text}), "warning")["alpha="].endswith(advice)


def test_a_value_that_a_program_gets_in_another_spelling_gets_a_warning(site, review):
    publishing.publish(site.ledger, "echo", Recipe(Command("echo {a} {b:.2f}"), Options()))
    warnings = said(review("echo", {"a=": "3.10", "b=": "3.10"}), "warning")
    assert warnings == {"a=": "a=3.10 reaches the program as 3.1. To pass it as typed, write text(3.10)."}
    publishing.unpublish(site.ledger, "echo")


def test_a_review_stores_nothing_and_its_order_gives_what_it_showed(site, token, review):
    found = review("sim", {"n=": "1,2", "alpha=": "uniform(0,1)", "sample": "3", "repeat": "2", "seed": str(2**60 + 1)})
    ada = Submitter(site.url, token)
    assert ada.batches() == []
    assert site.ask(token, "POST", "batches", found["order"])[0] == 201
    rows, values = ada.batch("sim").wait(timeout=90).rows(), said(found, "values")
    assert values[""] == "n 2 x alpha 3 x repeat 2 = 12 points: 12 new."
    assert values["alpha="] == f"3 values (float): {', '.join(dict.fromkeys(repr(row['alpha']) for row in rows))}"
    assert len(rows) == 12


def test_a_draft_is_set_against_the_batch_of_its_name(site, token, review):
    Submitter(site.url, token).task("sim").sweep(alpha=[1, 2]).wait(timeout=90)
    assert "1 new, 2 done already" in review("sim", {"alpha=": "1..3"})["question"]
    assert review("sim", {"alpha=": "1..3", "name": "other"})["question"] is None
    assert review("sim", {"alpha=": "1"})["order"] is None
    assert "both 1 and 1.0" in said(review("sim", {"alpha=": "1.0"}), "warning")[""]
    assert list(said(review("sim", {"alpha=": "1", "seed": "4"}), "mistake")) == ["if_changed"]
    assert "1 to compute again" in review("sim", {"alpha=": "1", "seed": "4", "if_changed": "rerun"})["question"]
    assert list(said(review("sim", {"alpha=": "1", "others": "x=1"}), "mistake")) == ["name"]
    assert list(said(review("add", {"a=": "1", "name": "sim"}), "mistake")) == ["name"]


@pytest.mark.parametrize("body", [{}, {"task": "add", "fields": {"a=": 1}}, {"task": "add", "fields": {"cores": "9"}}])
def test_what_is_no_draft_is_refused(site, token, body):
    assert site.ask(token, "POST", "draft", body)[0] == 400


def test_a_task_that_is_not_allowed_is_not_reviewed(site):
    assert site.ask(site.token(tasks=["add"]), "POST", "draft", {"task": "sim", "fields": {}})[0] == 404

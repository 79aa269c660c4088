"""The controls that forms share, through the form that starts a run."""

import pytest

from api.console import forms
from loopplan.language.fields import Field
from tests.console.support import MARKUP, text_of
from tests.support.deployment import run_async
from tests.support.plans import TEXT, message, plan

FIELDS = {
    "title": TEXT,
    "count": {"type": "integer", "default": 3},
    "price": "number?",
    "urgent": "boolean?",
    "size": {"type": "string", "enum": ["", "large"]},
    "owner": "member?",
    "within": "duration?",
    "at": "timestamp?",
    "day": "date?",
    "extra": "any?",
    "tags": "[string]?",
    "ship": {"type": "object", "properties": {"city": TEXT, "zip": TEXT, "floor": {"type": "integer", "default": 0}}},
    "lines": {"type": "array", "items": {"type": "object", "properties": {"sku": TEXT, "quantity": "integer"}}},
}


def typed(**fields):
    return {f"input.{name.replace('_', '.')}": text for name, text in fields.items()}


@pytest.fixture
def published(team):
    team.publish(plan([message("tell")], ["tell.completed > done"], input=FIELDS))


def read(fields, posted, initial=None):
    declared = {name: Field.model_validate(field) for name, field in fields.items()}
    return run_async(forms.read(None, declared, "input", posted, initial))


def test_the_start_form_gives_each_field_its_type(team, ana, published):
    sent = typed(title="007\r\nBond", price=".5", urgent="false", size='""', owner=" On-Call ", count="", within="1.5")
    sent |= typed(at="2027-07-01T11:00", day="2027-07-02", extra="[1]", tags_0="a", tags_1="", tags_7="b")
    sent |= typed(ship_city="Bern", ship_zip="3000", lines_4_sku="A", lines_4_quantity="2", lines_5_sku=" ")
    page = ana.submit("/plans/p", **sent, **{"input:zone": "Europe/Berlin", "input.within:unit": "h"})
    assert team.read(page.url.path.removeprefix("/runs/"))["input"] == {
        "title": "007\nBond",
        "count": 3,
        "price": 0.5,
        "urgent": False,
        "size": "",
        "owner": "On-Call",
        "within": "PT1.5H",
        "at": "2027-07-01T09:00:00Z",
        "day": "2027-07-02",
        "extra": [1],
        "tags": ["a", "b"],
        "ship": {"city": "Bern", "zip": "3000", "floor": 0},
        "lines": [{"sku": "A", "quantity": 2}],
    }


def test_every_mistake_is_marked_at_once_and_nothing_typed_is_lost(team, ana, published):
    wrong = typed(count="1.5", price="3,000", owner="nobody", within="an hour", at="2027-03-28T02:30", extra="[oops")
    sent = wrong | typed(ship_city=MARKUP, lines_3_sku="Keep me", lines_3_quantity="two")
    response = ana.submit("/plans/p", **sent, **{"input:zone": "Europe/Berlin"})
    assert response.status_code == 422 and response.text.count("aria-invalid") == 9
    for told in ("title is required", "zip is required", "whole number", "without commas", "no such member"):
        assert told in text_of(response)
    assert "does not exist" in text_of(response) and "expected JSON" in text_of(response)
    assert all(text in response.text for text in (*wrong.values(), "Keep me", "&lt;img src=x"))
    assert "<script>" not in response.text and team.all_of("/api/runs") == []


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        *[("number", ".5", 0.5), ("number", "-5.", -5), ("number", "1e3", 1000), ("integer", "+１２", 12)],
        ("integer", "9007199254740993", 9007199254740993),
        *[("number", text, None) for text in ("3,000", "3,5", "3 000", "NaN", "1e999", "1_0", "3²", "9" * 5000)],
        *[("integer", "3.000", None), ("number", "0.12345678901234567890", None)],
    ],
)
def test_a_number_is_read_exactly_or_refused(kind, text, value):
    form = read({"amount": kind}, typed(amount=text))
    assert (form.value.get("amount"), bool(form.problems)) == (value, value is None)


def test_an_initial_value_is_kept_exactly_unless_it_is_changed_or_cleared():
    fields = {"at": "timestamp", "note": "string", "amount": "integer", "cap": "integer?", "tags": "[string]"}
    initial = {"at": "2027-01-01T08:00:00.5+08:00", "note": "", "amount": 4000, "cap": 9, "tags": ["a"]}
    form = read(fields, typed(at="2027-01-01T00:00", amount="3000") | {"comment": "Less"}, initial)
    assert (form.problems, form.value) == ({}, initial | {"amount": 3000, "cap": None, "tags": []})


def test_a_form_with_thousands_of_rows_or_an_unknown_zone_is_refused(ana, published):
    rows = {f"input.lines.{number}.sku": "A" for number in range(5000)}
    assert ana.submit("/plans/p", **rows).status_code == 413
    assert "is unknown" in text_of(ana.submit("/plans/p", **{"input:zone": "Mars/Olympus"}))


def test_a_double_click_starts_one_run_and_a_taken_key_leads_to_its_run(ana, published):
    sent = ana.hidden("/plans/p") | typed(title="a") | {"key": "k"}
    first, second = (ana.post("/plans/p", data=sent) for _ in range(2))
    assert first.url == second.url
    taken = ana.post("/plans/p", data=sent | typed(title="b"))
    assert taken.status_code == 409 and f'href="{first.url.path}"' in taken.text

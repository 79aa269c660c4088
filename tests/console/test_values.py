import re

import pytest

from api.console.values import readable_number
from tests.console.support import lines, order, text_of
from tests.support.plans import approval, plan, ref, takes


def approval_page(team, ana, written, given):
    run = team.start(written, input=given)
    team.item(team.ana, run)
    return ana.get(f"/inbox/{run}/approve"), run


def test_an_order_is_a_table_with_what_the_plan_declares(team, ana, boss):
    written = order(within="duration", by="timestamp", code="string", urgent="boolean")
    given = {"lines": lines(30), "within": "PT36H30M", "by": "2027-03-01T17:30:00+08:00", "code": "P1D", "urgent": True}
    page, run = approval_page(team, ana, written, given)
    for shown in (page, boss.get(f"/runs/{run}")):
        assert shown.text.count('<tr role="row">') == 31
        assert "unitPrice In euros, before tax sku item quantity unitPrice total DK-1000" in text_of(shown)
        assert "12 1,249.5 14,994 30 rows within 1 d 12 h 30 min" in text_of(shown)
        assert 'datetime="2027-03-01T09:30:00+00:00"' in shown.text and "code P1D urgent Yes" in text_of(shown)
    assert "lines 30 rows" in ana.read("/inbox")


def test_a_graphs_approval_shows_its_own_descriptions_and_links_only_to_the_web(team, ana):
    note = {"type": "string", "required": True, "description": "From the buyer"}
    written = plan(
        [takes(approval("approve"), note=note)],
        ["approve.approved > done", "approve.rejected > done"],
        entry={"note": ref("plan.input.note")},
        input={"note": "string"},
    )
    text = (
        'See https://a.test/q?x=1&y=2. javascript:alert(1) //b.test https://bank.test@c.test/ http://d.test/"onclick="x'
    )
    page, _ = approval_page(team, ana, written, {"note": text})
    assert re.findall(r'<a href="([^"]*)" target', page.text) == ["https://a.test/q?x=1&amp;y=2", "http://d.test/"]
    assert "From the buyer" in text_of(page)


def test_a_huge_or_deep_value_is_all_there_in_a_page_of_bounded_size(team, ana):
    deep = {"bottom": "reached"}
    for _ in range(30):
        deep = {"in": deep}
    given = {"lines": [], "many": [{"n": n, "sku": f"S{n}"} for n in range(10_000)], "deep": deep, "total": 12345}
    page, _ = approval_page(team, ana, order(many="any", deep="any", total="integer"), given)
    assert "200 of 10,000 rows" in text_of(page) and page.text.count("<") < 3000
    assert all(part in text_of(page) for part in ('"S9999"', '"reached"', "total 12,345"))


@pytest.mark.parametrize(
    ("value", "name", "declared", "text"),
    [
        (1234567, "totalCents", "integer", "1,234,567"),
        (1234567, "order", "integer", "1234567"),
        (1234567, "cost_center", "number", "1234567"),
        (2027, "taxYear", "number", "2027"),
        (2027, "built", "any", "2027"),
        (12000.0, "weight", "number", "12,000"),
        (0.1 + 0.2, "rate", "any", "0.30000000000000004"),
        (-1234.5678, "x", "any", "-1,234.5678"),
        (1e-7, "x", "any", "0.0000001"),
        (10**30 + 1, "id", "any", "1" + "0" * 29 + "1"),
    ],
)
def test_a_number_keeps_every_digit_and_only_an_amount_is_grouped(value, name, declared, text):
    assert readable_number(value, name, declared) == text

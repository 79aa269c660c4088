"""What bounds the work of one run, and what an older engine keeps as it was."""

from datetime import UTC, datetime

import pytest

from loopplan.base import limits
from loopplan.base.retries import DEFAULT_RETRY, read_retry_after
from loopplan.base.shapes import Actor
from loopplan.language.plan import Plan
from loopplan.model.messages import ENGINE, RunFacts
from tests.kernel.test_nodes import simulate
from tests.support.plans import (
    COUNT,
    LIST,
    TEXT,
    approval,
    assign,
    compiled,
    edge,
    expr,
    literal,
    message,
    node,
    plan,
    ref,
    takes,
)
from workflows.kernel.engines import ENGINES
from workflows.kernel.kernel import Kernel
from workflows.kernel.machine import Program

ROWS = LIST | {"items": {"type": "object", "properties": {"n": COUNT, "at": {"type": "timestamp"}}}}
COUNTER = {"n": COUNT | {"default": 0}}


def test_a_loop_sums_thousands_of_rows_that_it_hands_from_pass_to_pass():
    add = takes(assign("add", n=expr("state.n + input.rows[input.i].n")), rows=ROWS, i=COUNT)
    edges = [
        edge("again.body > add", rows=ref("plan.input.rows"), i=ref("output.index")),
        *("add.completed > again.next", "again.exhausted > done"),
    ]
    written = plan([node("again", "loop", {"maxIterations": 4000}), add], edges, input={"rows": ROWS}, state=COUNTER)
    assert simulate(written, rows=[{"n": 2}] * 4000).kernel.state.variables == {"n": 8000}


def test_the_cases_of_one_condition_share_one_limit():
    cases = [{"port": "yes", "when": "lists.range(100000).exists(x, x < 0)"}] * 500
    run = simulate(plan([node("pick", "condition", {"cases": cases})], ["pick.yes > done", "pick.default > done"]))
    assert (run.ending.error.cause.code, "2,000,000 operations" in run.ending.error.message) == ("expr.failed", True)


def test_nested_fan_outs_fail_the_run_at_the_limit_of_open_steps(monkeypatch):
    monkeypatch.setattr(limits, "OPEN_STEPS", 500)
    items = {"items": literal(list(range(30))), "maxConcurrency": 30}
    nodes = [node("outer", "fan_out", items | {"join": "all"}), node("inner", "fan_out", items | {"join": "each"})]
    nodes += [approval("approve"), node("each", "join", {}), node("all", "join", {})]
    edges = ["outer.item > inner", "inner.item > approve", "approve.approved > each", "approve.rejected > each"]
    run = simulate(plan(nodes, [*edges, "each.completed > all", "all.completed > done"]))
    assert (run.ending.error.code, run.kernel.state.waiting) == ("limit.open_steps", {})


def test_a_step_whose_request_could_not_be_stored_takes_its_failed_port():
    written = plan(
        [message("tell", mentions=[ref("plan.input.big")] * 18)], ["tell.completed > done"], input={"big": TEXT}
    )
    assert simulate(written, big="x" * 1_000_000).ending.error.cause.code == "limit.value_size"


def test_a_test_for_presence_holds_on_every_way_that_follows_it():
    def diagnostics(otherwise):
        nodes = [
            node("pick", "condition", {"cases": [{"port": "given", "when": "has(plan.input.n)"}]}),
            message("tell"),
        ]
        edges = [
            "pick.given > tell",
            f"pick.default > {otherwise}",
            edge("tell.completed > done", n=expr("plan.input.n + 1")),
        ]
        written = plan(nodes, edges, input={"n": {"type": "integer"}}, output={"n": COUNT})
        return [found.code for found in compiled(written).diagnostics]

    assert (diagnostics("failure"), diagnostics("tell")) == ([], ["type.mismatch"])


def test_an_unquoted_number_for_a_string_gets_a_hint():
    written = plan([message("tell")], ["tell.completed > done"], input={"zip": {"type": "string", "default": 1234}})
    assert "put it in quotes" in compiled(written).diagnostics[0].message


def test_an_end_gives_its_reply():
    end = node("no", "end", {"outcome": "failed", "code": "no", "reply": {"text": "Not {{ plan.input.n }}."}})
    reply = simulate(plan([end], [], input={"n": COUNT}), n=7).ending.reply
    assert (reply.status, reply.text) == ("declined", "Not 7.")


def first_commit(engine, source, **given):
    fields = {"rows": ROWS | {"default": []}, "text": TEXT | {"default": ""}}
    written = plan(
        [assign("set", text=expr(source))], ["set.completed > done"], input=fields, state={"text": fields["text"]}
    )
    facts = RunFacts(id="r", tenant="t", plan="p", version=1, key=None, started_by=Actor(type="member", id="ana"))
    kernel = Kernel(Program(compiled(written).plan), facts, given, engine=ENGINES[engine])
    kernel.advance()
    return kernel.take_commit().state["text"] or None


@pytest.mark.parametrize(
    ("source", "given", "then", "now"),
    [
        ("string(1234567.89)", {}, "1.23456789e+06", "1234567.89"),
        ("string(size(plan.input.rows.map(r, r.n)))", {"rows": [{"n": 1}] * 9800}, "9800", "9800"),
        ("string(size(plan.input.rows.map(r, r.n)))", {"rows": [{"n": 1}] * 10_000}, None, "10000"),
        ("string(size(plan.input.text))", {"text": "a\0b"}, None, "3"),
        ("string(size(plan.input.rows))", {"rows": [{"n": 1, "at": "2030-01-01T00:00:00Z"}]}, None, "1"),
    ],
)
def test_a_run_of_the_first_engine_gets_the_results_and_failures_that_it_got_then(source, given, then, now):
    assert (first_commit(1, source, **given), first_commit(ENGINE, source, **given)) == (then, now)


def test_a_stored_plan_may_have_keys_that_this_release_does_not_know():
    stored = compiled(plan([message("tell")], ["tell.completed > done"])).plan
    later = stored.text().replace('"completion"', '"later":1,"completion"').replace('"entry"', '"later":1,"entry"')
    assert Plan.load(later).text() == stored.text() != later


def test_the_default_retries_take_about_ten_minutes_and_honour_retry_after():
    pauses = [DEFAULT_RETRY.pause(attempt, "a step") for attempt in range(1, 17)]
    assert (1 <= pauses[0] <= 1.2, 500 < sum(pauses[:-1]) < 700, pauses[-1]) == (True, True, None)
    now = datetime(2030, 1, 1, tzinfo=UTC)
    asked = [read_retry_after(header, now) for header in ("45", "Tue, 01 Jan 2030 00:00:45 GMT", "soon", "inf", None)]
    assert asked == [45, 45, None, None, None]
    assert 45 <= DEFAULT_RETRY.pause(1, "a step", 45) <= 45.2

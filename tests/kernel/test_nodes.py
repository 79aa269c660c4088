"""What each node does, on the virtual clock."""

from datetime import timedelta

import pytest

from loopplan.cli.offline.cases import PlanTestCase
from loopplan.cli.offline.runner import Simulation
from tests.support.plans import (
    COUNT,
    LIST,
    TEXT,
    approval,
    assign,
    callback,
    compiled,
    edge,
    expr,
    fan_out,
    literal,
    message,
    node,
    plan,
    race,
    ref,
    takes,
)
from workflows.kernel.machine import Program


def simulate(written, steps=None, **given):
    result = compiled(written)
    assert result.plan, result.diagnostics
    case = PlanTestCase.model_validate(
        {"name": "", "input": given, "steps": steps or {}, "expect": {"status": "running"}}
    )
    run = Simulation(Program(result.plan), case)
    run.run()
    run.ending = run.kernel.state.ending
    return run


def test_assignments_all_read_the_old_state():
    state = {"a": COUNT | {"default": 1}, "b": COUNT | {"default": 2}}
    run = simulate(plan([assign("swap", a=ref("state.b"), b=ref("state.a"))], ["swap.completed > done"], state=state))
    assert run.kernel.state.variables == {"a": 2, "b": 1}


def test_assignments_all_apply_or_none():
    state = {"a": COUNT | {"default": 1}, "b": COUNT | {"default": 0}}
    run = simulate(plan([assign("s", a=literal(5), b=expr("1 / state.b"))], ["s.completed > done"], state=state))
    assert (run.ending.error.cause.code, run.kernel.state.variables) == ("expr.failed", {"a": 1, "b": 0})


def choose(*tests):
    cases = [{"port": f"p{index}", "when": test} for index, test in enumerate(tests)]
    defaults = {
        "n": ("number", 0),
        "s": ("string", ""),
        "o": ("object", {}),
        "t": ("timestamp", "2030-01-01T00:00:00Z"),
    }
    fields = {name: {"type": kind, "default": value} for name, (kind, value) in defaults.items()}
    fields["extra"] = {"type": "number"}
    ports = [*(case["port"] for case in cases), "default"]
    return plan([node("pick", "condition", {"cases": cases})], [f"pick.{port} > done" for port in ports], input=fields)


@pytest.mark.parametrize(
    ("tests", "given", "port"),
    [
        (["plan.input.n > 1", "plan.input.n > 0"], {"n": 2}, "p0"),
        (["plan.input.n / 2.0 == 1.5"], {"n": 3}, "p0"),
        (["has(plan.input.extra) && plan.input.extra > 1"], {}, "default"),
        (["!has(plan.input.extra)", "plan.input.extra > 1"], {"extra": 2}, "p1"),
        (["size(plan.input.s) == 2"], {"s": "批准"}, "p0"),
        (["plan.input.s == 'plan.input.n'"], {"s": "plan.input.n"}, "p0"),
        (
            ["plan.input.t + duration('1h') > timestamp('2030-01-01T00:30:00Z')"],
            {"t": "2030-01-01T08:00:00+08:00"},
            "p0",
        ),
        (["plan.input.o.n > 1"], {}, "failed"),
        (["plan.input.o.flag"], {"o": {"flag": "an error reads as a true string"}}, "failed"),
        (["plan.input.o.n > 0"], {"o": {"n": 10**30}}, "p0"),
        (["plan.input.s == 'yes'"], {"s": "yes\0no"}, "default"),
        (["plan.input.o.m.map(k, k) == ['a']"], {"o": {"m": {"a": 1}}}, "failed"),
    ],
)
def test_a_condition_takes_its_first_match_and_never_guesses(tests, given, port):
    assert simulate(choose(*tests), **given).steps["pick"].port == port


def test_text_is_filled_in_once_and_objects_as_json():
    written = plan(
        [message("tell", "{{plan.input.s}} {{ plan.input.o }}{{ plan.input.x }}")], ["tell.completed > done"]
    )
    written["input"] = {"s": TEXT, "o": LIST, "x": {"type": "string"}}
    assert simulate(written, s="{{ run.id }}", o=[True, "值"]).steps["tell"].text == '{{ run.id }} [true,"值"]'


def test_a_value_that_only_a_run_can_know_is_checked_on_arrival():
    written = plan([takes(message("tell"), n=COUNT)], ["tell.completed > done"], {"n": ref("plan.input.o.n")})
    run = simulate(written | {"input": {"o": {"type": "object", "required": True}}}, o={"n": "seven"})
    assert (run.ending.error.code, list(run.steps)) == ("binding.failed", [])


@pytest.mark.parametrize(("after", "winner"), [("PT59M", "person"), ("PT1H", "clock")])
def test_running_out_of_time_never_means_approval(after, winner):
    run = simulate(race("PT1H"), {"approve": {"decision": "approved", "after": after}})
    assert run.ending.output == {"winner": winner}


def test_a_fan_out_keeps_to_its_concurrency_and_gives_results_in_item_order():
    written = plan(
        [
            node("each", "fan_out", {"items": literal(["a", "b", "c"]), "maxConcurrency": 2, "join": "all"}),
            takes(callback("ask"), item=TEXT),
            node("all", "join", {"mode": "all"}, item=TEXT),
        ],
        [
            edge("each.item > ask", item=ref("output.item")),
            edge("ask.completed > all", item=ref("input.item")),
            edge("all.completed > done", items=expr("output.results.map(r, r.item)")),
        ],
        output={"items": LIST},
    )
    answer = {"output": {"result": ""}}
    run = simulate(written, {"ask": answer | {"after": "PT1H"}, "each.0.ask": answer | {"after": "PT5H"}})
    assert run.ending.output == {"items": ["a", "b", "c"]}
    assert [run.steps[f"each.{i}.ask"].at - run.began for i in range(3)] == [timedelta(hours=h) for h in (5, 1, 2)]


@pytest.mark.parametrize(("join", "status"), [({"mode": "all"}, "succeeded"), ({"mode": "any"}, "failed")])
def test_a_fan_out_of_nothing(join, status):
    assert simulate(fan_out(message("tell"), 1, join=join), items=[]).ending.status == status


def test_a_join_fails_and_fences_the_rest_as_soon_as_its_mode_cannot_be_met():
    written = fan_out(approval("vote"), 3, "approved", {"mode": "count", "count": 2})
    run = simulate(written, {f"each.{i}.vote": {"decision": "rejected"} for i in (0, 2)}, items=[0, 0, 0])
    assert (run.ending.error.cause.code, run.steps["each.1.vote"].status) == ("join.unsatisfiable", "fenced")


def test_a_succeeding_end_in_a_branch_fails_the_run():
    both = node("both", "parallel", {"branches": ["a", "b"], "join": "meet"})
    edges = ["both.a > ask", "ask.completed > meet", "both.b > done", "meet.completed > done"]
    run = simulate(plan([both, callback("ask"), node("meet", "join", {})], edges))
    assert (run.ending.error.code, run.steps["ask"].status) == ("run.invalid_branch_terminal", "fenced")


@pytest.mark.parametrize(("bound", "port", "passes"), [(0, "completed", 0), (3, "completed", 3), (4, "exhausted", 3)])
def test_a_loop_tests_before_each_pass(bound, port, passes):
    again = node("again", "loop", {"maxIterations": 3, "while": f"input.n < {bound}"}, n=COUNT)
    edges = [
        edge("again.body > again.next", n=expr("output.index + 1")),
        *(edge(f"again.{way} > done", n=ref("input.n")) for way in ("completed", "exhausted")),
    ]
    run = simulate(plan([again], edges, {"n": literal(0)}, output={"n": COUNT}))
    assert (run.steps["again"].port, run.ending.output) == (port, {"n": passes})


def test_the_cause_of_a_failure_survives_the_steps_that_report_it():
    written = plan(
        [callback("ask"), message("tell")], ["ask.completed > done", "ask.failed > tell", "tell.completed > failure"]
    )
    cause = simulate(written, {"ask": {"error": {"code": "broken"}}}).ending.error.cause
    assert (cause.node_id, cause.code) == ("ask", "broken")

"""What a list of steps does, on the real kernel with a virtual clock."""

from datetime import timedelta

import pytest

from tests.support.steps import compile_steps, outcome, simulate

APPROVED, REJECTED = {"decision": "approved"}, {"decision": "rejected", "comment": "too dear"}
DOWN = {"error": {"code": "http.status", "message": "it is down"}}
CALL = "httpRequest: {connection: erp, path: /x, output: {n: integer}}"
ASK = "requestApproval: {assignee: ana, summary: Well}"


def gives(n, after="PT0S"):
    return {"output": {"body": {"n": n}}, "after": after}


def requests_in(text, answers=None, **plan_input):
    opened = {}
    simulate(text, answers, lambda commit: opened.update({one.step_id: one for one in commit.opened}), **plan_input)
    return opened


def test_yaml_is_a_literal_and_a_lone_placeholder_keeps_its_type():
    plan = """
        input: {n: integer, note: string?, tags: [string]}
        steps:
          - return:
              plain: {a: [1, true, null, no]}
              typed: "{{ input.n + 1 }}"
              text: "n is {{ input.n }}, {{ size(input.tags) }} tags, {{ '{{' }}"
              nested: {list: ["{{ input.n }}", x], absent: "{{ input.note }}", map: "{{ {'k': {'j': 1}}.k }}"}
    """
    assert outcome(simulate(plan, n=2, tags=["a"])) == {
        "plain": {"a": [1, True, None, "no"]},
        "typed": 3,
        "text": "n is 2, 1 tags, {{",
        "nested": {"list": [2, "x"], "map": {"j": 1}},
    }


def test_what_a_placeholder_fills_in_is_not_expanded_again():
    plan = 'input: {text: string}\nsteps: [{return: {said: "<{{ input.text }}>"}}]'
    assert outcome(simulate(plan, text="{{ run.id }}")) == {"said": "<{{ run.id }}>"}


def test_the_output_is_inferred_from_the_returns():
    plan = compile_steps("""
        input: {n: integer}
        steps:
          - {if: input.n > 1, return: {a: 1, b: x, c: 1}}
          - return: {a: 1.5, c: x}
    """).plan
    assert {name: (field.type, field.required) for name, field in plan.output.items()} == {
        "a": ("number", True),
        "b": ("string", False),
        "c": ("any", True),
    }


def test_only_with_reaches_an_approver():
    plan = f"""
        input: {{salary: number}}
        steps:
          - {{id: look, {CALL}}}
          - {{id: ask, {ASK}, with: {{n: "{{{{ steps.look.body.n }}}}"}}}}
          - return: {{n: "{{{{ steps.look.body.n }}}}"}}
    """
    assert requests_in(plan, {"look": gives(4)}, salary=9)["ask"].input == {"n": 4}


def test_a_step_reads_the_time_of_a_decision_and_of_the_runs_start():
    plan = f'steps: [{{id: ask, {ASK}}}, {{return: {{took: "{{{{ steps.ask.decidedAt - run.startedAt }}}}"}}}}]'
    assert outcome(simulate(plan, {"ask": APPROVED | {"after": "PT1H"}})) == {"took": "PT3600S"}


@pytest.mark.parametrize(
    ("answer", "code"), [(REJECTED, "rejected"), (DOWN, "http.status"), (APPROVED | {"after": "P2D"}, "timed_out")]
)
def test_a_port_with_no_handler_fails_the_run_before_the_next_step(answer, code):
    run = simulate(f"steps: [{{id: ask, {ASK}, timeout: P1D}}, {{id: pay, {CALL}}}]", {"ask": answer})
    assert (outcome(run), run.kernel.state.ending.error.cause.step_id, "pay" in run.steps) == (code, "ask", False)


def test_a_handler_reads_its_port_and_after_continue_the_step_is_absent():
    plan = f"""
        state: {{why: string?}}
        steps:
          - id: ask
            {ASK}
            on:
              rejected: [{{setVariable: {{why: "{{{{ steps.ask.comment }}}}"}}}}, {{continue: true}}]
          - return: {{approved: "{{{{ has(steps.ask) }}}}", why: "{{{{ state.why }}}}"}}
    """
    assert outcome(simulate(plan, {"ask": REJECTED})) == {"approved": False, "why": "too dear"}
    assert outcome(simulate(plan, {"ask": APPROVED})) == {"approved": True}


BATCH = """
    input: {items: [integer]}
    steps:
      - id: each
        forEach: "{{ input.items }}"
        do: [%s]
        %s
      - return: {results: "{{ steps.each.results }}", failed: "{{ steps.each.failures.map(f, f.item) }}"}
"""


def calls_in_flight_at_most(plan, answers, **plan_input):
    in_flight, most = set(), 0

    def watch(commit):
        nonlocal most
        in_flight.difference_update(one.step_id for one in commit.closed)
        in_flight.update(one.step_id for one in commit.opened if one.request.kind == "http_request")
        most = max(most, len(in_flight))

    return simulate(plan, answers, watch, **plan_input), most


def test_items_that_wait_for_a_person_hold_up_no_other_and_calls_stay_within_the_limit():
    plan = BATCH % (f"{{id: ask, if: item < 20, {ASK}}}, {{id: call, {CALL}}}", "maxConcurrency: 3")
    answers = {"ask": APPROVED | {"after": "P1D"}, "call": gives(1, "PT1M")}
    run, most = calls_in_flight_at_most(plan, answers, items=list(range(29)))
    assert run.steps["each.28.call"].at - run.began == timedelta(minutes=3)
    assert (outcome(run)["results"], most) == (list(range(29)), 3)


def test_the_limit_holds_for_the_calls_of_loops_inside_the_loop():
    inner = f"{{forEach: [1, 2, 3, 4], as: part, maxConcurrency: 2, do: [{{id: call, {CALL}}}]}}"
    run, most = calls_in_flight_at_most(BATCH % (inner, "maxConcurrency: 5"), {"call": gives(1, "PT1M")}, items=[1] * 9)
    assert (len(outcome(run)["results"]), most) == (9, 5)


def test_sequential_takes_one_item_at_a_time():
    run = simulate(
        BATCH % (f"{{id: ask, {ASK}}}", "sequential: true"), {"ask": APPROVED | {"after": "PT1H"}}, items=[1, 2]
    )
    assert run.steps["each.1.ask"].at - run.began == timedelta(hours=2)


def test_the_other_items_finish_before_a_failure_fails_the_step():
    run = simulate(
        BATCH % (f"{{id: call, {CALL}}}", ""), {"each.1.call": DOWN, "call": gives(1, "PT1M")}, items=[0] * 30
    )
    error = run.kernel.state.ending.error
    assert (error.code, error.cause.step_id) == ("http.status", "each.1.call")
    assert error.message == '1 of 30 items failed; step "each.1.call" failed: it is down'
    assert run.steps["each.29.call"].port == "completed"


def test_collected_failures_are_left_out_of_the_results():
    plan = BATCH % (f"{{id: call, {CALL}}}", 'collectFailures: true\n        result: "{{ steps.call.body.n + item }}"')
    assert outcome(simulate(plan, {"each.1.call": DOWN, "call": gives(10)}, items=[5, 6, 7])) == {
        "results": [15, 17],
        "failed": [6],
    }


@pytest.mark.parametrize("more", ["collectFailures: true", "on: {failed: [{continue: true}]}"])
def test_a_rejection_in_an_item_is_neither_collected_nor_taken_for_a_failure(more):
    plan = f"steps: [{{forEach: [1, 2], do: [{{id: ask, {ASK}}}], {more}}}, {{id: pay, {CALL}}}]"
    run = simulate(plan, {"forEach_1.0.ask": DOWN, "ask": REJECTED})
    assert (outcome(run), "pay" in run.steps) == ("rejected", False)


def test_a_timeout_on_a_loop_fences_all_that_is_open_in_it():
    plan = f"steps: [{{id: each, forEach: [1, 2], do: [{{id: ask, {ASK}}}], timeout: PT1H}}]"
    run = simulate(plan)
    assert (outcome(run), run.steps["each.1.ask"].status) == ("timed_out", "fenced")


def test_join_any_fences_the_loser_and_later_steps_see_who_won():
    plan = f"""
        steps:
          - parallel:
              person: [{{id: ask, {ASK}, on: {{rejected: [{{continue: true}}]}}}}]
              clock: [{{wait: PT1H}}]
            join: any
          - return: {{asked: "{{{{ has(steps.ask) }}}}"}}
    """
    assert outcome(simulate(plan, {"ask": APPROVED})) == {"asked": True}
    late = simulate(plan, {"ask": APPROVED | {"after": "PT2H"}})
    assert (outcome(late), late.steps["ask"].status) == ({"asked": False}, "fenced")


POLL = f"""
    steps:
      - id: poll
        repeat: [{{id: look, {CALL}}}]
        until: steps.look.body.n > 0
        max: 3
      - return: {{n: "{{{{ steps.look.body.n }}}}", passes: "{{{{ steps.poll.passes }}}}"}}
"""


def test_after_a_repeat_the_steps_are_those_of_its_last_pass():
    assert outcome(simulate(POLL, {"poll.1.look": gives(7), "look": gives(0)})) == {"n": 7, "passes": 2}


def test_a_repeat_that_runs_out_fails():
    assert outcome(simulate(POLL, {"look": gives(0)})) == "loop.exhausted"


ROUNDS = f"""
    steps:
      - id: rounds
        repeat: [{{id: look, {CALL}}}, {{id: ask, {ASK}}}, {{if: steps.look.body.n < 0, fail: negative}}]
        until: "false"
        max: 2
        on:
          failed: [{{return: {{caught: "{{{{ steps.rounds.error.code }}}}", looked: "{{{{ has(steps.look) }}}}"}}}}]
          %s
"""


@pytest.mark.parametrize(
    ("answers", "caught", "looked"),
    [
        ({"rounds.1.look": DOWN}, "http.status", False),
        ({"ask": DOWN}, "http.status", True),
        ({"look": gives(-1)}, "negative", True),
        ({}, "loop.exhausted", True),
    ],
)
def test_a_handler_on_a_repeat_takes_the_failures_inside_it(answers, caught, looked):
    run = simulate(ROUNDS % "", {"look": gives(1), "ask": APPROVED} | answers)
    assert outcome(run) == {"caught": caught, "looked": looked}


def test_a_rejection_in_a_repeat_has_its_own_port():
    answers = {"look": gives(1), "ask": REJECTED}
    assert outcome(simulate(ROUNDS % "", answers)) == "rejected"
    assert outcome(simulate(ROUNDS % "rejected: [{fail: declined}]", answers)) == "declined"


def test_a_fail_fills_in_its_texts_and_they_outlast_a_repeat_with_no_handler():
    step = '{fail: late, description: "pass {{ index }}", reply: {text: "Sorry, {{ index + 1 }}"}}'
    ending = simulate(f"steps: [{{repeat: [{step}], until: 'true', max: 1}}]").kernel.state.ending
    assert (ending.error.message, ending.reply.text) == ("pass 0", "Sorry, 1")


def test_an_expression_can_compute_a_key():
    plan = 'input: {name: string}\nsteps: [{return: {a: "{{ {input.name: 1} }}"}}]'
    assert outcome(simulate(plan, name="k")) == {"a": {"k": 1}}


def test_outputs_are_let_go_with_their_item():
    body = "httpRequest: {connection: erp, path: /x}"
    plan = BATCH % (f"{{id: call, {body}}}", 'result: "{{ size(steps.call.body) }}"')
    run = simulate(plan, {"call": {"output": {"body": "x" * 500_000}}}, items=[0] * 40)
    assert outcome(run)["results"] == [500_000] * 40


def test_events_name_only_the_steps_that_were_written():
    names = set()
    plan = (
        f"steps: [{{id: each, forEach: [1], do: [{{id: both, parallel: {{a: [{{id: call, {CALL}, if: 'true'}}]}}}}]}}]"
    )
    simulate(plan, {"call": gives(1)}, lambda commit: names.update(event.step_id for event in commit.events))
    assert names == {None, "each", "each.0.both", "each.0.call"}

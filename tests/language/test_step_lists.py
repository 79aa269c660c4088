"""Mistakes in a list of steps. In each plan, `#!` marks the line at which its one mistake is reported."""

import json

import jsonschema
import pytest

from loopplan.cli.commands.plans import _schema
from loopplan.language.source import read_one
from tests.support.steps import compile_steps, source

ASK = "requestApproval: {assignee: ana, summary: Well}"

MISTAKES = {
    "a step that may have been skipped": ("type.mismatch", "has(steps.ask)", f"""
        steps:
          - {{id: ask, if: "false", {ASK}}}
          - return: {{by: "{{{{ steps.ask.actor }}}}"}}  #!
    """),
    "the same, in an expression": ("type.mismatch", "may not have run", f"""
        steps:
          - {{id: ask, {ASK}, on: {{rejected: [{{continue: true}}]}}}}
          - notify: {{to: ana, text: "by {{{{ steps.ask.actor + '!' }}}}"}}  #!
    """),
    "a step of the other branch": ("ref.unknown", "cannot be read here", f"""
        steps:
          - parallel:
              a: [{{id: ask, {ASK}}}]
              b: [{{notify: {{to: "{{{{ steps.ask.actor }}}}", text: Hi}}}}]  #!
    """),
    "a step inside a loop, from outside": ("ref.unknown", "`result`", f"""
        steps:
          - {{forEach: [1], do: [{{id: ask, {ASK}}}]}}
          - return: {{by: "{{{{ steps.ask.actor }}}}"}}  #!
    """),
    "a mistyped step, deep in a value": ("ref.unknown", 'did you mean "ask"', f"""
        steps:
          - {{id: ask, {ASK}}}
          - return:
              deep:
                - fine
                - by: "{{{{ steps.aks.actor }}}}"  #!
    """),
    "all steps at once": ("ref.unknown", "name one", 'steps: [{return: {all: "{{ steps }}"}}]  #!'),
    "a handler that falls through": ("step.handler_unfinished", "continue: true", f"""
        steps:
          - {ASK}
            on:
              rejected:  #!
                - {{if: "true", fail: refused}}
    """),
    "a handler for no port": (
        "graph.unknown_port", "`timeout`", f"steps: [{{{ASK}, on: {{timed_out: [{{fail: late}}]}}}}]  #!"
    ),
    "continue outside a handler": ("step.misplaced", "`on`", "steps: [{continue: true}]  #!"),
    "return in a loop": ("step.misplaced", "`result`", "steps: [{forEach: [1], do: [{return: {}}]}]  #!"),
    "a step after the end": ("graph.unreachable", "never run", "steps:\n- fail: no\n- wait: PT1S  #!"),
    "two actions": ("field.invalid", "with a dash", f"steps:\n- wait: PT1S\n  {ASK}  #!"),
    "no action": ("field.missing", "httpRequest", "steps: [{id: a}]  #!"),
    "a mistyped action": ("field.unknown", 'did you mean "httpRequest"', "steps: [{httpReqest: {}}]  #!"),
    "a key of another step": ("field.invalid", "`repeat`", "steps: [{wait: PT1S, until: 'true'}]  #!"),
    "with, where nobody would see it": (
        "field.invalid", "`requestApproval`", "steps: [{wait: PT1S, with: {a: 1}}]  #!"
    ),
    "a loop with no bound": ("field.missing", '"max"', "steps: [{repeat: [{wait: PT1S}], until: 'true'}]  #!"),
    "a test in braces": ("expr.invalid", "leave the", 'steps: [{if: "{{ true }}", wait: PT1S}]  #!'),
    "an unclosed placeholder": ("field.invalid", "never closed", 'steps: [{return: {a: "{{ 1 "}}]  #!'),
    "a duplicate id": ("graph.duplicate_id", '"a"', "steps:\n- {id: a, wait: PT1S}\n- {id: a, wait: PT1S}  #!"),
    "an unknown variable": (
        "ref.unknown", '"total"', "state: {total: number?}\nsteps:\n- setVariable:\n    totl: 1  #!"
    ),
    "a return of the wrong type": ("type.mismatch", "integer", "output: {n: integer}\nsteps: [{return: {n: x}}]  #!"),
    "no return for a required output": (
        "binding.missing", "`return`", "output: {n: integer}\nsteps: [{wait: PT1S}]  #!"
    ),
    "a list that is none": ("type.mismatch", "array", "steps: [{forEach: x, do: [{wait: PT1S}]}]  #!"),
    "a join that cannot be met": ("field.invalid", "only 1", "steps: [{parallel: {a: [{wait: PT1S}]}, join: 2}]  #!"),
    "a mistyped short type": ("field.invalid", 'did you mean "string"', "input: {a: strng}  #!\nsteps: [{wait: PT1S}]"),
    "a bad date": ("type.mismatch", "2030-01-31", "output: {on: date}\nsteps: [{return: {on: tomorrow}}]  #!"),
    "an approval that races a timer": ("step.rejection_ignored", "`timeout`", f"""
        steps:
          - parallel: {{person: [{{{ASK}}}], clock: [{{wait: P1D}}]}}
            join: any  #!
    """),
    "a vote in which one branch needs nobody": ("step.rejection_ignored", '"c" can finish', f"""
        steps:
          - join: 2  #!
            parallel:
              a: [{{forEach: [1], do: [{{{ASK}}}]}}]
              b: [{{{ASK}}}]
              c: [{{{ASK}, timeout: P1D, on: {{timed_out: [{{continue: true}}]}}}}]
    """),
    "an outcome that races a timer": ("step.rejection_ignored", "`timeout`", """
        steps:
          - join: any  #!
            parallel:
              clock: [{wait: P1D}]
              person:
                - requestApproval: {assignee: ana, summary: Well, outcomes: [send_back]}
                  on: {rejected: [{continue: true}]}
    """),
    "an empty startableBy": ("field.invalid", "no value", "startableBy:  #!\nsteps: [{wait: PT1S}]"),
    "a mapping for an object": ("field.invalid", "properties: {b:", "input: {a: {b: string}}  #!\nsteps: [fail: x]"),
    "the same, in a list": ("field.invalid", "long form", "input: {a: [{b: string}]}  #!\nsteps: [fail: x]"),
    "an optional list": ("yaml.invalid", '"[string]?"', "input:\n  a: [string]?  #!\nsteps: [fail: x]"),
    "a key beside its action": ("field.unknown", "inside `requestApproval`", f"steps:\n- {ASK}\n  exclude: [bo]  #!"),
}  # fmt: skip

CALL = "{id: c, httpRequest: {connection: erp, path: /x, output: {n: integer}}}"
BEFORE = f"input: {{n: integer, s: string, l: [string], d: date}}\nsteps:\n- {CALL}\n- "
SLIPS = {
    "{if: , wait: PT1S}": '"if" has no value',
    f"{{{ASK}, timeout: }}": '"timeout" has no value',
    "waitForState: {path: /a/b, when: }": '"when" has no value',
    "requestApproval: {assignee: a, summary: b, exclude: [null]}": 'an item of "exclude" has no value',
    'wait: "{{ input.d }}"': '"{{ input.d }}T09:00:00Z"',
    "wait: 2030-01-31": "2030-01-31T09:00:00Z",
    "wait: 5m": "write PT5M",
    "wait: 30": "PT30S for seconds",
    f"{{{ASK}, timeout: 2 days}}": "write P2D",
    "{wait: PT1S, retry: {maxAttempts: 2, backoff: PT1S}}": "`retry` does not go with `wait`",
    "wait: {until: PT1S, retry: {maxAttempts: 2, backoff: PT1S}}": "nothing to retry",
    "notify: {to: [], text: Hi}": "names nobody",
    'return: {a: {"{{ input.s }}": 1}}': "a key cannot have a placeholder",
    '{fail: x, description: "{{ input.m }}"}': '"input" has no "m"',
    "sendMessage: {scope: {ref: input.s}, text: Hi}": '"{{ input.NAME }}"',
    "requestApproval: {assignee: a, summary: b, timeout: P1D}": "move `timeout` out of `requestApproval`",
    "httpRequest: {connection: erp, path: /x, timeout: PT1S}": "move `timeout` out of `httpRequest`",
    f"{{{ASK}, on: {{rejected: [continue]}}}}": "write `continue: true`",
    f"{{{ASK}, on: {{rejected: {{fail: x}}}}}}": "put a dash before each",
    "else: [{wait: PT1S}]": "remove the dash before `else`",
    "{if: input.n > 1, do: [{wait: PT1S}]}": "write `then` in place of `do`",
    "if: {{ input.n > 1 }}": "leave the {{ and }} out",
    '{if: "${{ input.n > 1 }}", fail: x}': "leave the ${{ and }} out",
    "{if: true, wait: PT1S}": '"true" in quotes',
    'return: {a: "{{ input.s | upper }}"}': "upperAscii()",
    "{forEach: input.l, do: [{wait: PT1S}]}": '"{{ input.l }}"',
    'return: {a: "{{ steps.c.n }}"}': "write steps.c.body.n",
    "{if: c.body.n > 1, fail: x}": "write steps.c",
    "{name: pause, wait: PT1S}": "write `id`",
    'return: {a: "{{ now() }}"}': "run.startedAt",
    "parallel: [{wait: PT1S}]": "give each branch a name",
    'return: "{{ input.n }}"': "return: {NAME:",
    f'{{{ASK}, with: "{{{{ input }}}}"}}': "with: {NAME:",
    f"{{{ASK}, retry: 3}}": "{maxAttempts: 3, backoff:",
    "{fail: x, reply: Sorry}": '{text: "Sorry"}',
}
WARNINGS = {
    "httpRequest: {connection: erp, method: POST, path: /x, json: {expr: input.n + 1}}": '"{{ input.n + 1 }}"',
    "return: {a: [{ref: input.n}]}": '"{{ input.n }}"',
    'return: {a: "${{ input.n }}"}': "leave the $ out",
    "notify: {to: input.s, text: Hi}": '"{{ input.s }}"',
    f"{{join: any, parallel: {{a: [{{{ASK}, on: {{rejected: [fail: no]}}}}], b: [wait: P1D]}}}}": "only the branch",
}
AS_MEANT = [
    'return: {a: {ref: main}, b: {ref: refs/heads/input.x}, c: "Pay ${{ input.n }}", d: input.csv, e: null}',
    f"{{join: any, parallel: {{a: [{{{ASK}}}], b: [{{wait: P1D}}, {{{ASK}}}]}}}}",
    f"{{join: any, parallel: {{a: [{{{ASK}, on: {{rejected: [continue: true]}}}}], b: [wait: P1D]}}}}",
    f"parallel: {{a: [{{{ASK}}}], b: [wait: P1D]}}",
]


@pytest.mark.parametrize("step", SLIPS | WARNINGS)
def test_a_common_slip_is_told_what_to_write(step):
    [found] = compile_steps(BEFORE + step).diagnostics
    assert (found.severity, found.line) == ("error" if step in SLIPS else "warning", 6)
    assert (SLIPS | WARNINGS)[step] in f"{found.message} {found.hint}"


@pytest.mark.parametrize("step", AS_MEANT)
def test_what_only_resembles_a_slip_passes(step):
    assert compile_steps(BEFORE + step).diagnostics == []


@pytest.mark.parametrize(("code", "told", "text"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_has_the_authors_line_and_a_way_out(code, told, text):
    [line] = [number for number, one in enumerate(source(text).splitlines(), 1) if "#!" in one]
    [found] = compile_steps(text).diagnostics
    assert (found.code, found.line) == (code, line)
    assert told in f"{found.message} {found.hint}"


SOUND = f"""
    input: {{note: string?, lines: [string], more: "[integer]?", day: date, data: object}}
    steps:
      - {{id: first-ask, if: has(input.note), {ASK}, with: {{length: "{{{{ size(input.note) }}}}"}}}}
      - if: "'first-ask' in steps"
        notify: {{to: ["{{{{ steps.first-ask.actor }}}}", bo], text: Thanks}}
      - if: size(input.lines) > 1
        then: [{{id: ask, {ASK}, timeout: P1D, retry: {{maxAttempts: 2, backoff: PT1S}}}}]
        else: [{{fail: too_short, reply: {{text: "Add a line"}}}}]
      - {{if: "!has(input.more)", return: }}
      - forEach: "{{{{ input.more }}}}"
        as: n
        do: [{{repeat: [{{wait: PT1S}}], until: index > n, max: 5}}]
      - return: {{by: "{{{{ steps.ask.actor }}}}"}}
"""


def test_what_a_test_has_shown_needs_no_second_test():
    assert compile_steps(SOUND).diagnostics == []


def test_the_schema_takes_a_sound_plan_and_refuses_a_mistyped_key_in_an_inner_step():
    validator = jsonschema.Draft202012Validator(_schema("PlanVersion"))
    written = read_one(source(SOUND).encode()).value
    assert [error.message for error in validator.iter_errors(written)] == []
    assert not validator.is_valid(json.loads(json.dumps(written).replace('"until"', '"untill"')))


def test_no_change_to_one_value_makes_the_compiler_raise():
    def changed(value):
        yield from (None, 1, "x", "{{ x", "{{ steps.ask }}", [], [[]], {}, {"a": None}, [{"id": 1}], True)
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for other in changed(value[key]):
                yield value | {key: other} if isinstance(value, dict) else [*value[:key], other, *value[key + 1 :]]

    written = read_one(source(SOUND).encode()).value
    results = [
        compile_steps(f"input: {json.dumps(written['input'])}\nsteps: {json.dumps(steps)}")
        for steps in changed(written["steps"])
    ]
    assert all(result.plan or result.diagnostics for result in results)
    assert all(type(result.plan).load(result.plan.text()) for result in results if result.plan)

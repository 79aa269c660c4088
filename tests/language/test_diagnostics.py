"""Each mistake is one edit to a sound plan, and gives exactly the diagnostics named."""

import pytest

from loopplan.language.compiler import compile_plan
from loopplan.language.source import read_one

SOUND = """\
apiVersion: loop.plan/v1
kind: PlanVersion
input:
  who: {type: member, required: true}
  amount: {type: number, required: true}
  note: {type: string}
  tags: {type: array, required: true, items: {type: object, properties: {name: {type: string}}}}
  extra: {type: object, required: true}
output:
  result: {type: string, required: true}
state:
  saved: {type: string, default: ""}
graph:
  entry: {nodeId: approve, port: in, input: {who: {ref: plan.input.who}}}
  nodes:
    - id: approve
      type: request_approval
      input: {who: {type: member, required: true}}
      requestApproval:
        assignee: "{{ input.who }}"
        summary: Go ahead?
        retry: {maxAttempts: 2, backoff: PT1S}
    - id: ask
      type: send_message
      sendMessage:
        scope: {value: ops}
        text: Check it
        completion: callback
        responder: {value: bot}
        workScope: {value: ops}
        callbackOutput: {result: {type: string, required: true}}
    - id: save
      type: set_variable
      input: {result: {type: string, required: true}}
      setVariable:
        assignments:
          - {state: saved, value: {ref: input.result}}
    - id: big
      type: condition
      condition: {cases: [{port: "yes", when: "plan.input.amount > 100"}]}
    - {id: pause, type: wait, wait: {until: {value: PT1S}}}
    - {id: done, type: end, end: {outcome: succeeded}}
    - {id: refused, type: end, end: {outcome: failed, code: refused}}
    - {id: failure, type: end, end: {outcome: failed, code: went_wrong}}
  onFailure: failure
  edges:
    - {id: a, source: {nodeId: approve, port: approved}, target: {nodeId: ask, port: in}}
    - {id: refused, source: {nodeId: approve, port: rejected}, target: {nodeId: refused}}
    - {id: c, source: {nodeId: ask, port: completed}, target: {nodeId: save}, bindings: {result: {ref: output.result}}}
    - {id: d, source: {nodeId: save, port: completed}, target: {nodeId: big}}
    - {id: e, source: {nodeId: big, port: "yes"}, target: {nodeId: pause}}
    - {id: f, source: {nodeId: big, port: default}, target: {nodeId: pause}}
    - {id: g, source: {nodeId: pause, port: completed}, target: {nodeId: done}, bindings: {result: {ref: state.saved}}}
"""


def diagnose(text):
    return compile_plan(read_one(text.encode())).diagnostics


def test_a_sound_plan_has_no_diagnostics():
    assert compile_plan(read_one(SOUND.encode())).diagnostics == []


WHEN = "plan.input.amount > 100"
MISTAKES = [
    ('"{{ input.who }}"', "{{ input.who }}", "yaml.invalid", "quotes"),
    ("Go ahead?", "{{ input.who }} may go", "yaml.invalid", "quotes"),
    ("text: Check it", "scope: {value: ops}", "yaml.invalid", "twice"),
    ("        text: Check it", "\ttext: Check it", "yaml.invalid", "tabs"),
    ("Go ahead?", "!!python/object:os.system x", "yaml.invalid", "not supported"),
    ("Go ahead?", "*nowhere", "yaml.invalid", "anchor"),
    ("maxAttempts: 2", "maxAttempts: .inf", "yaml.invalid", "number"),
    ("retry: {", "retyr: {", "field.unknown", '"retry"'),
    ("retry: {maxAttempts: 2, backoff: PT1S}", "timeout: PT1H", "field.unknown", "race"),
    ("note: {type: string}", "note: {type: string, requierd: true}", "field.unknown", '"required"'),
    ("{maxAttempts: 2, backoff: PT1S}", "{maxAttempts: 2}", "field.missing", "backoff"),
    ("outcome: failed, code: refused", "outcome: failed", "field.missing", "code"),
    ('{type: string, default: ""}', "{type: string, required: true}", "field.missing", "default"),
    ("maxAttempts: 2", "maxAttempts: 101", "field.invalid", "100"),
    ("maxAttempts: 2", 'maxAttempts: "2"', "field.invalid", "integer"),
    ("backoff: PT1S", "backoff: P1M", "field.invalid", "months"),
    ("backoff: PT1S", "backoff: PT", "field.invalid", "ISO 8601"),
    ("until: {value: PT1S}", "until: {value: 2030-01-01}", "field.invalid", "RFC 3339"),
    ("until: {value: PT1S}", "until: PT1S", "field.invalid", '{value: "PT1S"}'),
    ("scope: {value: ops}", "scope: {value: ops, ref: state.saved}", "field.invalid", "exactly one"),
    ("type: send_message", "type: send_mesage", "field.invalid", "send_message"),
    ("loop.plan/v1", "loop.plan/v2", "field.invalid", "loop.plan/v1"),
    ('default: ""', "default: 3", "field.invalid", "expected string"),
    ("Go ahead?", '"{{ input.who"', "field.invalid", "never closed"),
    ("{id: d,", "{id: c,", "graph.duplicate_id", "edge"),
    ("target: {nodeId: ask, port: in}", "target: {nodeId: aks, port: in}", "graph.unknown_node", '"ask"'),
    ("target: {nodeId: ask, port: in}", "target: {nodeId: ask, port: next}", "graph.unknown_port", "in"),
    ("{ref: output.result}", "{ref: output.reslt}", "ref.unknown", '"result"'),
    ("{{ input.who }}", "{{ output.actor }}", "ref.unknown", "output"),
    ("{{ input.who }}", "{{ input.who | upper }}", "ref.unknown", "not a path"),
    ("{{ input.who }}", "{{ input.who.name }}", "ref.unknown", "member"),
    ("{state: saved,", "{state: savd,", "ref.unknown", '"saved"'),
    (WHEN, "plan.input.amout > 100", "ref.unknown", '"amount"'),
    (WHEN, "plan.input.tags.exists(t, t.nmae == 'x')", "ref.unknown", '"name"'),
    (", bindings: {result: {ref: output.result}}", "", "binding.missing", "result"),
    (", bindings: {result: {ref: state.saved}}", "", "binding.missing", "result"),
    ("target: {nodeId: big}", "target: {nodeId: big}, bindings: {x: {value: 1}}", "binding.unknown", "x"),
    ("{ref: output.result}", "{ref: plan.input.amount}", "type.mismatch", "number"),
    ("{ref: output.result}", "{ref: plan.input.note}", "type.mismatch", "absent"),
    ("{ref: output.result}", "{value: 7}", "type.mismatch", "integer"),
    ("{ref: output.result}", "{expr: 1 + 1}", "type.mismatch", "integer"),
    ("{ref: input.result}", "{ref: plan.input.note}", "type.mismatch", "absent"),
    ("scope: {value: ops}", "scope: {ref: plan.input.who}", "type.mismatch", "member"),
    ("until: {value: PT1S}", "until: {value: 5}", "type.mismatch", "integer"),
    (WHEN, "plan.input.amount >", "expr.invalid", "Syntax"),
    (WHEN, "plan.input.amount", "expr.invalid", "true or false"),
    (WHEN, "plan.input.amount + 1 > 2.0", "expr.invalid", "2.0"),
    (WHEN, "plan.input.amount == 'x'", "expr.invalid", "overload"),
    (WHEN, "plan.input.extra.map(k, k).size() > 0", "expr.invalid", "lists only"),
]


@pytest.mark.parametrize(("old", "new", "code", "says"), MISTAKES, ids=[new or old for old, new, *_ in MISTAKES])
def test_a_mistake_is_reported_once_on_its_line(old, new, code, says):
    found, *others = diagnose(SOUND.replace(old, new, 1))
    if says == "twice":
        found, *others = (d for d in (found, *others) if d.code != "field.missing")
    assert (found.code, found.line, others) == (code, SOUND[: SOUND.index(old)].count("\n") + 1, [])
    assert says in f"{found.message} {found.hint}"


@pytest.mark.parametrize(
    ("old", "new", "codes"),
    [
        ("  onFailure: failure\n", "", ["graph.port_unrouted"] * 5 + ["graph.unreachable"]),
        ("{until: {value: PT1S}}", "{until: {value: PT1S}, timeout: PT1M}", []),
        ("port: rejected", "port: approved", ["graph.port_unrouted", "graph.port_routed_twice"]),
        ("port: rejected", "port: denied", ["graph.port_unrouted", "graph.unknown_port"]),
        ("default}, target: {nodeId: pause", "default}, target: {nodeId: ask", ["graph.cycle"]),
        ("rejected}, target: {nodeId: refused", "rejected}, target: {nodeId: failure", ["graph.unreachable"]),
        ("onFailure: failure", "onFailure: done", ["field.invalid"]),
        ("{id: refused, type", "{id: failure, type", ["graph.duplicate_id", "graph.unknown_node"]),
        ("        responder: {value: bot}\n", "", ["field.missing"]),
    ],
)
def test_the_graph_as_a_whole(old, new, codes):
    assert [found.code for found in diagnose(SOUND.replace(old, new, 1))] == codes


def test_all_problems_are_reported_in_one_pass_with_line_column_and_path():
    text = SOUND.replace("maxAttempts: 2", "maxAttempts: 0").replace("output.result", "output.x").replace(WHEN, "1 +")
    assert [(d.code, d.line, d.column, d.path) for d in diagnose(text.replace("kind:", "knid: 1\nkind:"))] == [
        ("field.unknown", 2, 1, "knid"),
        ("field.invalid", 23, 30, "graph.nodes[0].requestApproval.retry.maxAttempts"),
        ("expr.invalid", 41, 47, "graph.nodes[3].condition.cases[0].when"),
        ("ref.unknown", 50, 104, "graph.edges[2].bindings.result.ref"),
    ]


def test_a_no_break_space_after_a_key_is_named_though_the_parser_stops_a_line_later():
    [found] = compile_plan(read_one("apiVersion:\xa0loop.plan/v1\nkind: PlanVersion\n".encode())).diagnostics
    assert "no-break space" in found.hint

"""Sound text, damaged at random: each parser gives a result that holds up, or its own refusal."""

import json
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from loopplan.agents.envelope import BadOutput, read_envelope
from loopplan.base import jsontext
from loopplan.language.compiler import compile_plan
from loopplan.language.diagnostics import CompileError, has_errors
from loopplan.language.evaluation import EvaluationFailed, Meter
from loopplan.language.source import read_one
from loopplan.language.times import format_duration, format_timestamp, parse_until
from loopplan.language.typing_rules import STRING, record
from loopplan.language.values import Environment
from loopplan.model import paths
from tests.hardening.effort import examples
from tests.support.dialogue import CODE

FILES = sorted((Path(__file__).parents[2] / "examples").glob("*/*.yaml"))
PLANS = [text for path in FILES if "kind: PlanVersion" in (text := path.read_text())]
AWKWARD = [
    *"{}[]\"'\\/.,:*&!#-0 \t\n\r\0",
    "{{",
    "}}",
    "**",
    "..",
    "```",
    "9" * 30,
    "1e999",
    "\\ud800",
    "茶",
    "٣",
    "😀",
]
MARK, PLACEHOLDER = "<what was filled in>", "{{ input.b.c }}"


@st.composite
def damaged(draw, *sound):
    text = draw(st.sampled_from(sound))
    place = st.integers(0, len(text))
    for _ in range(draw(st.integers(1, 3))):
        at, other, gone = draw(place), draw(place), draw(st.sampled_from([0, 0, 1, 1, 2, 8]))
        put_in = draw(st.sampled_from(AWKWARD) | st.text(max_size=2) | st.just(text[other : other + gone + 1]))
        text = text[:at] + put_in + text[at + gone :]
    return text


@examples(60)
@given(damaged(*PLANS))
def test_a_plan_compiles_or_has_an_error_at_a_place(text):
    result = compile_plan(read_one(text.encode()))
    assert (result.plan is None) == has_errors(result.diagnostics)
    assert all(found.line >= 1 and found.column >= 1 and found.message for found in result.diagnostics)


@examples(150)
@given(damaged("P1DT2H3M4.5S", "P2W", "PT0,5S", "2030-01-31T09:00:00.123+08:00", "0001-01-01T00:00:00Z"))
def test_a_duration_or_a_time_that_is_accepted_is_written_back_as_itself(text):
    try:
        until = parse_until(text)
    except ValueError:
        return
    assert parse_until(format_duration(until) if isinstance(until, timedelta) else format_timestamp(until)) == until


@examples(150)
@given(damaged("Dear {{ input.a }}, {{input.b.c}}.", "{{ input.b }}"))
def test_a_template_that_passes_its_check_is_filled_in_once(text):
    environment = Environment({"input": record({"a": STRING, "b": record({"c": STRING})})})
    with suppress(CompileError, EvaluationFailed):
        environment.check_text(text)
        plain, nested = (
            environment.render(text, {"input": {"a": a, "b": {"c": "c"}}}, Meter()) for a in (MARK, PLACEHOLDER)
        )
        assert nested == plain.replace(MARK, PLACEHOLDER)


@examples(200)
@given(damaged("/tasks/42/requests/甲", "/tasks/*/**/x", "/tasks/{taskId}/r/{requestId}"))
def test_a_path_a_pattern_or_a_path_template_that_is_accepted_is_safe_to_use(text):
    def accepted(check):
        with suppress(ValueError):
            return check(text)

    if path := accepted(paths.check_path):
        assert not {"", ".", "..", "*", "**"} & set(path.split("/")[1:]) and "\0" not in path and "\n" not in path
        assert paths.check_path(path) == path and paths.matches(f"{paths.namespace(path)}/**", path)
    if pattern := accepted(paths.check_pattern):
        assert paths.matches(pattern, paths.check_path(pattern.replace("*", "x")))
    if template := accepted(paths.check_template):
        values = {name: f"{{{name}}}!" for name in paths.placeholders(template)}
        assert paths.bind(template, paths.fill(template, values)) == values


ENVELOPE = json.dumps({"status": "ok", "summary": 'a "}" ```', "data": {"code": "85"}, "confidence": 0.5})


@examples(200)
@given(damaged(ENVELOPE, f"```json\n{ENVELOPE}\n```", f"Here {{it}} is: {ENVELOPE} Done."))
def test_an_envelope_that_is_accepted_conforms_and_can_be_stored(text):
    try:
        envelope = read_envelope(text, CODE)
    except BadOutput:
        return
    assert envelope["status"] != "ok" or isinstance(envelope["data"]["code"], str)
    assert read_envelope(jsontext.dumps(envelope), CODE) == envelope

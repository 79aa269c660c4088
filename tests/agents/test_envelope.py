import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import ValidationError, validate

from loopplan.agents.envelope import BadOutput, envelope_schema, find_object, read_envelope, read_fields
from loopplan.language.fields import Field
from tests.support.dialogue import CODE

AWKWARD = {"status": "ok", "summary": 'a } and {"x": 1} and \\"', "data": {"code": "```json\n{}\n```"}, "text": "报告"}
TEXT = json.dumps(AWKWARD, ensure_ascii=False)


@pytest.mark.parametrize(
    "wrapping",
    [
        "%s",
        "\ufeff \n%s\n",
        "```json\n%s\n```",
        "```\r\n%s\r\n```",
        "```json %s```",
        'For {product}, a 6" part: %s Hope that helps :}',
        'The input was {"product": "x"}.\n```JSON\n%s\n```\nDone.',
        "```python\nprint({})\n```\n结果如下：%s。",
    ],
)
def test_an_envelope_is_found_however_it_is_wrapped(wrapping):
    assert read_envelope(wrapping % TEXT, CODE) == AWKWARD


@pytest.mark.parametrize("opening", ["", "```json\n", "Here: "])
def test_no_beginning_of_an_envelope_is_taken_for_one(opening):
    inner = {"status": "ok", "summary": "inner", "data": {"code": "1"}}
    text = json.dumps({"data": inner, "status": "ok", "summary": "outer"}, indent=1)
    for end in range(len(text)):
        with pytest.raises(BadOutput):
            read_envelope(opening + text[:end], None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("  \n ", "empty"),
        ("I cannot.", "no JSON object"),
        ('{"status": "ok"}', "summary"),
        ('{"status": "fine", "summary": ""}', "status"),
        ('{"status": "ok", "summary": ""}', "'code' is a required"),
        ('{"status": "ok", "summary": "", "data": {"code": 7}}', r"\$.code"),
        ('{"status": "intake", "summary": "", "confidence": 2}', "confidence"),
        ('{"status": "intake", "summary": "", "confidence": NaN}', "no JSON object"),
        ('{"status": "intake", "summary": "a"} or {"status": "intake", "summary": "b"}', "several"),
        ('```json\n{"status": "intake", "summary": "a"}\n```\nNo: {"status": "intake", "summary": "b"}', "several"),
        ('{"a":' * 50_000, "cut off"),
        ("x" * 1_100_000, "1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_no_envelope_is_refused_with_its_cause(text, cause):
    with pytest.raises(BadOutput, match=cause):
        read_envelope(text, CODE)


def test_only_an_ok_envelope_needs_the_data_and_the_contract_can_ask_for_more():
    question = {"status": "needs_input", "summary": "Which?", "follow_up": ["Material?"]}
    assert read_envelope(json.dumps(question | {"data": None}), CODE) == question
    with pytest.raises(BadOutput, match="confidence"):
        read_envelope(json.dumps(question), CODE, {"required": ["confidence"]})


def test_a_skills_references_still_lead_somewhere_inside_the_envelopes_schema():
    schema = envelope_schema({"properties": {"code": {"$ref": "#/$defs/code"}}, "$defs": {"code": {"type": "string"}}})
    validate(AWKWARD, schema)


@given(st.lists(st.sampled_from(['{"', "{", "}", '"', "\\", "```", "```json", "\n", ":", "1", "a", ",", "[", "]"])))
def test_any_text_gives_an_object_or_a_refusal(pieces):
    try:
        assert isinstance(find_object("".join(pieces)), dict)
    except BadOutput as error:
        assert str(error).startswith("the answer")


def test_a_reference_to_a_skills_own_root_does_not_come_to_mean_the_envelope():
    schema = envelope_schema({"required": ["code"], "properties": {"part": {"$ref": "#"}}})
    validate(AWKWARD | {"data": {"code": "1", "part": {"code": "2"}}}, schema)
    with pytest.raises(ValidationError, match="code"):
        validate(AWKWARD | {"data": {"code": "1", "part": AWKWARD}}, schema)


def test_undeclared_keys_are_dropped_at_every_depth():
    item = {"type": "object", "properties": {"sku": {"type": "string"}}}
    fields = {"items": Field.model_validate({"type": "array", "items": item}), "rest": Field(type="object")}
    given = {"items": [{"sku": "A", "why": 1}], "rest": {"kept": 1}, "why": 1}
    assert read_fields(fields, given) == {"items": [{"sku": "A"}], "rest": {"kept": 1}}

"""Files as people save them, limits, and input of any shape."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopplan.language.compiler import compile_plan
from loopplan.language.diagnostics import CompileError
from loopplan.language.evaluation import EvaluationFailed, Meter
from loopplan.language.source import read_all, read_one
from loopplan.language.times import format_duration, parse_duration, parse_until
from loopplan.language.typing_rules import STRING, record
from loopplan.language.values import Environment, Value
from tests.language.test_diagnostics import SOUND
from tests.support.plans import approval, compiled, plan

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=8,
)


def text_of(content):
    return compile_plan(read_one(content)).plan.text()


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + SOUND.encode(),
        SOUND.replace("\n", "\r\n").encode(),
        SOUND.replace("\n", "\r").encode(),
        SOUND.replace("\n", "  # 注释\n\n").encode(),
        f"%YAML 1.2\n---\n{SOUND}...\n---\n".encode(),
        json.dumps(read_one(SOUND.encode()).value, indent="\t").encode(),
    ],
    ids=["bom", "crlf", "cr", "comments", "markers", "json"],
)
def test_a_file_as_people_save_it_compiles_to_the_same_plan(saved):
    assert text_of(saved) == text_of(SOUND.encode())


def test_scalars_mean_what_yaml_1_2_says():
    source = b"[on, no, 010, 0o10, 0x10, 1_000, 1e3, 2030-01-01, 1:30, ~, True, '1', !!str 1, http://x?y]"
    expected = ["on", "no", 10, 8, 16, "1_000", 1000.0, "2030-01-01", "1:30", None, True, "1", "1", "http://x?y"]
    assert read_one(source).value == expected


def test_aliases_and_merges_work():
    assert read_one(b"a: &x {k: 1, j: 1}\nb: {j: 2, <<: *x}").value["b"] == {"k": 1, "j": 2}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40))
DEEP_ALIASES = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(100))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (SOUND.encode("utf-16"), "UTF-8"),
        ("# 批准\n".encode("gbk"), "UTF-8"),
        (b"a: \x00", "U+0000"),
        (b'a: "\\ud800"', "surrogate"),
        (b'a: "\\UFFFFFFFF"', "cannot be read"),
        (b"%YAML 9.9\n---\na: 1", "YAML"),
        (b"#" * (2**20 + 1), "1 MiB"),
        (b"[" * 100_000, "64 levels"),
        (BOMB.encode(), "1 MiB"),
        (DEEP_ALIASES.encode(), "64 levels"),
        (b"a: &a [*a]", "anchor"),
        (b"a: " + b"9" * 10_000, "number"),
        (b"a: 1\n---\nb: 2", "second document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(content, says):
    [found] = compile_plan(read_one(content)).diagnostics
    assert found.code == "yaml.invalid"
    assert says in found.message


@pytest.mark.parametrize(("count", "codes"), [(2000, []), (2001, ["yaml.invalid"])])
def test_a_plan_has_at_most_two_thousand_nodes(count, codes):
    names = [*(f"n{i}" for i in range(count - 2)), "done"]
    edges = [f"{a}.{port} > {b}" for a, b in itertools.pairwise(names) for port in ("approved", "rejected")]
    source = read_one(b"{}")
    source.value = plan([approval(name) for name in names[:-1]], edges)
    assert [found.code for found in compile_plan(source).diagnostics] == codes


@given(JSON, st.booleans())
def test_any_json_reads_back_as_itself(value, escaped):
    text = json.dumps([value], ensure_ascii=escaped)
    source = read_one(text.encode())
    # YAML forbids a few characters that JSON lets stand unescaped.
    assert source.value == [value] or (not escaped and "does not allow" in source.diagnostics[0].message)


@settings(max_examples=300)
@given(st.binary(max_size=60) | st.text("-:?[]{}&*!|>'\"%#, \n\ta1\\", max_size=40).map(str.encode))
def test_the_reader_never_raises(content):
    for source in read_all(content):
        assert all(found.line >= 1 and found.column >= 1 for found in compile_plan(source).diagnostics)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@settings(max_examples=250)
@given(st.data())
def test_the_compiler_never_raises_on_a_damaged_plan(data):
    written = json.loads(SOUND_JSON)
    for _ in range(data.draw(st.integers(1, 3))):
        spots = places(written)
        holder, key = data.draw(st.sampled_from(spots))
        other, other_key = data.draw(st.sampled_from(spots))
        holder[key] = data.draw(JSON | st.just(json.loads(json.dumps(other[other_key]))))
        if data.draw(st.integers(0, 3)) == 0:
            del holder[key]
    result = compiled(written)
    assert (result.plan is None) == any(found.severity == "error" for found in result.diagnostics)


SOUND_JSON = json.dumps(read_one(SOUND.encode()).value)


@given(st.text("PTWDHMSY0123456789.,-+:Z ", max_size=30))
def test_a_time_or_duration_is_read_or_refused(text):
    try:
        until = parse_until(text)
    except ValueError:
        return
    assert parse_duration(format_duration(until)) == until


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"{}. '\"\\()[]+?:1", "{{", "}}", "input", "a", "has", ".map(x,"]), max_size=10).map(
        "".join
    )
)
def test_text_and_expressions_that_pass_their_check_can_be_worked_out(text):
    environment, data = Environment({"input": record({"a": STRING})}), {"input": {"a": "{{ input.a }}"}}
    try:
        environment.check_text(text)
        assert environment.render(text, data, Meter()) == text or "{{" in text
        environment.type_of(Value(expr=text))
        json.dumps(environment.evaluate(Value(expr=text), data, Meter()), allow_nan=False)
    except (CompileError, EvaluationFailed):
        pass


def test_defaults_cannot_blow_a_small_value_up():
    item = {"type": "object", "properties": {"text": {"type": "string", "default": "x" * 100_000}}}
    written = plan([approval("a")], ["a.approved > done", "a.rejected > done"])
    [found] = compiled(
        written | {"input": {"many": {"type": "array", "items": item, "default": [{}] * 1000}}}
    ).diagnostics
    assert "8 MiB" in found.message

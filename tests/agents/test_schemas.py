import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from loopplan.schemas import JsonSchema, compiler, problems
from loopplan.store.subscriptions import snapshot_name
from tests.state.support import error_of, put, subscribe
from tests.support.deployment import ok, refusal

WORDS, TITLE = r"^(\w+\s?)*$", "Wireless bluetooth earphones with charging case and a spare cable in the box!"
DRAFT_7, DRAFT_2019 = "http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2019-09/schema"
LIMIT = "limit of 300,000 steps"
write = TypeAdapter(JsonSchema).validate_python


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": WORDS}, TITLE),
        ({"not": {"not": {"pattern": WORDS}}}, TITLE),
        ({"oneOf": [{"pattern": WORDS}, {"pattern": WORDS}]}, "two words"),
        ({"propertyNames": {"pattern": WORDS}}, {TITLE: 1}),
        ({"patternProperties": {WORDS: True}, "additionalProperties": False}, {TITLE: 1}),
        ({"allOf": [{"patternProperties": {WORDS: True}}], "unevaluatedProperties": False}, {TITLE: 1}),
        ({"$schema": DRAFT_2019, "patternProperties": {WORDS: True}, "unevaluatedProperties": False}, {TITLE: 1}),
        ({"items": {"$schema": DRAFT_7, "items": {"pattern": WORDS}}}, [[TITLE]]),
        ({"$ref": "#/elsewhere", "elsewhere": {"$schema": DRAFT_7, "pattern": WORDS}}, TITLE),
        ({"$schema": "http://json-schema.org/draft-03/schema#", "type": [{"pattern": WORDS}]}, TITLE),
    ],
)
def test_no_keyword_backtracks_over_a_pattern_or_shows_it(schema, value):
    found = problems(write(schema), value)
    assert found.startswith("$") and "w+" not in found


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\p{L} ]{1,100}$", "größe 金额", "a1"),
        (r"^\p{Script=Han}\p{Letter}\P{L}$", "金a1", "aa1"),
        (r"^[\u4e00-\u9fa5]+\u0021$", "金额!", "a!"),
        (r"^\ud83d\ude00\u{1F600}$", "😀😀", "😀"),
        (r"^a\sb[\S]\S$", "a\u3000bcd", "a b\u3000d"),
        (r"^(?<year>\d{4})\/[^]\cJ$", "2027/\n\n", "27/a\n"),
        (r"^[A-Z]{1,3}(?![\s\S])", "AB", "AB\n"),
        (r"^(?=.*\d)(?!admin|root)\w{4,}$", "anna7", "root7"),
        (r"^(?=.*\d)(?!admin|root)\w{4,}$", "7root", "anna"),
        (r"^(?=.*\d)(?!admin|root)\w{4,}$", "a7b8", "a7"),
        (r"^a$", "a", "a\n"),
        (r"(?i)^a{,2}\Z", "Aa", "aaa"),
        (r"^[(?=[]\\1$", "[\\1", "a\\1"),
    ],
)
def test_a_pattern_means_what_it_does_in_javascript(pattern, good, bad):
    schema = write({"pattern": pattern})
    assert problems(schema, good) is None and "required form" in problems(schema, bad)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", ["2028-02-29"], ["next tuesday", "2027-02-29", "20270101", "2027-01-01\n", "２０２７-01-01"]),
        ("time", ["09:00:00.5+08:00", "15:59:60-08:00"], ["09:00:00", "24:00:00Z", "09:00:60Z"]),
        ("date-time", ["2027-01-01T09:00:00Z"], ["2027-01-01", "2027-01-01T09:00:00", "2027-13-01T09:00:00Z"]),
        ("duration", ["P1Y2M", "PT30M", "P2W"], ["P", "PT", "P1DT", "30 minutes"]),
        ("email", ["a.b+c@example.com", '"a b"@[127.0.0.1]'], ["ana", "a@", "a..b@x.com", "a b@x.com", "安@x.com"]),
        ("idn-email", ["安@例子.中国"], ["安"]),
        ("hostname", ["a-b.example"], ["-a.example", "a_b", "a" * 64, ""]),
        ("ipv4", ["192.0.2.1"], ["192.0.2", "192.0.2.256"]),
        ("ipv6", ["2001:db8::1"], ["::1%eth0", "1::2::3"]),
        ("uri", ["https://u@[::1]:80/a%20?b#c", "urn:a:b"], ["/page", "http://a b", "http://a:x", "http://a/%z"]),
        ("uri-reference", ["/page", "", "#a"], ["\\a", "1:a"]),
        ("iri", ["https://例子.中国/页"], ["页"]),
        ("uri-template", ["/a/{id}{?b,c*}"], ["/a/{id"]),
        ("uuid", ["123e4567-e89b-12d3-a456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
        ("json-pointer", ["", "/a~1b"], ["a", "/~2"]),
        ("regex", [r"\p{L}", "(?=a)"], ["("]),
        ("one-of-our-own", ["anything"], []),
    ],
)
def test_a_format_is_checked(name, good, bad):
    assert [value for value in [*good, 5, *bad] if problems({"format": name}, value)] == bad


def test_multiple_of_is_exact_in_decimal():
    values = [19.99, 0.07, 1234567.89, 20, 1e308, 10**400, 19.999, 1e-300]
    assert [value for value in values if problems({"multipleOf": 0.01}, value)] == [19.999, 1e-300]


def test_large_ordinary_values_are_checked_within_the_limit():
    codes = [f"c{number}" for number in range(30_000)]
    assert problems(write({"items": {"enum": codes}}), codes) is None
    rows = [{"id": number} for number in range(30_000)]
    assert problems({"uniqueItems": True}, rows) is None
    assert "at 7 and 30000" in problems({"uniqueItems": True}, [*rows, {"id": 7.0}])


def doubling(keyword):
    levels = {f"d{level}": {keyword: [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(40)}
    return {"$defs": levels | {"d40": {"type": "object"}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (doubling("anyOf"), 1),
        (doubling("allOf"), {}),
        ({"unevaluatedProperties": False} | doubling("anyOf"), {}),
        ({"anyOf": [{"maxItems": 1}] * 1000}, [0] * 400_000),
        ({"items": {"dependentRequired": {"a": [f"n{n}" for n in range(20_000)]}}}, [{}] * 1000),
        ({"pattern": "a[ab]{900}c"}, "ab" * 400_000),
        ({"items": {"format": "regex"}}, [rf"\p{{L}}{{{count}}}" for count in range(500, 1000)]),
    ],
    ids=["anyOf", "allOf", "unevaluated", "messages", "names", "pattern", "regex"],
)
def test_a_check_that_would_take_long_is_refused_with_the_limit_named(schema, value):
    assert LIMIT in problems(write(schema), value)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"pattern": "a(?!dmin)"}, "look ahead"),
        ({"pattern": "^(?!a)b|c"}, "look ahead"),
        ({"pattern": "^(?!a)?"}, "look ahead"),
        ({"patternProperties": {r"(a)\1": True}}, "refer back"),
        ({"$ref": "#/x", "x": {"pattern": "(?<=a)b"}}, "look ahead"),
        ({"pattern": "^.{1,5000}$"}, "maxLength"),
        ({"pattern": "a{0,1000}" * 60}, LIMIT),
        ({"pattern": "a" * 10_001}, "10,000 characters"),
        ({"allOf": [{}] * 100_000}, LIMIT),
        ({"$id": "https://example.com/" + "a/" * 1000}, "500 characters"),
        ({"description": "a" * 2**20}, "1 MiB"),
    ],
)
def test_a_schema_that_cannot_be_checked_cheaply_is_refused_when_it_is_written(schema, cause):
    with pytest.raises(ValueError, match=cause):
        write(schema)


def test_a_message_stays_short_whatever_it_quotes():
    schema = {"additionalProperties": {"enum": [str(number) * 100 for number in range(1000)], "maxLength": 1}}
    assert len(problems(schema, {letter * 50_000: "v" * 50_000 for letter in "abcde"})) < 3200


def test_the_cache_is_bounded_by_the_size_of_its_schemas():
    for number in range(20):
        write({"description": str(number % 10) * 500_000, "title": str(number)})
    assert sum(len(text) for text, _ in compiler._kept.items()) <= 2 * 2**20


def test_a_dynamic_reference_leads_to_the_outermost_anchor():
    tree = {"$id": "tree", "$dynamicAnchor": "node", "items": {"$dynamicRef": "#node"}}
    schema = {"$id": "https://example.com/short", "$dynamicAnchor": "node", "$ref": "tree", "maxItems": 1}
    schema = write(schema | {"$defs": {"tree": tree}})
    assert problems(schema, [[[]]]) is None and problems(schema, [[[], []]]).startswith("$[0]: ")


NAMES = st.sampled_from(["a", "b", "ab"])
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, 1.5, 2, "a", "ab"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=5,
)


def subschemas(inner):
    some, named = st.lists(inner, min_size=1, max_size=2), st.dictionaries(NAMES, inner, max_size=2)
    single = "not if then else items contains additionalProperties unevaluatedProperties unevaluatedItems propertyNames"
    keywords = dict.fromkeys(single.split(), inner) | dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], some)
    keywords |= dict.fromkeys(["properties", "patternProperties", "dependentSchemas"], named)
    keywords |= {"const": VALUES, "enum": st.lists(VALUES, max_size=3), "required": st.lists(NAMES, unique=True)}
    pairs = st.one_of([st.tuples(st.just(name), value) for name, value in keywords.items()])
    return st.lists(pairs, max_size=3).map(dict)


LEAVES = [True, False, {"type": "integer"}, {"type": ["object", "array"]}, {"pattern": "b"}, {"multipleOf": 2}]


@settings(max_examples=300)
@given(subschemas(st.recursive(st.sampled_from(LEAVES), subschemas, max_leaves=4)), st.lists(VALUES, min_size=4))
def test_verdicts_agree_with_those_of_jsonschemas_own_validator(schema, values):
    stock = jsonschema.Draft202012Validator(schema)
    assert [problems(schema, value) is None for value in values] == list(map(stock.is_valid, values))


def test_a_state_write_that_breaks_a_catastrophic_pattern_gets_its_error_entry(admin):
    product = {"pattern": WORDS, "description": "words only"}
    subscribe(admin, input={"schema": {"properties": {"product": product}}}, delivery={"mode": "intake-only"})
    error = error_of(admin, ok(put(admin, "/tasks/1/requests/a", {"product": TITLE})))
    assert error["code"] == "wake.input_invalid" and "required form (words only)" in error["message"]


def test_a_contract_that_0_1_0_stored_with_a_lookahead_is_listed_and_says_what_to_correct(admin, deployment):
    subscribe(
        admin, input={"schema": {"properties": {"product": {"pattern": "^OLD"}}}}, delivery={"mode": "intake-only"}
    )
    mongo, place = deployment.mongo, {"_id": f"{admin.tenant}/agent:hs"}
    agent = mongo.directory.find_one(f"{admin.tenant}/Agent/hs")
    mongo.directory.replace_one({"_id": agent["_id"]}, agent | {"body": agent["body"].replace("^OLD", "e(?!x)")})
    contract = mongo.subscription_snapshots.find_one(mongo.subscriptions.find_one(place)["snapshot"])["body"]
    contract = contract.replace("^OLD", "e(?!x)")
    mongo.subscription_snapshots.insert_one({"_id": snapshot_name(admin.tenant, contract), "body": contract})
    mongo.subscriptions.update_one(place, {"$set": {"snapshot": snapshot_name(admin.tenant, contract)}})
    skill = json.dumps({"id": "classify", "output_schema": {"pattern": r"(a)\1"}})
    mongo.directory.update_one({"_id": f"{admin.tenant}/Skill/classify"}, {"$set": {"body": skill}})

    [listed] = ok(admin.get("/api/agents"))["items"]
    assert ok(admin.get("/api/skills"))["items"][0]["output_schema"] == {"pattern": r"(a)\1"}
    message = error_of(admin, ok(put(admin, "/tasks/1/requests/a")))["message"]
    assert "until an admin corrects it" in message and "look ahead" in message
    assert refusal(admin.put("/api/agents/hs", json=listed)) == (422, "request.invalid")

"""What expressions mean, what the checker refuses, and what they may cost."""

import random

import pytest
from cel_expr_python import cel
from cel_expr_python.ext import ext_lists, ext_math, ext_strings

from loopplan.base import limits
from loopplan.language.diagnostics import CompileError
from loopplan.language.evaluation import EvaluationFailed, Meter, TooCostly
from loopplan.language.fields import Field, Nonconforming, conform
from loopplan.language.values import Environment, Value


def declared(kind, required=True, **more):
    return {"type": kind, "required": required, **more}


ROW = declared(
    "object", properties={"id": declared("integer"), "price": declared("number"), "note": {"type": "string"}}
)
INPUT = declared(
    "object",
    properties={
        **dict.fromkeys(("l", "known"), declared("array", items=declared("integer"))),
        **dict.fromkeys(("amount", "order-total", "金额", "größe", "राशि"), declared("number")),
        **dict.fromkeys(("template", "name"), declared("string")),
        "t": declared("array", items=declared("timestamp")),
        "rows": declared("array", items=ROW),
        "row": ROW,
        "count": declared("integer"),
        "free": declared("object"),
        "note": {"type": "string"},
    },
)
DATA = {
    "l": list(range(250)),
    "t": ["2030-01-01T08:00:00+08:00"],
    "rows": [{"id": 1, "price": 3}, {"id": 2, "price": 4.5, "note": "n"}],
    "row": {"id": 1, "price": 3},
    "amount": 1234567.89,
    "count": 3,
    "free": {"b": "x", "a": 1},
    **dict.fromkeys(("order-total", "金额", "größe", "राशि"), 5),
}
SCOPE = {"input": Field.model_validate(INPUT)}


def check(source):
    Environment(SCOPE).check(Value(expr=source))


def evaluate(source, meter=None, **data):
    check(source)
    return Environment(SCOPE).evaluate(Value(expr=source), {"input": DATA | data}, meter or Meter())


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("input.l.map(x, [x, (x)]).filter(y, y[0] % 100 == 0)", [[0, 0], [100, 100], [200, 200]]),
        ("input.l.map(x, x > 247, x * 2)", [496, 498]),
        ("[7] + input.l\n  .filter(x, x < 1) // a.map(\n + [].map(x, x)", [7, 0]),
        ("-input.l.map(x, x + 1)[4] + 1", -4),
        ("!(3 in input.l.filter(x, x % 2 == 0)) && 2 in input.l.map(x, x)", True),
        (
            "[1, 2].map(x, [3, 4].filter(y, y > x + 1).map(y, ').map(' + string(y)))",
            [[").map(3", ").map(4"], [").map(4"]],
        ),
        ("{'b': true ? [1].map(x, x) : [], 'a': 'x,y'.split(',').map(s, s + '!')}", {"a": ["x!", "y!"], "b": [1]}),
        ("[input.t, input.t].flatten().map(t, t + duration('1h'))", ["2030-01-01T01:00:00Z"] * 2),
        ("[[[1], dyn(2)], dyn(3)].flatten() + [[[4]]].flatten(5)", [[1], 2, 3, 4]),
        ("[3, 1].sortBy(x, x).map(x, x)", [1, 3]),
        ("input.t.map(t, t + duration('90m'))", ["2030-01-01T01:30:00Z"]),
        ("(input.amount) > 100 && 100 < input.amount * 1.0 && input.amount > input.count", True),
        ("input.l.exists(input, input == 3) && input.count == 3", True),
        ("[1].map(x, [2].map(x, x)[0] + x)", [3]),
        ("input['order-total'] + input.金额 + input.größe + input.राशि + input.`order-total`", 25.0),
        ("input.rows.map(r, r.price * 2.0)", [6.0, 9.0]),
        ("input.rows.slice(0, 1).reverse()[0].price / 2.0", 1.5),
        ("input.row[true ? 'price' : 'id'] / 2.0", 1.5),
        ("has(input.note) && input.note != ''", False),
        ("input.note != '' && has(input.note)", False),
        ("!has(input.note) || input.note == ''", True),
        ("'note' in input ? input.note : 'none'", "none"),
        ("input.rows.filter(r, has(r.note)).map(r, r.note)", ["n"]),
        ("input.rows.map(r, has(r.note), r.note)", ["n"]),
        ("has(input.rows[1].note) ? input.rows[1].note : ''", "n"),
        ("has(input.free.z.y)", False),
        ("[true in [1, 2, 3, 4, 5, 6, 7, 8, dyn(9)], 1.0 in input.l]", [False, True]),
        ("'a\\000b'.size()", 3),
        ("'Pay ' + string(input.amount)", "Pay 1234567.89"),
        (
            "[string(476.63 * 3.0), string(100.0), '%s of %s'.format([1234567.89, 2])]",
            ["1429.89", "100", "1234567.89 of 2"],
        ),
        (
            "[round(2.675, 2), round(-0.125, 2), math.round(1.005, 2), round(2.5), round(1250, -2)]",
            [2.68, -0.13, 1.01, 3.0, 1300.0],
        ),
    ],
)
def test_an_expression_gives(source, expected):
    assert repr(evaluate(source)) == repr(expected)


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("input.note != ''", "type.mismatch", "has(input.note)"),
        ("has(input.note) || input.note != ''", "type.mismatch", "may be absent"),
        ("has(input.note) ? '' : input.note", "type.mismatch", "may be absent"),
        ("input.rows.map(r, r.note)", "type.mismatch", "has(r.note)"),
        ("input['nope']", "ref.unknown", 'has no "nope"'),
        ("input.rows.map(r, r.prise)", "ref.unknown", 'did you mean "price"'),
        ("input.l.all(x, x > 0) && x > 0", "expr.invalid", 'no path starts with "x"'),
        ("input.order-total > 1.0", "ref.unknown", "input['order-total']"),
        ("input.rows.0.id", "expr.invalid", "items[0]"),
        ("input.l.length", "ref.unknown", "size("),
        ("input.name = 'x'", "expr.invalid", "write =="),
        ("input.count > 1 and true", "expr.invalid", "write &&"),
        ("{{ input.count }} > 1", "expr.invalid", "by itself"),
        ("'n' + input.count", "expr.invalid", "string()"),
        ("input.amount * 2", "expr.invalid", "2.0"),
        ("input.name == null", "expr.invalid", "has()"),
        ("duration('1d')", "expr.invalid", "36h"),
        ("input.name.lower()", "expr.invalid", 'no function "lower"'),
        ("(" * 70 + "1" + ")" * 70, "expr.invalid", "limit of 64"),
        ("+".join("1" * 3000), "expr.invalid", "limit of 64"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_found_before_a_run(source, code, words):
    with pytest.raises(CompileError) as raised:
        check(source)
    assert (raised.value.code, words in str(raised.value)) == (code, True), str(raised.value)


def test_the_first_error_over_a_map_is_that_of_its_first_key():
    for free in ({"a": 1, "b": "x"}, {"b": "x", "a": 1}):
        with pytest.raises(EvaluationFailed, match=r"\(int, bool\)"):
            evaluate("input.free.all(k, input.free[k] > true)", free=free)


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("{{ input.राशि }}", 476.63 * 3, "1429.89"),
        ("{{ input.राशि }}", 1e16, "10000000000000000"),
        ("{{ input.राशि }}", 12345678901234.56, "12345678901234.56"),
        ("{{ input.राशि }}", 0.0000001, "0.0000001"),
        ("{{ input.राशि }}", -5.0, "-5"),
        ("{{ input.राशि }}", {"0.30000000000000004": [0.1 + 0.2, 2.0, 10.05]}, '{"0.30000000000000004":[0.3,2,10.05]}'),
    ],
)
def test_text_shows_numbers_as_people_write_them(text, value, expected):
    Environment(SCOPE).check_text(text)
    assert Environment(SCOPE).render(text, {"input": {"राशि": value}}, Meter()) == expected


def test_text_that_names_something_keeps_every_digit():
    data = {"input": {"amount": 0.1 + 0.2}}
    assert Environment(SCOPE).render("{{ input.amount }}", data, Meter(), exact=True) == "0.30000000000000004"


MANY_ROWS = [{"id": number, "price": 2.5, "note": f"Row {number}"} for number in range(limits.FAN_OUT_ITEMS)]


@pytest.mark.parametrize(
    ("source", "size"),
    [
        ("input.l.filter(x, !(x in input.known))", 4500),
        ("input.l.filter(x, x in input.rows.map(r, r.id * 2))", 4500),
        ("input.rows.filter(r, r in input.rows)", None),
        ("input.rows.filter(r, has(r.note) && r.note.lowerAscii().startsWith('row')).map(r, {'p': r.price})", 10_000),
        ("input.rows.sortBy(r, -r.id)", 10_000),
        ("input.rows.filter(r, has(r.note) && r.note.matches('^[a-zA-Z]{1,64} [0-9.-]{1,255}$'))", 10_000),
        ("(input.known + input.known).distinct()", 100_000),
    ],
)
def test_ordinary_work_on_large_lists_is_within_the_limit(source, size):
    rows = MANY_ROWS if size else MANY_ROWS[:5000]
    result = evaluate(source, l=list(range(9000)), known=list(range(0, 200_000, 2)), rows=rows)
    assert len(result) == (size or 5000)


def test_reading_one_item_costs_the_same_in_a_list_of_any_length():
    short, long = Meter(), Meter()
    evaluate("input.rows[1].price + double(size(input.rows))", short)
    evaluate("input.rows[1].price + double(size(input.rows))", long, rows=MANY_ROWS)
    assert short.used == long.used


@pytest.mark.parametrize(
    "source",
    [
        "input.template.replace('{name}', input.name)",
        "input.l.map(x, '').join(input.name)",
        "input.l.map(x, input.name + string(x))",
        "input.l.map(x, input.name)",
        "input.l.map(x, input.l)",
        "input.l.map(x, input.l) == input.l.map(y, input.l + [])",
        "'%s'.format([input.l.map(x, input.l)])",
        "input.l.all(x, input.l.exists(y, x == y)) || true",
        "lists.range(1000000000)",
        "input.name.matches('(n?){900}b')",
        "input.l.exists(x, input.free.text.contains(input.free.part + string(x)))",
        "input.l.exists(x, string(x < 0 ? x : input.count) == '')",
        "input.l.exists(x, (input.count + 0 * x) * (x < 0 ? x : input.count) > 0 || input.count * x < 0)",
        "input.l.exists(x, !((x < 0 ? '' : input.name) in {input.name + '': 1}))",
        "(input.name + input.name).indexOf(input.name + 'b')",
        "input.l.exists(x, input.name.contains(string(x)))",
        "input.l.exists(x, 'a'.matches('\\\\pL{50}' + string(x)))",
    ],
)
def test_costly_work_is_refused_with_the_limit(source):
    with pytest.raises(TooCostly, match="limit of 2,000,000 operations"):
        large = {"count": 10**4000, "free": {"text": "a" * 9000, "part": "a" * 90}, "l": list(range(9000))}
        evaluate(source, template="{name}" * 20_000, name="n" * 100_000, **large)


@pytest.mark.parametrize("maps", [7, 27])
def test_an_expression_cannot_build_a_value_too_deep_to_store(maps):
    with pytest.raises(TooCostly, match="nested deeper than the limit of 128"):
        evaluate("[1]" + f".map(a, {'[' * 30}a{']' * 30})" * maps)


def test_a_loop_cannot_wrap_its_input_until_it_is_too_deep_to_store():
    environment, data = Environment({"input": Field(type="object", required=True)}), {"input": {}}
    with pytest.raises(TooCostly, match="nested deeper than the limit of 128"):
        for _ in range(130):
            data = {"input": {"last": environment.evaluate(Value(ref="input"), data, Meter())}}


def test_checking_a_value_costs_no_more_for_a_long_declaration():
    wide = {"type": "object", "properties": {f"f{n}": {"type": "integer"} for n in range(5000)}}
    rows = Field.model_validate({"type": "array", "items": wide})
    assert conform(rows, [{"f9": 1, "f2": 2}] * 50_000)[-1] == {"f2": 2, "f9": 1}
    choices = Field.model_validate({"type": "array", "items": {"type": "integer", "enum": list(range(100_000))}})
    assert len(conform(choices, [99_999] * 100_000)) == 100_000


def test_filling_in_defaults_without_end_is_refused_with_the_limit():
    wide = {"type": "object", "properties": {f"{n}": {"type": "integer", "default": 0} for n in range(100)}}
    with pytest.raises(Nonconforming, match="limit"):
        conform(Field.model_validate({"type": "array", "items": wide}), [{}] * 300_000)


FORMS = {
    "int": [
        *("0", "1", "-7", "3", "9223372036854775807", "({int} + {int})", "{int} - {int}", "{int} * {int}", "-({int})"),
        *("{int} / {int}", "{int} % {int}", "size({list})", "{string}.size()", "{list}[{int}]", "int({double})"),
        *(
            "{string}.indexOf({string})",
            "({bool} ? {int} : {int})",
            "math.greatest({int}, {int}, {int})",
            "int({uint})",
        ),
        *("{{'a': {int}, 'b': 2}}[{string}]", "{time}.getHours('Asia/Tokyo')", "int({string})", "math.abs({int})"),
    ],
    "uint": ["1u", "0x10u", "({uint} + {uint})", "({uint} - {uint})", "uint({int})"],
    "double": [
        *("0.0", "2.5", "-1e3", ".5", "({double} + {double})", "{double} * {double}", "{double} / {double}"),
        *("double({int})", "math.floor({double})", "math.round({double})", "-({double})"),
    ],
    "string": [
        *("''", "'a'", '"b"', r"'é\n\x41\u4e2d'", r"r'\d'", "'12'", "({string} + {string})", "string({int})"),
        *(
            "{string}.upperAscii()",
            "{string}.replace({string}, {string})",
            "{string}.substring({int})",
            "string({time})",
        ),
        *("{list}.map(x, string(x)).join({string})", "'%d:%s'.format([{int}, {string}])", "{string}.reverse()"),
    ],
    "bool": [
        *(
            "true",
            "false",
            "!({bool})",
            "({bool} && {bool})",
            "{bool} || {bool}",
            "({int} < {int})",
            "({int} in {list})",
        ),
        *("({string} <= {string})", "({list} == {list})", "({double} != {double})", "{list}.all(x, {int} > x)"),
        *("{list}.exists(x, 6 / x == 2)", "{list}.exists_one(x, x == {int})", "{string}.contains({string})"),
        *(
            "{string}.matches({string})",
            "(dyn({int}) == dyn({double}))",
            "(type(dyn({int})) == int)",
            "({time} > {time})",
        ),
        *("has({{'a': {int}}}.a)", "({string} in {{'a': 1}})", "(dyn({bool}) == dyn({int}))", "({uint} >= {uint})"),
        *("{string}.endsWith({string})", "(bytes({string}) == b'a')", "{{'a': 1, 'b': 0}}.all(k, k != {string})"),
    ],
    "list": [
        *(
            "[1, 0, 3]",
            "[{int}, {int}]",
            "({list} + {list})",
            "{list}.map(x, x * {int})",
            "{list}.filter(x, x > {int})",
        ),
        *("{list}.map(x, {bool}, x + 1)", "{list}.slice({int}, {int})", "{list}.distinct()", "{list}.sort()"),
        *("{list}.reverse()", "{list}.sortBy(x, -x)", "lists.range(12)", "[{list}, {list}].flatten()"),
    ],
    "time": ["timestamp('2030-01-31T09:00:00Z')", "({time} + duration('90m'))", "({time} - ({time} - {time}))"],
}


class Generated(dict):
    def __init__(self, dice, depth):
        self.dice, self.depth = dice, depth

    def __missing__(self, kind):
        forms = FORMS[kind] if self.depth else [form for form in FORMS[kind] if "{" not in form]
        return self.dice.choice(forms).format_map(Generated(self.dice, self.depth - 1))


def test_generated_expressions_mean_what_the_cel_library_says():
    library = cel.NewEnv(extensions=[ext_strings.ExtStrings(), ext_lists.ExtLists(), ext_math.ExtMath()])
    values = failures = 0
    for seed in range(3000):
        dice = random.Random(seed)
        source = Generated(dice, 3)[dice.choice(["int", "string", "bool", "bool", "list"])]
        try:
            theirs = library.compile(source).eval()
        except RuntimeError:
            continue
        # The library itself goes wrong on a `sortBy` that follows an `all` which has stopped early.
        if "<iter_range>" in str(theirs.plain_value()):
            continue
        if theirs.type() == cel.Type.ERROR:
            failures += 1
            with pytest.raises(EvaluationFailed):
                evaluate(source)
        else:
            values += 1
            assert repr(evaluate(source)) == repr(theirs.plain_value()), source
    assert min(values, failures) > 300

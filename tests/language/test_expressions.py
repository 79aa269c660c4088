import pytest

from loopplan.language.evaluation import EvaluationFailed
from loopplan.language.typing_rules import INTEGER, record, required
from loopplan.language.values import Environment, Value

NUMBERS = list(range(250))


def evaluate(source, numbers=NUMBERS):
    fields = {"l": required("array", items=INTEGER), "t": required("array", items=required("timestamp"))}
    data = {"input": {"l": numbers, "t": ["2030-01-01T08:00:00+08:00"]}}
    return Environment({"input": record(fields)}).evaluate(Value(expr=source), data)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("input.l.map(x, [x, (x)]).filter(y, y[0] % 100 == 0)", [[0, 0], [100, 100], [200, 200]]),
        ("input.l.map(x, x > 247, x * 2)", [496, 498]),
        ("[7] + input.l\n  .filter(x, x < 1) // a.map(\n + [].map(x, x)", [7, 0]),
        ("-input.l.map(x, x + 1)[4] + 1", -4),
        ("!(3 in input.l.filter(x, x % 2 == 0)) && 2 in input.l.map(x, x)", True),
        (
            "([1] + [2]).map(x, [3, 4].filter(y, y > x + 1).map(y, ').map(' + string(y)))",
            [[").map(3", ").map(4"], [").map(4"]],
        ),
        ("{'b': true ? [1].map(x, x) : [], 'a': 'x,y'.split(',').map(s, s + '!')}", {"a": ["x!", "y!"], "b": [1]}),
        ("[3, 1].sortBy(x, x).map(x, x)", [1, 3]),
        ("input.t.map(t, t + duration('90m'))", ["2030-01-01T01:30:00Z"]),
    ],
)
def test_map_and_filter_mean_what_cel_says(source, expected):
    assert evaluate(source) == expected


def test_an_expression_goes_through_a_bounded_number_of_items():
    assert evaluate("input.l.map(x, x)", list(range(9800))) == list(range(9800))
    with pytest.raises(EvaluationFailed, match="9,800"):
        evaluate("input.l.map(x, x)", [0] * 20_000)

"""Branches and loop bodies."""

import pytest

from tests.support.plans import TEXT, compiled, edge, literal, message, node, plan, ref

BOTH = node("both", "parallel", {"branches": ["a", "b"], "join": "meet"})
MEET = node("meet", "join", {"mode": "all"})
AGAIN = node("again", "loop", {"maxIterations": 3})
GATE = node("gate", "condition", {"cases": [{"port": "yes", "when": "true"}]})
X, Z = message("x"), message("z")


def codes(nodes, edges):
    return [found.code for found in compiled(plan(nodes, edges.split(", "))).diagnostics]


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        (
            [GATE, BOTH, X, MEET],
            "gate.yes > both, gate.default > x, both.a > x, both.b > meet, x.completed > meet, meet.completed > done",
        ),
        ([BOTH, X, MEET], "both.a > x, both.b > x, x.completed > meet, meet.completed > done"),
        ([BOTH, X, MEET, Z], "both.a > x, both.b > meet, x.completed > z, meet.completed > z, z.completed > done"),
        (
            [GATE, BOTH, MEET],
            "gate.yes > both, gate.default > meet, both.a > meet, both.b > meet, meet.completed > done",
        ),
        (
            [GATE, AGAIN, X],
            "gate.yes > again, gate.default > x, again.body > x, x.completed > again.next, again.exhausted > done",
        ),
        (
            [AGAIN, BOTH, MEET],
            "again.body > both, both.a > again.next, both.b > meet, meet.completed > again.next, "
            "again.exhausted > done",
        ),
        ([AGAIN, X], "again.body > x, x.completed > again.next, again.exhausted > again.next"),
        ([X, MEET], "x.completed > meet, meet.completed > done"),
    ],
    ids=[
        "into a branch",
        "between branches",
        "past the join",
        "into a join",
        "into a body",
        "branch to next",
        "next from outside",
        "stray join",
    ],
)
def test_an_edge_may_not_cross_a_scope(nodes, edges):
    assert codes(nodes, edges) == ["graph.scope_crossed"]


def test_an_edge_may_leave_a_loop_for_any_node_outside_it():
    edges = "again.body > gate, gate.yes > x, gate.default > again.next, again.exhausted > x, x.completed > done"
    assert codes([AGAIN, GATE, X], edges) == []


def test_a_loop_repeats_only_by_next():
    assert codes([AGAIN, X], "again.body > x, x.completed > again, again.exhausted > done") == ["graph.cycle"]


def test_a_succeeding_end_in_a_branch_is_a_warning():
    result = compiled(plan([BOTH, MEET], ["both.a > done", "both.b > meet", "meet.completed > done"]))
    assert [(found.severity, found.code) for found in result.diagnostics] == [("warning", "graph.branch_terminal")]
    assert result.plan


@pytest.mark.parametrize(
    ("join", "path", "expected"),
    [
        ({"mode": "all"}, "output.results.a.v", []),
        ({"mode": "any"}, "output.first.v", []),
        ({"mode": "any"}, "output.results.a.v", ["type.mismatch"]),
        ({"mode": "all"}, "output.first.v", ["ref.unknown"]),
        ({"mode": "all"}, "input.v", ["ref.unknown"]),
        ({"mode": "count"}, "run.id", ["field.missing"]),
        ({"mode": "count", "count": 3}, "run.id", ["field.invalid"]),
        ({"mode": "count", "count": 2, "distinctBy": "w"}, "run.id", ["ref.unknown"]),
    ],
)
def test_what_a_join_gives_follows_from_its_mode(join, path, expected):
    edges = [*(edge(f"both.{b} > meet", v=literal(b)) for b in "ab"), edge("meet.completed > done", v=ref(path))]
    written = plan([BOTH, node("meet", "join", join, v=TEXT)], edges, output={"v": TEXT})
    assert [found.code for found in compiled(written).diagnostics] == expected

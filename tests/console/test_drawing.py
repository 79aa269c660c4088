import re
from itertools import combinations

import pytest

from api.console.dashboard import Chart
from api.console.graph import NODE_HEIGHT, NODE_WIDTH, draw
from loopplan.language.compiler import compile_plan
from loopplan.language.source import read_one
from tests.console.support import EXAMPLES, long_plan, two_branches
from tests.kernel.generated import Generator
from tests.support.plans import compiled, message, plan, review


@pytest.mark.parametrize("seed", range(20))
def test_nodes_never_overlap_and_each_edge_ends_at_its_target(seed):
    drawing = draw(compiled(Generator(seed).plan).plan)
    for (x, y), (other_x, other_y) in combinations(drawing.boxes.values(), 2):
        assert abs(x - other_x) >= NODE_WIDTH or abs(y - other_y) >= NODE_HEIGHT
    for x, y in drawing.boxes.values():
        assert drawing.left <= x <= drawing.left + drawing.width - NODE_WIDTH and y + NODE_HEIGHT <= drawing.height
    for edge in drawing.edges:
        x, y = drawing.boxes[edge.target]
        assert re.search(
            rf"( {x + NODE_WIDTH / 2:g} \S+V{y - 1:g}|H{x - 1:g}|H{x + 10:g}q6 0 6 6V{y - 1:g})$", edge.whole_path
        )


@pytest.mark.parametrize("written", [review(), long_plan(200)], ids=["short", "long"])
def test_the_main_path_is_straight_and_edges_to_one_end_share_their_way(written):
    drawing = draw(compiled(written).plan)
    assert len({x for name, (x, _) in drawing.boxes.items() if name not in ("refused", "failure")}) == 1
    assert sum(len(edge.path) for edge in drawing.edges) < 150 * len(drawing.boxes)
    assert drawing.catch_alls == ["failure"]


def example(name):
    return compile_plan(read_one((EXAMPLES / name / f"{name}.yaml").read_bytes()), lambda call: None).plan


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("refund", ["assess", "approve", "pay", "return_2"]),
        ("batch-review", ["each", "screen", "review", "return_1"]),
        ("revise", ["round", "draft", "review", "setVariable_1", "return_1"]),
    ],
)
def test_steps_are_drawn_from_top_to_bottom_as_they_were_written(name, steps):
    tops = [draw(example(name)).boxes[step][1] for step in steps]
    assert tops == sorted(set(tops))


def test_what_follows_parallel_branches_is_drawn_below_them():
    boxes = draw(compiled(two_branches()).plan).boxes
    assert boxes["return_1"][1] > boxes["requestApproval_1"][1] > boxes["parallel_1"][1]


def test_an_edge_is_labelled_with_every_port_that_it_serves():
    labels = [label.text for label in draw(example("batch-review")).labels]
    assert labels == ["do", "completed", "failed", "approved, rejected", "skipped"]


def test_long_ids_are_drawn_whole():
    first, second = (f"{'post_the_invoice_' * 2}{end}" for end in ("to_europe", "to_asia"))
    written = plan([message(first), message(second)], [f"{first}.completed > {second}", f"{second}.completed > done"])
    drawing = draw(compiled(written).plan)
    assert ["".join(drawing.names[name]) for name in (first, second)] == [first, second]
    assert drawing.node_width > NODE_WIDTH


def test_bars_stack_and_lines_keep_their_gaps():
    bars = Chart.of_bars([0, 2], [0, 1])
    assert (bars.top, bars.paths) == (4, ["M57.50 100.0v-50.0h35.00v50.0z", "M57.50 50.0v-25.0h35.00v25.0z"])
    assert Chart.of_lines([10, None, 5, 0]).paths == ["M12.50 0.0h0M62.50 50.0h0L87.50 100.0"]
    assert Chart.of_lines([None]).paths == [""]

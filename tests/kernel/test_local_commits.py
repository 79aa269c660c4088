import pytest

from workflows.kernel.state import Place, Step, Waiting
from workflows.local_commits import can_be_local


@pytest.mark.parametrize(
    ("possible", "took_input", "timer_pending", "local"),
    [
        pytest.param([], False, False, True, id="the run's start"),
        pytest.param(["answer"], True, False, True, id="the only approval is answered"),
        pytest.param(["job"], True, False, True, id="the only job ends"),
        pytest.param(["timer"], True, False, True, id="the only timer fires"),
        pytest.param(["answer"], False, False, False, id="other work goes on while an answer could come"),
        pytest.param(["answer", "answer"], True, False, False, id="two approvals race"),
        pytest.param(["answer", "job"], True, False, False, id="a callback races its own delivery"),
        pytest.param(["answer", "timer"], True, False, False, id="an approval races a deadline"),
        pytest.param([], False, True, False, id="a notice waits to be retried"),
        pytest.param(["answer"], True, True, False, id="an answer comes while a notice waits to be retried"),
        pytest.param(["unknown"], True, False, False, id="a step that says nothing of its inputs"),
        pytest.param(["new kind"], True, False, False, id="an input that the rule has not heard of"),
    ],
)
def test_a_commit_is_local_only_if_every_attempt_must_make_it(possible, took_input, timer_pending, local):
    assert can_be_local(possible, took_input=took_input, timer_pending=timer_pending) is local


def test_a_step_that_waits_for_nothing_known_counts_as_a_race():
    waiting = Waiting(Step("a", "a", Place(), {}), "new kind", "")
    assert not can_be_local(waiting.inputs, took_input=True, timer_pending=False)

"""Thoughts that a server leaves in the text of a reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopplan.agents.envelope import find_object
from loopplan.agents.replies import StreamFilter, separate

DRAFT = 'A 6" part.\n```json\n{"refund": true}\n```'


@pytest.mark.parametrize(
    "thought",
    [
        f"<think>{DRAFT}</think>",
        f"\n<think>\n{DRAFT}\n</think>\n\n",
        f"{DRAFT}\n</think>\n",
        f"{DRAFT}</think>",
        f"<think>Hm.</think>{DRAFT}</think>",
        f"Well. <thinking>{DRAFT}</thinking>",
        f"<thought>{DRAFT}</thought>",
        f"[THINK]{DRAFT}[/THINK]",
    ],
)
@pytest.mark.parametrize("answer", ['{"refund": false}', '```json\n{"refund": false}\n```'])
def test_a_draft_in_a_thought_is_not_the_answer(thought, answer):
    assert find_object(separate(thought + answer).answer) == {"refund": False}


def test_a_thought_that_never_ends_leaves_no_answer():
    assert separate(f"\n<think>{DRAFT}").answer == ""


@pytest.mark.parametrize(
    "text",
    [
        '{"tags": ["<think>", "</think>"]}',
        '```json\n{"note": "it said </think> twice"}\n```',
        "A thought ends with `</think>`, as a rule.",
        "The <think> tag opens one.",
    ],
)
def test_a_tag_that_is_only_mentioned_stays(text):
    assert separate(text).answer == text


@given(st.sampled_from(["", "\n", " \n"]), st.lists(st.integers(1, 9), min_size=60, max_size=60))
def test_a_stream_shows_the_answer_alone_wherever_it_is_split(lead, sizes):
    text, visible, shown = f"{lead}<think>secret <b></think>\n\nIs 1 < 2? [Yes]", StreamFilter(in_thought=False), ""
    for size in sizes:
        shown, text = shown + visible.feed(text[:size]), text[size:]
    assert shown == "Is 1 < 2? [Yes]"

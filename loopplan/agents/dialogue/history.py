"""Which of a session's turns the model gets to see. Pure."""

from collections.abc import Sequence

from loopplan.agents import prompts
from loopplan.agents.calls import Message, estimate_tokens
from loopplan.agents.dialogue.records import HistoryUse, Turn

# Some providers refuse an empty message, which a turn that ran out of its budget can leave.
_NO_ANSWER = "(no answer)"


def recent(turns: Sequence[Turn], text: str, most_tokens: int) -> tuple[list[Message], HistoryUse]:
    """The new message, after as many of the latest whole turns as fit with it."""
    first, tokens = len(turns), estimate_tokens(text)
    for turn in reversed(turns):
        if (more := tokens + estimate_tokens(turn.text, turn.response)) > most_tokens:
            break
        first, tokens = first - 1, more
    pairs = [(prompts.user(turn.text), prompts.assistant(turn.response or _NO_ANSWER)) for turn in turns[first:]]
    use = HistoryUse(kept_messages=2 * len(pairs) + 2, omitted_messages=2 * first, estimated_tokens=tokens)
    return [*(message for pair in pairs for message in pair), prompts.user(text)], use

"""Which of a session's turns the model gets to see. Pure."""

from collections.abc import Sequence

from loopplan.agents import prompts
from loopplan.agents.calls import Message, estimate_tokens, tool_call_ids
from loopplan.base import jsontext
from loopplan.model.dialogues import HistoryUse, Turn


def recent(turns: Sequence[Turn], text: str, most_tokens: int) -> tuple[list[Message], HistoryUse]:
    """The new message, after as many of the latest whole turns as fit with it.

    What was said comes first. The room that is left goes to the reasoning and tool calls of those turns, the latest
    first, so that one large tool result cannot push the conversation out.
    """
    first, tokens = len(turns), estimate_tokens(text)
    for turn in reversed(turns):
        if (more := tokens + estimate_tokens(turn.text, turn.said)) > most_tokens:
            break
        first, tokens = first - 1, more
    messages = [prompts.user(text)]
    for turn in reversed(turns[first:]):
        full = _full_reply(turn)
        more = tokens + _tokens_beyond_text(full)
        if full and more <= most_tokens and not tool_call_ids(full) & tool_call_ids(messages):
            reply, tokens = full, more
        else:
            reply = [prompts.assistant(turn.said)]
        messages = [prompts.user(turn.text), *reply, *messages]
    kept = 2 * (len(turns) - first) + 2
    return messages, HistoryUse(kept_messages=kept, omitted_messages=2 * first, estimated_tokens=tokens)


def _full_reply(turn: Turn) -> list[Message]:
    """The turn's transcript, brought up to all that the user saw. Empty if the turn has no transcript that fits that.

    The response can go on beyond the transcript: the server adds text of its own, and a reply can be cut off.
    """
    said = "\n\n".join(m["content"] for m in turn.transcript if m["role"] == "assistant" and m["content"])
    if not turn.transcript or not turn.said.startswith(said):
        return []
    *earlier, last = turn.transcript
    rest = turn.said.removeprefix(said)
    if last["role"] == "assistant":
        return [*earlier, last | {"content": last["content"] + rest}]
    return [*turn.transcript, prompts.assistant(rest.lstrip())]


def _tokens_beyond_text(messages: Sequence[Message]) -> int:
    results = [message["content"] for message in messages if message["role"] == "tool"]
    calls = [jsontext.dumps(call["function"]) for message in messages for call in message.get("tool_calls", ())]
    return estimate_tokens(*results, *calls, *filter(None, (message.get("reasoning_content") for message in messages)))

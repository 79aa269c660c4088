"""The same conversations with every provider, streamed and whole, against stand-ins that enforce their rules."""

import json

import pytest

from loopplan.agents.calls import UnbilledError
from loopplan.base.errors import ApiError
from tests.agents.stand_ins import driver
from tests.agents.stand_ins.anthropic import Anthropic
from tests.agents.stand_ins.base import HANG_UP, Fail, Say
from tests.agents.stand_ins.gemini import Gemini
from tests.agents.stand_ins.openai_format import VLLM, DeepSeek, GeminiCompatible, OpenAI, OpenRouter, VLLMWithoutParser
from tests.agents.stand_ins.openai_responses import OpenAIResponses

drive = driver.drive

PROVIDERS = [
    OpenAI,
    OpenAIResponses,
    Anthropic,
    Gemini,
    GeminiCompatible,
    DeepSeek,
    OpenRouter,
    VLLM,
    VLLMWithoutParser,
]
REFUND = {
    "type": "object",
    "required": ["refund"],
    "properties": {
        "refund": {"type": "boolean"},
        "reason": {"enum": ["late", "damaged"]},
        "items": {"type": "array", "items": {"properties": {"sku": {"type": "string", "default": "none"}}}},
    },
}


def look_up(*orders, **more):
    return Say(calls=[("look_up", {"order": order}) for order in orders], **more)


def ok(data):
    return {"status": "ok", "summary": "Done.", "data": data}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture(params=PROVIDERS, ids=lambda kind: kind.__name__)
async def agent(request, drive, streamed):
    made = await drive(request.param, streamed)
    yield made
    assert made.server.rejections == []


def last_request(agent):
    return json.dumps(agent.server.requests[-1])


async def test_a_dialogue_of_three_turns(agent):
    script = [[Say("Which order?")], [look_up("A", text="Looking."), Say("It is late.")], [Say("Goodbye.")]]
    for replies, expected in zip(script, ["Which order?", "Looking.\n\nIt is late.", "Goodbye."], strict=True):
        run = await agent.say("Hello", *replies)
        assert (run.text, run.stop_reason, run.tokens) == (expected, "completed", 30 * len(replies))
        assert "".join(agent.deltas) == (expected if agent.streamed else "")
    assert all(text in last_request(agent) for text in ("Which order?", "status of A", "It is late."))


async def test_a_tool_loop_with_parallel_calls(agent):
    run = await agent.say("Hello", look_up("A", "B"), Say(calls=[("look_up", {})]), Say("Both are late."))
    assert (run.text, agent.looked_up) == ("Both are late.", ["A", "B", None])
    assert all(f"status of {order}" in last_request(agent) for order in agent.looked_up)


async def test_tool_calls_that_share_an_id_each_get_their_result(agent):
    await agent.say("Hello", look_up("A", "B", same_ids=True), look_up("C", same_ids=True), Say("Done."))
    assert agent.looked_up == ["A", "B", "C"]
    assert all(f"status of {order}" in last_request(agent) for order in "ABC")


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        (REFUND, ok({"refund": False, "items": [{}, {"sku": "A"}]})),
        (REFUND, {"status": "needs_input", "summary": "Which order?"}),
        (None, ok({"anything": {"at": ["all"]}})),
    ],
    ids=["optional keys", "no data", "free-form data"],
)
async def test_a_structured_answer_arrives_as_the_model_meant_it(agent, schema, answer):
    assert await agent.envelope(schema, Say(answer)) == answer


async def test_a_structured_answer_can_use_tools(agent):
    assert await agent.envelope(REFUND, look_up("A"), Say(ok({"refund": True})), tools=True) == ok({"refund": True})
    assert agent.looked_up == ["A"]


async def test_prose_after_tools_is_put_into_the_format_by_one_more_call(agent):
    script = [look_up("A"), Say("It was late, so refund it."), Say(ok({"refund": True}))]
    assert await agent.envelope(REFUND, *script, tools=True) == ok({"refund": True})
    assert "tools" not in agent.server.requests[-1] and "status of A" in last_request(agent)


async def test_a_dialogue_survives_gaps_and_changes_in_its_history(agent):
    agent.add_turn("Stored without a transcript", "An old answer.")
    assert (await agent.say("Cut off in the loop", look_up("A"), max_steps=1)).stop_reason == "max_steps"
    await agent.say("Too long", look_up("B", text="I will", ending="length"))
    await agent.say("Propose", look_up("C"), Say("Shall I?"))
    agent.turns[-1] = agent.turns[-1].model_copy(update={"response": "Shall I?\n\nReply with confirm."})
    agent.add_turn("confirm", "Submitted.")
    await agent.say("Another prompt", look_up("D"), Say("Yes."), system="You were changed.")
    assert "Reply with confirm." in last_request(agent)
    await agent.say("Trimmed", Say("Yes."), history_tokens=70)
    assert "An old answer." not in last_request(agent)
    assert (await agent.say("No tools now", Say("Yes."), tools=False)).text == "Yes."
    assert agent.looked_up == ["A", "C", "D"]


async def test_a_filtered_reply_is_no_answer(agent):
    with pytest.raises(ApiError) as raised:
        await agent.say("Hello", Say("The customer owes 1", ending="filtered"))
    assert (raised.value.code, len(agent.server.requests)) == ("model.refused", 1)


async def test_a_reply_that_the_provider_gave_up_on_is_no_answer(agent):
    # Anthropic reports such a failure inside a stream, and otherwise with a status.
    whole_from_anthropic = isinstance(agent.server, Anthropic) and not agent.streamed
    broken = Fail(500) if whole_from_anthropic else Say("The customer owes 1", ending="broken")
    for reply in [broken, HANG_UP, *[Say("The customer owes 1", ending="cut")] * agent.streamed]:
        agent.server.requests.clear()
        with pytest.raises(ApiError) as raised:
            await agent.say("Hello", reply)
        assert (raised.value.code, len(agent.server.requests)) == ("model.failed", 1), reply


async def test_failures_that_cost_nothing_are_told_from_the_rest(agent):
    async def failure(*script):
        with pytest.raises(ApiError) as raised:
            await agent.envelope(None, *script, resumable=True)
        return raised.value.code, isinstance(raised.value, UnbilledError) and raised.value.retry_after

    assert await failure(Fail(429, headers={"Retry-After": "45"})) == ("model.rate_limited", 45)
    assert await failure(Fail(503)) == await failure(Fail(529)) == ("model.unavailable", 5)
    assert await failure(Fail(429, details={"code": "insufficient_quota"})) == ("model.quota_exceeded", False)
    assert await failure(Fail(502)) == await failure(Fail(401)) == ("model.failed", False)
    assert len(agent.server.requests) == 6
    await agent.server.stop()
    assert await failure() == ("model.unavailable", 5)


async def test_a_dialogue_goes_on_through_every_change_of_model(drive, streamed):
    turns = []
    for kind in [*PROVIDERS, *reversed(PROVIDERS)]:
        agent = await drive(kind, streamed)
        agent.turns = turns
        run = await agent.say("Hello", look_up("A"), Say(f"I am {kind.__name__}."))
        assert (run.text, agent.server.rejections) == (f"I am {kind.__name__}.", [])
    assert all(f"I am {kind.__name__}." in last_request(agent) for kind in PROVIDERS)

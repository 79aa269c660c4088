"""The odd replies and errors that users of providers report, and replies that have no bounds."""

import asyncio
import json
from datetime import timedelta
from email.utils import format_datetime

import pytest
from aiohttp import web

from loopplan.agents.model_access import import_litellm
from loopplan.agents.output_formats import response_format
from loopplan.base import clock
from loopplan.base.errors import ApiError
from tests.agents.stand_ins import driver
from tests.agents.stand_ins.anthropic import Anthropic
from tests.agents.stand_ins.base import Fail, Raw, Say, StandIn
from tests.agents.stand_ins.gemini import Gemini
from tests.agents.stand_ins.openai_format import VLLM, DeepSeek, OpenAI, OpenRouter, chunk, completion

drive = driver.drive
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])

OK = {"status": "ok", "summary": "Done.", "data": {"code": "1"}}
CODE = {"type": "object", "properties": {"code": {"type": "string"}}}


def raw(message, streamed):
    return Raw([chunk(message), chunk({}, "stop")] if streamed else completion(message))


async def failure(agent, *script, **budget):
    with pytest.raises(ApiError) as raised:
        await agent.say("Hello", *script, **budget)
    return raised.value


@both_ways
@pytest.mark.parametrize("kind", [OpenAI, OpenRouter])
async def test_a_refusal_is_no_answer(drive, kind, streamed):
    agent = await drive(kind, streamed)
    assert (await failure(agent, raw({"content": None, "refusal": "I cannot."}, streamed))).code == "model.refused"


@both_ways
async def test_a_guardrails_message_is_no_answer(drive, streamed):
    message, reason = {"content": "Sorry, that is blocked."}, "guardrail_intervened"
    reply = Raw([chunk(message), chunk({}, reason)] if streamed else completion(message, reason))
    assert (await failure(await drive(OpenAI, streamed), reply)).code == "model.refused"


@both_ways
async def test_a_prompt_that_gemini_blocks_is_no_answer(drive, streamed):
    blocked = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": {"promptTokenCount": 5}}
    agent = await drive(Gemini, streamed)
    assert (await failure(agent, Raw([blocked] if streamed else blocked))).code == "model.refused"


@both_ways
async def test_an_error_inside_a_200_is_a_failure_that_is_not_repeated(drive, streamed):
    error = {"error": {"code": 429, "message": "Rate limited upstream"}}
    agent = await drive(OpenRouter, streamed)
    reply = Raw([chunk({"content": "Half"}), error] if streamed else error)
    assert ((await failure(agent, reply)).code, len(agent.server.requests)) == ("model.failed", 1)


@both_ways
async def test_content_may_be_a_list_of_parts(drive, streamed):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Yes."}]
    agent = await drive(VLLM, streamed)
    assert (await agent.say("Hello", raw({"content": parts}, streamed))).text == "Yes."


@pytest.mark.parametrize("kind", [OpenAI, DeepSeek, VLLM])
async def test_a_whole_answer_in_place_of_a_stream_is_used(drive, kind):
    agent = await drive(kind, streamed=True)
    await agent.say("Hello", Raw(completion({"content": "Yes."})))
    assert (agent.deltas, len(agent.server.requests)) == (["Yes."], 1)


@both_ways
@pytest.mark.parametrize("reply", [Say('<tool_call>\n{"name": "look_up"}\n</tool_call>'), Say(thought="It is late.")])
async def test_what_a_server_failed_to_parse_is_no_answer(drive, reply, streamed):
    assert "parser" in (await failure(await drive(VLLM, streamed), reply)).message


async def test_a_stream_is_read_wherever_the_network_splits_it(drive):
    async def trickle(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        events = [chunk({"content": "退款 "}), chunk({"content": "is late."}, "stop")]
        data = "".join(f": alive\r\n\r\ndata: {json.dumps(e, ensure_ascii=False)}\r\n\r\n" for e in events).encode()
        for start in range(0, len(data), 7):
            await response.write(data[start : start + 7])
            await asyncio.sleep(0.001)
        return response

    agent = await drive(DeepSeek, streamed=True)
    assert (await agent.say("Hello", trickle)).text == "退款 is late."


async def test_a_thought_in_tags_is_not_streamed(drive):
    agent = await drive(OpenAI, streamed=True)
    run = await agent.say("Hello", Say("\n<think>A secret.</think>\n\nYes, it is late."))
    assert "".join(agent.deltas) == run.text == "Yes, it is late." and len(agent.deltas) > 1


async def test_a_model_that_omits_the_opening_tag_is_remembered_for_it(drive):
    agent = await drive(OpenAI, streamed=True)
    assert (await agent.say("Hello", Say("A secret.</think>Yes."))).text == "Yes."
    await agent.say("Hello", Say("This one needs no thought."))
    await agent.say("Hello", Say("Another secret.</think>No."))
    assert "".join(agent.deltas) == "No."


@both_ways
async def test_a_malformed_tool_call_is_an_error_for_the_model_and_poisons_nothing(drive, streamed):
    agent = await drive(VLLM, streamed)
    calls = [("look_up", '{"order": "A'), ("look_up", "[1]"), ("look_up<|channel|>commentary", {}), ("", {"a": 1})]
    await agent.say("Hello", Say(calls=calls), Say("Sorry."))
    assert (await agent.say("Again", Say("Yes."))).text == "Yes."
    results = [json.loads(m["content"]) for m in agent.server.requests[-1]["messages"] if m["role"] == "tool"]
    assert [list(result) for result in results] == [["error"]] * 4 and agent.looked_up == []


@both_ways
@pytest.mark.parametrize("arguments", [{"order": "A"}, json.dumps('{"order": "A"}'), '{}{"order": "A"}'])
async def test_arguments_are_read_in_each_shape_that_servers_give_them(drive, arguments, streamed):
    call = {"id": "a", "type": "function", "function": {"name": "look_up", "arguments": arguments}}
    agent = await drive(VLLM, streamed)
    await agent.say("Hello", raw({"tool_calls": [call]}, streamed), Say("Done."))
    assert agent.looked_up == ["A"]


async def test_a_name_that_is_repeated_in_every_piece_is_one_call(drive):
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "look_up", "arguments": p}} for p in ('{"order":', '"A"}', "")
    ]
    agent = await drive(VLLM, streamed=True)
    reply = Raw([*(chunk({"tool_calls": [piece]}) for piece in pieces), chunk({}, "tool_calls")])
    await agent.say("Hello", reply, Say("Done."))
    assert agent.looked_up == ["A"]


@both_ways
async def test_a_call_that_arrives_twice_runs_once(drive, streamed):
    agent = await drive(OpenAI, streamed)
    await agent.say("Hello", Say(calls=[("look_up", {"order": "A"})] * 2, same_ids=True), Say("Done."))
    assert agent.looked_up == ["A"]


async def test_deepseek_under_another_name_is_learned_from_its_first_refusal(drive):
    agent = await drive(DeepSeek, model="openai/in-house")
    agent.add_turn("Hello", "An answer with no reasoning.")
    for _ in range(2):
        assert (await agent.say("Hello", Say("Yes."))).text == "Yes."
    assert len(agent.server.rejections) == 1


async def test_a_provider_that_refuses_its_own_reasoning_is_not_sent_it_again(drive):
    agent = await drive(OpenAI)
    for _ in range(3):
        assert (await agent.say("Hello", raw({"content": "Yes.", "reasoning": "Hm."}, False))).text == "Yes."
    assert len(agent.server.rejections) == 1


async def test_a_provider_that_refuses_a_schema_is_asked_for_any_json(drive):
    agent = await drive(DeepSeek, json_schema=True)
    assert await agent.envelope(CODE, Say(OK)) == OK
    assert agent.server.requests[-1]["response_format"] == {"type": "json_object"}


@pytest.mark.parametrize("kind", [OpenAI, Anthropic, OpenRouter, Gemini, VLLM])
async def test_the_provider_is_held_to_the_schema(drive, kind):
    agent, closed = await drive(kind), CODE | {"additionalProperties": False}
    assert await agent.envelope(closed, Say(OK | {"data": {"code": "1", "extra": 2}})) == OK


async def test_a_null_that_the_schema_allows_is_kept_and_references_are_followed(drive):
    properties = {"note": {"type": ["string", "null"]}, "code": {"type": "string"}}
    schema = {"properties": properties | {"part": {"$ref": "#/$defs/part"}}, "$defs": {"part": CODE}}
    answer = OK | {"data": {"note": None, "code": None, "part": {"code": None}}}
    agent = await drive(OpenAI)
    assert (await agent.envelope(schema, Say(answer)))["data"] == {"note": None, "part": {}}


@pytest.mark.parametrize(
    "rule",
    [{"type": "object"}, {}, {"type": "array"}, CODE | {"additionalProperties": True}, CODE | {"required": ["other"]}],
)
def test_a_schema_is_never_narrowed_to_fit_strict_mode(rule):
    schema = {"type": "object", "properties": {"value": rule}}
    assert response_format(schema, "openai/gpt-5")["json_schema"] == {"name": "answer", "schema": schema}


@both_ways
@pytest.mark.parametrize(
    ("kind", "status", "message", "hint"),
    [
        (OpenAI, 400, "Unsupported value: 'top_p' does not support 0.2 with this model.", '"top_p"'),
        (VLLM, 400, "This model's maximum context length is 8192 tokens (900 in the functions).", "context window"),
        (VLLM, 400, '"auto" tool choice requires --enable-auto-tool-choice', "does not accept tools"),
        (OpenAI, 429, "Request too large for gpt-4o on tokens per min (TPM)", "context window"),
        (Gemini, 400, "API key not valid. Please pass a valid API key.", "key"),
        (Gemini, 404, "models/x is not found", "model's name"),
        (DeepSeek, 402, "Insufficient Balance", "no credit"),
        (DeepSeek, 400, "Content Exists Risk", "content filter"),
    ],
)
async def test_an_error_gets_the_hint_that_fits_it(drive, kind, status, message, hint, streamed):
    agent = await drive(kind, streamed, params={"top_p": 0.2}, model=kind.model.replace("gpt-5-mini", "new"))
    error = await failure(agent, Fail(status, message))
    assert hint in error.message and message not in error.message and len(agent.server.requests) == 1


async def test_a_parameter_that_litellm_refuses_is_named(drive):
    agent = await drive(OpenAI, params={"temperature": 0.2})
    assert '"temperature"' in (await failure(agent)).message


async def test_the_wait_that_a_provider_asks_for_is_read_in_each_form(drive):
    agent = await drive(Gemini)
    tomorrow = format_datetime(clock.now() + timedelta(days=2), usegmt=True)
    quota = Fail(429, "You exceeded your current quota", details={"details": [{"retryDelay": "90s"}]})
    replies = [Fail(503, headers={"Retry-After": tomorrow}), Fail(429, headers={"retry-after-ms": "70000"}), quota]
    assert [(await failure(agent, reply)).retry_after for reply in replies] == [86_400, 70, 90]


@pytest.mark.parametrize(
    ("content_type", "data"),
    [
        ("application/json", b" " * 65_536),
        ("text/event-stream", b"x" * 65_536),
        ("text/event-stream", f"data: {json.dumps(chunk({'content': 'word ' * 5000}))}\n\n".encode()),
        ("text/event-stream", f"data: {json.dumps(chunk({'reasoning_content': 'word ' * 5000}))}\n\n".encode()),
    ],
    ids=["body", "line", "text", "thought"],
)
async def test_an_endless_reply_is_cut_off(drive, content_type, data):
    async def endless(request):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        for _ in range(500):
            await response.write(data)
        return response

    agent = await drive(OpenAI, streamed="stream" in content_type)
    assert "too large" in (await failure(agent, endless)).message


async def test_a_large_tool_result_does_not_push_the_conversation_out_of_the_history(drive):
    agent = await drive(DeepSeek)
    await agent.say("My name is Ana.", Say("Hello, Ana."))
    await agent.say("Look", Say(calls=[("look_up", {"order": "A" * 20_000})]), Say("It is late."))
    await agent.say("And?", Say("Yes."), history_tokens=1000)
    sent = [message["content"] for message in agent.server.requests[-1]["messages"][1:]]
    assert sent == ["My name is Ana.", "Hello, Ana.", "Look", "It is late.", "And?"]


class Ollama(StandIn):
    model = "ollama_chat/in-house"

    def check(self, body):
        """It accepts anything."""


async def test_ollama_is_called_without_a_blocking_request(drive, monkeypatch):
    blocking = []
    monkeypatch.setattr(import_litellm([]).module_level_client, "post", lambda **request: blocking.append(request))
    agent = await drive(Ollama)
    reply = {"model": "in-house", "message": {"role": "assistant", "content": "Yes."}, "done": True}
    assert ((await agent.say("Hello", Raw(reply))).text, blocking) == ("Yes.", [])

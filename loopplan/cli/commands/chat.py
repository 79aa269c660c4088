"""Talking to a facade."""

import json
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect
from loopplan.cli.commands.state import brief_json
from loopplan.cli.output import say, say_json, say_result, table

SESSIONS = "/api/gateway/dialogue/sessions"


@app.command(rich_help_panel="Dialogue and state")
def chat(
    agent: str,
    task: Annotated[str | None, typer.Option(help="The task that the chat is about. By default, a new one.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Chat with a facade. Each line is a message, `confirm` submits a proposed request, and Ctrl-D ends the chat."""

    client, task = connect(), task or f"chat-{secrets.token_hex(8)}"
    session = f"{SESSIONS}/{client.call('POST', SESSIONS, {'agentId': agent, 'taskId': task})['sessionId']}"
    try:
        now = client.get(session)
        if sys.stdin.isatty():
            import readline  # noqa: F401 - gives input() line editing

            say(f"Chatting with {now['agentName']}. Ctrl-D ends the session.", error=True)
        while text := _next_message(now):
            try:
                if _show_turn(client.events("POST", f"{session}/message/stream", {"text": text}), as_json):
                    break
            except ApiError as refusal:
                # A person can send it again; a script would go on as if it had been answered.
                if not sys.stdin.isatty() or refusal.status in (401, 410):
                    raise
                say(f"error {refusal.code}: {refusal.message}", error=True)
            if (now := client.get(session))["done"]:
                break
            if not as_json:
                _warn_of_limit(now)
    finally:
        # An open session would count against the quotas until it expired.
        with suppress(ApiError):
            client.call("DELETE", session)


@app.command(rich_help_panel="Dialogue and state")
def requests(as_json: AsJson = False) -> None:
    """List the requests that you have confirmed in chats, and what has come of them."""

    found = list(connect().items("/api/gateway/dialogue/requests"))
    rows = (
        [one["submittedAt"][:10], one["agentName"], brief_json(one["request"]), one["stage"], one["message"]]
        for one in found
    )
    say_result(as_json, {"items": found}, table(["DATE", "AGENT", "REQUEST", "STAGE", "OUTCOME"], rows))


def _next_message(session: dict[str, Any]) -> str | None:
    # An agent can imitate a proposal's text, but not the prompt, which follows the real one at once.
    prompt = "confirm, or reply> " if session["proposal"] else "you> "
    with suppress(EOFError):
        while True:
            line = input(prompt if sys.stdin.isatty() else "")
            if text := line.encode(errors="replace").decode().strip("\ufeff \t\r"):
                return text
    return None


def _warn_of_limit(session: dict[str, Any]) -> None:
    if not session["turnsLeft"]:
        say('[this chat has reached its length limit; you can only reply "confirm"]', error=True)
    elif session["turnsLeft"] == 1:
        say("[you can send one more message in this chat]", error=True)
    elif session["endsSoon"]:
        say("[this chat is close to its length limit]", error=True)


def _show_turn(events: Iterator[tuple[str, Any]], as_json: bool) -> bool:
    """Whether the session is over."""
    seen = {}
    for name, data in events:
        seen[name] = data
        if as_json:
            say(json.dumps({"event": name, "data": data}, ensure_ascii=False))
        else:
            _show_event(name, data)
    if error := seen.get("error"):
        raise ApiError(error["status"], error["code"], error["message"])
    if "done" not in seen:
        raise ApiError(503, "server.unreachable", "the stream ended before the turn did")
    if seen["done"]["submission"] and "result" not in seen:
        say("[no result yet; `loopplan requests` will show it]", error=True)
    return bool(seen["done"]["done"])


def _show_event(name: str, data: Any) -> None:
    match name:
        case "delta":
            say(data["delta"], end="")
        case "tool_call":
            say(f"[{data['name']}: {'ok' if data['ok'] else 'failed'}]", error=True)
        case "done":
            say()
            if data["stopReason"] != "completed":
                say(f"[the turn stopped at {data['stopReason']}]", error=True)
            if data["submission"]:
                say(f"[submitted as {data['submission']['requestId']}]", error=True)
            if data["done"]:
                say("[this chat has reached its length limit; start a new one to go on]", error=True)
        case "result":
            _show_result(data)
        case "error":
            say()


def _show_result(result: dict[str, Any]) -> None:
    output = result.get("output")
    if isinstance(output, dict) and isinstance(output.get("summary"), str):
        say(output["summary"])
        if details := {name: output[name] for name in ("data", "text", "follow_up") if output.get(name)}:
            say_json(details)
    elif "reply" in result:
        say(result["reply"]["text"])
    elif "error" in result:
        say(f"{result['error']['message']} ({result['error']['code']})")
    else:
        say_json(output)

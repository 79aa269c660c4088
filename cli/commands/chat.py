"""Talking to a facade."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer

from cli.app import app
from cli.output import say, say_json
from loopplan.errors import Refused

SESSIONS = "/api/gateway/dialogue/sessions"


@app.command(rich_help_panel="Dialogue and state")
def chat(
    agent: str,
    task: Annotated[str | None, typer.Option(help="The task. Without one, nothing can be submitted.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Chat with a facade. Each line is a message, and Ctrl-D ends the session."""
    from cli.client import connect

    client = connect()
    session = f"{SESSIONS}/{client.call('POST', SESSIONS, {'agentId': agent, 'taskId': task})['sessionId']}"
    try:
        for text in _messages(agent):
            try:
                if _show_turn(client.events("POST", f"{session}/message/stream", {"text": text}), session, as_json):
                    break
            except Refused as refusal:
                # A person can send it again; a script would go on as if it had been answered.
                if not sys.stdin.isatty() or refusal.status in (400, 401, 410):
                    raise
                say(f"error {refusal.code}: {refusal.message}", error=True)
    finally:
        # An open session would count against the tenant's quota until it expired.
        with suppress(Refused):
            client.call("DELETE", session)


def _messages(agent: str) -> Iterator[str]:
    prompt = "you> " if sys.stdin.isatty() else ""
    if prompt:
        import readline  # noqa: F401 - gives input() line editing

        say(f"Chatting with {agent}. Ctrl-D ends the session.", error=True)
    with suppress(EOFError):
        while True:
            if text := input(prompt).encode(errors="replace").decode().strip("\ufeff \t\r"):
                yield text


def _show_turn(events: Iterator[tuple[str, Any]], session: str, as_json: bool) -> bool:
    """Whether the session is over."""
    seen = {}
    for name, data in events:
        seen[name] = data
        if as_json:
            say(json.dumps({"event": name, "data": data}, ensure_ascii=False))
        else:
            _show_event(name, data)
    if error := seen.get("error"):
        raise Refused(error["status"], error["code"], error["message"])
    if "done" not in seen:
        raise Refused(503, "server.unreachable", "the stream ended before the turn did")
    if seen["done"]["submission"] and "result" not in seen:
        say(f"[no result yet; it will be at {session}/result]", error=True)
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
                say(f"[submitted to {data['submission']['path']}]", error=True)
            if data["done"]:
                say("[the session has used up its budget]", error=True)
        case "result":
            say(f"[result: {data['status']}]", error=True)
            say_json(data.get("output", data.get("error")))
        case "error":
            say()

"""A run, told in lines."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from loopplan.base.money import dollars
from loopplan.cli.client import run_path
from loopplan.cli.output import say

if TYPE_CHECKING:
    from loopplan_client.transport import Transport

_PATIENCE_SECONDS = 120


def event_line(event: dict[str, Any]) -> str:
    actor = event["actor"] and f"by {event['actor']['id']}" + (f" via {event['via']['id']}" if event["via"] else "")
    port = event["port"] and f"-> {event['port']}"
    message = event["message"] and json.dumps(event["message"][:200], ensure_ascii=False)
    seat = [f"{word} {event[key]}" for word, key in (("for", "onBehalfOf"), ("to", "to")) if event[key]]
    issuer = (event["credential"] or {}).get("issuedBy")
    issued = issuer and issuer != event["actor"] and f"({event['credential']['type']} issued by {issuer['id']})"
    told = " ".join(filter(None, [event["stepId"], port, actor, issued, *seat, event["code"], message]))
    return f"  {event['at'][11:19]}  {event['type']:<16} {told}".rstrip()


def follow(client: "Transport", run_id: str, tell: Callable[[str], None]) -> None:
    """Tell each event until the run has ended, through restarts of the server."""
    for event in client.follow(f"{run_path(run_id)}/events", retry_seconds=_PATIENCE_SECONDS):
        tell(event_line(event))


def show_run(run: dict[str, Any]) -> None:
    say(f"{run['runId']}: {run['status']} ({run['plan']}, version {run['version']})")
    if run["limited"]:
        say("  You were asked to decide in this run, so you see only its status and your own steps.")
    for step in run["waiting"]:
        asked = " or ".join(step["candidates"] or filter(None, [step["assignee"]]))
        assignee = f" from {asked}" if asked else ""
        say(f"  waiting: {step['stepId']} ({step['kind']}{assignee}) since {step['since'][:19]}")
        if retry := step["retry"]:
            say(f"           attempt {retry['attempt']} failed: {retry['error']['code']}: {retry['error']['message']}")
            say(f"           next attempt at {retry['nextAttemptAt'][:19]}")
    if error := run["error"]:
        say(f"  error:   {error['code']}: {error['message']}")
        if (cause := error["cause"]) and cause["code"]:
            say(f"  cause:   {cause['code']} at {cause['stepId']}")
    if (used := run.get("usage")) and used["calls"]:
        cost = "unknown" if used["costUsd"] is None else dollars(used["costUsd"])
        tokens = f"{used['promptTokens']:,} prompt and {used['completionTokens']:,} completion tokens"
        say(f"  usage:   {used['calls']:,} model call{'s' * (used['calls'] != 1)}, {tokens}, cost {cost}")
    if run["output"] is not None:
        say(f"  output:  {json.dumps(run['output'], ensure_ascii=False)}")

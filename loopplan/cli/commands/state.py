"""The state layer."""

import json
import math
import sys
from typing import Annotated, Any

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, Since, Until, app
from loopplan.cli.client import connect, segment
from loopplan.cli.output import say, say_json, say_result, table
from loopplan_client.errors import LoopplanError
from loopplan_client.paths import entry_path

state_app = typer.Typer(
    help="Read, write and watch state, and deal with failed wakes and intake requests.", no_args_is_help=True
)
app.add_typer(state_app, name="state", rich_help_panel="Dialogue and state")
OnlyOne = Annotated[str | None, typer.Option(help="Only the wake of this agent or trigger.")]


@state_app.command("get")
def get(
    path: str,
    wait: Annotated[float, typer.Option(min=0, max=60, help="Seconds to wait for the entry to exist.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Print the value at a path; with --json, the whole entry."""

    entry = connect().get(_entry_url(path), wait=wait)
    say_json(entry if as_json else entry["value"])


@state_app.command("put")
def put(
    path: str,
    value: Annotated[str, typer.Argument(help="JSON, or - to read it from standard input.")],
    expected_version: Annotated[int | None, typer.Option(help="Write only at this version; 0 to create.")] = None,
    idempotency_key: Annotated[str | None, typer.Option(help="A repeat with this key writes nothing.")] = None,
    later: Annotated[bool, typer.Option("--async", help="Do not wait for the wakes to start.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a value at a path."""
    from loopplan.base import jsontext

    try:
        parsed = jsontext.parse(sys.stdin.buffer.read().decode("utf-8-sig") if value == "-" else value.encode())
    except ValueError as error:
        raise ApiError(422, "request.invalid", f'the value is not JSON ({error}); text needs "quotes"') from None
    body = {"value": parsed, "expectedVersion": expected_version, "idempotencyKey": idempotency_key}
    receipt = connect().call("PUT", _entry_url(path), body | {"dispatch": "async" if later else "sync"})
    say_result(as_json, receipt, f"{receipt['path']} is at version {receipt['version']} (event {receipt['eventId']})")


@state_app.command("list")
def list_entries(prefix: Annotated[str, typer.Argument()] = "/", as_json: AsJson = False) -> None:
    """List the entries at and below a path."""

    entries = list(connect().items("/api/state/entries", prefix=prefix))
    rows = ([entry["path"], entry["version"], entry["actor"]["id"], brief_json(entry["value"])] for entry in entries)
    say_result(as_json, {"items": entries}, table(["PATH", "VERSION", "BY", "VALUE"], rows))


@state_app.command("watch")
def watch(
    path: Annotated[str, typer.Argument(help="A namespace such as /tasks/42, or a path within one.")],
    after: Annotated[int, typer.Option(min=0, help="Leave out the events up to this seq.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Print the writes at and below a path, past and to come, one a line."""
    from loopplan.model import paths

    client, prefix = connect(), paths.valid(path.removesuffix("/"))
    namespace = paths.namespace(prefix)
    # The first request fails at once if the server cannot be reached. A later break is waited out.
    client.get("/api/state/events", namespace=namespace, after=after, limit=1)
    query = {"namespace": namespace}
    for event in client.follow("/api/state/events", query, after=after, retry_seconds=math.inf, on_break=_tell_break):
        if f"{event['path']}/".startswith(f"{prefix}/"):
            line = f"{event['seq']}  {event['path']}  {event['actor']['id']}  {brief_json(event['value'])}"
            say(json.dumps(event, ensure_ascii=False) if as_json else line)


def _tell_break(error: LoopplanError) -> None:
    say(f"{error.message}; trying again", error=True)


@state_app.command("failed")
def failed(as_json: AsJson = False) -> None:
    """List the wakes that have failed, newest first."""

    wakes = list(connect().items("/api/state/wakes", status="failed"))
    rows = (
        [w["eventId"], w["subscriber"]["id"], w["path"], f"{w['version']} of {w['latestVersion']}", w["error"]["code"]]
        for w in wakes
    )
    say_result(as_json, {"items": wakes}, table(["EVENT", "SUBSCRIBER", "PATH", "VERSION", "ERROR"], rows))


@state_app.command("redrive")
def redrive(
    event_id: Annotated[str | None, typer.Argument()] = None,
    since: Since = None,
    until: Until = None,
    agent: Annotated[str | None, typer.Option(help="With --since: only this agent's wakes.")] = None,
    plan: Annotated[str | None, typer.Option(help="With --since: only the wakes that start this plan.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Even if the failed run gave an agent work.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run an event's failed wakes again, or all that have failed since some time."""
    only = {"since": since, "until": until, "agent": agent, "plan": plan}
    if since and not event_id:
        _redrive_many(only | {"force": force}, as_json)
        return
    if not event_id or any(only.values()):
        raise ApiError(422, "request.invalid", "give either an event's id, or --since with any other filters")

    redriven = connect().call("POST", f"/api/state/events/{segment(event_id)}/redrive", params={"force": force})
    say_result(
        as_json,
        redriven,
        "\n".join(f"{wake['subscriber']['id']}: attempt {wake['attempt']}" for wake in redriven["items"]),
    )


def _redrive_many(wanted: dict[str, Any], as_json: bool) -> None:
    client, outcomes, cursor = connect(), [], None
    while True:
        page = client.call("POST", "/api/state/wakes/redrive", wanted | {"cursor": cursor})
        outcomes += page["items"]
        for one in () if as_json else page["items"]:
            said = "{code}: {message}".format(**one["refusal"]) if one["refusal"] else "redriven"
            say(f"{one['eventId']}  {one['subscriber']['id']}  {said}")
        if not (cursor := page["next"]):
            break
    left = sum(bool(one["refusal"]) for one in outcomes)
    say_result(as_json, {"items": outcomes}, f"{len(outcomes) - left} redriven, {left} left as they are")
    raise typer.Exit(bool(left))


@state_app.command("dismiss")
def dismiss(event_id: str, subscriber: OnlyOne = None, as_json: AsJson = False) -> None:
    """Take an event's failed wakes off the list. They cannot be redriven afterwards."""
    _close_wakes(event_id, "dismiss", subscriber, as_json)


@state_app.command("intake")
def intake(
    handled: Annotated[bool, typer.Option("--handled", help="List those that have been handled instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the intake requests that wait for a person, newest first."""

    found = list(connect().items("/api/state/intake", handled=handled))
    rows = ([one["eventId"], one["agentId"], one["actor"]["id"], brief_json(one["value"])] for one in found)
    say_result(as_json, {"items": found}, table(["EVENT", "AGENT", "BY", "REQUEST"], rows))


@state_app.command("handle")
def handle(event_id: str, subscriber: OnlyOne = None, as_json: AsJson = False) -> None:
    """Mark an intake request as handled by you. Its requester can then no longer replace it."""
    _close_wakes(event_id, "handle", subscriber, as_json)


def _close_wakes(event_id: str, action: str, subscriber: str | None, as_json: bool) -> None:

    query = {"subscriber": subscriber} if subscriber else {}
    closed = connect().call("POST", f"/api/state/events/{segment(event_id)}/{action}", params=query)
    say_result(as_json, closed, "\n".join(f"{wake['subscriber']['id']}: {wake['status']}" for wake in closed["items"]))


def _entry_url(path: str) -> str:
    from loopplan.model import paths

    return entry_path(paths.valid(path))


def brief_json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:79]}…"


@state_app.command("rules")
def list_rules(as_json: AsJson = False) -> None:
    """List the rules on who reads and writes entries. `apply` creates and changes them."""
    found = list(connect().items("/api/state/rules"))
    rows = ([rule["id"], rule["pattern"], _who(rule.get("readers")), _who(rule.get("writers"))] for rule in found)
    say_result(as_json, {"items": found}, table(["ID", "PATTERN", "READERS", "WRITERS"], rows))


def _who(audience: dict[str, list[str]] | None) -> str:
    if audience is None:
        return ""
    return "; ".join(f"{kind}: {', '.join(names)}" for kind, names in audience.items() if names) or "admins only"


@state_app.command("remove-rule")
def remove_rule(name: str, as_json: AsJson = False) -> None:
    """Remove a rule. Its entries then follow a wider rule, or the defaults."""
    say_result(as_json, connect().call("DELETE", f"/api/state/rules/{segment(name)}"), f"removed {name}")

"""Starting, watching and stopping runs, and answering their steps."""

import json
import os
import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect, local_connection, run_path, segment
from loopplan.cli.output import say, say_json, say_result, table
from loopplan.cli.progress import event_line, follow, show_run
from loopplan_client.paths import step_path

if TYPE_CHECKING:
    from loopplan_client.transport import Transport

PANEL = "Runs"
RunId = Annotated[str, typer.Argument(metavar="RUN")]
Wait = Annotated[bool, typer.Option("--wait", help="Show progress until it ends; exit with 1 unless it succeeds.")]


@app.command(rich_help_panel=PANEL)
def run(
    plan: str,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", "-i", metavar="K=V", help="V is JSON, unless K is declared as text.")
    ] = None,
    version: Annotated[int | None, typer.Option(help="The current one, unless an admin names another.")] = None,
    key: Annotated[str | None, typer.Option(help="A business key, such as refund:order-7.")] = None,
    on_behalf_of: Annotated[str | None, typer.Option(help="As an agent: the member for whom you start it.")] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Start a run of a plan."""
    from loopplan.cli.pairs import read_pairs

    client = connect()
    declared = client.get(f"/api/plans/{segment(plan)}", version=version)["input"] if inputs else {}
    body = {"plan": plan, "version": version, "key": key, "input": read_pairs(inputs or [], declared)}
    body["onBehalfOf"] = on_behalf_of
    _started(client, client.call("POST", "/api/runs", body), wait, as_json)


@app.command(rich_help_panel=PANEL)
def rerun(
    run_id: RunId,
    force: Annotated[bool, typer.Option("--force", help="Even though an agent or a call may have acted.")] = False,
    version: Annotated[int | None, typer.Option(help="The current one, unless an admin names another.")] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Start a failed or cancelled run afresh."""

    client = connect()
    _started(
        client, client.call("POST", f"{run_path(run_id)}/rerun", {"force": force, "version": version}), wait, as_json
    )


def _started(client: "Transport", started: dict[str, Any], wait: bool, as_json: bool) -> None:

    run_id = started["runId"]
    if not wait:
        return say_result(as_json, started, run_id)
    say(run_id, error=as_json)
    follow(client, run_id, lambda line: say(line, error=as_json))
    ended = client.get(run_path(run_id))
    (say_json if as_json else show_run)(ended)
    raise typer.Exit(ended["status"] != "succeeded")


@app.command("runs", rich_help_panel=PANEL)
def list_runs(
    plan: str | None = None,
    status: str | None = None,
    key: str | None = None,
    waiting_on: Annotated[str | None, typer.Option(help="A member or an agent.")] = None,
    limit: int = 30,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""

    page = connect().get("/api/runs", plan=plan, status=status, key=key, waitingOn=waiting_on, limit=limit)
    rows = (
        [r["runId"], r["version"], r["status"], (r["error"] or {}).get("code", ""), r["startedAt"][:19], r["key"] or ""]
        for r in page["items"]
    )
    say_result(as_json, page, table(["RUN", "VERSION", "STATUS", "CODE", "STARTED (UTC)", "KEY"], rows))


@app.command(rich_help_panel=PANEL)
def show(run_id: RunId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Show a run: its events, what it waits for, and how it ended."""

    client = connect()
    found = client.get(run_path(run_id))
    if wait and not found["limited"]:
        return _started(client, {"runId": run_id}, wait, as_json)
    while wait and found["status"] == "running":
        found = client.get(run_path(run_id), wait=60)
    for event in () if as_json or found["limited"] else client.items(f"{run_path(run_id)}/events"):
        say(event_line(event))
    (say_json if as_json else show_run)(found)
    raise typer.Exit(wait and found["status"] != "succeeded")


@app.command(rich_help_panel=PANEL)
def cancel(run_id: RunId, as_json: AsJson = False) -> None:
    """Cancel a run and its children."""

    cancelled = connect().call("POST", f"{run_path(run_id)}/cancel")
    say_result(as_json, cancelled, f"{run_id}: {cancelled['status']}")


@app.command(rich_help_panel=PANEL)
def retire(plan: str, as_json: AsJson = False) -> None:
    """Start no more runs of a plan, until it is published again. Its open runs go on."""

    retired = connect().call("POST", f"/api/plans/{segment(plan)}/retire")
    say_result(as_json, retired, f"{plan}: retired")


ANSWERS = "Answers"
StepId = Annotated[str | None, typer.Argument(metavar="[STEP]", help="Needed if several of the run's wait for you.")]
Comment = Annotated[str | None, typer.Option("--comment", "-m")]
AnswerKey = Annotated[str, typer.Option("--idempotency-key", help="The same key and answer again is a replay.")]


@app.command(rich_help_panel=ANSWERS)
def inbox(
    run_id: Annotated[str | None, typer.Option("--run", help="Only this run's.")] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a first item.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Show what waits for you, with the commands that answer it."""

    client = connect()
    items = client.get("/api/inbox", runId=run_id, wait=wait, limit=1)["items"]
    items = list(client.items("/api/inbox", runId=run_id)) if items else []
    if as_json:
        return say_json({"items": items, "next": None})
    local = local_connection()
    local = local if local.get("url") == client.url else {}
    address = os.environ.get("LOOPPLAN_TEMPORAL_ADDRESS") or local.get("temporalAddress")
    for item in items:
        _show(item, local.get("temporalBinary", "temporal"), ["--address", address] if address else [])
    return None if items else say("Nothing is waiting for you.")


def _show(item: dict[str, Any], temporal: str, address: list[str]) -> None:
    run_id, step_id = item["runId"], item["stepId"]
    address = [*address, "--namespace", item["temporalNamespace"]]
    say(f"{item['kind']}  {run_id}  {step_id}  since {item['createdAt'][:19]}")
    # Marked line by line, so that a summary cannot pass itself off as one of the commands below.
    for line in [
        *item["text"].splitlines(),
        *(f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in item["input"].items()),
    ]:
        say(f"  | {line}")
    signal: dict[str, Any] = {"stepId": step_id, "token": item["token"]}
    if item["kind"] == "approval":
        name, signal, own = "decide", signal | {"decision": "approved"}, ["approve", run_id, step_id]
    else:
        name, signal = "callback", signal | {"output": dict.fromkeys(item["outputSchema"]["required"], "…")}
        own = ["callback", run_id, step_id, "--output", json.dumps(signal["output"], ensure_ascii=False)]
    flags = ["workflow", "signal", "-w", run_id, "--name", name, "--input", json.dumps(signal, ensure_ascii=False)]
    for command in (["loopplan", *own], [temporal, *flags, *address], ["tctl", *address, *flags]):
        say(f"  $ {shlex.join(command)}")
    say()


@app.command(rich_help_panel=ANSWERS)
def approve(
    run_id: RunId, step_id: StepId = None, comment: Comment = None, key: AnswerKey = "cli", as_json: AsJson = False
) -> None:
    """Approve what waits for you in a run."""
    _answer(run_id, step_id, "decision", {"decision": "approved", "comment": comment, "idempotencyKey": key}, as_json)


@app.command(rich_help_panel=ANSWERS)
def reject(
    run_id: RunId, step_id: StepId = None, comment: Comment = None, key: AnswerKey = "cli", as_json: AsJson = False
) -> None:
    """Reject what waits for you in a run."""
    _answer(run_id, step_id, "decision", {"decision": "rejected", "comment": comment, "idempotencyKey": key}, as_json)


@app.command(rich_help_panel=ANSWERS)
def claim(
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a first item.")] = 0,
    limit: int = 1,
    lease_seconds: Annotated[float, typer.Option(help="How long no other claim gets the items.")] = 60,
) -> None:
    """As an agent: take work that no other worker gets while the lease lasts, and print it as JSON."""
    say_json(connect().call("POST", "/api/inbox/claim", {"wait": wait, "limit": limit, "leaseSeconds": lease_seconds}))


@app.command(rich_help_panel=ANSWERS)
def heartbeat(run_id: RunId, step_id: str, claim_id: str, as_json: AsJson = False) -> None:
    """As an agent: extend your claim on a step."""
    extended = connect().call("POST", f"{step_path(run_id, step_id)}/heartbeat", {"claimId": claim_id})
    say_result(as_json, extended, f"{step_id}: claimed until {extended['claimedUntil'][:19]}")


@app.command(rich_help_panel=ANSWERS)
def callback(
    run_id: RunId,
    step_id: StepId = None,
    output: Annotated[str | None, typer.Option(help="The result, as a JSON object.")] = None,
    error: Annotated[str | None, typer.Option(metavar="CODE", help="Report a failure instead.")] = None,
    message: Annotated[str, typer.Option(help="What went wrong, with --error.")] = "",
    key: AnswerKey = "cli",
    as_json: AsJson = False,
) -> None:
    """As an agent: hand back the result of your work."""
    from loopplan.cli.pairs import read_json

    body = {
        "output": output and read_json(output, "--output"),
        "error": error and {"code": error, "message": message},
        "idempotencyKey": key,
    }
    _answer(run_id, step_id, "callback", body, as_json)


def _answer(run_id: str, step_id: str | None, route: str, body: dict[str, Any], as_json: bool) -> None:

    client = connect()
    if step_id is None:
        waiting = [item["stepId"] for item in client.get("/api/inbox", runId=run_id, limit=20)["items"]]
        if len(waiting) != 1:
            message = (
                f"name one of the steps: {', '.join(waiting)}" if waiting else f"nothing in {run_id} waits for you"
            )
            raise ApiError(422, "step.unclear", message)
        step_id = waiting[0]
    result = client.call("POST", f"{step_path(run_id, step_id)}/{route}", body)
    pending = ": stored, but no worker has processed it yet" if result["outcome"] == "pending" else ""
    say_result(as_json, result, f"{step_id}: {result['outcome']}{pending}")

"""Answering: `inbox`, `approve`, `reject` and `callback`."""

import json
import os
import shlex
from typing import Annotated, Any

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.output import say, say_json

PANEL = "Answers"
RunId = Annotated[str, typer.Argument(metavar="RUN")]
StepId = Annotated[str | None, typer.Argument(metavar="[STEP]", help="Needed if several of the run's wait for you.")]
Comment = Annotated[str | None, typer.Option("--comment", "-m")]
AnswerKey = Annotated[str, typer.Option("--idempotency-key", help="The same key and answer again is a replay.")]


@app.command(rich_help_panel=PANEL)
def inbox(
    run_id: Annotated[str | None, typer.Option("--run", help="Only this run's.")] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a first item.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Show what waits for you, with the commands that answer it."""
    from loopplan.cli.client import connect, local_connection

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


@app.command(rich_help_panel=PANEL)
def approve(
    run_id: RunId, step_id: StepId = None, comment: Comment = None, key: AnswerKey = "cli", as_json: AsJson = False
) -> None:
    """Approve what waits for you in a run."""
    _answer(run_id, step_id, "decision", {"decision": "approved", "comment": comment, "idempotencyKey": key}, as_json)


@app.command(rich_help_panel=PANEL)
def reject(
    run_id: RunId, step_id: StepId = None, comment: Comment = None, key: AnswerKey = "cli", as_json: AsJson = False
) -> None:
    """Reject what waits for you in a run."""
    _answer(run_id, step_id, "decision", {"decision": "rejected", "comment": comment, "idempotencyKey": key}, as_json)


@app.command(rich_help_panel=PANEL)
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
    from loopplan.cli.client import connect, run_path, segment

    client = connect()
    if step_id is None:
        waiting = [item["stepId"] for item in client.get("/api/inbox", runId=run_id, limit=20)["items"]]
        if len(waiting) != 1:
            message = (
                f"name one of the steps: {', '.join(waiting)}" if waiting else f"nothing in {run_id} waits for you"
            )
            raise ApiError(422, "step.unclear", message)
        step_id = waiting[0]
    result = client.call("POST", f"{run_path(run_id)}/steps/{segment(step_id)}/{route}", body)
    pending = ": stored, but no worker has processed it yet" if result["outcome"] == "pending" else ""
    return say_json(result) if as_json else say(f"{step_id}: {result['outcome']}{pending}")

"""The inbox, and the commands that answer or hand over what is in it."""

import json
import os
import shlex
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect, local_connection, segment
from loopplan.cli.commands.runs import RunId
from loopplan.cli.output import say, say_json, say_result, table
from loopplan_client.paths import step_path

ANSWERS = "Answers"
StepId = Annotated[str | None, typer.Argument(metavar="[STEP]", help="Needed if several of the run's wait for you.")]
Comment = Annotated[str | None, typer.Option("--comment", "-m")]
Form = Annotated[list[str] | None, typer.Option("--form", "-f", metavar="K=V", help="A field of the approval's form.")]
Revision = Annotated[int | None, typer.Option(help="Needed if the approval has changed; `loopplan inbox` shows it.")]
_PENDING = ": stored, but no worker has processed it yet"
AnswerKey = Annotated[str, typer.Option("--idempotency-key", help="The same key and answer again is a replay.")]


@app.command(rich_help_panel=ANSWERS)
def inbox(
    run_id: Annotated[str | None, typer.Option("--run", help="Only this run's.")] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a first item.")] = 0,
    plan: str | None = None,
    search: Annotated[str | None, typer.Option("--search", "-q", help="Words of the summary, input or key.")] = None,
    decided: Annotated[bool, typer.Option("--decided", help="The last 30 that you have decided instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what waits for you, with the commands that answer it."""
    client, only = connect(), dict[str, Any](runId=run_id, plan=plan, q=search)
    if decided:
        page = client.get("/api/inbox", **only, status="decided", limit=30)
        rows = ([one["runId"], one["stepId"], one["answer"]["decision"], one["text"][:60]] for one in page["items"])
        return say_result(as_json, page, table(["RUN", "STEP", "DECISION", "SUMMARY"], rows))
    items = client.get("/api/inbox", **only, wait=wait, limit=1)["items"]
    items = list(client.items("/api/inbox", **only)) if items else []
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
    for fact in _facts(item):
        say(f"  {fact}")
    signal: dict[str, Any] = {"stepId": step_id, "token": item["token"]}
    if item["kind"] == "approval":
        name, signal, own = "decide", signal | {"decision": "approved"}, ["approve", run_id, step_id]
        own += ["--revision", str(item["revision"])] if item["revision"] > 1 else []
    else:
        name, signal = "callback", signal | {"output": dict.fromkeys(item["outputSchema"]["required"], "…")}
        own = ["callback", run_id, step_id, "--output", json.dumps(signal["output"], ensure_ascii=False)]
    flags = ["workflow", "signal", "-w", run_id, "--name", name, "--input", json.dumps(signal, ensure_ascii=False)]
    for command in (["loopplan", *own], [temporal, *flags, *address], ["tctl", *address, *flags]):
        say(f"  $ {shlex.join(command)}")
    say()


def _facts(item: dict[str, Any]) -> Iterator[str]:
    if item["onBehalfOf"]:
        yield f"You are asked as the delegate of {item['onBehalfOf']}."
    if (item["quorum"] or 1) > 1:
        yield f"{len(item['approvedBy'])} of the {item['quorum']} who must approve have done so."
    if item["deadline"]:
        yield f"The deadline is {item['deadline'][:19]} UTC."
    for name, field in (item["form"] or {}).items():
        initial = f", now {json.dumps(item['initial'][name], ensure_ascii=False)}" if name in item["initial"] else ""
        yield f"--form {name}=… ({field['type']}{initial})"
    if item["outcomes"]:
        yield f"`loopplan decide` also takes: {', '.join(item['outcomes'])}"


@app.command(rich_help_panel=ANSWERS)
def approve(
    run_id: RunId,
    step_id: StepId = None,
    form: Form = None,
    revision: Revision = None,
    comment: Comment = None,
    key: AnswerKey = "cli",
    as_json: AsJson = False,
) -> None:
    """Approve what waits for you in a run."""
    decide("approved", run_id, step_id, form, revision, comment, key, as_json)


@app.command(rich_help_panel=ANSWERS)
def decide(
    decision: Annotated[str, typer.Argument(help="approved, rejected, or one of the approval's outcomes.")],
    run_id: RunId,
    step_id: StepId = None,
    form: Form = None,
    revision: Revision = None,
    comment: Comment = None,
    key: AnswerKey = "cli",
    as_json: AsJson = False,
) -> None:
    """Give any decision on what waits for you in a run, such as send_back."""
    body: dict[str, Any] = {"decision": decision, "revision": revision, "comment": comment, "idempotencyKey": key}
    if form:
        from loopplan.cli.pairs import read_pairs

        client = connect()
        step_id = step_id or _only_step(run_id)
        # A retry finds the approval among those that have been decided.
        items = (
            item
            for status in ("waiting", "decided")
            for item in client.items("/api/inbox", runId=run_id, status=status)
        )
        body["form"] = read_pairs(form, next((item["form"] or {} for item in items if item["stepId"] == step_id), {}))
    _answer(run_id, step_id, "decision", body, as_json)


@app.command(rich_help_panel=ANSWERS)
def reassign(
    to: Annotated[str, typer.Option(help="The member who takes over.")],
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Without it, all open approvals.")] = None,
    step_id: StepId = None,
    holder: Annotated[str | None, typer.Option("--from", help="Whose approvals; by default your own.")] = None,
    reason: str = "",
    as_json: AsJson = False,
) -> None:
    """Hand an approval, or all of a member's open approvals, to someone else."""
    body = {"to": to, "reason": reason}
    if run_id:
        return _answer(run_id, step_id, "reassign", body | ({"from": holder} if holder else {}), as_json)
    client = connect()
    holder = holder or client.get("/api/me")["actor"]["id"]
    result = client.call("POST", f"/api/members/{segment(holder)}/reassign", body)
    say_result(
        as_json, result, f"reassigned {result['reassigned']} to {to}{_PENDING * (result['outcome'] == 'pending')}"
    )
    for step in result["refused"]:
        say(f"{step['runId']} {step['stepId']}: {step['code']}: {step['message']}", error=True)
    raise typer.Exit(bool(result["refused"]))


@app.command(rich_help_panel=ANSWERS)
def reject(
    run_id: RunId, step_id: StepId = None, comment: Comment = None, key: AnswerKey = "cli", as_json: AsJson = False
) -> None:
    """Reject what waits for you in a run."""
    decide("rejected", run_id, step_id, None, None, comment, key, as_json)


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


def _only_step(run_id: str) -> str:
    waiting: list[str] = [item["stepId"] for item in connect().get("/api/inbox", runId=run_id, limit=20)["items"]]
    if len(waiting) != 1:
        message = f"name one of the steps: {', '.join(waiting)}" if waiting else f"nothing in {run_id} waits for you"
        raise ApiError(422, "step.unclear", message)
    return waiting[0]


def _answer(run_id: str, step_id: str | None, route: str, body: dict[str, Any], as_json: bool) -> None:
    step_id = step_id or _only_step(run_id)
    result = connect().call("POST", f"{step_path(run_id, step_id)}/{route}", body)
    say_result(as_json, result, f"{step_id}: {result['outcome']}{_PENDING * (result['outcome'] == 'pending')}")

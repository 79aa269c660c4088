"""Starting, watching and stopping runs."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopplan.cli.app import AsJson, Since, Until, app
from loopplan.cli.client import connect, run_path, segment
from loopplan.cli.output import say, say_json, say_result, table
from loopplan.cli.progress import event_line, follow, show_run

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
    report_start(client, client.call("POST", "/api/runs", body), wait, as_json)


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
    report_start(
        client, client.call("POST", f"{run_path(run_id)}/rerun", {"force": force, "version": version}), wait, as_json
    )


def report_start(client: "Transport", started: dict[str, Any], wait: bool, as_json: bool) -> None:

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
    words: Annotated[list[str] | None, typer.Argument(help="A run's id, or words of its key or input.")] = None,
    plan: str | None = None,
    status: str | None = None,
    key: str | None = None,
    waiting_on: Annotated[str | None, typer.Option(help="A member or an agent.")] = None,
    started_by: Annotated[str | None, typer.Option(help="The starter's id.")] = None,
    since: Since = None,
    until: Until = None,
    limit: int = 30,
    as_json: AsJson = False,
) -> None:
    """List or search runs, newest first."""
    only = {"plan": plan, "status": status, "key": key, "waitingOn": waiting_on, "startedBy": started_by}
    page = connect().get("/api/runs", **only, q=" ".join(words or ()) or None, since=since, until=until, limit=limit)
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
        return report_start(client, {"runId": run_id}, wait, as_json)
    while wait and found["status"] in ("running", "undoing"):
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

"""Looking into a run's steps, and resuming and migrating runs."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Any

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect, run_path
from loopplan.cli.commands.runs import PANEL, RunId, Wait, report_start
from loopplan.cli.output import say, say_json, say_result, table

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be kept and what would be done anew.")]
Force = Annotated[bool, typer.Option("--force", help="As an admin: even if an unsafe effect may be repeated.")]
_IDS_SHOWN = 8


@app.command("steps", rich_help_panel=PANEL)
def list_steps(
    run_id: RunId,
    node_id: Annotated[str | None, typer.Argument(metavar="[NODE]", help="Show this node's steps in full.")] = None,
    status: Annotated[str | None, typer.Option(help="waiting, completed, failed or fenced.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a run's steps, with what each asked for and got."""
    steps = list(connect().items(f"{run_path(run_id)}/steps", nodeId=node_id, status=status))
    if as_json or not node_id:
        rows = ([one["stepId"], one["status"], one["attempts"], _brief(one["item"]), _outcome(one)] for one in steps)
        return say_result(as_json, {"items": steps}, table(["STEP", "STATUS", "ATTEMPTS", "ITEM", "OUTCOME"], rows))
    for step in steps:
        say(f"{step['stepId']}: {step['status']}")
        for key in ("item", "input", "request", "output", "error"):
            if step[key] not in (None, {}):
                say(f"  {key + ':':<9}{json.dumps(step[key], ensure_ascii=False)}")
    return None


def _brief(value: Any) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)[:40]


def _outcome(step: dict[str, Any]) -> str:
    said = f"{error['code']}: {error['message'][:80]}" if (error := step["error"]) else step["port"] or ""
    return f"{said}, undone" if step["undone"] else str(said)


@app.command(rich_help_panel=PANEL)
def resume(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    plan: Annotated[str | None, typer.Option(help="Instead of one run: this plan's failed runs.")] = None,
    since: Annotated[str | None, typer.Option(help="With --plan: those that have failed since this time.")] = None,
    version: Annotated[int | None, typer.Option(help="As an admin: go on with this version of the plan.")] = None,
    dry_run: DryRun = False,
    force: Force = False,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Continue a failed or cancelled run, and repeat nothing that it had completed."""
    client, body = connect(), {"version": version, "dryRun": dry_run, "force": force}
    if bool(run_id) == bool(plan) or bool(plan) != bool(since):
        raise ApiError(422, "request.invalid", "give either a run, or both --plan and --since")
    if since:
        start = _time_in_the_past(since)
        failed = (run for run in client.items("/api/runs", plan=plan, status="failed") if not run["parent"])
        run_ids = [run["runId"] for run in failed if datetime.fromisoformat(run["endedAt"]) >= start]
        return _finish(list(_for_each(run_ids, "resume", body, as_json)), as_json)
    resumed = client.call("POST", f"{run_path(run_id or '')}/resume", body)
    if wait and not dry_run:
        say(_told(resumed), error=True)
        return report_start(client, resumed, wait, as_json)
    return say_result(as_json, resumed, _told(resumed))


@app.command(rich_help_panel=PANEL)
def migrate(
    plan: str,
    to: Annotated[int, typer.Option(help="The version to move to.")],
    run_id: Annotated[str | None, typer.Option("--run", help="Only this run.")] = None,
    dry_run: DryRun = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """As an admin: say what moving a plan's running runs to another version would do, and then move them."""
    running = connect().items("/api/runs", plan=plan, status="running")
    run_ids = [run["runId"] for run in running if run["version"] != to and run_id in (None, run["runId"])]
    if run_id and not run_ids:
        raise ApiError(404, "not_found", f'"{run_id}" is not a running run of "{plan}" on another version')
    body = {"version": to, "force": force}
    results = list(_for_each(run_ids, "migrate", body | {"dryRun": True}, as_json))
    if not dry_run and (possible := [result["runId"] for result in results if "code" not in result]):
        say(f"Moving {len(possible)} of {len(results)} runs to version {to}:", error=as_json)
        results = [one for one in results if "code" in one] + list(_for_each(possible, "migrate", body, as_json))
    _finish(results, as_json)


def _time_in_the_past(text: str) -> datetime:
    from loopplan.base import clock
    from loopplan.language.times import parse_past

    try:
        return parse_past(text, clock.now())
    except ValueError as error:
        raise ApiError(422, "request.invalid", f"--since: {error}") from None


def _for_each(run_ids: list[str], action: str, body: dict[str, Any], as_json: bool) -> Iterator[dict[str, Any]]:
    """A refusal of one run does not stop the others."""
    client = connect()
    for number, run_id in enumerate(run_ids, 1):
        try:
            told = _told(result := client.call("POST", f"{run_path(run_id)}/{action}", body))
        except ApiError as refusal:
            result, told = {"runId": run_id, **refusal.body()}, f"{run_id}: {refusal.code}: {refusal.message}"
        say(f"[{number}/{len(run_ids)}] {told}", error=as_json)
        yield result


def _finish(results: list[dict[str, Any]], as_json: bool) -> None:
    refused = sum("code" in result for result in results)
    if as_json:
        say_json({"items": results})
    else:
        say(f"{len(results) - refused} runs, and {refused} refused" if results else "There are no such runs.")
    raise typer.Exit(bool(refused))


def _told(result: dict[str, Any]) -> str:
    state = result.get("outcome") or result["status"]
    return f"{result['runId']}: {state}; keeps {_listed(result['reused'])}; does anew {_listed(result['redone'])}"


def _listed(step_ids: Iterable[str]) -> str:
    ids = list(step_ids)
    more = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(ids[:_IDS_SHOWN]) + more or "nothing"

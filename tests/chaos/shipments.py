"""Runs that fail, are cancelled, undone, migrated and resumed, and the checks that their effects add up."""

import asyncio
from collections import Counter

PLAN = "shipment"
UNDONE_BY = {"reserve": "release", "pay": "refund"}
_NOT_MOVED = ["run.finished", "run.force_required", "run.version_changed"]
_FINAL = ["run.nothing_to_resume", "run.force_required"]


def _call(name, connection):
    return {"httpRequest": {"connection": connection, "method": "POST", "path": "/{{ run.id }}/" + name}}


def version(number):
    """The bank refuses each run's first `dispatch`."""
    steps = [
        {"id": "reserve", **_call("reserve", "idempotent"), "undo": _call("release", "idempotent")},
        {"id": "pay", **_call("pay", "unsafe"), "undo": _call("refund", "idempotent")},
        {"id": "approve", "requestApproval": {"assignee": "shipper", "summary": "Ship it?"}},
        {"id": "dispatch", **_call("dispatch", "unsafe")},
        {"return": {"on": number}},
    ]
    return {"apiVersion": "loop.plan/v1", "kind": "PlanVersion", "steps": steps}


class Shipments:
    def __init__(self, admin, approver, ledger):
        self._admin, self._approver, self._ledger = admin, approver, ledger

    async def ship(self, name, chance):
        """See a run through to its success, unless that would take force."""
        body = {"plan": PLAN, "version": 1}
        path = "/api/runs/" + (await self._admin.ask("POST", "/api/runs", body, {"Idempotency-Key": name}))["runId"]
        meddling = asyncio.create_task(self._meddle(path, chance))
        while True:
            run = await self._admin.ask("GET", f"{path}?wait=1")
            if [step for step in run["waiting"] if step["stepId"] == "approve"]:
                await self._approve(path, run["runId"])
            elif (
                run["status"] not in ("running", "undoing") and meddling.done() and not await self._resume(path, chance)
            ):
                return await meddling

    async def _meddle(self, path, chance):
        for action in chance.sample(["migrate", "cancel"], chance.choice([1, 2])):
            await asyncio.sleep(chance.uniform(0, 1))
            await self._admin.ask(
                "POST", f"{path}/{action}", {"version": 2} if action == "migrate" else None, refusals=_NOT_MOVED
            )

    async def _approve(self, path, run_id):
        body = {"decision": "approved", "idempotencyKey": "k"}
        told = await self._approver.ask("POST", f"{path}/steps/approve/decision", body, refusals=["step.fenced"])
        if told.get("outcome") in ("applied", "replayed"):
            self._ledger.approved_shipments.add(run_id)

    async def _resume(self, path, chance):
        """Whether the run may yet go on."""
        if (await self._admin.ask("GET", path))["status"] == "succeeded":
            return False
        body = {"version": chance.choice([None, 2])}
        told = await self._admin.ask(
            "POST", f"{path}/resume", body, refusals=[*_FINAL, "run.not_resumable", "run.duplicate"]
        )
        return told.get("code") not in _FINAL


def resumed_and_undone_effects_add_up(evidence):
    """Each effect stands once in a run that succeeded, and not at all in one that was undone."""
    for run_id, run in evidence.records.shipments.items():
        carried_out = [call for call in evidence.shipment_calls if call.run_id == run_id and call.receipt is not None]
        once_each = list({call.key: call.step_id for call in carried_out}.values())
        unsafe = [call.key for call in carried_out if call.step_id in ("pay", "dispatch")]
        if len(set(unsafe)) < len(unsafe) or once_each.count("dispatch") > 1:
            yield f"{run_id} repeated an unsafe call: {[call.step_id for call in carried_out]}"
        in_doubt = [cause["stepId"] for cause in run.get("error", {}).get("notUndone", ())]
        for step, undo in UNDONE_BY.items():
            own = [name for name in once_each if name in (step, undo)]
            stands = run["status"] == "succeeded" or (step in in_doubt and len(own) % 2)
            if own != [step, undo] * (len(own) // 2) + [step] * stands:
                yield f"{run_id} is {run['status']}, and its calls were {own}"


def resumed_runs_end_with_their_one_approval(evidence):
    for run_id, run in evidence.records.shipments.items():
        events, history = evidence.records.events(run_id), evidence.histories.get(run_id)
        applied = Counter(event["type"] for event in events)["answer.applied"]
        if applied > 1 or (run_id in evidence.ledger.approved_shipments and not applied):
            yield f"{run_id} took {applied} approvals"
        if run["status"] == "succeeded" and (run["output"], applied) != ({"on": run["version"]}, 1):
            yield f"{run_id} gave {run['output']} on version {run['version']}, after {applied} approvals"
        # Only a call whose outcome is unknown keeps a run from being resumed to its end.
        if run["status"] != "succeeded" and run_id not in evidence.records.with_unknown_calls:
            yield f"{run_id} was left {run['status']}: {run.get('error')}"
        if history and history.replay_failure:
            yield f"{run_id} does not replay: {history.replay_failure}"

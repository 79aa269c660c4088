"""What users do: start and cancel runs, answer, claim, deliver to hooks, write state and chat.

What they are told goes in the ledger.
"""

import asyncio
import itertools
import json
from datetime import datetime, timedelta

from temporalio.service import RPCError

from tests.chaos import plans, rollbacks
from tests.chaos.ledger import Answer, Claim, Delivery, Start, Turn, Write
from tests.chaos.model import ASKING
from tests.events.senders import SENDERS
from tests.support.dialogue import SESSIONS

COUNTER = "/counters/shared"
LEASE_SECONDS = 2
_NAMESPACES = 8


class Errands:
    """Each errand takes a name that no other has, and its own source of chance."""

    def __init__(self, admin, sender, tenant, temporal, ledger, board):
        """`sender` is a client without a key."""
        self._admin, self._sender, self._tenant = admin, sender, tenant
        self._temporal, self._ledger, self._board = temporal, ledger, board

    async def run(self, name, chance, plan):
        self._ledger.starts.append(start := Start(name))
        body = {"plan": plan, "input": plans.input_for(plan)}
        for _ in range(_times(chance)):
            run_id = (await self._admin.ask("POST", "/api/runs", body, {"Idempotency-Key": name}))["runId"]
            start.run_ids.add(run_id)
        if chance.random() < 0.1:
            await asyncio.sleep(chance.uniform(0, 2))
            start.cancel = chance.choice(["REST", "REST", "Temporal"])
            await self._cancel(start, run_id)
        if attend := {"awaiting": self._report_build, "board": self._board.meet}.get(plan):
            # If a repeated start has wrongly made a second run, that one must end too, or the trial would never rest.
            for started in sorted(start.run_ids):
                await attend(started, chance)
        while (run := await self._admin.ask("GET", f"/api/runs/{run_id}?wait=20"))["status"] == "running":
            pass
        start.end = run

    async def roll_back(self, name, chance):
        await self.run(name, chance, rollbacks.PLAN)

    async def _cancel(self, start, run_id):
        if start.cancel == "REST":
            told = await self._admin.ask("POST", f"/api/runs/{run_id}/cancel", refusals=["run.finished"])
            start.cancelled = "code" not in told
            return
        try:
            await self._temporal.get_workflow_handle(run_id).cancel(rpc_timeout=timedelta(seconds=3))
        except RPCError:
            self._ledger.retries += 1

    async def settle(self, user, item, chance):
        """Answer an inbox item, often with rivals that differ from the first answer."""
        await asyncio.sleep(chance.uniform(0, 1.5) if "race" in item["plan"] else 0)
        keys = [f"{item['clientMessageId']}-{rival}" for rival in range(chance.choice([1, 1, 1, 2, 3]))]
        await asyncio.gather(*(self._answer(user, item, key, chance) for key in keys))

    async def _answer(self, user, item, key, chance):
        if item["kind"] == "approval":
            door, body = "decision", {"decision": "approved" if chance.random() < 0.85 else "rejected", "comment": key}
        else:
            door, body = "callback", {"output": {"result": key}}
        self._ledger.answers.append(answer := Answer(item["runId"], item["stepId"], body | {"idempotencyKey": key}))
        path = f"/api/runs/{answer.run_id}/steps/{answer.step_id}/{door}"
        wanted = _times(chance)
        while len(answer.outcomes) < wanted or answer.outcomes[-1] == "pending":
            told = await user.ask("POST", path, answer.body, refusals=["step.conflict", "step.fenced"])
            answer.outcomes.append(told.get("outcome") or told["code"])

    async def pack(self, user, item, chance):
        """Work on a claimed item. Some are dropped, some need a heartbeat, and some outlast their lease without one."""
        until = datetime.fromisoformat(item["claimedUntil"])
        claim = Claim(item["runId"], item["stepId"], until - timedelta(seconds=LEASE_SECONDS), until)
        self._ledger.claims.append(claim)
        [claim.fate] = chance.choices(["answered", "dropped", "extended", "late"], [4, 2, 2, 1])
        if claim.fate == "dropped":
            return
        if claim.fate == "extended":
            await asyncio.sleep(LEASE_SECONDS * 0.6)
            path, beat = f"/api/runs/{claim.run_id}/steps/{claim.step_id}/heartbeat", {"claimId": item["claimId"]}
            # It is not repeated, because a first try that arrived after the second would shorten the lease again.
            told = await user.once("POST", path, beat, refusals=["step.fenced", "claim.lost"])
            if told and "code" not in told:
                claim.until = datetime.fromisoformat(told["claimedUntil"])
        await asyncio.sleep(LEASE_SECONDS * {"answered": 0, "extended": 0.7, "late": 1.3}[claim.fate])
        await self._answer(user, item, item["claimId"], chance)

    async def pay(self, name, chance):
        """A delivery that triggers a plan."""
        lane = chance.randrange(_NAMESPACES)
        await self._deliver("payments", f"/payments/{lane}/{name}", {"id": name, "lane": lane}, chance)

    async def _report_build(self, run_id, chance):
        """Deliveries of which one ends a run's wait. They may come before the step has begun."""
        statuses = ["queued", "passed"]
        if chance.random() < 0.5:
            # Once the step is waiting, it must also see a value that is replaced at once.
            while (run := await self._admin.ask("GET", f"/api/runs/{run_id}"))["status"] == "running":
                if run["waiting"]:
                    break
                await asyncio.sleep(0.3)
            statuses.append("archived")
        for status in statuses:
            body = {"id": f"{run_id} {status}", "run": run_id, "status": status}
            await self._deliver("builds", f"/builds/{run_id}/status", body, chance)

    async def _deliver(self, hook, path, body, chance):
        sign = SENDERS[plans.HOOKS[hook]["verify"]]

        async def until_acknowledged():
            while True:
                headers = sign(json.dumps(body).encode(), body["id"])
                if told := await self._sender.once("POST", f"/hooks/{self._tenant}/{hook}", body, headers):
                    return told["eventId"]

        event_ids = await asyncio.gather(*(until_acknowledged() for _ in range(chance.choice([1, 1, 2]))))
        event_ids += [await until_acknowledged() for _ in range(_times(chance) - 1)]
        self._ledger.deliveries.append(Delivery(path, body, set(event_ids)))

    async def write(self, name, chance):
        """A batch of requests that wake a facade, and orders that trigger a plan."""
        places = ["/tasks/{}/requests", "/tasks/{}/requests", "/orders/{}"]
        writes = [
            {
                "path": f"{chance.choice(places).format(chance.randrange(_NAMESPACES))}/{name}-{index}",
                "value": {"product": f"{name}-{index}"},
                "idempotencyKey": name,
            }
            for index in range(chance.choice([1, 1, 3]))
        ]
        body = {"writes": writes, "dispatch": chance.choice(["sync", "async"])}
        told = [(await self._admin.ask("POST", "/api/state/batch", body))["items"] for _ in range(_times(chance))]
        for write, *receipts in zip(writes, *told, strict=True):
            self._ledger.writes.append(Write(write["path"], write["value"], receipts))

    async def count(self, name, _chance):
        """Add one to a shared entry by compare-and-set."""
        path = f"/api/state/entries{COUNTER}"
        for attempt in itertools.count():
            entry = await self._admin.ask("GET", path, refusals=["not_found", "state.not_found"])
            value, version = entry.get("value", 0) + 1, entry.get("version", 0)
            body = {"value": value, "expectedVersion": version, "idempotencyKey": f"{name}-{attempt}"}
            if "code" not in (told := await self._admin.ask("PUT", path, body, refusals=["state.version_conflict"])):
                break
        self._ledger.writes.append(Write(COUNTER, value, [told]))

    async def chat(self, name, chance):
        """Say hello, ask for a request, confirm it, and wait for its result."""
        session = (await self._admin.ask("POST", SESSIONS, {"agentId": "classifier", "taskId": name}))["sessionId"]
        await self._say(session, f"Hello from {name}", chance)
        turn = await self._say(session, f"{ASKING} {name}", chance)
        confirmation = {"proposalId": turn.told["proposal"]["proposalId"]}
        for _ in range(_times(chance)):
            await self._admin.ask("POST", f"{SESSIONS}/{session}/confirm", confirmation)
        while not turn.result or turn.result["status"] == "pending":
            turn.result = await self._admin.ask("GET", f"{SESSIONS}/{session}/result?wait=20")

    async def _say(self, session, words, chance):
        path = f"{SESSIONS}/{session}/message" + chance.choice(["", "/stream"])
        for attempt in itertools.count():
            # A turn has no idempotency key, so saying it again is another turn and another call.
            text = f"{words} ({attempt})"
            body = {"text": text, "waitForResult": False}
            told = await self._admin.once("POST", path, body, refusals=["dialogue_turn_in_progress"])
            if told and "code" not in told:
                self._ledger.turns.append(turn := Turn(session, text, told))
                break
            await asyncio.sleep(0.5)
        return turn


def _times(chance):
    """Some requests are sent again although they were answered, as if the answer had been lost on its way."""
    return 2 if chance.random() < 0.2 else 1

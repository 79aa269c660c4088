"""What users do: start and cancel runs, answer, write state and chat. What they are told goes in the ledger."""

import asyncio
import itertools
from datetime import timedelta

from temporalio.service import RPCError

from tests.chaos import plans
from tests.chaos.ledger import Answer, Start, Turn, Write
from tests.chaos.model import ASKING
from tests.support.dialogue import SESSIONS

COUNTER = "/counters/shared"
_NAMESPACES = 8


class Errands:
    """Each errand takes a name that no other has, and its own source of chance."""

    def __init__(self, admin, temporal, ledger):
        self._admin, self._temporal, self._ledger = admin, temporal, ledger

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
        while (run := await self._admin.ask("GET", f"/api/runs/{run_id}?wait=20"))["status"] == "running":
            pass
        start.end = run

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

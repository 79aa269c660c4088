"""A group approval whose decisions race reassignments, delegations and an escalation, and the checks on it."""

import asyncio
import itertools

from tests.chaos.ledger import Vote
from tests.chaos.plans import BARRED, BOARD, VOTES_NEEDED
from tests.support.ballots import breaches_in

_TOO_LATE = ["step.conflict", "step.fenced", "forbidden"]
_NOT_REASSIGNED = [*_TOO_LATE, "request.invalid", "approval.assignee_excluded", "approval.already_asked"]


class Board:
    def __init__(self, voters, ledger):
        self._voters, self._admin, self._ledger = voters, voters["admin"], ledger
        self._numbers = itertools.count()

    async def meet(self, run_id, chance):
        """Everything at once and in no order, and then everyone approves until the run has ended."""
        while (run := await self._read(run_id))["status"] == "running" and not run["waiting"]:
            await asyncio.sleep(0.3)
        moves = chance.choices([self._vote, self._reassign, self._go_away], [5, 3, 2], k=10 * bool(run["waiting"]))
        await asyncio.gather(*(self._later(move, run_id, chance) for move in moves))
        while (await self._read(run_id))["status"] == "running":
            await asyncio.gather(*(self._vote(run_id, chance, member) for member in BOARD))
            await asyncio.sleep(0.3)

    async def _read(self, run_id):
        return await self._admin.ask("GET", f"/api/runs/{run_id}")

    async def _later(self, move, run_id, chance):
        await asyncio.sleep(chance.choice([0, 0, 1, 1.1]))
        await move(run_id, chance)

    async def _vote(self, run_id, chance, member=None):
        member, comment = member or chance.choice(BOARD + BARRED), f"vote {next(self._numbers)}"
        body = {"decision": chance.choice(["approved"] * 15 + ["rejected"]), "comment": comment, "idempotencyKey": "k"}
        told = await self._voters[member].once("POST", f"/api/runs/{run_id}/steps/vote/decision", body, None, _TOO_LATE)
        self._ledger.votes.append(Vote(run_id, member, comment, told and (told.get("outcome") or told["code"])))

    async def _reassign(self, run_id, chance):
        body = {"from": chance.choice(BOARD), "to": chance.choice(BOARD + BARRED)}
        await self._admin.once("POST", f"/api/runs/{run_id}/steps/vote/reassign", body, None, _NOT_REASSIGNED)

    async def _go_away(self, _run_id, chance):
        member, delegate = chance.sample(BOARD + BARRED[:1], 2)
        away = {"until": "2999-01-01T00:00:00Z", "delegate": delegate} if chance.random() < 0.7 else None
        await self._admin.once("PUT" if away else "DELETE", f"/api/members/{member}/away", away)


def nobody_is_counted_twice_or_without_a_seat(evidence):
    for run_id, run in evidence.records.runs.items():
        if run["plan"] == "board":
            events = [event for event in evidence.records.events(run_id) if event.get("stepId") == "vote"]
            yield from (f"{run_id}: {one}" for one in breaches_in(events, BOARD[:3], BARRED, VOTES_NEEDED))


def every_vote_counts_as_its_sender_was_told(evidence):
    for vote in evidence.ledger.votes:
        applied = (event for event in evidence.records.events(vote.run_id) if event["type"] == "answer.applied")
        counted = [event["actor"]["id"] for event in applied if event["message"] == vote.comment]
        allowed = {"applied": [[vote.member]], "pending": [[vote.member], []], None: [[vote.member], []]}
        if counted not in allowed.get(vote.outcome, [[]]):
            yield f"{vote.run_id}: {vote.member} was told {vote.outcome}, and the vote counted for {counted}"

"""Fills a tenant quickly, by writing straight to MongoDB in the store's own formats.

No workflow stands behind these runs, so they can be read and cancelled, but not answered.
"""

import hashlib
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice

from loopplan.base import clock, jsontext
from loopplan.base.shapes import Actor
from loopplan.model.messages import Accepted, Decision, Event, RunError, Seat, fingerprint
from loopplan.model.runs import RunRecord, StepRecord
from loopplan.model.state import StateEvent
from loopplan.model.step_requests import ApprovalRequest
from loopplan.model.verdict import hash_token
from loopplan.services.runs import tokens
from loopplan.store import events, runs, steps
from tests.support.plans import COUNT, TEXT, assign, edge, expr, node, plan, ref, review

PLAN, LONG_PLAN = "review", "count"
ENTRIES_A_NAMESPACE = 100
_ADMIN, _ANA, _BOT = Actor(type="member", id="admin"), Actor(type="member", id="ana"), Actor(type="agent", id="bot")
_CHUNK = 5000


@dataclass(frozen=True)
class Size:
    runs: int
    """Of each hundred, one waits for ana, five have failed, and the rest have succeeded with ten events each."""
    entries: int
    long_run_events: int


SMALL = Size(runs=100, entries=100, long_run_events=20)
FULL = Size(runs=100_000, entries=100_000, long_run_events=200_000)


@dataclass
class Filled:
    """Something of each kind to ask for."""

    runs: dict[str, str] = field(default_factory=dict)
    """By status."""
    long_run: str = ""
    event_id: str = ""


def fill(mongo, team, size: Size) -> Filled:
    """`mongo` is a deployment's database, and `team` a `tests.support.plans.Team` in it."""
    filled, tenant = Filled(), team.admin.tenant
    team.publish(review(input={"order": TEXT, "cents": COUNT}), PLAN)
    team.publish(_counting(), LONG_PLAN)
    for documents in (_runs, _long_run, _entries):
        _insert(mongo, documents(tenant, size, filled))
    return filled


def _insert(mongo, documents):
    while chunk := list(islice(documents, _CHUNK)):
        for collection in {name for name, _ in chunk}:
            mongo[collection].insert_many([document for name, document in chunk if name == collection], ordered=False)


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _step(kind, name, **more):
    return Event(type=kind, step_id=name, node_id=name, **more)


def _histories():
    """The commits of a run with each status."""
    asked = [Event(type="run.started", actor=_ADMIN), _step("step.started", "approve")]

    def answered(name, port, actor):
        return [_step("answer.applied", name, actor=actor), _step("step.completed", name, port=port, actor=actor)]

    rejected = [*answered("approve", "rejected", _ANA), _step("step.completed", "refused")]
    saved = [_step("step.completed", "save", port="completed"), _step("step.completed", "done")]
    return {
        "running": [asked],
        "failed": [asked, [*rejected, Event(type="run.failed", code="refused")]],
        "succeeded": [
            asked,
            [*answered("approve", "approved", _ANA), _step("step.started", "ask")],
            [*answered("ask", "completed", _BOT), *saved, Event(type="run.succeeded")],
        ],
    }


def _order(run):
    """As `runs.next_order` would have given it when the run started."""
    return f"{int(run.started_at.timestamp() * 1e9):016x}{run.run_id[-6:]}"


def _run(run: RunRecord, commits):
    document = runs.to_document(run, run.started_at)
    del document["due"]
    document["order"] = _order(run)
    for number, batch in enumerate(commits):
        at = run.started_at + timedelta(seconds=number)
        yield from (("run_events", one) for one in events.append(document, number, batch, at))
        document["commits"] += 1
    yield "runs", document


def _runs(tenant, size, filled):
    histories, now = _histories(), clock.now()
    endings = {
        "running": {},
        "failed": {"error": RunError(code="refused", message='step "approve" was rejected')},
        "succeeded": {"output": {"result": "fine"}, "state": {"result": "fine"}},
    }
    for number in range(size.runs):
        status = "running" if number % 100 == 96 else "failed" if number % 20 == 13 else "succeeded"
        started = now - timedelta(minutes=size.runs - number)
        run = RunRecord(
            run_id=f"{PLAN}-{_digest(tenant, number)[:16]}",
            tenant=tenant,
            plan=PLAN,
            version=1,
            status=status,
            key=f"order-{number}",
            input={"order": f"A-{number}", "cents": number % 977 * 25},
            started_by=_ADMIN,
            asked=[_ANA.id],
            started_at=started,
            ended_at=None if status == "running" else started + timedelta(seconds=2 + number * 7 % 53),
            **endings[status],
        )
        filled.runs[status] = run.run_id
        yield from _run(run, histories[status])
        yield "steps", _approval(run, number) if status == "running" else _decided(run, number)


def _approval(run, number):
    token = tokens.mint_spare()
    step = StepRecord(
        **dict(run, status="waiting", output=None, error=None),
        step_id="approve",
        node_id="approve",
        request=ApprovalRequest(assignee="ana", text=f"Release order A-{number}?", exclude=[]),
        created_at=run.started_at,
        actor=_ANA,
        token_hash=hash_token(token),
        spare_token=token,
        seats=[Seat(holder=_ANA.id, token_hashes=(hash_token(token),))],
        seat_spares=[token],
    )
    return steps.to_document(step, _order(run))


def _decided(run, number):
    """Its vote is in the run's second commit."""
    decision = Decision(decision="approved" if run.status == "succeeded" else "rejected", idempotency_key="k")
    vote = Accepted(actor=_ANA, fingerprint=fingerprint(decision), decision=decision.decision)
    at, step = run.started_at + timedelta(seconds=1), _approval(run, number)
    del step["inbox"], step["approvers"]
    seats = [Seat(holder=_ANA.id, vote=vote).model_dump()]
    return step | {"status": "settled", "port": vote.decision, "closedAt": at, "votedAt": [at], "seats": seats}


def _counting():
    return plan(
        [
            node("again", "loop", {"maxIterations": 100_000, "while": "state.n < plan.input.to"}),
            assign("add", n=expr("state.n + 1")),
            assign("keep", n=ref("state.n")),
        ],
        ["again.body > add", "add.completed > keep", "keep.completed > again.next", edge("again.completed > done")],
        input={"to": COUNT},
        state={"n": COUNT | {"default": 0}},
    )


def _long_run(tenant, size, filled):
    passes, now = size.long_run_events // 2, clock.now()
    filled.long_run = f"{LONG_PLAN}-{_digest(tenant)[:16]}"

    def commits():
        yield [Event(type="run.started", actor=_ADMIN), _step("step.started", "again")]
        for first in range(0, passes, 250):
            yield [
                Event(type="step.completed", step_id=f"again.{index}.{name}", node_id=name, port="completed")
                for index in range(first, min(first + 250, passes))
                for name in ("add", "keep")
            ]
        ends = [_step("step.completed", "again", port="completed"), _step("step.completed", "done")]
        yield [*ends, Event(type="run.succeeded")]

    facts = {"plan": LONG_PLAN, "version": 1, "input": {"to": passes}, "state": {"n": passes}, "output": {}}
    times = {"started_at": now - timedelta(minutes=9), "ended_at": now}
    run = RunRecord(run_id=filled.long_run, tenant=tenant, status="succeeded", started_by=_ADMIN, **facts, **times)
    yield from _run(run, commits())


def _entries(tenant, size, filled):
    now = clock.now()
    for number in range(size.entries):
        task, index = divmod(number, ENTRIES_A_NAMESPACE)
        namespace, filled.event_id = f"/tasks/{task}", f"evt_{_digest(tenant, number)[:24]}"
        event = StateEvent(
            event_id=filled.event_id,
            namespace=namespace,
            seq=index + 1,
            path=f"{namespace}/notes/{index}",
            value={"order": f"A-{number}", "note": "Packed and ready"},
            version=1,
            actor=_ADMIN,
            at=now,
            trigger_depth=0,
        )
        own = {"tenant": tenant, "value": jsontext.dumps(event.value)}
        yield "state_events", event.model_dump() | own | {"_id": event.event_id}
        yield "state_entries", event.entry().model_dump() | own | {"_id": tenant + event.path}
        if event.seq == ENTRIES_A_NAMESPACE or number == size.entries - 1:
            yield "state_namespaces", {"_id": tenant + namespace, "seq": event.seq}

"""A list reads about as much as it shows, however much is hidden. MongoDB's profiler does the counting."""

from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest

from benchmarks import filling
from loopplan.base import clock
from loopplan.base.shapes import Actor
from loopplan.language.document import Audience
from loopplan.model.access import Caller
from loopplan.model.audit import AuditFilter
from loopplan.model.runs import RunRecord
from loopplan.model.state import StateEvent, Subscriber
from loopplan.model.state_rules import StateRule
from loopplan.model.visibility import Access, Policy
from loopplan.store import audit, run_lists, runs, state
from loopplan.store.run_lists import RunFilter
from loopplan.store.schema import open_database
from tests.support.deployment import Deployment

ANA, BEN, BOT = Actor(type="member", id="ana"), Actor(type="member", id="ben"), Actor(type="agent", id="bot")
MANY, PAGE = 2000, 5


@pytest.fixture
def deployment(services, tmp_path):
    with closing(Deployment(services, tmp_path)) as deployment:
        yield deployment


async def effort(deployment, reading):
    """The length of a page, and how many keys and documents were examined for it."""
    mongo = deployment.mongo
    mongo.command("profile", 2)
    page = await reading
    mongo.command("profile", 0)
    examined = sum(one.get("keysExamined", 0) + one.get("docsExamined", 0) for one in mongo["system.profile"].find())
    mongo["system.profile"].drop()
    return len(page.items), examined


async def test_a_list_of_runs_costs_little_whether_few_or_many_are_visible(deployment):
    def run(number, plan="p", starter=BEN, asked=()):
        facts = {"tenant": "t", "version": 1, "input": {}, "started_at": clock.now(), "key": f"{plan}{number}"}
        record = RunRecord(run_id=f"r{number}", plan=plan, started_by=starter, asked=list(asked), **facts)
        return runs.to_document(record, clock.now())

    old = [run(-1, "old", ANA), run(-2, "old", BOT, ["ana"]), run(-3, "open-0", BOT) | {"status": "failed"}]
    policy = Policy({f"open-{number}": Audience(members=["ana"]) for number in range(60)})
    few, started = (Access(Caller("t", one, "member"), policy).runs for one in (ANA, BEN))
    asked = Access(Caller("t", Actor(type="member", id="cy"), "member"), policy).runs
    async with open_database(deployment.env["LOOPPLAN_MONGO_URI"]) as db:
        deployment.mongo.runs.insert_many([*old, *(run(number, asked=["cy"]) for number in range(MANY))])
        for visible, only, expected in (
            *((few, {}, 3), (few, {"plan": "p"}, 0), (few, {"status": "running"}, 2), (few, {"key": "old-2"}, 1)),
            *((one, only, PAGE) for one in (started, asked) for only in ({}, {"plan": "p"})),
            *((one, {"plan": "old"}, 0) for one in (started, asked)),
            *((one, {"status": "failed"}, 0) for one in (started, asked)),
        ):
            length, examined = await effort(deployment, run_lists.page(db, visible, RunFilter(**only), None, PAGE))
            assert length == expected and examined < MANY / 10, (visible, only, examined)


@pytest.fixture
def filled(deployment):
    """Every key has the word `order`, every input the word `a`, and ana was asked in all. The oldest few are ben's."""
    deployment.mongo.plans.insert_many([{"tenant": "t", "name": name} for name in ("review", "old")])
    team = SimpleNamespace(admin=SimpleNamespace(tenant="t"), publish=lambda *_: None)
    filling.fill(deployment.mongo, team, filling.Size(runs=2 * MANY, entries=0, long_run_events=2))
    oldest = [run["_id"] for run in deployment.mongo.runs.find(sort=[("order", 1)], limit=3)]
    deployment.mongo.runs.update_many({"_id": {"$in": oldest}}, {"$set": {"plan": "old", "readers": [str(BEN)]}})
    deployment.mongo.runs.update_many({"_id": {"$in": oldest}}, {"$set": {"startedBy": BEN.model_dump()}})
    return deployment.env["LOOPPLAN_MONGO_URI"]


async def test_a_search_costs_little_for_rare_words_and_for_common_ones(deployment, filled):
    admin, ben = Access(Caller("t", ANA, "admin"), Policy()).runs, Access(Caller("t", BEN, "member"), Policy()).runs
    ana, long_ago = Access(Caller("t", ANA, "member"), Policy()).runs, clock.now() - timedelta(minutes=MANY)
    async with open_database(filled) as db:
        for visible, only, expected in (
            *((ana, {"q": "order"}, PAGE), (ana, {"q": "a"}, 0), (ana, {"q": "order 7"}, 1)),
            *((ben, {"started_by": "admin"}, 0), (ana, {"started_by": "ben"}, 3)),
            *((admin, {"q": "order"}, PAGE), (admin, {"q": "order 1"}, 1), (admin, {"q": "order nowhere"}, 0)),
            *((admin, {"q": "order a"}, PAGE), (admin, {"q": "order", "plan": "old"}, 3), (ben, {"q": "order"}, 3)),
            *((admin, {"q": "order", "started_by": "ben"}, 3), (admin, {"q": "order", "status": "cancelled"}, 0)),
            *((admin, {"q": "order", "until": long_ago}, PAGE), (admin, {"started_by": "admin"}, PAGE)),
        ):
            length, examined = await effort(deployment, run_lists.page(db, visible, RunFilter(**only), None, PAGE))
            assert length == expected and examined < MANY / 4, (visible, only, examined)


async def test_a_page_of_the_audit_costs_little_wherever_it_begins(deployment, filled):
    long_ago = clock.now() - timedelta(minutes=MANY)
    sent = {"tenant": "t", "plan": "review", "createdAt": long_ago, "scope": "ops", "text": "", "mentions": []}
    sent |= dict.fromkeys(("runId", "stepId", "nodeId", "clientMessageId"), "x")
    deployment.mongo.messages.insert_many([sent | {"order": f"{number:06}"} for number in range(MANY)])
    async with open_database(filled) as db:
        middle = (await audit.page(db, "t", AuditFilter(category="effect"), None, MANY // 2, newest_first=False)).next
        for only, cursor, expected in (
            *(({}, None, PAGE), ({}, middle, PAGE), ({"actor": "ana"}, middle, PAGE), ({"actor": "ben"}, None, 0)),
            *(({"plan": "old"}, None, 0), ({"since": long_ago, "until": clock.now()}, middle, PAGE)),
        ):
            for newest_first in (False, True):
                reading = audit.page(db, "t", AuditFilter(**only), cursor, PAGE, newest_first=newest_first)
                length, examined = await effort(deployment, reading)
                assert length == expected and examined < MANY / 10, (only, cursor, newest_first, examined)


async def test_a_list_of_entries_costs_little_among_many_of_others(deployment):
    def written(path, actor=ANA, woke=()):
        facts = {"seq": 1, "version": 1, "value": 1, "at": clock.now(), "trigger_depth": 0, "woke": list(woke)}
        return StateEvent(event_id=path, namespace=path, path=f"{path}/note", actor=actor, **facts)

    bot = [Subscriber(kind="agent", id="bot")]
    events = [written(f"/tasks/{number}") for number in range(1, MANY)]
    events += [written("/tasks/0", woke=bot), written("/tasks/z", woke=bot), written("/z/1", BOT), written("/open/1")]
    policy = Policy(state_rules=[StateRule(id="open", pattern="/open/*", readers=Audience(agents=["bot"]))])
    async with open_database(deployment.env["LOOPPLAN_MONGO_URI"]) as db:

        async def store(tx):
            await state.reserve(db, tx, "t", {"/tasks/0": 1, "/tasks/z": 1})
            await state.append(db, tx, "t", events)

        await db.transact(store)
        agent, member = Access(Caller("t", BOT, "agent"), policy), Access(Caller("t", ANA, "member"), policy)
        for access, prefix, expected in ((agent, "", 4), (member, "", PAGE), (member, "/z", 1), (member, "/open", 0)):
            length, examined = await effort(deployment, state.entries(db, "t", access.state, prefix, None, PAGE))
            assert length == expected and examined < MANY / 10, (access.caller, prefix, examined)

"""The database of release 0.1.0 gains what the rules on access need."""

import asyncio
import json
from collections import Counter

import pytest

from loopplan.store import migrations
from loopplan.store.schema import FORMAT, open_database
from tests.state.support import as_user, paths_under
from tests.upgrades import recording

OLDEST = recording.load(recording.paths()[0])


@pytest.fixture
def old_database(deploy, monkeypatch):
    monkeypatch.setattr(migrations, "_BATCH", 5)

    def restored():
        recording.restore(OLDEST, (deployment := deploy()).mongo)
        return deployment

    return restored


async def migrated(deployment):
    async with open_database(deployment.env["LOOPPLAN_MONGO_URI"]):
        return recording.contents(deployment.mongo)


def assert_searched_and_audited(team):
    assert [run["key"] for run in team.all_of("/api/runs", q="7 ORDER")] == ["order-7"]
    stored, entries = OLDEST["database"], team.all_of("/api/audit")
    texts = [entry["details"]["text"] for entry in entries if entry["type"] == "approval.decided"]
    decided = [step for step in stored["steps"] if step["kind"] == "approval" and step.get("answer")]
    assert sorted(texts) == sorted(json.loads(step["ask"])["text"] for step in decided) != []
    types = Counter(entry["type"] for entry in entries)
    assert types["message"] == len(stored["messages"]) and types["run.cancelled"] and types["write_state"]


def test_stored_runs_and_entries_are_read_by_those_who_would_read_new_ones(services, tmp_path):
    with recording.served(OLDEST, services, tmp_path) as deployment:
        team = recording.RecordedTeam(deployment.url, OLDEST["keys"])

        def seen_by(user):
            return {run["runId"]: run for run in team.all_of("/api/runs", by=user)}

        runs, vic = seen_by(team.admin), team.admin.member("vic")
        [child] = [run for run in runs.values() if run["parent"] and run["plan"] == "review"]
        asked = {step["runId"] for step in OLDEST["database"]["steps"] if step["kind"] == "approval"}
        assert seen_by(team.ana).keys() == asked | {child["parent"]["runId"]}
        assert seen_by(vic) == seen_by(team.bot) == {}
        assert_searched_and_audited(team)

        source = team.admin.get("/api/plans/parent").json()["source"]
        team.admin.put("/api/plans/parent", content='{"visibleTo": {"members": ["vic"]},' + source.strip()[1:])
        assert seen_by(vic).keys() == {child["runId"], child["parent"]["runId"]}

        assert "/tasks/1/requests/a" in paths_under(as_user(team.admin, "agent", "classifier"), "/")
        assert paths_under(team.bot, "/") == []

        starter = as_user(team.admin, "member", "admin")
        team.admin.member("second", role="admin").put("/api/members/admin", json={"role": "member"})
        assert not any(run["limited"] for run in seen_by(starter).values())
        assert seen_by(starter).keys() == {name for name, run in runs.items() if run["startedBy"]["id"] == "admin"}


async def test_a_migration_that_is_cut_short_or_run_by_several_at_once_ends_the_same(old_database, monkeypatch):
    expected = await migrated(old_database())
    assert expected["meta"] == [{"_id": "format", "version": FORMAT, "pending": [], "reached": {}}]

    together = old_database()
    assert await asyncio.gather(*(migrated(together) for _ in range(3))) == [expected] * 3

    batches, deaths, interrupted = migrations.Progress.batches, 0, old_database()

    async def dying_in_the_second_batch(*arguments):
        whole = batches(*arguments)
        for last in (False, True):
            if batch := await anext(whole, None):
                yield batch
                if last:
                    raise InterruptedError

    monkeypatch.setattr(migrations.Progress, "batches", dying_in_the_second_batch)
    for _ in range(50):
        try:
            assert await migrated(interrupted) == expected and deaths > 2
            return
        except InterruptedError:
            deaths += 1
            assert interrupted.mongo.meta.find_one("format")["version"] == FORMAT
    pytest.fail("a restart does not go on from where the last attempt stopped")

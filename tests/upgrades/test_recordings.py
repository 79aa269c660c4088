"""What earlier releases stored, this one must open. A failure here is a fault in the change, not in the recording."""

import base64
import json
import re

import pytest
from pydantic_core import to_json
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

import worker
from loopplan.infra.payloads import data_converter
from loopplan.language.steps.registry import NODE_TYPES
from loopplan.language.values import Environment
from loopplan.model.runs import message_id, step_digest
from loopplan.store.schema import FORMAT, open_database
from tests.state.support import put, result_of
from tests.support.deployment import loopplan, ok, refusal
from tests.support.model_server import ModelServer, envelope
from tests.support.replay import CommitListener
from tests.upgrades import recording, story

RECORDINGS = recording.paths()
POSTED = ("scope", "text", "mentions")


@pytest.fixture(scope="module", params=RECORDINGS, ids=lambda path: path.name)
def recorded(request):
    return recording.load(request.param)


@pytest.fixture(scope="module")
def deployment(recorded, services, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgraded")
    with ModelServer() as model, recording.served(recorded, services, folder, model.env()) as deployment:
        model.default = envelope({"code": "new"})
        yield deployment


def within(then, now):
    """What is there now, less the keys that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: within(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(within, then, now))
    return now


async def replay(deployment, histories):
    """The commits that follow from the histories."""
    commits = []

    async def each():
        for name, text in histories:
            yield WorkflowHistory.from_json(name, text)

    async with open_database(deployment.env["LOOPPLAN_MONGO_URI"]) as db:
        options = {"workflow_runner": worker.workflow_runner(), "data_converter": data_converter(db)}
        listener = CommitListener(lambda _, commit: commits.append(commit))
        await Replayer(workflows=worker.WORKFLOWS, interceptors=[listener], **options).replay_workflows(each())
    return commits


def differences(recorded, commits):
    """Temporal compares only the kinds of commands. This compares what they would store with what was stored."""
    stored = {name: {one["_id"]: one for one in found} for name, found in recorded["database"].items()}
    wrong, states = [], {}

    def compare(what, then, now):
        if within(then, json.loads(to_json(now, exclude_none=True))) != then:
            wrong.append(what)

    for commit in sorted(commits, key=lambda commit: commit.number):
        run, name = stored["runs"][commit.run_id], f"{commit.run_id} {commit.number}"
        compare(
            f"events of {name}", json.loads(stored["run_events"][name]["items"])[commit.number == 0 :], commit.events
        )
        for opened in commit.opened:
            if step := stored["steps"].get(step_digest(commit.run_id, opened.step_id)):
                ask = json.loads(step["ask"], object_hook=without_nulls)
                compare(
                    f"step {opened.step_id} of {name}", [ask, json.loads(step["input"])], [opened.request, opened.input]
                )
            else:
                posted = stored["messages"][message_id(commit.run_id, opened.step_id)]
                compare(f"message {opened.step_id} of {name}", {key: posted[key] for key in POSTED}, opened.request)
        states |= {} if commit.state is None else {commit.run_id: commit.state}
        if commit.ending:
            then = [
                json.loads(run.get("output", "null")),
                json.loads(json.dumps(run.get("error")), object_hook=without_nulls),
            ]
            compare(f"end of {name}", then, [commit.ending.output, commit.ending.error])
    for run_id, state in states.items():
        compare(f"state of {run_id}", json.loads(stored["runs"][run_id]["state"]), state)
    return wrong


def without_nulls(found):
    return {key: value for key, value in found.items() if value is not None}


async def test_every_history_replays_to_the_commits_that_were_stored(recorded, deployment):
    commits = await replay(deployment, recorded["histories"])
    assert len(commits) == sum(run["commits"] for run in recorded["database"]["runs"])
    assert differences(recorded, commits) == []


async def test_a_change_to_what_is_committed_is_noticed(recorded, deployment, monkeypatch):
    monkeypatch.setattr(Environment, "render", lambda *_, **__: "WRONG")
    wrong = differences(recorded, await replay(deployment, recorded["histories"]))
    assert {what.split()[0] for what in wrong} == {"step", "message"}


def test_unchanged_source_keeps_its_version_number(recorded, team):
    for version in recorded["database"]["plan_versions"]:
        published = ok(team.admin.put(f"/api/plans/{version['name']}", content=version["source"]))
        assert (published["version"], published["digest"]) == (version["version"], version["digest"])


async def test_a_history_that_this_code_would_not_have_made_does_not(recorded, deployment):
    # Release 0.1.0 has an activity for each kind of job, and later ones share one.
    activity = re.compile('"name": "(call_model|run_jobs)"')
    name, text = next(history for history in recorded["histories"] if activity.search(history[1]))
    with pytest.raises(workflow.NondeterminismError):
        await replay(deployment, [(name, activity.sub('"name": "run_agent"', text))])


def test_the_recordings_have_every_workflow_every_ending_and_a_step_of_every_node_type():
    recordings = [recording.load(path) for path in RECORDINGS]
    text = "".join(history for one in recordings for _, history in one["histories"])
    endings = [f"WORKFLOW_EXECUTION_{how}" for how in ("COMPLETED", "FAILED", "CANCELED", "CONTINUED_AS_NEW")]
    names = [f'"name": "{workflow._Definition.must_from_class(found).name}"' for found in worker.WORKFLOWS]
    assert [wanted for wanted in endings + names if wanted not in text] == []

    assert set(NODE_TYPES) <= {kind for one in recordings for kind in one["nodeTypes"]}


def test_the_newest_recording_has_a_stretch_shared_jobs_and_a_retry():
    newest = recording.load(RECORDINGS[-1])
    text = "".join(history for _, history in newest["histories"])
    # A local activity's name is in the encoded details of its marker.
    details = b"".join(map(base64.b64decode, re.findall(r'"data": "([\w+/=]+)"', text)))
    assert b"run_stretch" in details and '"name": "run_jobs"' in text
    assert "step.retrying" in repr(newest["database"]["run_events"])


def test_a_stored_secret_opens_with_the_recordings_key(services, tmp_path):
    newest = recording.load(RECORDINGS[-1])
    assert story.TOKEN not in repr(newest)
    with recording.served(newest, services, tmp_path) as deployment:
        admin = recording.RecordedTeam(deployment.url, newest["keys"]).admin
        delivered = admin.post(
            ok(admin.get("/api/hooks/ci"))["url"], json={"sha": "c"}, headers={"Authorization": f"Bearer {story.TOKEN}"}
        )
    assert ok(delivered)["outcome"] == "stored"


def test_the_api_says_of_the_stored_database_what_it_said_then(recorded, team):
    for user, path, then in recorded["answers"]:
        # The changelog has this one: an agent that set no budget of its own gets today's default.
        then = (
            json.loads(json.dumps(then).replace('"maxTokens": 6000', '"maxTokens": 100000'))
            if "agents" in path
            else then
        )
        assert within(then, ok(getattr(team, user).get(path))) == then, path


@pytest.mark.parametrize("recorded", RECORDINGS[:1], indirect=True, ids=lambda path: path.name)
def test_a_run_of_the_first_release_can_only_be_rerun(deployment, team):
    for how, status in (("migrate", "running"), ("resume", "cancelled")):
        run = deployment.mongo.runs.find_one({"status": status, "commits": {"$gt": 0}, "parent": None})["_id"]
        refused = team.admin.post(f"/api/runs/{run}/{how}", json={"version": 1})
        assert refusal(refused) == (409, "run.not_resumable") and "can only be rerun" in refused.text


def test_old_keys_still_hold_and_what_was_owed_is_done(recorded, deployment, team):
    [run] = [run["runId"] for run in team.all_of("/api/runs", key="order-7")]
    body = {"plan": "review", "key": "order-7"}
    assert ok(team.admin.post("/api/runs", json=body, headers={"Idempotency-Key": "k"}))["runId"] == run
    assert refusal(team.admin.post("/api/runs", json=body)) == (409, "run.duplicate")
    assert ok(team.decide(run)) == ok(team.call_back(run)) == {"outcome": "replayed"}
    assert ok(put(team.admin, "/tasks/1/requests/a", idempotencyKey="k"))["version"] == 1

    deployment.start_worker()
    assert team.ended(recorded["owed"]["run"])["status"] == "succeeded"
    assert result_of(team.admin, recorded["owed"]["write"], "classifier")["data"] == {"code": "new"}
    assert team.ended(team.start(name="tasks", input={"product": "tea"}))["output"] == {"product": "tea"}


def test_a_new_database_is_stamped_with_its_format(deploy):
    deployment = deploy()
    deployment.new_tenant()
    assert deployment.mongo.meta.find_one("format")["version"] == FORMAT


@pytest.mark.parametrize("command", ["serve --port 0", "worker", "tenant create acme"])
def test_a_database_of_a_newer_format_is_refused_and_left_as_it_is(deploy, command):
    deployment, stamp = deploy(), {"_id": "format", "version": FORMAT + 1}
    deployment.mongo.meta.insert_one(stamp)
    done = loopplan(*command.split(), env=deployment.env)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"store.too_new: the database has format {FORMAT + 1}" in done.stderr
    assert recording.contents(deployment.mongo) == {"meta": [stamp]} and not deployment.mongo.runs.index_information()

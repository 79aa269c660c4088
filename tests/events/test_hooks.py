"""Inbound webhooks, as their senders and a tenant's users meet them."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.events.senders import SENDERS
from tests.support.deployment import eventually, ok, refusal
from tests.support.outside import SECRET
from tests.support.plans import TEXT, edge, literal, node, plan, ref

PATH = "/builds/{{ body.sha }}/finished"
BUILD = {"id": "evt_1", "sha": "abc", "status": "completed"}
WRITTEN = "/api/state/entries/builds/abc/finished"


class Hook:
    def __init__(self, admin, verify="github", name="ci", **more):
        self.admin, self.verify = admin, verify
        document = {"verify": verify, "secret": SECRET, "path": PATH, **more}
        self.url = ok(admin.put(f"/api/hooks/{name}", json=document))["url"]

    def send(self, body=BUILD, headers=None, **signing):
        raw = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        headers = SENDERS[self.verify](raw, **signing) if headers is None else headers
        return httpx.post(self.url, content=raw, headers=headers, verify=False, timeout=60)

    def versions(self):
        """Of every entry that the tenant has."""
        return {entry["path"]: entry["version"] for entry in ok(self.admin.get("/api/state/entries"))["items"]}


ONCE = {"/builds/abc/finished": 1}
every_scheme = pytest.mark.parametrize("scheme", SENDERS)


@every_scheme
def test_a_signed_delivery_is_stored_before_it_is_acknowledged(admin, scheme):
    body = BUILD | {"title": "修复 café 🎉"}
    response = Hook(admin, scheme).send(body)
    entry = ok(admin.get(WRITTEN))
    assert (response.status_code, response.json()) == (202, {"outcome": "stored", "eventId": entry["eventId"]})
    assert (entry["value"], entry["actor"]) == (body, {"type": "hook", "id": "ci"})


@every_scheme
def test_a_bad_signature_is_refused_and_writes_nothing(admin, scheme):
    hook = Hook(admin, scheme)
    responses = [hook.send(secret="whsec_" + "A" * 32), hook.send(headers={}), hook.send(headers=admin.headers)]
    if scheme != "bearer":
        responses.append(hook.send(headers=SENDERS[scheme](b"{}")))
    assert {refusal(response) for response in responses} == {(401, "hook.signature_invalid")}
    assert hook.versions() == {}


@pytest.mark.parametrize("scheme", ["stripe", "standard"])
def test_a_stale_timestamp_is_refused_and_writes_nothing(admin, scheme):
    hook = Hook(admin, scheme)
    assert {refusal(hook.send(age=age)) for age in (3600, -3600)} == {(401, "hook.timestamp_stale")}
    assert hook.versions() == {}


def test_a_body_may_have_one_mebibyte_and_no_more(admin):
    def of_size(size):
        return b'{"sha":"abc","log":"'.ljust(size - 2, b"x") + b'"}'

    hook = Hook(admin)
    assert refusal(hook.send(of_size(2**20 + 1))) == (413, "limit.request_size")
    assert hook.versions() == {}
    assert hook.send(of_size(2**20)).status_code == 202


@pytest.mark.parametrize("body", [b"payload=%7B%7D", b"", b'{"sha": "abc", "n": NaN}', b"[" * 500 + b"]" * 500])
def test_a_body_that_is_not_json_is_refused(admin, body):
    hook = Hook(admin)
    assert refusal(hook.send(body)) == (422, "request.invalid")
    assert hook.versions() == {}


def test_a_bearer_secret_need_not_be_ascii(admin):
    hook = Hook(admin, "bearer", secret="contraseña")
    assert hook.send(headers={"Authorization": "Bearer contraseña".encode()}).status_code == 202


@every_scheme
def test_repeats_are_written_once_even_if_they_come_together(admin, scheme):
    hook = Hook(admin, scheme)
    with ThreadPoolExecutor(6) as threads:
        told = [ok(response) for response in threads.map(lambda age: hook.send(age=age), range(6))]
    assert told == [ok(hook.send())] * 6
    assert hook.versions() == ONCE


@every_scheme
def test_another_delivery_to_the_same_path_is_a_new_version(admin, scheme):
    hook = Hook(admin, scheme)
    ok(hook.send())
    ok(hook.send(BUILD | {"id": "evt_2"}, delivery="2"))
    assert hook.versions() == {"/builds/abc/finished": 2}


@pytest.mark.parametrize("scheme", ["stripe", "standard"])
def test_a_repeat_whose_body_has_changed_is_acknowledged_as_the_first(admin, scheme):
    hook = Hook(admin, scheme)
    assert ok(hook.send(BUILD | {"pending_webhooks": 2})) == ok(hook.send(BUILD | {"pending_webhooks": 1}))
    assert ok(admin.get(WRITTEN))["value"]["pending_webhooks"] == 2


def test_a_bearer_key_that_is_used_for_another_body_is_refused(admin):
    hook = Hook(admin, "bearer")
    ok(hook.send())
    assert refusal(hook.send(BUILD | {"sha": "def"})) == (409, "state.key_reused")
    assert hook.versions() == ONCE


def test_a_repeat_is_known_after_the_hooks_path_has_changed(admin):
    ok(Hook(admin).send())
    moved = Hook(admin, path="/moved/{{ body.sha }}")
    ok(moved.send())
    assert moved.versions() == ONCE


def test_two_hooks_each_write_the_same_delivery(admin):
    for name in ("ci", "mirror"):
        ok((hook := Hook(admin, name=name)).send())
    assert hook.versions() == {"/builds/abc/finished": 2}


def test_a_delivery_is_ignored_if_when_is_false_or_cannot_be_worked_out(admin):
    hook = Hook(admin, when="body.status == 'completed'")
    for body in (BUILD | {"status": "queued"}, {"zen": "A ping"}, [1], None):
        assert ok(hook.send(body))["outcome"] == "ignored"
    assert hook.versions() == {}
    assert ok(hook.send())["outcome"] == "stored"


def test_a_placeholder_fills_exactly_one_segment(admin):
    hook = Hook(admin)
    for sha in ("a/b", "/", "..", ".", "", "*", "**", "a\nb", "x" * 257, None, ["a"], {"a": 1}):
        assert refusal(hook.send({"sha": sha})) == (422, "expr.failed"), sha
    assert refusal(hook.send({})) == (422, "expr.failed")
    for sha in (12345678901234567890, "a%2Fb", "{{ body.sha }}", "请求"):
        ok(hook.send({"sha": sha}))
    segments = {path.split("/")[2] for path in hook.versions()}
    assert segments == {"12345678901234567890", "a%2Fb", "{{ body.sha }}", "请求"}


@pytest.mark.parametrize(
    "mistake",
    [
        {"path": "/{{ body.kind }}/x"},
        {"path": "/builds/*"},
        {"path": "/builds//x"},
        {"path": "/builds/{{ event.id }}"},
        {"path": "/builds/{{ body.sha }"},
        {"path": "/builds/{sha}"},
        {"path": "/tasks/{{ body.task }}/agents/bot/results"},
        {"when": "body.status =="},
        {"when": "event.value == 1"},
        {"verify": "none"},
        {"verify": "standard", "secret": "not base64"},
        {"secret": ""},
    ],
    ids=str,
)
def test_a_hook_that_could_not_work_is_refused(admin, mistake):
    document = {"verify": "github", "secret": SECRET, "path": PATH} | mistake
    assert refusal(admin.put("/api/hooks/ci", json=document)) == (422, "request.invalid")


def test_only_the_hook_and_admins_write_under_its_path(team):
    hook, other = Hook(team.admin), Hook(team.admin, name="other", path="/builds/{{ body.sha }}/{{ body.status }}/x")
    for user in (team.ana, team.bot):
        for path in (WRITTEN, f"{WRITTEN}/below"):
            assert refusal(user.put(path, json={"value": 1})) == (403, "forbidden")
        writes = [{"path": "/notes/1", "value": 1}, {"path": "builds/abc/finished", "value": 1}]
        assert refusal(user.post("/api/state/batch", json={"writes": writes})) == (403, "forbidden")
    assert hook.versions() == {}
    ok(team.ana.put("/api/state/entries/builds/abc/notes", json={"value": 1}))
    ok(team.admin.put(WRITTEN, json={"value": 1}))
    ok(other.send())


def test_a_plan_cannot_write_under_a_hooks_path_even_if_an_admin_starts_it(team):
    hook = Hook(team.admin)
    write = node("write", "write_state", {"path": "/builds/abc/finished", "value": literal(1)})
    run = team.ended(team.start(plan([write], ["write.completed > done"])))
    assert run["error"]["cause"]["code"] == "forbidden"
    assert hook.versions() == {}


def add_trigger(team, sha):
    read = node("read", "read_state", {"path": "/builds/{{ plan.input.sha }}/finished", "output": {"status": TEXT}})
    edges = [edge("read.completed > done", status=ref("output.status"))]
    team.publish(plan([read], edges, input={"sha": TEXT}, output={"status": TEXT}))
    trigger = {"plan": "p", "source": {"state": "/builds/*/finished"}, "input": {"sha": ref(sha)}}
    ok(team.admin.put("/api/triggers/deploy", json=trigger))


def test_a_trigger_starts_one_run_for_a_delivery_and_its_repeat(team):
    hook = Hook(team.admin)
    add_trigger(team, "event.value.sha")
    assert ok(hook.send()) == ok(hook.send())
    run = team.ended(eventually(lambda: team.all_of("/api/runs"))[0]["runId"])
    assert (run["output"], run["startedBy"]) == ({"status": "completed"}, {"type": "hook", "id": "ci"})
    assert len(team.all_of("/api/state/wakes", status="ready")) == len(team.all_of("/api/runs")) == 1


def test_a_triggers_error_entry_may_lie_under_a_hooks_path(team):
    hook = Hook(team.admin, path="/builds/{{ body.sha }}/{{ body.status }}")
    add_trigger(team, "event.value.missing")
    event_id = ok(hook.send(BUILD | {"status": "finished"}))["eventId"]
    entry = ok(team.admin.get(f"/api/state/entries/builds/abc/triggers/deploy/errors/{event_id}?wait=30"))
    assert entry["value"]["code"]


def test_a_deleted_hook_takes_no_delivery_keeps_its_entries_and_frees_its_path(team):
    ok((hook := Hook(team.admin)).send())
    assert refusal(team.ana.put(WRITTEN, json={"value": 1}))[0] == 403
    ok(team.admin.delete("/api/hooks/ci"))
    assert refusal(hook.send(BUILD | {"sha": "def"})) == refusal(team.admin.get("/api/hooks/ci")) == (404, "not_found")
    assert hook.versions() == ONCE
    assert ok(team.ana.put(WRITTEN.replace("abc", "def"), json={"value": 1}))["version"] == 1


def test_a_new_secret_replaces_the_old_one_at_once(admin):
    ok(Hook(admin).send())
    hook = Hook(admin, secret="another secret")
    assert (hook.send().status_code, hook.send(secret="another secret").status_code) == (401, 202)


def test_tenants_do_not_share_hooks_or_deliveries(admin, deployment):
    ours, theirs = Hook(admin), Hook(deployment.new_tenant())
    assert ok(ours.send()) != ok(theirs.send())
    assert ours.versions() == theirs.versions() == ONCE


def test_only_admins_manage_hooks(team):
    Hook(team.admin)
    document = {"verify": "bearer", "secret": "mine", "path": PATH}
    for user in (team.ana, team.bot):
        one = "/api/hooks/ci"
        responses = [user.get("/api/hooks"), user.get(one), user.put(one, json=document), user.delete(one)]
        assert {refusal(response) for response in responses} == {(403, "forbidden")}


def test_a_hooks_secret_is_neither_shown_nor_stored_in_the_clear(admin, deployment):
    document = {"verify": "standard", "secret": SECRET, "path": PATH}
    one = "/api/hooks/ci"
    seen = [ok(admin.put(one, json=document)), ok(admin.get(one)), ok(admin.get("/api/hooks"))]
    seen += [*deployment.mongo.directory.find({"tenant": admin.tenant}), ok(admin.delete(one))]
    assert SECRET.removeprefix("whsec_") not in str(seen)


def test_the_command_line_applies_lists_and_removes_a_hook(admin, tmp_path, monkeypatch):
    file = tmp_path / "ci.yaml"
    file.write_text(f'kind: Hook\nid: ci\nverify: github\nsecret: "${{CI_HOOK_SECRET}}"\npath: "{PATH}"\n')
    monkeypatch.setenv("CI_HOOK_SECRET", SECRET)
    url, body = f"{admin.url}/hooks/{admin.tenant}/ci", json.dumps(BUILD).encode()
    assert url in admin.cli("apply", file).stdout.split()
    assert httpx.post(url, content=body, headers=SENDERS["github"](body), verify=False).status_code == 202
    assert url in admin.cli("hook", "list").stdout.split()
    assert admin.cli("hook", "remove", "ci").returncode == 0
    assert ok(admin.get("/api/hooks"))["items"] == []

import httpx
import pytest

from tests.support.deployment import User, eventually, loopplan, ok, refusal


def test_a_key_is_stored_only_as_a_hash_and_stops_working_when_revoked(admin, deployment):
    ok(admin.put("/api/members/ana", json={}))
    new = ok(admin.post("/api/keys", json={"actor": {"type": "member", "id": "ana"}}))
    ana = User(admin.url, new["key"])
    assert ok(ana.get("/api/me"))["actor"] == {"type": "member", "id": "ana"}
    assert new["key"] not in str(list(deployment.mongo.keys.find())) + admin.get("/api/keys").text
    ok(admin.delete(f"/api/keys/{new['id']}"))
    assert refusal(ana.get("/api/me")) == (401, "unauthorized")


def test_a_revoked_key_stops_working_on_every_api_process(admin, deployment):
    other = deployment.start_api()
    new = ok(admin.post("/api/keys", json={"actor": {"type": "member", "id": "admin"}}))
    there = User(other.url, new["key"])
    ok(there.get("/api/me"))
    ok(admin.delete(f"/api/keys/{new['id']}"))
    eventually(lambda: there.get("/api/me").status_code == 401)
    other.stop()


@pytest.mark.parametrize("header", [None, b"Bearer", b"Basic abc", b"Bearer nope", b"Bearer \xff\xfe"])
def test_a_malformed_key_is_a_coded_401(deployment, header):
    response = httpx.get(f"{deployment.url}/api/members", headers={"Authorization": header} if header else {})
    assert refusal(response) == (401, "unauthorized")


def test_only_an_admin_writes_the_directory_and_tenants_do_not_see_each_other(admin, deployment):
    ana = admin.member("安娜", aliases=["on call"])
    assert ok(ana.get("/api/members/安娜"))["aliases"] == ["on call"]
    assert refusal(ana.put("/api/members/安娜", json={"role": "admin"})) == (403, "forbidden")
    assert refusal(admin.member("visitor", role="guest").get("/api/members")) == (403, "forbidden")
    assert refusal(deployment.new_tenant().get("/api/members/安娜")) == (404, "not_found")


def test_an_admin_cannot_lock_themselves_out(admin):
    assert refusal(admin.put("/api/members/admin", json={"name": "Root"})) == (409, "member.own_role")


def test_lists_come_in_pages(admin):
    for name in "bcd":
        ok(admin.put(f"/api/scopes/{name}", json={}))
    first = ok(admin.get("/api/scopes?limit=2"))
    second = ok(admin.get("/api/scopes", params={"limit": 2, "cursor": first["next"]}))
    assert [scope["id"] for scope in first["items"] + second["items"]] == ["b", "c", "d"]
    assert second["next"] is None


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b'{"onDuty": "no"}', b'{"nmae": "x"}', b'{"name": "\\ud800"}', b"\xff", b"[" * 100_000, b"NaN"],
    ids=lambda body: repr(body[:20]),
)
def test_a_malformed_body_is_a_coded_422(admin, body):
    response = admin.put("/api/members/ana", content=body, headers={"Content-Type": "application/json"})
    assert refusal(response) == (422, "request.invalid")


def test_tenants_and_keys_from_the_command_line(deployment):
    created = loopplan("tenant", "create", "acme", env=deployment.env)
    admin = User(deployment.url, created.stdout.strip())
    assert ok(admin.get("/api/me"))["role"] == "admin"
    assert "tenant.exists" in loopplan("tenant", "create", "acme", env=deployment.env).stderr
    second = User(deployment.url, admin.cli("key", "create", "admin").stdout.strip())
    assert ok(second.get("/api/me"))["tenant"] == "acme"

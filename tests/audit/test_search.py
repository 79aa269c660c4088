"""Finding runs."""

from datetime import datetime

from loopplan_client import Client
from tests.approvals.support import asking, steps
from tests.console.support import signed_in
from tests.support.deployment import ok, refusal

RETURNS = steps({"return": {}}, input={"note": "string"})
ASKS_ANA = asking(assignee="ana") | {"input": {"note": "string"}}


def found(user, **query):
    return [run["runId"] for run in ok(user.get("/api/runs", params=query))["items"]]


def test_a_run_is_found_by_its_id_or_by_words_of_its_key_and_input_in_any_case_and_script(office):
    admin = office.admin
    shoes = office.start(RETURNS, key="return:order-7421", input={"note": "Größe falsch, ΚΟΚΚΙΝΟΣ 退货申请 café 4,000"})
    hat = office.start(key="return:order-74210", input={"note": f"$where .* like {shoes}"})
    for q in ("7421", "ORDER-7421", "GRÖSSE 7421", "κοκκινος", "退货", "货", "cafe 4000", "CAFÉ 4,000"):
        assert found(admin, q=q) == [shoes], q
    assert found(admin, q="return") == found(admin, q=shoes) == found(admin, q=" ") == [hat, shoes]
    assert found(admin, q=hat.upper()) == found(admin, q=hat[2:]) == found(admin, q="$where") == [hat]
    assert found(admin, q="742") == found(admin, q=".*") == found(admin, q="7421 like") == []
    assert found(admin, q=hat, plan="other") == found(office.ben, q=hat) == []
    first = ok(admin.get("/api/runs", params={"q": shoes, "limit": 1}))
    assert found(admin, q=shoes, cursor=first["next"]) == [shoes]
    assert [line.split()[0] for line in admin.cli("runs", "order", "7421", "--since", "PT1H").stdout.splitlines()] == [
        "RUN",
        shoes,
    ]


def test_someone_who_was_only_asked_to_decide_matches_the_key_and_never_the_input(office):
    run = office.open(ASKS_ANA, key="raise-7", input={"note": "salary 91000"})
    assert found(office.sam, q="91000") == found(office.ana, q="raise 7") == found(office.ana, q=run) == [run]
    for more in ({}, {"key": "raise-7"}, {"waitingOn": "ana"}, {"startedBy": "sam"}):
        assert found(office.ana, q="91000", **more) == found(office.ana, q="raise 91000", **more) == []


def test_runs_are_filtered_by_starter_and_by_time(office):
    admin = office.admin
    early, late = office.start(RETURNS, by=office.sam, input={"note": "a"}), office.start(input={"note": "a"})
    between = office.read(late)["startedAt"]
    assert found(admin, startedBy="sam") == found(admin, until=between) == [early]
    assert found(admin, since=between) == found(admin, startedBy="admin", q="a", since="PT1H") == [late]
    assert found(admin, since="0001-01-01", until="9999-12-31") == [late, early]
    assert found(office.ben, startedBy="sam") == found(admin, until="P1D") == []
    assert "such as 2030-01-31T09:00:00Z" in admin.get("/api/runs?since=yesterday").json()["message"]
    with Client(admin.url, admin.key) as client:
        assert [run.run_id for run in client.list_runs(until=datetime.fromisoformat(between), q="A")] == [early]
    call = {"name": "list_runs", "arguments": {"q": "a", "since": between}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    reply = ok(admin.post("/mcp", json=message, headers={"Accept": "application/json, text/event-stream"}))
    assert [run["runId"] for run in reply["result"]["structuredContent"]["items"]] == [late]


def test_a_parent_waits_on_whoever_its_child_waits_on_and_the_child_is_marked(office):
    office.publish(asking(assignee="ana"), "inner")
    parent = office.start(steps({"id": "call", "callPlan": {"plan": "inner"}}), by=office.sam)
    child = ok(office.ana.get("/api/inbox?wait=30"))["items"][0]["runId"]
    assert found(office.sam, waitingOn="ana") == found(office.ana, waitingOn="ana") == [child, parent]
    assert found(office.sam, waitingOn="ben") == []
    assert signed_in(office.sam).read("/runs").count("Child run") == 1


def test_every_list_refuses_a_parameter_that_it_does_not_know(admin):
    paths = ok(admin.get("/openapi.json"))["paths"]
    lists = [path for path, methods in paths.items() if "Page_" in str(methods.get("get", {}).get("responses"))]
    assert {"/api/runs", "/api/audit", "/api/members", "/api/runs/{id}/events"} <= set(lists)
    for path in lists:
        assert refusal(response := admin.get(path, params={"colour": "red"})) == (422, "request.invalid"), path
        assert "query.colour" in response.json()["message"]
    assert "startedBy" in admin.get("/api/runs?started_by=ana").json()["message"]

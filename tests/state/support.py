"""Short ways to do what the state layer's tests all do."""

from temporalio.client import Client

from tests.support.deployment import User, ok, run_async
from tests.support.dialogue import CODE

REQUEST = {"product": "earphones"}


def as_user(admin, kind, name):
    return User(admin.url, ok(admin.post("/api/keys", json={"actor": {"type": kind, "id": name}}))["key"])


def put(user, path, value=REQUEST, **options):
    return user.put(f"/api/state/entries{path}", json={"value": value, **options})


def batch(user, writes, **options):
    return user.post("/api/state/batch", json={"writes": writes, **options})


def value_at(user, path):
    return ok(user.get(f"/api/state/entries{path}?wait=60"))["value"]


def paths_under(user, prefix):
    return [entry["path"] for entry in every(user, "/api/state/entries", prefix=prefix)]


def every(user, route, **query):
    items, cursor = [], {}
    while True:
        page = ok(user.get(route, params={"limit": 1000} | query | cursor))
        items += page["items"]
        if not page["next"]:
            return items
        cursor = {"cursor": page["next"]}


def event_of(user, receipt):
    return ok(user.get(f"/api/state/events/{receipt['eventId']}"))


def wakes_of(user, receipt):
    return ok(user.get(f"/api/state/events/{receipt['eventId']}/wakes"))["items"]


def outcome_path(receipt, kind="results", agent="hs"):
    return "/".join([*receipt["path"].split("/")[:3], "agents", agent, kind, receipt["eventId"]])


def result_of(user, receipt, agent="hs"):
    return value_at(user, outcome_path(receipt, "results", agent))


def error_of(user, receipt, agent="hs"):
    return value_at(user, outcome_path(receipt, "errors", agent))


def declare(admin, name="hs", *, profile=None, **contract):
    """Put a facade whose contract differs from the usual one as the arguments say."""
    ok(admin.put("/api/skills/classify", json={"instructions": "Classify.", "output_schema": CODE}))
    usual = {
        "input": {"schema": {"type": "object", "required": ["product"]}},
        "trigger": {"pattern": "/tasks/*/requests/*"},
    }
    document = {"skillIds": ["classify"], "stateContract": usual | contract} | (profile or {})
    ok(admin.put(f"/api/agents/{name}", json=document))


def subscribe(admin, name="hs", **options):
    declare(admin, name, **options)
    return ok(admin.post(f"/api/agents/{name}/contract/apply"))


def with_temporal(deployment, work):
    async def connected():
        return await work(await Client.connect(deployment.services.temporal_address))

    return run_async(connected())


def describe(deployment, workflow_id):
    return with_temporal(deployment, lambda client: client.get_workflow_handle(workflow_id).describe())

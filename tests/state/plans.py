"""Small plans for the state layer's tests."""

import itertools

from tests.support.deployment import ok
from tests.support.plans import TEXT, edge, node, plan, ref

PRODUCT = {"product": ref("event.value.product")}


def write_state(path, value):
    return node("write", "write_state", {"path": path, "value": value})


def read_state(path, output):
    return node("read", "read_state", {"path": path, "output": output})


def publish(admin, name, *nodes, output=None):
    """A plan that takes `product`, goes through the nodes in order, and gives the last one's `output` fields."""
    nodes = nodes or [write_state("/log/1", ref("plan.input.product"))]
    ids = [one["id"] for one in nodes]
    edges = [f"{one}.completed > {following}" for one, following in itertools.pairwise(ids)]
    edges.append(edge(f"{ids[-1]}.completed > done", **{field: ref(f"output.{field}") for field in output or {}}))
    ok(admin.put(f"/api/plans/{name}", json=plan(nodes, edges, input={"product": TEXT}, output=output or {})))


def ended(user, run_id):
    return ok(user.get(f"/api/runs/{run_id}?wait=60"))


def next_run(user):
    """The run of the one item in the user's inbox, once it is there."""
    [item] = ok(user.get("/api/inbox?wait=60"))["items"]
    return item["runId"]

"""Small plans for the state layer's tests."""

import json

from tests.support.deployment import ok

TEXT = {"type": "string", "required": True}
PRODUCT = {"product": {"ref": "event.value.product"}}


def publish(admin, name, *nodes, output=None):
    """A plan that takes `product`, goes through the nodes in order, and gives the last one's `output` fields."""
    steps = [node | {"id": f"n{index}"} for index, node in enumerate(nodes)]
    ids = [step["id"] for step in steps] + ["done"]
    edges = []
    for step, following in zip(steps, ids[1:], strict=True):
        onward = (
            {"approved": following, "rejected": "failed"} if "requestApproval" in step else {"completed": following}
        )
        for port, target in onward.items():
            bindings = {field: {"ref": f"output.{field}"} for field in output or {} if target == "done"}
            ends = {"source": {"nodeId": step["id"], "port": port}, "target": {"nodeId": target}}
            edges.append({"id": f"e{len(edges)}", "bindings": bindings} | ends)
    steps.append({"id": "done", "type": "end", "end": {"outcome": "succeeded"}})
    graph = {"entry": {"nodeId": ids[0]}, "nodes": steps, "edges": edges}
    if nodes:
        steps.append({"id": "failed", "type": "end", "end": {"outcome": "failed", "code": "went_wrong"}})
        graph["onFailure"] = "failed"
    document = {"apiVersion": "loop.plan/v1", "kind": "PlanVersion", "input": {"product": TEXT}, "graph": graph}
    ok(admin.put(f"/api/plans/{name}", content=json.dumps(document | {"output": output or {}})))


def write_state(path, value):
    return {"type": "write_state", "writeState": {"path": path, "value": value}}


def read_state(path, output):
    return {"type": "read_state", "readState": {"path": path, "output": output}}


def approval(assignee):
    return {"type": "request_approval", "requestApproval": {"assignee": assignee, "summary": "Go on?"}}


def callback(responder, scope):
    where = {"scope": {"value": scope}, "workScope": {"value": scope}, "responder": {"value": responder}}
    message = where | {"text": "Pay.", "completion": "callback", "callbackOutput": {"paymentId": TEXT}}
    return {"type": "send_message", "sendMessage": message}


def ended(user, run_id):
    return ok(user.get(f"/api/runs/{run_id}?wait=60"))


def answer_next(user, kind, **answer):
    """Answer the first item in the user's inbox, and give the item."""
    [item] = ok(user.get("/api/inbox?wait=60"))["items"]
    ok(user.post(f"/api/runs/{item['runId']}/steps/{item['stepId']}/{kind}", json=answer | {"idempotencyKey": "k"}))
    return item

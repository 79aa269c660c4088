"""Short ways to write plans that call a service, and to resume and migrate their runs."""

from tests.approvals.support import Office
from tests.connections.support import connect
from tests.support.deployment import ok


def post(name, path=None, body=None, connection="erp", **beside):
    """It is not idempotent, so it is tried once."""
    request = {"connection": connection, "method": "POST", "path": path or f"/{name}"} | (
        {"json": body} if body else {}
    )
    return {"id": name, "httpRequest": request, **beside}


def undone_by(path, body=None):
    return {"undo": {"httpRequest": post("", path, body)["httpRequest"]}}


def ask(name="approve", summary="May we?", beside=None, **config):
    return {"id": name, "requestApproval": (config or {"assignee": "ana"}) | {"summary": summary}, **(beside or {})}


class Operators(Office):
    def __init__(self, admin, service):
        super().__init__(admin)
        self.service = service
        connect(self, service.url)
        connect(self, service.url, "keyed", idempotent=True)

    def called(self):
        return [call.target for call in self.service.calls]

    def failed(self, written=None, **body):
        """Start a run as Sam, and wait until it has failed."""
        run = self.start(written, by=self.sam, **body)
        assert self.ended(run)["status"] == "failed"
        return run

    def resume(self, run, by=None, **body):
        return (by or self.admin).post(f"/api/runs/{run}/resume", json=body)

    def migrate(self, run, version=2, by=None, **body):
        return (by or self.admin).post(f"/api/runs/{run}/migrate", json={"version": version, **body})

    def cancel(self, run):
        return ok(self.admin.post(f"/api/runs/{run}/cancel"))

    def steps(self, run, by=None, **query):
        return {step["stepId"]: step for step in self.all_of(f"/api/runs/{run}/steps", by=by, **query)}

"""A team with a finance department, and short ways to write and answer one approval."""

from tests.support.deployment import ok
from tests.support.plans import Team


def steps(*written, **header):
    return {"apiVersion": "loop.plan/v1", "kind": "PlanVersion", **header, "steps": list(written)}


def asking(*, beside=None, returns=("actor",), **config):
    """A plan with the one step `approve`. Its output is the named parts of the approval's."""
    approval = {"id": "approve", "requestApproval": {"summary": "May we?", **config}, **(beside or {})}
    return steps(approval, {"return": {name: f"{{{{ steps.approve.{name} }}}}" for name in returns}})


def finance(**more):
    return asking(candidates={"scope": "finance"}, returns=["actors"], **more)


class Office(Team):
    """Ana, Ben, Cy and Sam are in finance. Sam starts the runs, and reports to Ana, who reports to Dee."""

    def __init__(self, admin):
        self.admin = admin
        self.dee, self.ben, self.cy = map(admin.member, ("dee", "ben", "cy"))
        self.ana, self.sam = admin.member("ana", manager="dee"), admin.member("sam", manager="ana")
        ok(admin.put("/api/scopes/finance", json={"members": ["ana", "ben", "cy", "sam"]}))

    def open(self, written, first=None, **body):
        """Start a run as Sam, and wait until it has asked its first approver."""
        run = self.start(written, by=self.sam, **body)
        self.item(first or self.ana, run)
        return run

    def inbox(self, user, **query):
        return [item["runId"] for item in self.all_of("/api/inbox", by=user, **query)]

    def reassign(self, run, to, by=None, **more):
        return (by or self.admin).post(f"/api/runs/{run}/steps/approve/reassign", json={"to": to, **more})

    def away(self, member, delegate):
        ok(self.admin.put(f"/api/members/{member}/away", json={"until": "2999-01-01T00:00:00Z", "delegate": delegate}))

    def output(self, run):
        ended = self.ended(run)
        assert ended["status"] == "succeeded", ended["error"]
        return ended["output"]

    def of_type(self, run, kind):
        return [event for event in self.events(run) if event["type"] == kind]

"""A team with something private of every kind. Each private text is a marker that a test can look for in a response."""

from tests.state.support import put, subscribe, wakes_of
from tests.support.deployment import eventually, ok
from tests.support.dialogue import Chat
from tests.support.plans import Team

RAISE = """
apiVersion: loop.plan/v1
kind: PlanVersion
visibleTo: {scopes: [payroll]}
input: {salary: string}
state: {note: {type: string, default: ""}}
steps:
  - setVariable: {note: "{{ 'VARI' + 'ABLE_' }}"}
  - sendMessage: {scope: payroll, text: "{{ 'MESS' + 'AGE_' }}"}
  - id: both
    parallel:
      first:
        - {id: approve, requestApproval: {assignee: ana, summary: "{{ 'OWN' + '_STEP_' }}"}}
      second:
        - id: countersign
          requestApproval: {assignee: "{{ 'colle' + 'ague_' }}", summary: "{{ 'OTHER' + '_STEP_' }}"}
  - return: {result: "{{ 'OUT' + 'PUT_' }}"}
"""
"""Members can read a plan's source, so the markers appear only once it runs."""


class Scene:
    """The approver is ana. The viewer is in the scope that the plan names. The agent has no part in any of it."""

    def __init__(self, deployment):
        self.team = team = Team(admin := deployment.new_tenant())
        self.tenant, self.starter, self.colleague = admin.tenant, admin.member("sam"), admin.member("colleague_")
        # The starter comes last, because only their requests change anything.
        self.callers = {
            "other tenant": deployment.new_tenant(),
            "guest": admin.member("gus", role="guest"),
            "agent": team.bot,
            "stranger": admin.member("stan"),
            "approver": team.ana,
            "viewer": admin.member("vic"),
            "starter": self.starter,
        }
        ok(admin.put("/api/scopes/payroll", json={"members": ["vic"]}))
        ok(admin.put("/api/plans/raise", content=RAISE))
        self._runs()
        self._state()

    def _runs(self):
        team = self.team
        self.running, self.failed, self.succeeded = runs = [
            team.start(name="raise", by=self.starter, key=f"raise-{number}", input={"salary": "INPUT_"})
            for number in range(3)
        ]
        for run in runs:
            team.item(self.colleague, run)
        ok(team.decide(self.failed, "countersign", "rejected", by=self.colleague, comment="ERROR_"))
        ok(team.decide(self.succeeded, "countersign", by=self.colleague))
        team.approve(self.succeeded)
        assert [team.ended(run)["status"] for run in runs[1:]] == ["failed", "succeeded"]

    def _state(self):
        """Requests that wait for a person and requests that failed: one of each for members, and one under a rule."""
        admin = self.team.admin
        subscribe(admin, "desk", delivery={"mode": "intake-only"})
        rule = {"pattern": "/tasks/RULED_PATH_", "readers": {"members": ["sam"]}}
        ok(admin.put("/api/state/rules/closed", json=rule))
        written = [
            ok(put(self.starter, f"/tasks/{task}/requests/{name}", {field: marker}))
            for task, marker in (("OPEN_PATH_", "OPEN_VALUE_"), ("RULED_PATH_", "RULED_VALUE_"))
            for name, field in (("fit", "product"), ("unfit", "colour"))
        ]
        eventually(lambda: [wakes_of(admin, one)[0]["status"] for one in written] == ["ready", "failed"] * 2)
        self.open_event, _, self.intake_event, self.event = (one["eventId"] for one in written)
        self.session = Chat(self.starter, "desk").id

    def markers_in(self, text):
        ids = {"RUN": (self.running, self.failed, self.succeeded), "SESSION": (self.session,)}
        found = {name for name, some in ids.items() if any(one in text for one in some)}
        return found | {marker for marker in _TEXTS if f"{marker}_" in text}


_OF_A_RUN = {"INPUT", "VARIABLE", "OUTPUT", "ERROR", "OWN_STEP", "OTHER_STEP"}
_OPEN, _RULED = {"OPEN_PATH", "OPEN_VALUE"}, {"RULED_PATH", "RULED_VALUE"}
_TEXTS = {*_OF_A_RUN, *_OPEN, *_RULED, "MESSAGE"}
MAY_SEE = {
    "other tenant": set(),
    "guest": set(),
    "agent": set(),
    "stranger": _OPEN,
    "approver": {*_OPEN, "RUN", "OWN_STEP"},
    "viewer": {*_OPEN, *_OF_A_RUN, "RUN", "MESSAGE"},
    "starter": {*_OPEN, *_RULED, *_OF_A_RUN, "RUN", "SESSION"},
}

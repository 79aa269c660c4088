"""Who reads which run, message and state entry, and who overwrites an entry. Pure, and the only place that decides.

`Access` joins a caller with what their tenant has declared. For runs and for state it gives a filter, which is plain
data. A single read asks the filter about one thing, and the store turns the same filter into a list's query, so the
two cannot disagree.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from loopplan.base.shapes import Actor
from loopplan.language.document import Audience
from loopplan.model import paths
from loopplan.model.access import Caller
from loopplan.model.approvers import Approver
from loopplan.model.directory import Member, Scope
from loopplan.model.runs import RunHead, RunListing, StepRecord
from loopplan.model.state import StateEvent
from loopplan.model.state_rules import StateRule, at_or_below

Level = Literal["full", "limited"]
"""`limited` is a run's status, and the reader's own steps in it."""

_STATUS_FIELDS = (
    *("run_id", "plan", "version", "status", "key", "parent"),
    *("started_by", "started_via", "started_at", "ended_at"),
)
"""What a limited reader sees. A field that runs gain later stays hidden until it is named here."""


@dataclass(frozen=True)
class Policy:
    """What a tenant has declared."""

    visible_to: Mapping[str, Audience] = field(default_factory=dict)
    """By plan, from its current version."""
    state_rules: Sequence[StateRule] = ()
    scope_members: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Of the scopes that the other two name."""
    approvers: Mapping[str, Approver] = field(default_factory=dict)
    """Those who are a delegate now."""

    def approver(self, member: str) -> Approver:
        return self.approvers.get(member) or Approver(Member.model_construct(id=member))

    @cached_property
    def ranked_rules(self) -> list[StateRule]:
        """The first that covers a path wins."""
        return sorted(self.state_rules, key=lambda rule: -rule.literal_segments)

    def includes(self, audience: Audience, actor: Actor) -> bool:
        names = audience.agents if actor.type == "agent" else audience.members
        in_scope = (actor.id in self.scope_members.get(scope, ()) for scope in audience.scopes)
        return "*" in names or actor.id in names or (actor.type == "member" and any(in_scope))


def readers_of(starter: Actor, via: Actor | None, plans: Sequence[str]) -> list[str]:
    """What a run is indexed by. It names plans and not their audiences, which can change after the run has started."""
    return list(dict.fromkeys([*(str(actor) for actor in (starter, via) if actor), *map(_audience_of, plans)]))


def _audience_of(plan: str) -> str:
    return f"plan:{plan}"


@dataclass(frozen=True)
class VisibleRuns:
    tenant: str
    everything: bool = False
    readers: frozenset[str] = frozenset()
    """The runs that have one of these among their readers are read in full."""
    asked: frozenset[str] = frozenset()
    """The runs in which one of these members was asked to decide are read in part."""

    def level(self, run: RunHead) -> Level | None:
        if run.tenant != self.tenant:
            return None
        readers = readers_of(run.started_by, run.started_via, [*run.plans_above, run.plan])
        if self.everything or not self.readers.isdisjoint(readers):
            return "full"
        return None if self.asked.isdisjoint(run.asked) else "limited"

    def listing(self, run: RunHead) -> RunListing:
        """The part of a visible run's summary that may be shown."""
        if self.level(run) == "full":
            return RunListing(**dict(run))
        return RunListing(**{name: getattr(run, name) for name in _STATUS_FIELDS}, limited=True)


@dataclass(frozen=True)
class VisibleState:
    rules: Sequence[tuple[str, bool]] = ()
    """Patterns, each with whether what it covers is read. The first that covers a path decides."""
    elsewhere: bool = True
    """Whether all that no rule covers is read."""
    agent: Actor | None = None
    """If not: the agent that reads what it wrote, and the namespaces in which it was woken."""

    @property
    def folder(self) -> str | None:
        """The agent's own, which no rule closes to it."""
        return f"/tasks/*/agents/{self.agent.id}" if self.agent else None

    def by_rule(self, path: str) -> bool | None:
        if self.folder and _covers(self.folder, path):
            return True
        return next((allowed for pattern, allowed in self.rules if _covers(pattern, path)), None)

    def includes(self, path: str, writer: Actor, was_woken: bool) -> bool:
        if (ruled := self.by_rule(path)) is not None:
            return ruled
        return self.elsewhere or (self.agent is not None and (was_woken or writer == self.agent))


def agents_admitted_by(event: StateEvent) -> list[str]:
    """Those who may read the event's namespace from now on. An agent cannot let itself in by a write of its own."""
    woken = (one.id for one in event.woke if one.kind == "agent")
    return [name for name in woken if event.actor != Actor(type="agent", id=name)]


@dataclass(frozen=True)
class Access:
    caller: Caller
    policy: Policy

    @cached_property
    def runs(self) -> VisibleRuns:
        tenant, actor, role = self.caller.tenant, self.caller.actor, self.caller.role
        if role in ("admin", "guest"):
            return VisibleRuns(tenant, everything=role == "admin")
        plans = [plan for plan, audience in self.policy.visible_to.items() if self.policy.includes(audience, actor)]
        asked = frozenset([actor.id] if role == "member" else [])
        return VisibleRuns(tenant, readers=frozenset(readers_of(actor, None, plans)), asked=asked)

    def is_own(self, step: StepRecord) -> bool:
        caller = self.caller
        if caller.role == "guest" or step.tenant != caller.tenant:
            return False
        is_delegate = caller.role == "member" and self.policy.approver(caller.actor.id).seat_in(step) is not None
        return step.has_asked(caller.actor) or (is_delegate and step.status == "waiting")

    def reads_step(self, run: RunHead, step: StepRecord) -> bool:
        return self.is_own(step) or self.runs.level(run) == "full"

    def controls(self, run: RunHead) -> bool:
        """Whether the caller may cancel the run, or run it again."""
        return self.runs.level(run) == "full" and (self.caller.role == "admin" or run.belongs_to(self.caller.actor))

    def reads_messages(self, scope: Scope) -> bool:
        role, name = self.caller.role, self.caller.actor.id
        return role == "admin" or (role != "guest" and name in (scope.agents if role == "agent" else scope.members))

    @cached_property
    def state(self) -> VisibleState:
        actor, role = self.caller.actor, self.caller.role
        if role in ("admin", "guest"):
            return VisibleState(elsewhere=role == "admin")
        rules = [(pattern, self.policy.includes(readers, actor)) for pattern, readers in _reading_rules(self.policy)]
        return VisibleState(rules, elsewhere=False, agent=actor) if role == "agent" else VisibleState(rules)

    def objection_to_writing(self, path: str, last_writer: Actor | None) -> str | None:
        """Plans, hooks, schedules and contracts are not asked about, because an admin has said where they write."""
        actor = self.caller.actor
        if self.caller.role == "admin" or (actor.type == "agent" and paths.owner(path) == actor.id):
            return None
        for rule in self.policy.ranked_rules:
            if rule.writers is not None and _covers(rule.pattern, path):
                allowed = self.policy.includes(rule.writers, actor)
                return None if allowed else f'the state rule "{rule.id}" does not let you write at {path}'
        if last_writer not in (None, actor):
            return f"only its last writer, an admin or a plan may overwrite the entry at {path}"
        return None


def state_for_facade(policy: Policy, agent_id: str, partner: Caller | None) -> VisibleState:
    """What a facade's tools read of its task. In a dialogue it may repeat anything, so its partner counts too."""
    agent = Actor(type="agent", id=agent_id)

    def is_read(readers: Audience) -> bool:
        if partner is None or partner.role == "admin":
            return policy.includes(readers, agent)
        return partner.role != "guest" and all(policy.includes(readers, one) for one in (agent, partner.actor))

    rules = [(pattern, is_read(readers)) for pattern, readers in _reading_rules(policy)]
    return VisibleState(rules, agent=None if partner else agent)


def _reading_rules(policy: Policy) -> list[tuple[str, Audience]]:
    # A rule that is silent on readers must not open what a wider one has closed.
    return [(rule.pattern, rule.readers) for rule in policy.ranked_rules if rule.readers is not None]


def _covers(pattern: str, path: str) -> bool:
    return re.match(at_or_below(pattern), path) is not None

"""Who must approve an agent's call of a tool, and the id of the approval step that asks them. Pure."""

import re
from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from loopplan.base import limits
from loopplan.base.shapes import JsonObject, Model, StrictModel
from loopplan.language.delays import BusinessDays, Delay
from loopplan.language.signatures import MANAGER
from loopplan.language.times import parse_duration

STARTER = "{{ run.startedBy }}"
"""The only placeholder. Any other value could come from the model, which would then choose its own approver."""
_STARTER = re.compile(r"\{\{\s*run\.startedBy\s*\}\}")
_SEPARATOR = ":"


def _name_or_starter(text: str) -> str:
    if _STARTER.fullmatch(text := text.strip()):
        return STARTER
    if "{{" in text:
        raise ValueError(f'the only placeholder here is "{STARTER}", as the whole name')
    return text


_Who = Annotated[
    str, StringConstraints(pattern=r"\S", max_length=limits.NAME_CHARACTERS), AfterValidator(_name_or_starter)
]


class ToolCandidates(StrictModel):
    scope: _Who | None = None
    members: Annotated[list[_Who], Field(min_length=1, max_length=limits.CANDIDATES)] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.scope is None) == (self.members is None):
            raise ValueError('`candidates` has either "scope" or "members"')
        return self


class ToolEscalation(StrictModel):
    after: Delay
    to: _Who


class ToolApproval(StrictModel):
    assignee: _Who | None = None
    manager_of: _Who | None = None
    candidates: ToolCandidates | None = None
    quorum: Annotated[int, Field(ge=1, le=limits.CANDIDATES)] | None = None
    allow_starter: bool | None = None
    exclude: Annotated[list[_Who], Field(max_length=limits.CANDIDATES)] = []
    remind: Delay | None = None
    escalate: ToolEscalation | None = None
    timeout: Delay | None = None

    @model_validator(mode="after")
    def _can_be_decided(self) -> Self:
        group = self.candidates
        if sum(who is not None for who in (self.assignee, self.manager_of, group)) != 1:
            raise ValueError('give exactly one of "assignee", "managerOf" and "candidates"')
        if not group and (self.quorum is not None or self.allow_starter is not None):
            raise ValueError('"quorum" and "allowStarter" go only with `candidates`')
        if group and group.members and len(set(group.members)) < (self.quorum or 1):
            raise ValueError(f"{self.quorum} must approve, and fewer are listed")
        if group and self.escalate and self.escalate.to == MANAGER:
            raise ValueError("a group of candidates has no one manager; name the member to escalate to")
        if isinstance(self.remind, str) and parse_duration(self.remind) < timedelta(seconds=1):
            raise ValueError("reminders are at least a second apart")
        return self

    def names(self) -> list[tuple[str, str, tuple[str | int, ...]]]:
        """The kind, the name and the place of each member, scope and calendar that it names."""
        group, escalate = self.candidates, self.escalate
        members = {("assignee",): self.assignee, ("managerOf",): self.manager_of}
        used: list[tuple[str, str | None, tuple[str | int, ...]]] = [("member", who, at) for at, who in members.items()]
        used += [("member", who, ("exclude", n)) for n, who in enumerate(self.exclude)]
        if group:
            used += [("member", who, ("candidates", "members", n)) for n, who in enumerate(group.members or ())]
            used.append(("scope", group.scope, ("candidates", "scope")))
        if escalate and escalate.to != MANAGER:
            used.append(("member", escalate.to, ("escalate", "to")))
        delays = {
            ("remind",): self.remind,
            ("timeout",): self.timeout,
            ("escalate", "after"): escalate and escalate.after,
        }
        used += [("calendar", one.calendar, at) for at, one in delays.items() if isinstance(one, BusinessDays)]
        return [(kind, name, at) for kind, name, at in used if name and name != STARTER]


class GatedCall(Model):
    """A tool call that an agent's job hands to the kernel, which opens an approval for it."""

    step_id: str
    agent: str
    tool: str
    arguments: JsonObject
    approval: ToolApproval


def approval_step_id(agent_step: str, number: int) -> str:
    """For an agent's nth tool call. `agent_step` includes the step's revision, so no two calls ever share an id."""
    return f"{agent_step}{_SEPARATOR}{number}"


def agent_step_of(step_id: str) -> str | None:
    """The step of the agent that asked, if this is the approval of a tool call. No id in a plan can have a colon."""
    agent_step, is_approval, _ = step_id.partition(_SEPARATOR)
    return agent_step.partition("@")[0] if is_approval else None

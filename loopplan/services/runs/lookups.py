"""What the directory says of a step that opens: who must answer, whether they may, and where to deliver. Pure."""

from collections import defaultdict
from collections.abc import Iterable

from loopplan.base.shapes import Actor, Failure
from loopplan.language.steps.wait_for_state import StateWaitRequest
from loopplan.model.agents import Agent
from loopplan.model.channels import channel_identity
from loopplan.model.directory import Listed, Member, Scope
from loopplan.model.jobs import JobKind
from loopplan.model.messages import Lookup, StepOpened
from loopplan.model.runs import child_run_id
from loopplan.model.step_requests import (
    ApprovalRequest,
    CallbackRequest,
    ChildRunRequest,
    NoticeRequest,
    Post,
    StepRequest,
    TimerRequest,
)

GATEWAY = "gateway"
"""The delivery target that stands for the responder's own webhook. Others are `KIND/ID/CHANNEL`."""
_WORK: dict[str, JobKind] = {"facade": "run_agent", "a2a": "ask_a2a"}


def names_in(request: StepRequest) -> list[str]:
    match request:
        case ApprovalRequest():
            return [request.assignee, *(name.strip() for name in request.exclude)]
        case CallbackRequest():
            return [request.scope, request.work_scope, request.responder, *request.related_scopes, *request.mentions]
        case Post():
            return [request.scope, *request.mentions]
        case NoticeRequest():
            return request.to
    return []


class Directory:
    """The part of a tenant's directory that some steps name."""

    def __init__(self, documents: Iterable[Listed]) -> None:
        self._members: dict[str, list[Member]] = defaultdict(list)
        self._scopes: dict[str, Scope] = {}
        self._agents: dict[str, Agent] = {}
        for document in documents:
            if isinstance(document, Member):
                for name in {name.casefold() for name in document.names()}:
                    self._members[name].append(document)
            elif isinstance(document, Scope):
                self._scopes[document.id] = document
            elif isinstance(document, Agent):
                self._agents[document.id] = document

    def look_up(self, run_id: str, opened: StepOpened) -> Lookup | None:
        """None for a message that has nowhere to go but its scope."""
        match request := opened.request:
            case ApprovalRequest():
                return self._approval(request)
            case CallbackRequest():
                return self._callback(request)
            case Post():
                if not (scope := self._scopes.get(request.scope)):
                    return _failed("message.scope_unresolved", f'there is no scope "{request.scope[:128]}"')
                deliveries, nudges = _channels([scope]), self._nudges(request.mentions)
                return Lookup(deliveries=deliveries, nudges=nudges) if deliveries or nudges else None
            case NoticeRequest():
                if unknown := [name for name in request.to if not self._team(name)]:
                    return _failed("notify.member_unresolved", f'no member goes by "{unknown[0][:256]}"')
                return Lookup(nudges=self._nudges(request.to))
            case ChildRunRequest():
                return Lookup(actor=Actor(type="run", id=child_run_id(request.plan, run_id, opened.step_id)))
            case TimerRequest():
                return Lookup()
            case StateWaitRequest():
                return Lookup(actor=Actor(type="system", id="state"), work=request.kind)
        return Lookup(work=request.kind)

    def _named(self, name: str) -> list[Member]:
        """The members who go by a name. Only if nobody does is it read in another letter case."""
        in_any_case = self._members[name.casefold()]
        return [member for member in in_any_case if name in member.names()] or in_any_case

    def _approval(self, request: ApprovalRequest) -> Lookup:
        # A guest has no inbox, so an approval for one would wait for ever.
        people = [member for member in self._named(request.assignee) if member.on_duty and member.role != "guest"]
        if len(people) != 1:
            who = f"{len(people)} on-duty members go" if people else "no on-duty member goes"
            return _failed("approval.assignee_unresolved", f'{who} by "{request.assignee[:256]}"')
        if any(people[0] in self._named(name.strip()) for name in request.exclude):
            return _failed("approval.assignee_excluded", f'"{people[0].id}" is excluded from this approval')
        return Lookup(actor=Actor(type="member", id=people[0].id), nudges=_channels(people))

    def _callback(self, request: CallbackRequest) -> Lookup:
        agent = self._agents.get(request.responder)
        if not agent or agent.status != "active":
            return _failed("message.not_authorized", f'there is no active agent "{request.responder[:128]}"')
        for name in (request.scope, request.work_scope, *request.related_scopes):
            if name not in self._scopes or agent.id not in self._scopes[name].agents:
                return _failed("message.not_authorized", f'"{agent.id}" is not in the scope "{name[:128]}"')
        scope = self._scopes[request.scope]
        return Lookup(
            actor=Actor(type="agent", id=agent.id),
            deliveries=_channels([scope]) + ([GATEWAY] if agent.reached_by == "gateway" else []),
            nudges=self._nudges(request.mentions),
            work=_WORK.get(agent.reached_by),
        )

    def _team(self, name: str) -> list[Member]:
        return [member for member in self._named(name) if member.role != "guest"]

    def _nudges(self, names: list[str]) -> list[str]:
        return _channels(member for name in names for member in self._team(name))


def _channels(owners: Iterable[Member | Scope]) -> list[str]:
    targets = (f"{owner.kind}/{owner.id}/{channel_identity(one)}" for owner in owners for one in owner.channels)
    return list(dict.fromkeys(targets))


def _failed(code: str, message: str) -> Lookup:
    return Lookup(error=Failure(code=code, message=message))

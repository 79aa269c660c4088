"""What the directory says of a step that opens: who must answer, whether they may, and where to deliver. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from loopplan.base import limits
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor, Failure
from loopplan.language.steps.wait_for_state import StateWaitRequest
from loopplan.model.agents import Agent
from loopplan.model.channels import channel_identity
from loopplan.model.directory import Listed, Member, Scope
from loopplan.model.jobs import JobKind
from loopplan.model.messages import Lookup, Seat, StepOpened
from loopplan.model.runs import child_run_id
from loopplan.model.step_requests import (
    ApprovalRequest,
    CallbackRequest,
    ChildRunRequest,
    NoticeRequest,
    Post,
    StepRequest,
    TimerRequest,
    UndoChildRequest,
)

GATEWAY = "gateway"
"""The delivery target that stands for the responder's own webhook. Others are `KIND/ID/CHANNEL`.
A fourth part tells apart the notices of one approval, and begins with REMINDER if it is one."""
REMINDER = "reminder"
_WORK: dict[str, JobKind] = {"facade": "run_agent", "a2a": "ask_a2a"}


def names_in(request: StepRequest) -> list[str]:
    match request:
        case ApprovalRequest():
            asked = (request.assignee, request.manager_of, request.scope_of_candidates, *request.candidates)
            return [name.strip() for name in (*asked, *request.exclude) if name]
        case CallbackRequest():
            return [request.scope, request.work_scope, request.responder, *request.related_scopes, *request.mentions]
        case Post():
            return [request.scope, *request.mentions]
        case NoticeRequest():
            return request.to
    return []


class Directory:
    """The part of a tenant's directory that some steps name."""

    def __init__(self, documents: Iterable[Listed], now: datetime) -> None:
        self.now = now
        self.names_wanted: set[str] = set()
        """Those that look-ups have asked for. One document may name another, which its caller must then load too."""
        self._members: dict[str, dict[str, Member]] = defaultdict(dict)
        self._scopes: dict[str, Scope] = {}
        self._agents: dict[str, Agent] = {}
        self.add(documents)

    def add(self, documents: Iterable[Listed]) -> None:
        for document in documents:
            if isinstance(document, Member):
                for name in {name.casefold() for name in document.names()}:
                    self._members[name][document.id] = document
            elif isinstance(document, Scope):
                self._scopes[document.id] = document
            elif isinstance(document, Agent):
                self._agents[document.id] = document

    def look_up(self, run_id: str, opened: StepOpened, starter: str | None = None) -> Lookup | None:
        """None for a message that has nowhere to go but its scope."""
        match request := opened.request:
            case ApprovalRequest():
                try:
                    return self._approval(request, starter)
                except ApiError as refusal:
                    return Lookup(error=Failure.of(refusal))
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
            case UndoChildRequest():
                return Lookup(actor=Actor(type="run", id=request.run_id))
            case TimerRequest():
                return Lookup()
            case StateWaitRequest():
                return Lookup(actor=Actor(type="system", id="state"), work=request.kind)
        return Lookup(work=request.kind)

    def _named(self, name: str) -> list[Member]:
        """The members who go by a name. Only if nobody does is it read in another letter case."""
        self.names_wanted.add(name)
        in_any_case = list(self._members[name.casefold()].values())
        return [member for member in in_any_case if name in member.names()] or in_any_case

    def member(self, member_id: str) -> Member | None:
        return next((member for member in self._named(member_id) if member.id == member_id), None)

    def _approval(self, request: ApprovalRequest, starter: str | None) -> Lookup:
        excluded = self.excluded(request)
        if request.is_for_a_group:
            people = self._candidates(request, excluded if request.allow_starter else [*excluded, starter])
        else:
            people = [
                self.approver(request.assignee) if request.manager_of is None else self.manager(request.manager_of)
            ]
            if people[0].id in excluded:
                raise ApiError(422, "approval.assignee_excluded", f'"{people[0].id}" is excluded from this approval')
        nudges = self.nudges_for_seats(dict(enumerate(people)), [*excluded, starter])
        return Lookup(seats=[Seat(holder=member.id) for member in people], nudges=nudges)

    def excluded(self, request: ApprovalRequest) -> list[str]:
        return [member.id for name in request.exclude for member in self._named(name.strip())]

    def approver(self, name: str) -> Member:
        """The one member who goes by this name and can be asked."""
        if len(people := [member for member in self._named(name) if can_be_asked(member)]) != 1:
            who = f"{len(people)} on-duty members go" if people else "no on-duty member goes"
            raise _unresolved(f'{who} by "{name[:256]}"')
        return people[0]

    def manager(self, name: str) -> Member:
        # Whoever asks for something need not be on duty, and may be a guest.
        found = [member] if (member := self.member(name)) else self._named(name)
        if len(found) != 1:
            raise _unresolved(f'{f"{len(found)} members go" if found else "no member goes"} by "{name[:256]}"')
        if not found[0].manager:
            raise _unresolved(f'"{found[0].id}" has no manager')
        if not ((manager := self.member(found[0].manager)) and can_be_asked(manager)):
            raise _unresolved(f'the manager of "{found[0].id}" is "{found[0].manager}", who is no member on duty')
        return manager

    def _candidates(self, request: ApprovalRequest, left_out: Collection[str | None]) -> list[Member]:
        listed: list[Member | None] = [member for name in request.candidates for member in self._named(name)]
        if request.scope_of_candidates is not None:
            if not (scope := self._scopes.get(request.scope_of_candidates)):
                raise _unresolved(f'there is no scope "{request.scope_of_candidates[:128]}"')
            listed = list(map(self.member, scope.members[: limits.CANDIDATES + 1]))
        if len(listed) > limits.CANDIDATES:
            raise ApiError(422, "limit.candidates", f"an approval has at most {limits.CANDIDATES} candidates")
        people = {one.id: one for one in listed if one and can_be_asked(one) and one.id not in left_out}
        if len(people) < request.quorum:
            raise _unresolved(
                f"{request.quorum} must approve, and {len(people)} of the candidates can be asked; "
                "the others are off duty or excluded, or started the run"
            )
        return list(people.values())

    def nudges_for_seats(
        self, holders: Mapping[int, Member], barred: Collection[str | None], occasion: str = ""
    ) -> list[str]:
        """The channels of the seats' holders, and of their delegates. The same target is never sent to twice."""
        told = {member.id: (member, number) for number, member in holders.items()}
        for number, holder in holders.items():
            if (name := holder.delegate_at(self.now)) and name not in barred and (delegate := self.member(name)):
                told.setdefault(name, (delegate, number))
        return [
            f"{target}/{occasion}{number}-{place}" if occasion or number or place else target
            for place, (member, number) in enumerate(told.values())
            for target in _channels([member])
        ]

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


def can_be_asked(member: Member) -> bool:
    """A guest has no inbox, so an approval for one would wait for ever."""
    return member.on_duty and member.role != "guest"


def _unresolved(message: str) -> ApiError:
    return ApiError(422, "approval.assignee_unresolved", message)


def _channels(owners: Iterable[Member | Scope]) -> list[str]:
    targets = (f"{owner.kind}/{owner.id}/{channel_identity(one)}" for owner in owners for one in owner.channels)
    return list(dict.fromkeys(targets))


def _failed(code: str, message: str) -> Lookup:
    return Lookup(error=Failure(code=code, message=message))

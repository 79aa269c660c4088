"""`request_approval`: waits for one member, or for some of a group, to decide."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import Field as Constraint
from pydantic import field_validator

from loopplan.base import limits
from loopplan.language.configs import ConfigCheck
from loopplan.language.delays import Delay
from loopplan.language.diagnostics import suggest
from loopplan.language.fields import FieldName, Fields, Id
from loopplan.language.signatures import MANAGER, Escalate, Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports, Retry, Values
from loopplan.language.times import parse_duration
from loopplan.language.typing_rules import STRING, optional, record, required
from loopplan.language.values import Value

MEMBERS = required("array", items=required("member"))
_DECISION: Fields = {"actor": required("member"), "comment": STRING, "decidedAt": required("timestamp")}
_OWN_PORTS = ("approved", "rejected", "failed", "timed_out", "skipped")
_WHO_DECIDES = ("assignee", "managerOf", "candidates")


class Candidates(LazyModel):
    scope: str | None = None
    members: Value | None = None

    @field_validator("members", mode="before", json_schema_input_type=list[str] | str | Value | None)
    @classmethod
    def _may_be_plain(cls, written: Any) -> Any:
        """Like an `assignee`, they are written as text with placeholders in either syntax."""
        return Value.from_yaml(written) if isinstance(written, list | str) else written


class RequestApproval(LazyModel):
    assignee: str | None = None
    manager_of: str | None = None
    candidates: Candidates | None = None
    allow_starter: bool | None = None
    quorum: Annotated[int, Constraint(ge=1, le=limits.CANDIDATES)] | None = None
    summary: str
    form: Fields | None = None
    initial: dict[FieldName, Value] | None = None
    outcomes: Annotated[list[Id], Constraint(max_length=10)] | None = None
    retry: Retry | None = None
    exclude: Values = []


class ApprovalNode(Node):
    label = "Approval"
    icon = "request_approval"
    success_port = "approved"
    takes_with = True

    type: Literal["request_approval"]
    request_approval: RequestApproval

    def ports(self, signatures: Signatures) -> Ports:
        config = self.request_approval
        rejected = _DECISION | ({"actors": MEMBERS} if config.candidates else {})
        decided = rejected | ({"form": record(config.form)} if config.form else {})
        ports: Ports = {"approved": decided, "rejected": rejected, "failed": FAILURE}
        return ports | {outcome: decided for outcome in config.outcomes or () if outcome not in _OWN_PORTS}

    def check(self, config: ConfigCheck) -> None:
        self._check_who_decides(config)
        self._check_what_is_decided(config)
        config.text("summary", self.request_approval.summary)
        config.values("exclude", self.request_approval.exclude, optional(required("member")))

    def _check_who_decides(self, config: ConfigCheck) -> None:
        own = self.request_approval
        given = (own.assignee, own.manager_of, own.candidates)
        keys = [key for key, value in zip(_WHO_DECIDES, given, strict=True) if value is not None]
        if not keys:
            hint = 'add "assignee", "managerOf" or "candidates" here'
            config.report((), "field.missing", "the approval does not say who decides", hint)
        elif len(keys) > 1:
            config.report((keys[1],), "field.invalid", f'give "{keys[0]}" or "{keys[1]}", and not both')
        config.text_naming("member", own.assignee, "assignee")
        config.text_naming("member", own.manager_of, "managerOf")
        if own.candidates:
            self._check_candidates(config, own.candidates)
        for key, value in (("quorum", own.quorum), ("allowStarter", own.allow_starter)):
            if value is not None and not own.candidates:
                config.report((key,), "field.invalid", f'"{key}" goes only with `candidates`')

    def _check_candidates(self, config: ConfigCheck, candidates: Candidates) -> None:
        if (candidates.scope is None) == (candidates.members is None):
            config.report(("candidates",), "field.invalid", '`candidates` has either "scope" or "members"')
        config.text_naming("scope", candidates.scope, "candidates", "scope")
        if candidates.members is None:
            return
        with config.checking("candidates", "members"):
            config.environment.check(candidates.members, MEMBERS)
        if isinstance(names := candidates.members.value, list):
            for index, name in enumerate(names):
                config.name("member", name, "candidates", "members", index)
            if len(set(map(str, names))) < (needed := self.request_approval.quorum or 1):
                message = f"{needed} must approve, and fewer are listed" if names else "no member is listed"
                config.report(("candidates", "members"), "field.invalid", message)

    def _check_what_is_decided(self, config: ConfigCheck) -> None:
        own = self.request_approval
        for name, value in (own.initial or {}).items():
            if name in (form := own.form or {}):
                config.value(value, optional(form[name]), "initial", name)
            else:
                hint = suggest(name, form, "fields") if form else "declare it under `form`"
                config.report(("initial", name), "field.invalid", f'the form has no field "{name}"', hint)
        config.distinct("outcomes", own.outcomes or ())
        for index, outcome in enumerate(own.outcomes or ()):
            if outcome in _OWN_PORTS:
                config.report(("outcomes", index), "field.invalid", f'"{outcome}" is already a port of an approval')
        if (own.quorum or 1) > 1 and (own.form or own.outcomes):
            message = "a quorum cannot have a `form` or `outcomes`, since its voters could approve different things"
            config.report(("quorum",), "field.invalid", message, "ask for those in an approval of their own, first")

    def check_modifiers(self, config: ConfigCheck, remind: Delay | None, escalate: Escalate | None) -> None:
        """In a list of steps. The paths of `config` begin at the step."""
        config.delay(remind, "remind")
        if isinstance(remind, str) and parse_duration(remind) < timedelta(seconds=1):
            config.report(("remind",), "field.invalid", "reminders are at least a second apart")
        if escalate is None:
            return
        config.delay(escalate.after, "escalate", "after")
        if escalate.to != MANAGER:
            config.text_naming("member", escalate.to, "escalate", "to")
        elif self.request_approval.candidates:
            message = "a group of candidates has no one manager"
            config.report(("escalate", "to"), "field.invalid", message, "name the member to escalate to")


NODE = ApprovalNode

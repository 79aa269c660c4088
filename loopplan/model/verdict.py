"""The one judgement on an answer, whichever way it was sent. Pure."""

import hashlib
import re
from collections.abc import Collection, Sequence
from enum import Enum
from typing import Any

from loopplan.base import jsontext, limits
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor, JsonObject
from loopplan.language.fields import Field, Fields, Nonconforming, conform_fields
from loopplan.model.messages import Accepted, Decision, Fingerprint, Seat

DELEGATE_TOKEN_PREFIX = "sd_"
_DELEGATE_TOKEN = re.compile(rf"{DELEGATE_TOKEN_PREFIX}[\w-]+\.([0-9]{{1,4}})\.(.+)")


class Verdict(Enum):
    APPLIED = (200, "applied", "the answer takes effect")
    REPLAYED = (200, "replayed", "the same answer has already been accepted")
    NOT_STARTED = (404, "not_found", "no step with this id has started and asked for an answer")
    FORBIDDEN = (403, "forbidden", "only those whom the step is asking may answer it")
    WRONG_KIND = (422, "step.wrong_kind", "an approval takes a decision, and a message to an agent takes a callback")
    CONFLICT = (409, "step.conflict", "this step has already been given another answer")
    FENCED = (410, "step.fenced", "the step stopped waiting before it was answered")

    def __init__(self, status: int, code: str, reason: str) -> None:
        self.status, self.code, self.reason = status, code, reason

    def refusal(self, details: Any = None) -> ApiError:
        return ApiError(self.status, self.code, self.reason, details)


def judge(answer: Fingerprint, *, by: Actor | None, kind: str, waiting: bool, accepted: Accepted | None) -> Verdict:
    """The verdict for a step that has started. `by` is None for a sender who has no right to answer it.

    `accepted` is the vote in the sender's seat, or else the answer that settled the step. An answer that would apply
    must still pass `checked_output` or `checked_form`.
    """
    if by is None:
        return Verdict.FORBIDDEN
    # A child run reports its end as a callback, and so does the state layer when an awaited entry is written.
    if answer.kind != ("approval" if kind == "approval" else "callback"):
        return Verdict.WRONG_KIND
    if accepted is not None:
        return Verdict.REPLAYED if (accepted.actor, accepted.fingerprint) == (by, answer) else Verdict.CONFLICT
    return Verdict.APPLIED if waiting else Verdict.FENCED


def find_seat(seats: Sequence[Seat], member: str, represented: Collection[str] = ()) -> int | None:
    """The one seat for which a member answers, which is how nobody is counted twice.

    It is the seat in which they have voted, or else their own. Only someone who has neither answers for one of the
    members whom they represent as a delegate.
    """
    current = [(number, seat) for number, seat in enumerate(seats) if not seat.reassigned_to]
    voted = [number for number, seat in current if seat.vote and seat.vote.actor.id == member]
    own = [number for number, seat in current if seat.holder == member]
    delegated = sorted((not seat.is_open, number) for number, seat in current if seat.holder in represented)
    return next(iter(voted + own + [number for _, number in delegated]), None)


def delegate_in(token: str) -> tuple[str, int] | None:
    """The delegate and the seat that a token names. Only a process with the secret can tell whether it is genuine."""
    found = _DELEGATE_TOKEN.fullmatch(token)
    return (found[2], int(found[1])) if found else None


def checked_form(decision: Decision, outcomes: Sequence[str], form: Fields, initial: JsonObject) -> JsonObject | None:
    """The form that a decision leaves, if the approval has one. A field that is not sent keeps its initial value."""
    if decision.decision not in (choices := ["approved", "rejected", *outcomes]):
        raise ApiError(422, "request.invalid", f"the decision must be one of: {', '.join(choices)}")
    if not form or decision.decision == "rejected":
        return None
    if jsontext.size(decision.form) > limits.FORM_BYTES:
        raise ApiError(413, "limit.value_size", "the form is larger than the limit of 256 KiB")
    try:
        return conform_fields(form, initial | (decision.form or {}))
    except Nonconforming as error:
        details = [problem.model_dump() for problem in error.problems]
        raise ApiError(422, "approval.form_invalid", str(error), details) from None


def checked_output(fields: Fields, output: JsonObject) -> JsonObject:
    jsontext.check_size(output, "the output")
    try:
        return conform_fields(fields, output)
    except Nonconforming as error:
        details = [problem.model_dump() for problem in error.problems]
        raise ApiError(422, "callback.output_invalid", str(error), details) from None


def declared_fields(fields: Fields, value: Any, code: str, what: str) -> JsonObject:
    """Data from outside has many readers, so each takes the fields that it declares, and drops the others."""
    try:
        return conform_fields(fields, only_declared(fields, value))
    except Nonconforming as error:
        raise ApiError(422, code, f"{what} does not fit `output`: {error}") from None


def only_declared(fields: Fields, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _declared(field, value[name]) for name, field in fields.items() if name in value}


def _declared(field: Field, value: Any) -> Any:
    if field.properties is not None:
        return only_declared(field.properties, value)
    if field.items is not None and isinstance(value, list):
        return [_declared(field.items, item) for item in value]
    return value


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()

"""The one judgement on an answer, whichever way it was sent. Pure."""

import hashlib
from enum import Enum
from typing import Any

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.language.fields import Field, Fields, Nonconforming, conform_fields
from loopplan.model.messages import Accepted, Fingerprint


class Verdict(Enum):
    APPLIED = (200, "applied", "the answer takes effect")
    REPLAYED = (200, "replayed", "the same answer has already been accepted")
    NOT_STARTED = (404, "not_found", "no step with this id has started and asked for an answer")
    FORBIDDEN = (403, "forbidden", "only the step's own assignee or responder may answer it")
    WRONG_KIND = (422, "step.wrong_kind", "an approval takes a decision, and a message to an agent takes a callback")
    CONFLICT = (409, "step.conflict", "this step has already been given another answer")
    FENCED = (410, "step.fenced", "the step stopped waiting before it was answered")

    def __init__(self, status: int, code: str, reason: str) -> None:
        self.status, self.code, self.reason = status, code, reason

    def refusal(self, details: Any = None) -> ApiError:
        return ApiError(self.status, self.code, self.reason, details)


def judge(answer: Fingerprint, *, by_its_actor: bool, kind: str, waiting: bool, accepted: Accepted | None) -> Verdict:
    """The verdict for a step that has started. A callback that would apply must still pass `checked_output`."""
    if not by_its_actor:
        return Verdict.FORBIDDEN
    # A child run reports its end as a callback, and so does the state layer when an awaited entry is written.
    if answer.kind != ("approval" if kind == "approval" else "callback"):
        return Verdict.WRONG_KIND
    if accepted is not None:
        return Verdict.REPLAYED if accepted.fingerprint == answer else Verdict.CONFLICT
    return Verdict.APPLIED if waiting else Verdict.FENCED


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
        return conform_fields(fields, _only_declared(fields, value))
    except Nonconforming as error:
        raise ApiError(422, code, f"{what} does not fit `output`: {error}") from None


def _only_declared(fields: Fields, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _declared(field, value[name]) for name, field in fields.items() if name in value}


def _declared(field: Field, value: Any) -> Any:
    if field.properties is not None:
        return _only_declared(field.properties, value)
    if field.items is not None and isinstance(value, list):
        return [_declared(field.items, item) for item in value]
    return value


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()

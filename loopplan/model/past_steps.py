"""What earlier executions of a run have done, as far as it matters to doing the run again. Pure."""

from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter

from loopplan.base import jsontext
from loopplan.base.shapes import JsonObject
from loopplan.model.messages import Recorded, SoughtStep, StepOpened
from loopplan.model.step_requests import ChildRunRequest, StepRequest, request_digest

Effect = Literal["none", "done", "repeatable", "in_doubt"]
"""Whether a step has changed something that a resume must not silently repeat or leave behind.

`repeatable` and `in_doubt` both may have happened. Only the first is safe to send again, if it is sent unchanged.
"""
_REQUEST = TypeAdapter[StepRequest](StepRequest, config={"defer_build": True})


@dataclass(slots=True)
class PastStep:
    step_id: str
    kind: str
    request_text: str
    input_text: str
    result: Recorded | None
    is_blamed: bool = False
    """Its failure is why the run, or an item or a branch that the run needs, failed."""
    is_undone: bool = False
    is_waiting: bool = False
    is_in_flight: bool = False
    effect: Effect = "none"
    acted_before: bool = False
    """It has had an effect with another request, before it was forced to make this one."""
    asked_people: bool = False
    """It is an agent's step, and a tool call of its has waited for an approval."""
    child: str | None = None
    late_output: JsonObject | None = None
    """What its call gave, though the run may have stopped waiting for it, or gone on to ask for something else."""

    @property
    def node_id(self) -> str:
        return self.step_id.rpartition(".")[2]

    @property
    def request(self) -> StepRequest:
        return _REQUEST.validate_json(self.request_text, extra="ignore", context="stored")

    @property
    def digest(self) -> str:
        return request_digest(self.request, jsontext.loads(self.input_text))

    @property
    def is_reusable(self) -> bool:
        return self.result is not None and not (self.is_blamed or self.is_undone)

    @property
    def can_only_be_forced(self) -> bool:
        """It has no result to reuse, none is on its way, and it may not be opened again."""
        return not (self.is_reusable or self.is_waiting or self.is_in_flight or self.may_reopen_as)

    def asked_the_same(self, opened: StepOpened) -> bool:
        # Most steps are the same to the letter, and comparing them so spares parsing the record.
        if (self.request_text, self.input_text) == (opened.request.model_dump_json(), jsontext.dumps(opened.input)):
            return True
        return self.digest == request_digest(opened.request, opened.input)

    def result_for(self, sought: SoughtStep) -> Recorded | None:
        if not (self.result and (self.asked_the_same(sought.opened) if sought.opened else self.kind == "none")):
            return None
        has_lost_timeout = self.result.port == "timed_out" and self.kind != "timer" and not sought.has_timeout
        return None if has_lost_timeout else self.result

    @property
    def may_reopen_as(self) -> str | None:
        """What `reopening_of` must give for the step to be opened again without force, if anything will do."""
        if self.child and isinstance(request := self.request, ChildRunRequest):
            return request.plan
        return self.digest if self.effect in ("none", "repeatable") else None


def reopening_of(opened: StepOpened) -> str:
    """A child run of the same plan is resumed in its turn, and then answers for its own steps."""
    request = opened.request
    return request.plan if isinstance(request, ChildRunRequest) else request_digest(request, opened.input)

"""`submit_request`: how a confirmed request leaves a dialogue for the state layer, and how its result comes back."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from loopplan import jsontext
from loopplan.agents.dialogue.records import Session, Submission
from loopplan.agents.dialogue.sessions import own_session
from loopplan.agents.profiles import Agent, StateContract
from loopplan.agents.runtime import Tool
from loopplan.directory.access import Caller
from loopplan.errors import Refused
from loopplan.platform import Platform
from loopplan.shapes import Failure, JsonObject, Model
from loopplan.state import contracts, paths, plan_delivery, results, writing
from loopplan.state.records import Outcome
from loopplan.store.database import StoreError, Transaction


def _unless_there(value: Any) -> bool:
    return value is None


class Result(Model):
    status: Literal["pending", "ready", "failed"]
    submission: Submission
    output: Any = Field(None, exclude_if=_unless_there)
    error: Failure | None = Field(None, exclude_if=_unless_there)
    run_id: str | None = Field(None, exclude_if=_unless_there)
    standing: Outcome | None = Field(None, exclude_if=_unless_there)
    """After an amendment that failed with `run.duplicate`: what has come of the earlier request, which goes on."""


@dataclass(slots=True)
class Submitter:
    """Holds the request that the model hands in until the turn is stored, so that both are or neither is."""

    session: Session
    contract: StateContract
    path: str
    request: JsonObject | None = None

    def tool(self) -> Tool:
        purpose = "Submit the user's request, once the user has confirmed it."
        parameters = {"properties": {}, **self.contract.input.request_schema(), "type": "object"}
        return Tool("submit_request", purpose, parameters, self._accept, self.contract.input.problems)

    async def _accept(self, arguments: JsonObject) -> JsonObject:
        request = arguments | {"conversation_id": self.session.session_id, "confirmed_by": self.session.creator.id}
        jsontext.check_size(request, "the request")
        self.request = request
        return {"status": "submitted", "requestId": self.session.session_id}

    async def stage(self, platform: Platform, tx: Transaction) -> Submission:
        session, write = self.session, writing.Write(self.path, self.request, skip_unchanged=True)
        [receipt] = await writing.stage(platform, tx, session.tenant, session.creator, [write])
        return Submission(
            request_id=session.session_id,
            event_id=receipt.event_id,
            result_path=results.output_path(self.contract, session.agent_id, receipt.path, receipt.event_id),
            path=receipt.path,
            version=receipt.version,
        )


async def submitter_for(platform: Platform, session: Session, agent: Agent) -> Submitter | None:
    """None unless there is a task and a contract, and the contract's paths can be made from what a dialogue knows."""
    if session.task_id is None or (contract := await contracts.in_force(platform, session.tenant, agent)) is None:
        return None
    known = {"taskId": session.task_id, "requestId": session.session_id, "agentId": agent.id}
    try:
        path = paths.fill(contract.input.path, known)
        results.output_path(contract, agent.id, path, "event")
    except (ValueError, Refused):
        return None
    return Submitter(session, contract, path)


async def read_result(platform: Platform, caller: Caller, session_id: str, seconds: float) -> Result:
    """The result of the session's latest submission. It can be read after the session has expired or been closed."""
    session = await own_session(platform, caller, session_id)
    if session.submission is None:
        raise Refused(404, "dialogue_no_submission", "nothing has been submitted in this session")
    return await _result_of(platform, session, session.submission, seconds)


async def result_in_time(platform: Platform, session: Session, submission: Submission, seconds: float) -> Result | None:
    """For pushing to a client, which can still ask later if nothing comes of this."""
    try:
        result = await _result_of(platform, session, submission, seconds)
    except StoreError:
        return None
    return None if result.status == "pending" else result


async def _result_of(platform: Platform, session: Session, submission: Submission, seconds: float) -> Result:
    event_id, path = submission.event_id, submission.result_path
    outcome = await results.outcome(platform, session.tenant, event_id, session.agent_id, path, seconds)
    standing = None
    if outcome.error and outcome.error.code == "run.duplicate" and outcome.run_id:
        standing = await plan_delivery.outcome_of(platform, session.tenant, session.agent_id, outcome.run_id)
    return Result(submission=submission, standing=standing, **dict(outcome))

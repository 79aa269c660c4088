"""An A2A agent as the other side of a dialogue. A session is one A2A context, and the agent keeps the history."""

import asyncio
import logging
import secrets
from dataclasses import replace

from loopplan.agents.calls import estimate_tokens
from loopplan.agents.runtime import Delta, Listener, Run
from loopplan.base import jsontext, limits
from loopplan.base.errors import ApiError
from loopplan.connectors.failures import DeliveryFailed
from loopplan.model.a2a import Address, Question, RemoteTask, TaskOwner, TaskProgress
from loopplan.model.dialogues import Session
from loopplan.services.a2a import tasks
from loopplan.services.container import Services
from loopplan.store import remote_tasks

log = logging.getLogger(__name__)


class ExternalTurn:
    def __init__(self, services: Services, session: Session, address: Address) -> None:
        self._services, self._address = services, address
        self._owner = TaskOwner(key=session.session_id, tenant=session.tenant, agent_id=session.agent_id)
        self._about = {"sessionId": session.session_id, "taskId": session.task_id}
        self._task: RemoteTask | None = None

    async def answer(self, run: Run, listener: Listener | None) -> None:
        """Fills the run in, as the runtime would. Its last message is the user's."""
        db, text, seconds = self._services.db, run.messages[-1]["content"], run.budget.deadline_ms / 1000
        # Longer than the deadline, so that the deadline is what ends a slow turn.
        patience = seconds + 1
        question = Question(f"msg_{secrets.token_hex(16)}", text, metadata=self._about)
        if (before := await remote_tasks.look_at(db, self._owner.key)) and before.url == self._address.url:
            question = replace(question, context_id=before.context_id, task_id=before.task_id if before.open else "")
            self._task = before if before.open else None
        told = self._task.artifacts_told if self._task else []

        def say(piece: str, begins: bool = False) -> None:
            piece = f"\n\n{piece}" if begins and run.text else piece
            run.text += piece
            if listener and piece:
                listener(Delta(delta=piece))

        async def taken(first: TaskProgress) -> float:
            self._task = tasks.remote_task(self._owner, self._address.url, first)
            return patience

        try:
            remote = await tasks.connect(self._services, self._address)
            async with asyncio.timeout(seconds):
                progress = await remote.ask(question, taken, say, patience)
        except BaseException as error:
            never_arrived = isinstance(error, DeliveryFailed) and error.retryable
            if not never_arrived:
                await self._give_up()
            if isinstance(error, DeliveryFailed):
                # The cause names the agent's host, which is no business of a guest's.
                log.warning("a dialogue did not reach %s: %s", self._owner.agent_id, error.message)
                raise ApiError(
                    502, error.code, "the agent could not be reached; the server's log has the cause"
                ) from None
            if not isinstance(error, TimeoutError):
                raise
            run.stop_reason = "deadline"
        else:
            reply = await self._end(progress, told)
            if reply.startswith(run.text):
                say(reply.removeprefix(run.text))
            run.text, run.stop_reason = reply, "completed"
        finally:
            run.tokens = estimate_tokens(text, run.text)

    async def _end(self, progress: TaskProgress, told: list[str]) -> str:
        """Remember where the conversation stands, and give the reply."""
        assert self._task
        goes_on = progress.state == "input_required"
        task = self._task.model_copy(update={"open": goes_on, "artifacts_told": sorted({*told, *progress.artifacts})})
        await remote_tasks.put(self._services.db, task)
        if not goes_on and progress.state != "completed":
            failure = progress.failure()
            raise ApiError(502, failure.code, failure.message)
        said = [text for name, text in progress.artifacts.items() if text and name not in told]
        if progress.remark and (goes_on or not said):
            said.append(progress.remark)
        reply = "\n\n".join(said) or (jsontext.dumps(progress.data) if progress.data else "")
        if len(reply.encode()) > limits.VALUE_BYTES:
            raise ApiError(502, "agent.output_invalid", "the answer is larger than the limit of 1 MiB")
        return reply

    async def _give_up(self) -> None:
        if not (self._task and self._task.task_id):
            return
        db = self._services.db
        await remote_tasks.put(db, self._task.model_copy(update={"open": False}))
        # Under a key of its own, or the next turn could replace the record before the task is cancelled.
        owner = self._owner.model_copy(update={"key": f"{self._owner.key} {secrets.token_hex(8)}"})
        await remote_tasks.put(db, self._task.model_copy(update={"owner": owner}))
        await remote_tasks.abandon(db, owner.key)

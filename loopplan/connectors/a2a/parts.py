"""Between our records and the SDK's messages. Slow to import: see `lazy_imports.preload`."""

from collections.abc import Callable
from typing import Any

from a2a.helpers import get_data_parts, get_text_parts, new_data_part, new_text_part
from a2a.types import Artifact, Message, Role, StreamResponse, Task, TaskState, TaskStatus
from google.protobuf.json_format import ParseDict

from loopplan.base import jsontext
from loopplan.connectors.failures import DeliveryFailed
from loopplan.model.a2a import Question, State, TaskProgress

_LARGEST_EXACT = 2**53
_NESTING = 30
"""Protobuf takes 100 levels, and spends three on each of JSON's."""
_STATES: dict[int, State] = {
    TaskState.TASK_STATE_COMPLETED: "completed",
    TaskState.TASK_STATE_INPUT_REQUIRED: "input_required",
    TaskState.TASK_STATE_AUTH_REQUIRED: "auth_required",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_REJECTED: "rejected",
    TaskState.TASK_STATE_CANCELED: "cancelled",
}


def message_for(question: Question) -> Message:
    message = Message(
        role=Role.ROLE_USER, message_id=question.message_id, context_id=question.context_id, task_id=question.task_id
    )
    if question.text:
        message.parts.append(new_text_part(question.text))
    try:
        for value in (question.data, question.metadata):
            jsontext.parse(jsontext.dumps(value), _NESTING)
        if question.data is not None:
            message.parts.append(new_data_part(_with_numbers(question.data, _exactly), "application/json"))
        ParseDict(question.metadata, message.metadata)
    except (ValueError, OverflowError) as error:
        raise DeliveryFailed("a2a.value_unsupported", f"A2A cannot carry the data: {error}") from None
    return message


def _exactly(number: float) -> float:
    if isinstance(number, int) and abs(number) > _LARGEST_EXACT:
        raise ValueError("it would round an integer beyond 2^53; pass that as a string")
    return number


def _as_written(number: float) -> float:
    """A data part has only floats, so 3 arrives as 3.0."""
    return int(number) if abs(number) <= _LARGEST_EXACT and number == int(number) else number


def _with_numbers(value: Any, change: Callable[[float], float]) -> Any:
    if isinstance(value, dict):
        return {key: _with_numbers(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_numbers(item, change) for item in value]
    return change(value) if type(value) in (int, float) else value


def state_of(task: Task) -> State:
    return _STATES.get(task.status.state, "working")


def progress_of(task: Task) -> TaskProgress:
    remark = task.status.message.parts
    parts = [*remark, *(part for artifact in task.artifacts for part in artifact.parts)]
    objects = [data for data in get_data_parts(parts) if isinstance(data, dict)]
    return TaskProgress(
        state=state_of(task),
        task_id=task.id,
        context_id=task.context_id,
        artifacts={artifact.artifact_id: _text(artifact) for artifact in task.artifacts},
        remark="".join(get_text_parts(remark)),
        data=_with_numbers(objects[-1], _as_written) if objects else None,
    )


def _text(artifact: Artifact) -> str:
    return "".join(get_text_parts(artifact.parts))


def apply(task: Task, event: StreamResponse, on_text: Callable[[str, bool], None] | None) -> None:
    """Bring a task up to date. `on_text` hears the text that is added, and whether it begins an artifact."""
    if event.HasField("task"):
        task.CopyFrom(event.task)
    elif event.HasField("message"):
        task.context_id = event.message.context_id or task.context_id
        task.status.CopyFrom(TaskStatus(state=TaskState.TASK_STATE_COMPLETED, message=event.message))
    elif event.HasField("status_update"):
        task.id, task.context_id = event.status_update.task_id, event.status_update.context_id
        task.status.CopyFrom(event.status_update.status)
    elif event.HasField("artifact_update"):
        update = event.artifact_update
        task.id, task.context_id = update.task_id, update.context_id
        known = next((found for found in task.artifacts if found.artifact_id == update.artifact.artifact_id), None)
        if known is None:
            task.artifacts.append(update.artifact)
        elif update.append:
            known.parts.extend(update.artifact.parts)
        else:
            return known.CopyFrom(update.artifact)
        if on_text and (text := _text(update.artifact)):
            on_text(text, known is None)
    return None

"""A run's steps in the order in which they began, from their records and from the messages that have none."""

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Literal

from loopplan.base import limits
from loopplan.base.shapes import Model, Page
from loopplan.model.jobs import AttemptRecord, JobResult
from loopplan.model.runs import StepRecord
from loopplan.store import attempts, past_steps, steps
from loopplan.store.database import Database, Document

StepStatus = Literal["waiting", "completed", "failed", "fenced"]
_PAGE_BYTES = 4 * limits.MIB
_WITH_STATUS: dict[StepStatus | None, Document] = {
    None: {"status": {"$in": ["waiting", "settled", "fenced"]}},
    "waiting": {"status": "waiting"},
    "completed": {"status": "settled", "port": {"$nin": ["failed"]}},
    "failed": {"status": "settled", "port": "failed"},
    "fenced": {"status": "fenced"},
}


class EndedAttempt(AttemptRecord):
    ended_at: datetime | None = None


class StepFilter(Model):
    status: StepStatus | None = None
    node_id: str | None = None


async def page(
    db: Database, run_id: str, only: StepFilter, include: Callable[[StepRecord], bool], cursor: str | None, limit: int
) -> Page[StepRecord]:
    """A page ends early once it is large. A step that has been done anew is listed once, as it is now."""
    common: Document = {"runId": run_id} | ({"nodeId": only.node_id} if only.node_id else {})
    common |= {"order": {"$gt": cursor}} if cursor else {}
    documents, size, has_more = list[Document](), 0, False
    query = common | _WITH_STATUS[only.status] | {"replaced": None}
    async with db["steps"].find(query, {"words": 0}, sort=[("order", 1)], batch_size=min(limit + 1, 101)) as found:
        async for document in found:
            if include(steps.from_document(document | {"input": "{}"})):
                if has_more := len(documents) == limit or size > _PAGE_BYTES:
                    break
                documents.append(document)
                size += len(document["ask"]) + len(document["input"]) + len(document.get("output", ""))
    if only.status in (None, "completed"):
        sent = (
            await db["messages"]
            .find(common | {"turn": {"$exists": True}}, sort=[("order", 1)], limit=limit + 1)
            .to_list()
        )
        redone = await past_steps.with_records(db, run_id, [message["stepId"] for message in sent])
        ends = [some[-1]["order"] for some, is_cut in ((documents, has_more), (sent, len(sent) > limit)) if is_cut]
        others = (past_steps.step_of_message(message) for message in sent if message["stepId"] not in redone)
        documents += (one for one in others if include(steps.from_document(one)))
        documents = sorted(
            (one for one in documents if not ends or one["order"] <= min(ends)), key=lambda one: one["order"]
        )
        following = documents[limit - 1]["order"] if len(documents) > limit else min(ends, default=None)
    else:
        following = documents[-1]["order"] if has_more else None
    return Page(items=[steps.from_document(document) for document in documents[:limit]], next=following)


async def attempts_of(db: Database, run_id: str, step_ids: Collection[str]) -> dict[str, list[EndedAttempt]]:
    """By the step's id, oldest first, through all of its openings."""
    found: dict[str, list[EndedAttempt]] = defaultdict(list)
    for document in await db["attempts"].find(attempts.of_steps(run_id, step_ids)).to_list() if step_ids else ():
        result = document.get("result") and JobResult.from_stored(document["result"])
        found[document["job"]["stepId"]].append(EndedAttempt.model_validate(document | {"result": result}))
    return {step_id: sorted(some, key=lambda one: one.started_at) for step_id, some in found.items()}

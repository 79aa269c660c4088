"""Runs' audit trails. The events of one commit share a document, which also keeps the commit's receipt."""

from collections.abc import Sequence
from datetime import datetime

from pydantic_core import to_json
from pymongo import IndexModel

from loopplan.base import jsontext
from loopplan.model.audit import is_action
from loopplan.model.messages import Event
from loopplan.model.runs import StoredEvent
from loopplan.store.database import Database, Document

INDEXES = {"run_events": [IndexModel(["runId", "last"])]}
_EVENTS_A_DOCUMENT = 1500


def batch_id(run_id: str, key: str | int) -> str:
    return f"{run_id} {key}"


def append(run: Document, key: str | int, events: Sequence[Event], at: datetime) -> list[Document]:
    """The documents for events that follow a run's last. It counts them on the run, which the caller must store.

    There is one, unless thousands of steps were fenced at once. The first has the key's own id.
    """
    documents = []
    for start in range(0, max(len(events), 1), _EVENTS_A_DOCUMENT):
        some = events[start : start + _EVENTS_A_DOCUMENT]
        run["events"] += len(some)
        identity = batch_id(run["_id"], f"{key} from {start}" if start else key)
        text = to_json(some, exclude_none=True).decode()
        document = {"_id": identity, "runId": run["_id"], "last": run["events"], "at": at, "items": text}
        documents.append(document | audited(run, some))
    return documents


def audited(run: Document, events: Sequence[Event]) -> Document:
    """The fields that put a document in the audit's indexes, if one of its events belongs there."""
    if not (actions := [event for event in events if is_action(event)]):
        return {}
    actors = sorted({event.actor.id for event in actions if event.actor})
    return {"tenant": run["tenant"], "plan": run["plan"], "actors": actors}


async def after(db: Database, run_id: str, seq: int, limit: int) -> list[StoredEvent]:
    """Events are numbered from 1, without gaps."""
    found: list[StoredEvent] = []
    query = {"runId": run_id, "last": {"$gt": seq}}
    # Documents hold one event or hundreds, so they are fetched a few at a time.
    async with db["run_events"].find(query, {"receipt": 0, "turn": 0}, sort=[("last", 1)], batch_size=32) as batches:
        async for batch in batches:
            items = jsontext.loads(batch["items"])
            for number, item in enumerate(items, batch["last"] - len(items) + 1):
                if number > seq:
                    found.append(StoredEvent.model_validate(item | {"seq": number, "at": batch["at"]}))
                    if len(found) == limit:
                        return found
    return found

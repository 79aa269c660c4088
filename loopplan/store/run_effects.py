"""What runs have done so far, read inside a transaction that may go on to cancel them."""

from collections.abc import Collection

from pymongo import IndexModel

from loopplan.base import jsontext
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.store.database import Database, Document, Transaction

INDEXES = {"messages": [IndexModel("runId")]}
# Any other kind of step reaches outside its run.
_WITHOUT_EFFECT = ["approval", "timer", "call_plan"]
_WITHOUT_EFFECT += [name for name, node in EFFECT_TYPES.items() if not node.is_irreversible]


async def delivering(db: Database, tx: Transaction, tenant: str, key: str, wake_id: str) -> list[str]:
    """The runs with this business key that report to this wake, reruns included."""
    found = db["runs"].find({"tenant": tenant, "key": key}, ["replyTo"], session=tx.session)
    return [run["_id"] async for run in found if jsontext.loads(run.get("replyTo", "{}")).get("wakeId") == wake_id]


async def are_irreversible(db: Database, tx: Transaction, run_ids: Collection[str]) -> bool:
    """Whether a run has delivered, a person has approved, or a step has sent a message, acted or written state.

    Child runs count too. A child that has succeeded counts only by what its steps did.
    """
    session, among = tx.session, {"$in": list(run_ids)}
    related = {"$or": [{"_id": among}, {"lineage": among}]}
    family = await db["runs"].find(related, ["status", "reply", "handedOut"], session=session).to_list()
    if any(run.get("handedOut") or (run["_id"] in run_ids and _delivered(run)) for run in family):
        return True
    of_family = {"runId": {"$in": [run["_id"] for run in family]}}
    with_effect = {"$or": [{"kind": {"$nin": _WITHOUT_EFFECT}}, {"kind": "approval", "port": "approved"}]}
    # A message that goes to no channel has no step record.
    posted = await db["messages"].find_one(of_family, ["_id"], session=session)
    return bool(posted or await db["steps"].find_one(of_family | with_effect, ["_id"], session=session))


def _delivered(run: Document) -> bool:
    return bool(run["status"] == "succeeded" and run.get("reply", {"status": "ok"})["status"] == "ok")

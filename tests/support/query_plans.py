"""Checks the plan of every query that the product makes during a test."""

from contextlib import contextmanager

# A change stream reads the oplog in order, which the profiler also calls a scan.
_SCANS = {
    "planSummary": {"$regex": "COLLSCAN"},
    "appName": {"$ne": "tests"},
    "ns": {"$not": {"$regex": r"\.(notices|system\.profile)$"}},
}


@contextmanager
def no_collection_scan(deployment):
    deployment.mongo.command("profile", 1, filter=_SCANS)
    yield
    scans = [entry["command"] for entry in deployment.mongo["system.profile"].find(limit=5)]
    assert not scans, f"these queries scanned a collection: {scans}"

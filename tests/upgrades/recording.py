"""A recording: the database and the histories that one release left behind, and what its API said of them."""

import gzip
import math
from contextlib import closing, contextmanager
from pathlib import Path

from bson import json_util

from tests.support.deployment import Deployment, User
from tests.support.plans import Team
from tests.support.query_plans import no_collection_scan

FOLDER = Path(__file__).with_name("recorded")
UNRELEASED = "unreleased"


class RecordedTeam(Team):
    def __init__(self, url, keys):
        self.admin, self.ana, self.bot = (User(url, keys[name]) for name in ("admin", "ana", "bot"))


def paths():
    """Oldest release first, and unreleased code last."""

    def age(path):
        name = path.name.removesuffix(".json.gz")
        return [math.inf] if name == UNRELEASED else [int(part) for part in name.split(".")]

    return sorted(FOLDER.iterdir(), key=age)


def save(name, recording):
    FOLDER.mkdir(exist_ok=True)
    text = json_util.dumps(recording, json_options=json_util.CANONICAL_JSON_OPTIONS, separators=(",", ":"))
    (path := FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    return path


def load(path):
    return json_util.loads(gzip.decompress(path.read_bytes()))


def contents(database, without=()):
    """The documents of each collection that has any, MongoDB's own aside."""
    names = sorted(name for name in database.list_collection_names() if not name.startswith("system."))
    return {name: found for name in names if name not in without and (found := list(database[name].find()))}


def restore(recording, database):
    for collection, documents in recording["database"].items():
        database[collection].delete_many({})
        database[collection].insert_many(documents)


@contextmanager
def served(recording, services, folder, env=None):
    """An API, and no worker yet, on the recorded database."""
    secrets = {"LOOPPLAN_SECRET": recording["secret"]}
    # Release 0.1.0 encrypted nothing.
    if "encryptionKeys" in recording:
        secrets["LOOPPLAN_ENCRYPTION_KEYS"] = recording["encryptionKeys"]
    with closing(Deployment(services, folder, secrets | (env or {}))) as deployment:
        restore(recording, deployment.mongo)
        with no_collection_scan(deployment):
            deployment.start_api(deployment.port)
            yield deployment

"""Makes a freshly started local mongod the primary of a one-node replica set."""

from typing import Any

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure

NAME = "loopplan"
_NOT_YET_INITIALIZED = 94


def is_primary(address: str) -> bool:
    """Take the next step towards being primary, and say whether it is one. Call until true."""
    client: MongoClient[dict[str, Any]] = MongoClient(address, directConnection=True, serverSelectionTimeoutMS=400)
    wanted = {"_id": NAME, "members": [{"_id": 0, "host": address}]}
    with client:
        try:
            hello = client.admin.command("hello")
            if not hello["isWritablePrimary"] and "setName" not in hello:
                _configure(client, wanted, address)
        except (ConnectionFailure, OperationFailure):
            return False
        return bool(hello["isWritablePrimary"])


def _configure(client: MongoClient[dict[str, Any]], wanted: dict[str, Any], address: str) -> None:
    try:
        stored = client.admin.command("replSetGetConfig")["config"]
    except OperationFailure as error:
        if error.code != _NOT_YET_INITIALIZED:
            raise
        client.admin.command("replSetInitiate", wanted)
        return
    # The set remembers its port, and the port changes when something else has taken it.
    if stored["members"][0]["host"] != address:
        client.admin.command("replSetReconfig", wanted | {"version": stored["version"] + 1}, force=True)

"""The durable writes of the peers that use MongoDB, with the product's write concern."""

import os

from pymongo import AsyncMongoClient

URI, DURABLE = os.environ.get("LOOPPLAN_MONGO_URI"), {"w": "majority", "journal": True}


class Records:
    def __init__(self, board):
        self.board, self.db = board, AsyncMongoClient(URI, **DURABLE).get_default_database()

    async def approval(self, run):
        await self.db.approvals.replace_one({"_id": run}, {"assignee": "ana", "text": "May we?"}, upsert=True)

    async def message(self, run, step):
        await self.db.messages.replace_one({"_id": f"{run}/{step}"}, {"scope": "ops", "text": "Hello"}, upsert=True)

    async def messages(self, run, steps):
        await self.db.messages.insert_many({"_id": f"{run}/{step}", "scope": "ops", "text": "Hello"} for step in steps)

    async def finish(self, run, output):
        await self.db.runs.replace_one({"_id": run}, {"status": "succeeded", "output": output}, upsert=True)
        self.board.ended(run, output)

    async def count_messages(self):
        return await self.db.messages.count_documents({})

"""The real worker on a slow MongoDB: a note takes longer than a workflow task may, and a commit two seconds."""

import asyncio

import worker
from loopplan.services.runs.journal import Journal
from loopplan.store.commits import Note

store = Journal.commit


async def store_slowly(self, write):
    receipt = await store(self, write)
    await asyncio.sleep(9 if isinstance(write, Note) else 2 if write.number == 1 else 0)
    return receipt


if __name__ == "__main__":
    Journal.commit = store_slowly
    worker.main()

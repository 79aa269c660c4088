"""The real worker, killed inside a transaction: a run's second commit is written, and MongoDB waits for the rest."""

import os
import signal

import worker
from loopplan.store.commits import _Group

store = _Group.store


async def write_and_die(self, writes):
    receipts = await store(self, writes)
    if any(write.commit.number == 1 for write in writes if hasattr(write, "commit")):
        os.kill(os.getpid(), signal.SIGKILL)
    return receipts


if __name__ == "__main__":
    _Group.store = write_and_die
    worker.main()

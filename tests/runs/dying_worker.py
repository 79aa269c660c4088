"""The real worker, killed at the worst moment: MongoDB has a commit, and Temporal has not heard of it."""

import os
import signal
import sys

import worker
from loopplan.services.runs.journal import Journal

store = Journal.commit


async def store_and_die(self, write):
    receipt = await store(self, write)
    if getattr(write, "number", None) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    return receipt


if __name__ == "__main__":
    Journal.commit = store_and_die
    worker.main()

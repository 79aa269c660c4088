"""The real worker with room for only three child runs below one run."""

import worker
from loopplan.base import limits

if __name__ == "__main__":
    limits.OPEN_CHILD_RUNS = 3
    worker.main()

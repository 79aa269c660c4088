"""A worker that notes each task that it begins. After HOLD_AFTER tasks, the next ones wait for the file `release`."""

import itertools
import os
import signal
import time
from pathlib import Path

from loopplan_client import Step, Worker

FOLDER, NAME = Path(os.environ["FOLDER"]), os.environ["NAME"]
worker, begun = Worker(concurrency=int(os.environ["CONCURRENCY"]), lease_seconds=4), itertools.count()


@worker.task("ask")
def ask(step: Step) -> dict:
    held = next(begun) >= float(os.environ.get("HOLD_AFTER", "inf"))
    with (FOLDER / f"{NAME}.ledger").open("a") as ledger:
        ledger.write(f"{step.step_id} {step.idempotency_key} {'held' if held else 'free'}\n")
    while held and not (FOLDER / "release").exists():
        time.sleep(0.02)
    return {"number": 1}


# A test run that was started in the background passes on that Ctrl-C is ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
worker.run()

"""`make chaos`: hold a trial, say what happened, and exit with 1 if a promise was broken."""

import argparse
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.checker import CHECKS, breaches
from tests.chaos.faults import schedule
from tests.chaos.trial import hold_trial

_MOST_SHOWN = 10
_RECOVERIES = ("run.resumed", "run.migrated", "run.undoing")


def tally(values):
    counts = Counter(values)
    return f"{counts.total():,} (" + ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) + ")"


def counts(evidence):
    ledger, records = evidence.ledger, evidence.records
    causes = [(run.get("error", {}).get("cause") or {}).get("code") for run in records.runs.values()]
    kinds = [event["type"] for run_id in records.batches for event in records.events(run_id)]
    return {
        "faults": tally(fault.kind for fault in evidence.faults),
        "processes hit": tally(name.split()[0] for fault in evidence.faults for name in fault.targets),
        "runs": tally(run["status"] for run in records.runs.values()),
        "runs that clients started": len(ledger.starts),
        "runs that continued as new": sum(history.executions > 1 for history in evidence.histories.values()),
        "runs with a model call cut off": causes.count("agent.interrupted"),
        "runs with an HTTP call cut off": causes.count("http.interrupted"),
        "answers": tally(answer.outcomes[0] for answer in ledger.answers if answer.outcomes),
        "votes in groups": tally(str(vote.outcome) for vote in ledger.votes),
        "changes of seats": tally(kind for kind in kinds if kind.startswith("approval.")),
        "runs to resume": tally(run["status"] for run in records.shipments.values()),
        "resumes, migrations and undos": tally(kind for kind in kinds if kind in _RECOVERIES),
        "messages": sum(map(len, records.messages.values())),
        "acknowledged writes": len(ledger.writes),
        "wakes": tally(wake["status"] for wake in records.wakes),
        "dialogue turns": len(ledger.turns),
        "model calls": len(evidence.prompts),
        "tool calls": tally("unasked" if what == "status" else "approved" for _, what in evidence.tool_calls),
        "HTTP calls": tally("turned away" if call.receipt is None else "carried out" for call in evidence.calls),
        "commits made in stretches": sum("turn" in batch for found in records.batches.values() for batch in found),
        "hook deliveries": len(ledger.deliveries),
        "claims": tally(claim.fate for claim in ledger.claims),
        "requests that got no answer": ledger.retries,
    }


def main():
    parser = argparse.ArgumentParser("make chaos", description="Load loopplan, deal it faults, and check its promises.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a random one")
    parser.add_argument("--runs", type=int, default=2000, help="how many the clients start (default: %(default)s)")
    parser.add_argument("--faults", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--minutes", type=int, default=30, help="when to give up waiting (default: %(default)s)")
    asked = parser.parse_args()
    if min(asked.runs, asked.minutes) < 1 or asked.faults < 0:
        parser.error("--runs and --minutes must be at least 1, and --faults at least 0")
    folder, began = Path(tempfile.mkdtemp(prefix="loopplan-chaos-")), time.monotonic()

    def say(line):
        print(f"{time.monotonic() - began:4.0f} s  {line}", flush=True)

    say(f"seed {asked.seed}; logs and data are in {folder}, which is kept if a check fails")
    evidence = hold_trial(
        folder, asked.seed, asked.runs, schedule(asked.seed, asked.faults), asked.minutes * 60, say=say
    )
    for name, count in counts(evidence).items():
        print(f"{name:>32}  {count}")
    found = breaches(evidence)
    for name in (check.__name__ for check in CHECKS):
        lines = found.get(name, [])
        print(f"{f'FAILED ({len(lines)})' if lines else 'ok':>32}  {name.replace('_', ' ')}")
        for line in lines[:_MOST_SHOWN]:
            print(f"    {line}")
    say(f"seed {asked.seed} {'FAILED' if found else 'passed'}")
    if not found:
        shutil.rmtree(folder)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())

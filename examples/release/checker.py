"""An outside agent: it waits on its inbox, checks release notes, and calls back.

LOOPPLAN_URL=http://127.0.0.1:8400 LOOPPLAN_API_KEY=$(loopplan key create --agent notes-checker) python checker.py
"""

import os
import re
import time
from typing import Any

import httpx


def check(notes: str) -> dict[str, Any]:
    changes = re.findall(r"^\s*[-*] +(.+)", notes, re.MULTILINE)
    if not changes or re.search(r"\b(TODO|TBD|FIXME)\b", notes):
        return {"error": {"code": "notes_unfinished", "message": "the notes list no change, or still hold a TODO"}}
    breaking = [change for change in changes if change.lower().startswith("breaking")]
    return {"output": {"report": f"{len(changes)} changes, of which {len(breaking)} breaking"}}


def main() -> None:
    headers = {"Authorization": f"Bearer {os.environ['LOOPPLAN_API_KEY']}"}
    with httpx.Client(base_url=os.environ["LOOPPLAN_URL"], headers=headers, timeout=70) as loopplan:
        while True:
            try:
                for item in loopplan.get("/api/inbox", params={"wait": 60}).raise_for_status().json()["items"]:
                    # The key stays the same if this process dies and answers again, which makes that a replay.
                    answer = check(item["input"]["notes"]) | {"idempotencyKey": item["clientMessageId"]}
                    address = f"/api/runs/{item['runId']}/steps/{item['stepId']}/callback"
                    loopplan.post(address, json=answer).raise_for_status()
            except httpx.HTTPError as error:
                print(f"will try again: {error}", flush=True)
                time.sleep(1)


if __name__ == "__main__":
    main()

"""The demo: the release example on a real stack, told as it happens."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from threading import Event
from typing import Any

from loopplan.base.errors import ApiError
from loopplan.cli.client import connect_to, run_path
from loopplan.cli.offline.files import read_documents
from loopplan.cli.output import say
from loopplan.cli.progress import event_line, show_run
from loopplan.cli.publish import Publisher

EXAMPLE = Path(__file__).with_name("demo_example")
"""In a checkout this is a link to `examples/release`, and a wheel has a copy of that folder here."""
NOTES = "- Search finds words inside attachments\n- Exports keep their column order\n- Breaking: the v1 API is gone"
_MODEL_PATIENCE = 3


class Demo:
    def __init__(self, connection: dict[str, Any], stopping: Event) -> None:
        self._connection, self._stopping = connection, stopping
        self._admin = connect_to(connection["url"], connection["apiKey"])
        self._chapter = 0

    def play(self, model: str | None, why_no_model: str, *, keep: bool) -> None:
        self._heading("Publish a plan and its team")
        for _, lines in Publisher(self._admin, read_documents([EXAMPLE])).publish():
            say(f"  {lines[0]}")
        self._ana = connect_to(self._admin.url, self._key("member", "ana"))
        settings = {"LOOPPLAN_URL": self._admin.url, "LOOPPLAN_API_KEY": self._key("agent", "notes-checker")}
        agent = subprocess.Popen([sys.executable, EXAMPLE / "checker.py"], env=os.environ | settings, process_group=0)
        try:
            self._approve_over_rest()
            self._approve_from_temporal()
            if model:
                self._wake_a_facade(model)
                self._facade_as_worker()
            else:
                say(f"\nThe two parts that need a model are left out: {why_no_model}.")
            if keep:
                self._hand_over()
        finally:
            agent.send_signal(signal.SIGTERM)
            agent.wait()

    def _approve_over_rest(self) -> None:
        self._heading("A person approves, an outside agent works, a durable timer rings")
        run, _ = self._start("2.4.0")
        decision = {"decision": "approved", "comment": "Ship it.", "idempotencyKey": "demo"}
        for answer, told in (
            (decision, "ana approves"),
            (decision, "her client retries"),
            (decision | {"decision": "rejected"}, "she changes her mind"),
        ):
            try:
                outcome = self._ana.call("POST", f"{run_path(run)}/steps/approve/decision", answer)["outcome"]
            except ApiError as refusal:
                outcome = f"{refusal.status} {refusal.code}"
            say(f"  {told}: {outcome}")
        self._watch(run, must_succeed=True)

    def _approve_from_temporal(self) -> None:
        self._heading("The next one is approved from Temporal's command line")
        run, item = self._start("2.4.1")
        command = self._signal_command(item)
        say(f"  $ {shlex.join(['temporal', *command[1:]])}")
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        self._watch(run, must_succeed=True)

    def _wake_a_facade(self, model: str) -> None:
        self._heading(f"A state write wakes a facade agent, on the model {model}")
        written = self._admin.call("PUT", "/api/state/entries/tasks/demo/notes/first", {"value": {"notes": NOTES}})
        say(f"  wrote {written['path']}")
        folder = "/api/state/entries/tasks/demo/agents/notes-reader"
        for _ in range(_MODEL_PATIENCE * 60):
            for kind in ("results", "errors"):
                try:
                    entry = self._admin.get(f"{folder}/{kind}/{written['eventId']}", wait=0.5)
                except ApiError as refusal:
                    if refusal.status != 404:
                        raise
                else:
                    return say(f"  {entry['path']}\n  {json.dumps(entry['value'], ensure_ascii=False)}")
        return say(f"  The model gave no answer in {_MODEL_PATIENCE} minutes.")

    def _facade_as_worker(self) -> None:
        self._heading("The same plan, with the facade as its worker")
        run, _ = self._start("2.4.2", checker="notes-reader")
        self._ana.call(
            "POST", f"{run_path(run)}/steps/approve/decision", {"decision": "approved", "idempotencyKey": "demo"}
        )
        self._watch(run, must_succeed=False)

    def _hand_over(self) -> None:
        self._heading("Your turn")
        run, item = self._start("2.5.0")
        link = self._admin.call("POST", "/api/members/ana/invitations")["url"]
        say(f"  Approve it in the console, where this link signs you in as ana: {link}")
        say("  Or approve it with:")
        say(f"  $ {shlex.join(self._signal_command(item))}")
        self._watch(run, must_succeed=False)
        say("\nCtrl-C stops everything.")
        self._stopping.wait()

    def _start(self, version: str, **more: str) -> tuple[str, dict[str, Any]]:
        body = {"plan": "release", "input": {"version": version, "notes": NOTES, **more}}
        run = self._admin.call("POST", "/api/runs", body)["runId"]
        [item] = self._ana.get("/api/inbox", runId=run, wait=60)["items"]
        say(f"  started {run}: {self._connection['temporalUiUrl']}/namespaces/default/workflows/{run}")
        say(f"  in ana's inbox: {item['text']}")
        return run, item

    def _signal_command(self, item: dict[str, Any]) -> list[str]:
        answer = json.dumps({"stepId": item["stepId"], "token": item["token"], "decision": "approved"})
        target = ["-w", item["runId"], "--address", self._connection["temporalAddress"]]
        return [
            self._connection["temporalBinary"],
            "workflow",
            "signal",
            *target,
            "--name",
            "decide",
            "--input",
            answer,
        ]

    def _watch(self, run: str, *, must_succeed: bool) -> None:
        for event in self._admin.follow(f"{run_path(run)}/events"):
            say(event_line(event))
        ended = self._admin.get(run_path(run))
        show_run(ended)
        if must_succeed and ended["status"] != "succeeded":
            raise ApiError(500, "demo.failed", f"{run} is {ended['status']}")

    def _key(self, kind: str, name: str) -> str:
        return str(self._admin.call("POST", "/api/keys", {"actor": {"type": kind, "id": name}})["key"])

    def _heading(self, text: str) -> None:
        self._chapter += 1
        say(f"\n{self._chapter}. {text}")

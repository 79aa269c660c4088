"""The typed client."""

import math
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, TypeAdapter

from loopplan_client.errors import LoopplanError
from loopplan_client.models import (
    AnswerOutcome,
    AuditEntry,
    ClaimedItem,
    InboxItem,
    Lease,
    Run,
    RunEvent,
    RunStatus,
    RunSummary,
    StateEntry,
    StateEvent,
    WriteReceipt,
)
from loopplan_client.paths import entry_path, run_path, step_path
from loopplan_client.transport import Transport

Fields = Mapping[str, Any] | BaseModel
"""A run's input, or a step's output."""

_LONG_POLL_SECONDS = 60
# By default, pydantic would quietly turn NaN into null.
_ANY: TypeAdapter[Any] = TypeAdapter(Any, config=ConfigDict(ser_json_inf_nan="constants"))


class Client:
    """Calls one server with one API key, which default to `LOOPPLAN_URL` and `LOOPPLAN_API_KEY`.

    A request that fails for a temporary reason is retried for `retry_seconds`, if that cannot do anything twice.
    A method that takes an `idempotency_key` makes one up for its own retries. Pass your own to make it safe to call
    the method again, for example after your process has crashed. Threads may share a client.
    """

    def __init__(self, url: str | None = None, key: str | None = None, *, retry_seconds: float = 30) -> None:
        url = os.environ.get("LOOPPLAN_URL") if url is None else url
        key = os.environ.get("LOOPPLAN_API_KEY") if key is None else key
        if not url or not key:
            raise ValueError("pass a URL and an API key, or set LOOPPLAN_URL and LOOPPLAN_API_KEY")
        self.transport = Transport(url, key, retry_seconds=retry_seconds)
        """For the routes that have no method here."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.transport.close()

    def start_run(
        self,
        plan: str,
        input: Fields | None = None,
        *,
        key: str | None = None,
        version: int | None = None,
        on_behalf_of: str | None = None,
        idempotency_key: str | None = None,
    ) -> str:
        """Start a run and return its id. `key` is a business key, such as `refund:order-7`."""
        body = {"plan": plan, "input": as_json(input or {}), "key": key, "version": version, "onBehalfOf": on_behalf_of}
        # As bytes, because httpx takes only ASCII for a header that is given as text.
        headers = {"Idempotency-Key": _or_new(idempotency_key).encode()}
        return str(self.transport.call("POST", "/api/runs", body, headers=headers, idempotent=True)["runId"])

    def get_run(self, run_id: str) -> Run:
        return Run.model_validate(self.transport.get(run_path(run_id)))

    def wait_for_run(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Return the run once it has ended, whether or not it succeeded. Raise `TimeoutError` if it takes too long."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            wait = min(max(deadline - time.monotonic(), 0), _LONG_POLL_SECONDS)
            run = Run.model_validate(self.transport.get(run_path(run_id), wait=wait))
            if run.status not in ("running", "undoing"):
                return run
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{run_id} is still running after {timeout} seconds")

    def list_runs(
        self,
        *,
        plan: str | None = None,
        status: RunStatus | None = None,
        key: str | None = None,
        waiting_on: str | None = None,
        started_by: str | None = None,
        q: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        page_size: int = 100,
    ) -> Iterator[RunSummary]:
        """Newest first. Each page is fetched when the iteration reaches it."""
        only = {"plan": plan, "status": status, "key": key, "waitingOn": waiting_on, "startedBy": started_by, "q": q}
        found = self.transport.items("/api/runs", **only, **_span(since, until), limit=page_size)
        return map(RunSummary.model_validate, found)

    def audit(
        self,
        *,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        actor: str | None = None,
        plan: str | None = None,
        category: Literal["action", "effect", "change"] | None = None,
        page_size: int = 100,
    ) -> Iterator[AuditEntry]:
        """For admins. Oldest first."""
        only = {"actor": actor, "plan": plan, "category": category}
        found = self.transport.items("/api/audit", **only, **_span(since, until), limit=page_size)
        return map(AuditEntry.model_validate, found)

    def cancel_run(self, run_id: str) -> Run:
        return Run.model_validate(self.transport.call("POST", f"{run_path(run_id)}/cancel"))

    def rerun(self, run_id: str, *, force: bool = False, version: int | None = None) -> str:
        """Start a failed or cancelled run afresh, and return the new run's id."""
        body = {"force": force, "version": version}
        return str(self.transport.call("POST", f"{run_path(run_id)}/rerun", body)["runId"])

    def list_events(self, run_id: str) -> Iterator[RunEvent]:
        """The run's events so far."""
        return map(RunEvent.model_validate, self.transport.items(f"{run_path(run_id)}/events"))

    def follow_run(self, run_id: str, *, after: int = 0) -> Iterator[RunEvent]:
        """The run's events after the given `seq`, as they happen, until it ends. A broken stream is resumed."""
        return map(RunEvent.model_validate, self.transport.follow(f"{run_path(run_id)}/events", after=after))

    def inbox(self, *, run_id: str | None = None, wait: float = 0) -> list[InboxItem]:
        """All that waits for you, oldest first. `wait` is how many seconds to wait for a first item, up to 60."""
        if wait and not self.transport.get("/api/inbox", runId=run_id, wait=wait, limit=1)["items"]:
            return []
        return [InboxItem.model_validate(item) for item in self.transport.items("/api/inbox", runId=run_id)]

    def decide(
        self,
        run_id: str,
        step_id: str,
        decision: str,
        *,
        form: Fields | None = None,
        revision: int | None = None,
        comment: str | None = None,
        idempotency_key: str | None = None,
    ) -> AnswerOutcome:
        """The decision is `approved`, `rejected`, or one of the approval's outcomes."""
        body = {"decision": decision, "comment": comment, "form": form and as_json(form), "revision": revision}
        return self._answer(run_id, step_id, "decision", body, idempotency_key)

    def call_back(
        self, run_id: str, step_id: str, output: Fields, *, idempotency_key: str | None = None
    ) -> AnswerOutcome:
        """As an agent: complete a step with its output."""
        return self._answer(run_id, step_id, "callback", {"output": as_json(output)}, idempotency_key)

    def report_error(
        self, run_id: str, step_id: str, code: str, message: str = "", *, idempotency_key: str | None = None
    ) -> AnswerOutcome:
        """As an agent: fail a step."""
        return self._answer(run_id, step_id, "callback", {"error": {"code": code, "message": message}}, idempotency_key)

    def claim(
        self, *, node_ids: Iterable[str] | None = None, limit: int = 1, wait: float = 0, lease_seconds: float = 60
    ) -> list[ClaimedItem]:
        """As an agent: take up to `limit` items, which no other claim gets while the lease lasts."""
        nodes = None if node_ids is None else list(node_ids)
        body = {"nodeIds": nodes, "limit": limit, "wait": wait, "leaseSeconds": lease_seconds}
        claimed = self.transport.call("POST", "/api/inbox/claim", body, timeout=min(wait, _LONG_POLL_SECONDS) + 30)
        return [ClaimedItem.model_validate(item) for item in claimed["items"]]

    def heartbeat(
        self, run_id: str, step_id: str, claim_id: str, *, lease_seconds: float | None = None, timeout: float = 30
    ) -> Lease:
        """Extend a claim. The error has status 410 if the step has ended, or if another claim has taken it."""
        body = {"claimId": claim_id, "leaseSeconds": lease_seconds}
        path = f"{step_path(run_id, step_id)}/heartbeat"
        return Lease.model_validate(self.transport.call("POST", path, body, timeout=timeout))

    def read_state(self, path: str, *, wait: float = 0) -> StateEntry | None:
        """The entry at a path, if there is one. `wait` is how many seconds to wait for it, up to 60."""
        try:
            return StateEntry.model_validate(self.transport.get(entry_path(path), wait=wait))
        except LoopplanError as error:
            if error.code != "not_found":
                raise
            return None

    def write_state(
        self, path: str, value: Any, *, expected_version: int | None = None, idempotency_key: str | None = None
    ) -> WriteReceipt:
        """With `expected_version`, write only if the entry is at that version; 0 means that there is no entry yet."""
        body = {
            "value": as_json(value),
            "expectedVersion": expected_version,
            "idempotencyKey": _or_new(idempotency_key),
        }
        return WriteReceipt.model_validate(self.transport.call("PUT", entry_path(path), body, idempotent=True))

    def list_state(self, prefix: str = "/") -> Iterator[StateEntry]:
        """The entries at and below a path."""
        return map(StateEntry.model_validate, self.transport.items("/api/state/entries", prefix=prefix))

    def follow_state(self, namespace: str, *, after: int = 0) -> Iterator[StateEvent]:
        """The writes in a namespace such as `/tasks/42`, past and to come. A broken stream is resumed."""
        events = self.transport.follow("/api/state/events", {"namespace": namespace}, after=after)
        return map(StateEvent.model_validate, events)

    def _answer(self, run_id: str, step_id: str, route: str, body: dict[str, Any], key: str | None) -> AnswerOutcome:
        path, body = f"{step_path(run_id, step_id)}/{route}", body | {"idempotencyKey": _or_new(key)}
        return cast(AnswerOutcome, self.transport.call("POST", path, body, idempotent=True)["outcome"])


def as_json(value: Any) -> Any:
    """Models, dates, decimals and the like as plain JSON values. A model's fields go by their aliases."""
    return _ANY.dump_python(dict(value) if isinstance(value, Mapping) else value, mode="json", by_alias=True)


def _or_new(idempotency_key: str | None) -> str:
    return secrets.token_hex(16) if idempotency_key is None else idempotency_key


def _span(since: datetime | str | None, until: datetime | str | None) -> dict[str, str | None]:
    """A datetime without a zone is local time, as elsewhere in Python."""
    ends = {"since": since, "until": until}
    return {name: end.astimezone(UTC).isoformat() if isinstance(end, datetime) else end for name, end in ends.items()}

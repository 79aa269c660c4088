"""The spans of runs, steps and attempts, which are made from their records.

A run lasts for weeks and is replayed, so no process can hold its span open, and workflow code knows nothing of tracing.
The run's record has the field `trace`, which names the span that started it. The ids of the run's own span and of its
steps' spans follow from what is stored, so any process can name one as a parent before it has been exported. The
process whose transaction closes a run or a step exports the span, once that transaction has been committed.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from loopplan.base import tracing
from loopplan.base.lru_cache import LruCache
from loopplan.base.tracing import NO_SPAN, Attributes, Span, SpanContext
from loopplan.model.jobs import Job, JobResult
from loopplan.model.messages import Receipt, RunResult
from loopplan.model.runs import StepRecord, step_digest
from loopplan.store.database import Database, Document, Transaction

if TYPE_CHECKING:
    from loopplan.store.commits import LookedUp, Note

RUN_FIELDS = ["trace", "version", "startedAt", "resumedAt"]
"""What a run's span needs, besides the tenant and the plan."""

_STEP_FIELDS = ["runId", "stepId", "nodeId", "kind", "createdAt", "status", "port"]
_stored_traces = LruCache[str, str](10_000)
"""By the run's id. The field never changes."""


def of_new_run() -> Document:
    return {"trace": parent} if (parent := tracing.traceparent()) else {}


def of_child_run(run: Document, step: StepRecord) -> Document:
    trace = SpanContext.parse(run.get("trace"))
    return {"trace": _derived(trace, step.run_id, step.step_id, step.created_at).traceparent} if trace else {}


def run_ended(tx: Transaction, run: Document, ending: RunResult, at: datetime) -> None:
    if trace := _sampled(run):
        about: Attributes = {"loopplan.plan.version": run["version"], "loopplan.run.status": ending.status}
        span = Span(f"run {run['plan']}", _run_context(trace, run), trace, _about(run) | about, "INTERNAL")
        if ending.status == "failed":
            span.fail(ending.error.code if ending.error else "")
        _export_afterwards(tx, span, _began(run), at)


async def steps_closed(
    db: Database,
    tx: Transaction,
    heads: Mapping[str, Document],
    writes: Sequence["LookedUp | Note"],
    receipts: Sequence[Receipt],
) -> None:
    """For the steps that these commits have just closed in the transaction."""
    if not tracing.is_on():
        return
    codes: dict[str, str | None] = {}
    for write, receipt in zip(writes, receipts, strict=True):
        commit = getattr(write, "commit", None)
        if commit and not (receipt.refused or receipt.is_repeat) and _sampled(heads[write.run_id]):
            failed = {event.step_id: event.code for event in commit.events if event.type == "step.completed"}
            codes |= {step_digest(write.run_id, one.step_id): failed.get(one.step_id) for one in commit.closed}
    if codes:
        found = db["steps"].find({"_id": {"$in": list(codes)}}, [*_STEP_FIELDS, "closedAt"], session=tx.session)
        async for step in found:
            _step_closed(tx, heads[step["runId"]], step, step["closedAt"], codes[step["_id"]])


async def steps_fenced(db: Database, tx: Transaction, heads: Sequence[Document], at: datetime) -> None:
    """For the waiting steps of these runs, which the transaction is about to fence."""
    if traced := {run["_id"]: run for run in heads if _sampled(run)}:
        waiting = {"runId": {"$in": list(traced)}, "status": "waiting"}
        async for step in db["steps"].find(waiting, _STEP_FIELDS, session=tx.session):
            _step_closed(tx, traced[step["runId"]], step | {"status": "fenced"}, at, None)


async def link_to_step(db: Database, step: StepRecord) -> None:
    """An answer's request is in a trace of its own."""
    if (span := tracing.current()) and span.context.sampled and (trace := await _trace_of(db, step.run_id)):
        span.links.append(_derived(trace, step.run_id, step.step_id, step.created_at))
        span.set({"loopplan.run.id": step.run_id, "loopplan.step.id": step.step_id})


async def attempt(db: Database, job: Job, opened_at: Callable[[], datetime]) -> Span:
    """A stretch starts an attempt before its step is stored, so the step's time is asked for only at the end."""
    trace = await _trace_of(db, job.run_id) if tracing.is_on() else None
    return _AttemptSpan(trace, job, opened_at) if trace else NO_SPAN


def note_result(span: Span, result: JobResult) -> None:
    if result.again_after is None:
        span.set({"loopplan.attempt.outcome": "failed" if result.error else "completed"})
    if result.error:
        span.fail(result.error.code)


class _AttemptSpan(Span):
    def __init__(self, trace: SpanContext, job: Job, opened_at: Callable[[], datetime]) -> None:
        about: Attributes = {
            "loopplan.run.id": job.run_id,
            "loopplan.step.id": job.step_id,
            "loopplan.attempt.number": job.attempt,
        }
        super().__init__(f"attempt {job.kind}", trace._replace(span_id=tracing.new_span_id()), None, about, "INTERNAL")
        self._job, self._opened_at = job, opened_at

    def finish(self, error: BaseException | None = None, end_ns: int | None = None) -> None:
        # One that only found its receiver busy, or its mark taken, is started again, and may be so many times.
        if self.has_children or "loopplan.attempt.outcome" in self.attributes:
            self.parent = _derived(self.context, self._job.run_id, self._job.step_id, self._opened_at())
            super().finish(error, end_ns)


async def _trace_of(db: Database, run_id: str) -> SpanContext | None:
    if (stored := _stored_traces.get(run_id)) is None:
        stored = (await db.by_id("runs", run_id, ("trace",)) or {}).get("trace", "")
        _stored_traces.keep(run_id, stored)
    return SpanContext.parse(stored)


def _step_closed(tx: Transaction, run: Document, step: Document, at: datetime, error_code: str | None) -> None:
    trace = _sampled(run)
    assert trace
    about: Attributes = {
        "loopplan.step.id": step["stepId"],
        "loopplan.step.kind": step["kind"],
        "loopplan.step.status": step["status"],
        "loopplan.step.port": step.get("port"),
    }
    context = _derived(trace, run["_id"], step["stepId"], step["createdAt"])
    span = Span(f"step {step['nodeId']}", context, _run_context(trace, run), _about(run) | about, "INTERNAL")
    if error_code:
        span.fail(error_code)
    _export_afterwards(tx, span, step["createdAt"], at)


def _sampled(run: Document) -> SpanContext | None:
    trace = SpanContext.parse(run.get("trace")) if tracing.is_on() else None
    return trace if trace and trace.sampled else None


def _about(run: Document) -> Attributes:
    return {"loopplan.tenant": run["tenant"], "loopplan.plan.name": run["plan"], "loopplan.run.id": run["_id"]}


def _began(run: Document) -> datetime:
    began: datetime = run.get("resumedAt") or run["startedAt"]
    return began


def _run_context(trace: SpanContext, run: Document) -> SpanContext:
    return _derived(trace, run["_id"], "", _began(run))


def _derived(trace: SpanContext, run_id: str, step_id: str, began: datetime) -> SpanContext:
    """The time tells a run or a step from an earlier one with the same id."""
    digest = hashlib.sha256(f"{run_id}/{step_id}/{_nanoseconds(began)}".encode()).digest()
    return trace._replace(span_id=int.from_bytes(digest[:8]) or 1)


def _nanoseconds(at: datetime) -> int:
    return round(at.timestamp() * 1000) * 1_000_000


def _export_afterwards(tx: Transaction, span: Span, start: datetime, end: datetime) -> None:
    span.start_ns = _nanoseconds(start)
    tx.afterwards.append(partial(span.finish, end_ns=_nanoseconds(end)))

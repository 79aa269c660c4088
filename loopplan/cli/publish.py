"""Checks a set of documents against each other and against the server, and then sends them in a working order."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject, Model
from loopplan.cli.client import segment
from loopplan.cli.offline.files import NAMED_KINDS, PLAN, Document, FileChecker, are_sound, names_declared
from loopplan.language.compiler import warn_of_unknown_names
from loopplan.language.diagnostics import CompileError, format_path
from loopplan.language.fields import Fields
from loopplan.language.plan import Callee, Plan
from loopplan.language.steps.call_plan import CallPlan, CallPlanNode
from loopplan.model.agents import Agent
from loopplan_client.transport import Transport

_ORDER = ("Member", "Skill", "Scope", "StateRule", "Connection", "Calendar", PLAN, "Agent", "Trigger", "Hook")
_ROUTES = {PLAN: "plans", "StateRule": "state/rules"}
_TICKS_SHOWN = 3


class _Signature(Model):
    version: int
    input: Fields
    output: Fields


class Publisher:
    def __init__(self, client: Transport, documents: list[Document]) -> None:
        self._client = client
        checked = [d for d in FileChecker(documents, self._published).in_order if d.kind in _ORDER]
        self._documents = sorted(checked, key=lambda document: _ORDER.index(document.kind))
        self._named: dict[tuple[str, str], Document] = {}
        for document in self._documents:
            first = self._named.setdefault((document.kind, document.name), document)
            if first is not document and document.parsed:
                message = f'{first.path}:{first.source.start[0]} declares "{document.name}" too'
                document.source.report(("id",), CompileError("graph.duplicate_id", message, "keep one of the two"))
        for document in self._documents:
            self._check_references(document)
        self._check_names()
        self.sound = are_sound(documents)

    def _check_names(self) -> None:
        """A name counts if it is among the documents or on the server. Tools are checked when a plan is published."""
        known = names_declared(self._documents)
        used = [one for document in self._documents for one in document.names_used]
        for kind in map(str.lower, NAMED_KINDS):
            if any(one.kind == kind and one.name not in known.get(kind, ()) for one in used):
                found = self._client.items(f"/api/{kind}s", limit=1000)
                known.setdefault(kind, set()).update(n for one in found for n in (one["id"], *one.get("aliases", ())))
        for document in self._documents:
            warn_of_unknown_names(document.source, document.names_used, known)

    def rehearse(self) -> Iterator[tuple[JsonObject, list[str]]]:
        """Like `publish`, but it only says what it would send."""
        for document in self._documents:
            word = "plan" if document.kind == PLAN else document.kind.lower()
            action = "replace" if self._fetch(document.kind, document.name) else "create"
            yield (
                {"kind": document.kind, "id": document.name, "action": action},
                [f"would {action} {word} {document.name}"],
            )

    def _about_version(self, document: Document, version: JsonObject) -> Iterator[str]:
        yield f"plan {document.name}: version {version['version']}"
        tools = {format_path(one.path) for one in document.names_used if one.kind == "tool"}
        for found in version["warnings"]:
            if found["path"] in tools:
                yield f"{document.path}:{found['line']}:{found['column']} warning {found['code']}: {found['message']}"
        for caller in version["pinnedBy"]:
            if not self._will_follow(caller["plan"], document.name):
                yield f"  {caller['plan']} still calls version {caller['version']} of {document.name}"

    def _will_follow(self, caller: str, callee: str) -> bool:
        """Whether the caller is among the documents, and so is about to be pinned to the callee's new version."""
        if not (document := self._named.get((PLAN, caller))):
            return False
        calls = [node.call_plan for node in document.parsed.nodes.values() if isinstance(node, CallPlanNode)]
        return not any(call.plan == callee and call.version for call in calls)

    def publish(self) -> Iterator[tuple[JsonObject, list[str]]]:
        """For each document, what happened: as data, and as lines for a person."""
        for document in self._documents:
            kind, name, address = document.kind, document.name, _address(document.kind, document.name)
            try:
                if kind == PLAN:
                    version = self._client.call("PUT", address, content=document.text())
                    yield {"kind": kind, **version}, list(self._about_version(document, version))
                    continue
                url = self._client.call("PUT", address, document.source.value).get("url")
                contract = self._apply_contract(address) if kind == "Agent" else None
                ticks = self._next_ticks(address) if kind == "Trigger" and document.parsed.source.cron else []
            except ApiError as refusal:
                message = f"{document.path}: {kind} {name}: {refusal.message}"
                raise ApiError(refusal.status, refusal.code, message, refusal.details) from None
            told = [
                f"{kind.lower()} {name}" + (f": {url}" if url else ""),
                *(_difference(contract) if contract else ()),
            ]
            told += [
                f"  {tool} needs approval, so it is offered only in a plan's step, and not in a dialogue or a wake"
                for tool in (document.parsed.tool_approvals if kind == "Agent" else ())
            ]
            told += [f"  next tick: {_local(tick, document.parsed.source.timezone)}" for tick in ticks]
            details = {key: value for key, value in (("contract", contract), ("ticks", ticks), ("url", url)) if value}
            yield {"kind": kind, "id": name} | details, told

    def _next_ticks(self, trigger: str) -> Any:
        return self._client.get(f"{trigger}/ticks", count=_TICKS_SHOWN)["items"]

    def _apply_contract(self, agent: str) -> Any:
        planned = self._client.call("POST", f"{agent}/contract/plan")
        if planned["action"] in ("none", "unchanged"):
            return None
        return self._client.call("POST", f"{agent}/contract/apply")

    def _check_references(self, document: Document) -> None:
        if isinstance(document.parsed, Agent):
            for index, skill in enumerate(document.parsed.skill_ids):
                if ("Skill", skill) not in self._named and not self._fetch("Skill", skill):
                    document.source.report(
                        ("skillIds", index), CompileError("ref.unknown", f'there is no skill "{skill}"')
                    )
        if document.parsed and document.kind in ("Agent", "Trigger"):
            from loopplan.services.state.checks import mistakes_in

            for path, mistake in mistakes_in(document.parsed, self._input_of):
                document.source.report(path, mistake)

    def _input_of(self, plan: str) -> Fields | None:
        if (local := self._named.get((PLAN, plan))) and isinstance(local.parsed, Plan):
            return local.parsed.input
        published = self._published(CallPlan(plan=plan))
        return published.input if published else None

    def _published(self, call: CallPlan) -> Callee | None:
        found = self._fetch(PLAN, call.plan, version=call.version)
        return Callee(**dict(_Signature.model_validate(found)), depth=1) if found else None

    def _fetch(self, kind: str, name: str, **query: Any) -> Any:
        try:
            return self._client.get(_address(kind, name), **query)
        except ApiError as refusal:
            if refusal.code != "not_found":
                raise
        return None


def _address(kind: str, name: str) -> str:
    return f"/api/{_ROUTES.get(kind, f'{kind.lower()}s')}/{segment(name)}"


def _local(tick: str, timezone: str | None) -> str:
    zone = ZoneInfo(timezone or "UTC")
    return f"{datetime.fromisoformat(tick).astimezone(zone):%a %Y-%m-%d %H:%M:%S} {zone.key}"


def _difference(contract: JsonObject) -> Iterator[str]:
    yield f"  contract: {contract['action']}"
    for change in contract["changes"] if contract["action"] == "update" else ():
        yield f"    {change['path']}: {jsontext.dumps(change['before'])} -> {jsontext.dumps(change['after'])}"
    for other in contract["overlaps"]:
        yield f"    also woken by some of the same writes: {other['kind']} {other['id']} ({other['pattern']})"
    for warning in contract["warnings"]:
        yield f"    warning: {warning}"

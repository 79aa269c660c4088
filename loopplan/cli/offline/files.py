"""Reads and checks the documents in users' files."""

import importlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loopplan.base import limits
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Name, StrictModel
from loopplan.cli.output import printable, say
from loopplan.language.compiler import FindCallee, compile_plan
from loopplan.language.configs import UsedName
from loopplan.language.diagnostics import CompileError, Diagnostic, has_errors, suggest
from loopplan.language.plan import Callee, Plan
from loopplan.language.shape import parse
from loopplan.language.source import Source, read_all
from loopplan.language.steps.call_plan import CallPlan

PLAN = "PlanVersion"
NAMED_KINDS = ("Member", "Scope", "Agent", "Connection", "Calendar")
SUFFIXES = (".yaml", ".yml", ".json")
_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_ALSO_FILLED = ("auth.basic.username", "auth.oauth2.clientId")
"""These are no secrets, but they are issued with one, and kept in the same place."""
# Imported when met, so that checking a plan does not wait for the rest.
_MODULES = {
    "Member": "loopplan.model.directory",
    "Scope": "loopplan.model.directory",
    "Agent": "loopplan.model.agents",
    "Skill": "loopplan.model.agents",
    "Trigger": "loopplan.model.triggers",
    "StateRule": "loopplan.model.state_rules",
    "Connection": "loopplan.model.connections",
    "Hook": "loopplan.model.connections",
    "Calendar": "loopplan.model.calendars",
    "PlanTest": "loopplan.cli.offline.cases",
}
KINDS = [PLAN, *_MODULES]


def model_of(kind: str) -> type[StrictModel]:
    model: type[StrictModel] = getattr(importlib.import_module(_MODULES[kind]), kind)
    return model


class _Named(StrictModel):
    name: Name


@dataclass(eq=False)
class Document:
    path: Path
    content: bytes
    """The whole file's."""
    source: Source
    parsed: Any = None
    """A Plan or the model of its kind, once checked and if sound."""
    names_used: Sequence[UsedName] = ()
    unnamed: Mapping[str, tuple[str, int]] = field(default_factory=dict)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self.source.in_order()

    @property
    def kind(self) -> Any:
        written = self.source.value
        return written.get("kind", PLAN) if isinstance(written, dict) else PLAN

    @property
    def name(self) -> str:
        written = self.source.value if isinstance(self.source.value, dict) else {}
        return str(written.get("name") or self.path.stem) if self.kind == PLAN else str(written.get("id", ""))

    def text(self) -> bytes:
        """This document alone, on the lines that it has in its file."""
        first, last = self.source.lines
        return b"\n" * (first - 1) + b"".join(self.content.splitlines(keepends=True)[first - 1 : last])


def read_documents(paths: Iterable[Path]) -> list[Document]:
    """The documents in files, and in the YAML and JSON files below folders."""
    files: dict[Path, Path] = {}
    for path in paths:
        below = (file for file in sorted(path.rglob("*")) if _is_a_source(file.relative_to(path)) and file.is_file())
        for file in below if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    if not files:
        raise ApiError(422, "file.missing", "there is no YAML or JSON file there")
    return [document for file in files.values() for document in _read(file)]


def _is_a_source(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not any(part.startswith(".") for part in path.parts)


def _read(path: Path) -> list[Document]:
    try:
        with path.open("rb") as file:
            content = file.read(limits.SOURCE_BYTES + 1)
    except OSError as error:
        raise ApiError(422, "file.unreadable", f"cannot read {path}: {error.strerror}") from None
    return [Document(path, content, source) for source in read_all(content) or [Source()]]


class FileChecker:
    """A plan that others call is looked for among the documents, then with `published`, or else beside its caller."""

    def __init__(self, documents: list[Document], published: FindCallee | None = None) -> None:
        self._plans = {document.name: document for document in documents if document.kind == PLAN}
        self._published = published
        self._begun: set[Document] = set()
        self.in_order: list[Document] = []
        """Each plan after those that it calls."""
        for document in documents:
            self.check(document)

    def check(self, document: Document) -> None:
        if document in self._begun:
            return
        self._begun.add(document)
        source, kind = document.source, document.kind
        if kind == PLAN:
            compiled = compile_plan(source, lambda call: self._callee(document, call), offline=not self._published)
            document.parsed, document.names_used = compiled.plan, compiled.names_used
            document.unnamed = compiled.unnamed
            if compiled.plan and self._published and not compiled.name:
                parse(_Named, {"name": document.name}, source)
        elif isinstance(kind, str) and kind in _MODULES:
            _fill_secrets(source, model_of(kind), os.environ if self._published else None)
            document.parsed = parse(model_of(kind), source.value, source)
            if kind == "Member" and document.parsed and document.parsed.manager:
                document.names_used = [UsedName("member", document.parsed.manager, ("manager",))]
            if kind == "Agent" and document.parsed:
                document.names_used = [UsedName(*used) for used in document.parsed.approvers()]
            if kind != "PlanTest" and "id" not in source.value:
                source.report(("id",), CompileError("field.missing", '"id" is missing', 'add "id" here'))
            if kind == "StateRule" and document.parsed:
                self._check_rule(document)
        else:
            hint = suggest(str(kind), KINDS, "kinds")
            source.report(("kind",), CompileError("field.invalid", "this is not a kind of document", hint))
        self.in_order.append(document)

    def _check_rule(self, document: Document) -> None:
        rule = document.parsed
        if tie := rule.tie_among(other.parsed for other in self.in_order if other.kind == rule.kind and other.parsed):
            document.source.report(("pattern",), CompileError("state.rule_tie", tie, "make one of them more specific"))
        audiences = [(key, audience) for key in ("readers", "writers") if (audience := getattr(rule, key))]
        document.names_used = [
            UsedName(kind, name, (key, *at)) for key, one in audiences for kind, name, at in one.names()
        ]

    def _callee(self, caller: Document, call: CallPlan) -> Callee | None:
        found = None if call.version and self._published else self._plans.get(call.plan)
        if not found and not self._published:
            beside = (caller.path.with_name(call.plan + suffix) for suffix in SUFFIXES)
            found = next((document for file in beside if file.is_file() for document in _read(file)), None)
            if found:
                self._plans[call.plan] = found
        if found and len(self._begun) - len(self.in_order) <= limits.CALL_DEPTH + 1:
            self.check(found)
        if found and isinstance(found.parsed, Plan):
            return found.parsed.as_callee(call.version or 1)
        return self._published(call) if self._published else None


def _fill_secrets(source: Source, model: type[StrictModel], environment: Mapping[str, str] | None) -> None:
    """Replace `${NAME}` in secret fields. With no environment, such a secret is given a stand-in that is valid."""
    from loopplan.model.secrets import secrets_in

    for holder, key, path in secrets_in(source.value, (*getattr(model, "secret_paths", ()), *_ALSO_FILLED)):
        names = _VARIABLE.findall(holder[key])
        unset = [name for name in names if not (environment or {}).get(name)]
        if environment is not None and unset:
            message = f"the environment variable {unset[0]} is not set, or is empty"
            source.report(path, CompileError("env.unset", message, f"export {unset[0]}=… before `loopplan apply`"))
        if unset:
            holder[key] = "https://example.com" if key == "webhook" else "0" * 32
        else:
            holder[key] = _VARIABLE.sub(lambda found: (environment or {})[found[1]], holder[key])


def names_declared(documents: Iterable[Document]) -> dict[str, set[str]]:
    """The names of the members, scopes, agents, connections and calendars among the documents, by their kind."""
    declared: dict[str, set[str]] = {}
    for document in documents:
        if document.kind in NAMED_KINDS:
            names = document.parsed.names() if document.parsed else [document.name]
            declared.setdefault(document.kind.lower(), set()).update(names)
    return declared


def are_sound(documents: Iterable[Document]) -> bool:
    return not any(has_errors(document.diagnostics) for document in documents)


def report(documents: list[Document]) -> bool:
    """Print each diagnostic under its line of source, and say whether there was no error."""
    for document in documents:
        lines = document.content.splitlines() if document.diagnostics else []
        for found in document.diagnostics:
            say(f"{document.path}:{found.line}:{found.column} {found.severity} {found.code}: {found.message}")
            if found.line <= len(lines):
                _show_line(lines[found.line - 1].decode("utf-8-sig", "replace"), found)
            if found.hint:
                say(f"  hint: {found.hint}")
    return are_sound(documents)


def _show_line(line: str, found: Diagnostic) -> None:
    from rich.cells import cell_len

    start = max(0, found.column - 100)
    before = printable(line[start : found.column - 1].replace("\t", " "))
    say(f"{found.line:>6} | {before}{line[found.column - 1 : start + 140]}")
    say(f"{'':>6} | {' ' * cell_len(before)}^")


def as_json(documents: Iterable[Document]) -> list[dict[str, Any]]:
    return [found.model_dump() | {"file": str(d.path)} for d in documents for found in d.diagnostics]


def one_plan(path: Path) -> Document:
    """The plan in a file, or its diagnostics and an exit."""
    documents = read_documents([path])
    FileChecker(documents)
    if not are_sound(documents):
        report(documents)
        raise ApiError(422, "plan.invalid", f"{path} has mistakes")
    plans = [document for document in documents if isinstance(document.parsed, Plan)]
    if len(plans) != 1:
        raise ApiError(422, "file.invalid", f"{path} holds {len(plans)} plans, and one is expected")
    return plans[0]

"""The checks that a type of node can apply to its config. Paths are relative to that config."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pydantic.alias_generators import to_camel

from loopplan.language.diagnostics import CompileError, Path
from loopplan.language.fields import Field
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import Node
from loopplan.language.values import Value

if TYPE_CHECKING:
    # These read whole plans, so they import every type of node, and each of those imports this module.
    from loopplan.language.draft import Draft
    from loopplan.language.edges import EdgeCheck


class ConfigCheck:
    def __init__(self, draft: "Draft", signatures: Signatures, edges: "EdgeCheck", node: Node) -> None:
        self._draft, self.signatures, self._edges, self._node = draft, signatures, edges, node
        self._at = (*draft.places[node.id], to_camel(node.type))
        self._known = edges.presence.at(node.id)
        self.environment = signatures.at(node).knowing(self._known)

    def report(self, path: Path, code: str, message: str, hint: str | None = None) -> None:
        self._draft.report((*self._at, *path), code, message, hint)

    def report_input(self, code: str, message: str, hint: str) -> None:
        self._draft.report((*self._at[:-1], "input"), code, message, hint)

    def assume_false(self, test: str) -> None:
        """Let later checks read the optional fields that must be present if this test is false."""
        self._known = self._edges.presence.after_false(self._known, test)
        self.environment = self.environment.knowing(self._known)

    def own_join(self, join: str) -> None:
        if (closer := self._edges.node(join, (*self._at, "join"))) and closer.type != "join":
            self.report(("join",), "field.invalid", f'"{join}" is not a `join`')
        elif closer and (other := self.signatures.openers[join]) is not self._node:
            self.report(("join",), "field.invalid", f'"{other.id}" ends at "{join}" too', "give each its own join")

    def only_with(self, setting: str, is_set: bool, key: str, given: object) -> None:
        if is_set and given is None:
            self.report((key,), "field.missing", f'`{setting}` needs "{key}"', f'add "{key}" here')
        elif given is not None and not is_set:
            self.report((key,), "field.invalid", f'"{key}" goes only with `{setting}`')

    def distinct(self, key: str, names: Iterable[str]) -> None:
        seen = set()
        for index, name in enumerate(names):
            if name in seen:
                self.report((key, index), "field.invalid", f'"{name}" appears twice')
            seen.add(name)

    def values(self, key: str, values: list[Value], wanted: Field) -> None:
        for index, value in enumerate(values):
            self.value(value, wanted, key, index)

    def value(self, value: Value | None, wanted: Field, *path: str | int) -> None:
        if value is not None:
            with self.checking(*path, *value.model_fields_set):
                self.environment.check(value, wanted)

    def text(self, key: str, text: str) -> None:
        with self.checking(key):
            self.environment.check_text(text)

    @contextmanager
    def checking(self, *path: str | int) -> Iterator[None]:
        try:
            yield
        except CompileError as mistake:
            self._draft.source.report((*self._at, *path), mistake)
        except ValueError as error:
            self.report(path, "field.invalid", str(error))

"""The checks that a type of node can apply to its config. Paths are relative to that config."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from loopplan.language.delays import BusinessDays, Delay
from loopplan.language.diagnostics import CompileError, Path, suggest
from loopplan.language.fields import DIRECTORY_TYPES, Field, Fields
from loopplan.language.signatures import Signatures
from loopplan.language.source import Source
from loopplan.language.steps.base import Node
from loopplan.language.values import Environment, Value


class UsedName(NamedTuple):
    """A name that a plan spells out, and that must exist when a run gets there."""

    kind: str
    name: str
    path: Path


@dataclass
class PlanChecks:
    """What the checks of all of a plan's nodes share."""

    source: Source
    signatures: Signatures
    find_node: Callable[[str, Path], Node | None] = lambda _name, _at: None
    names: list[UsedName] = field(default_factory=list)

    def bindings(
        self, target: str, wanted: Fields | None, given: Mapping[str, Value], at: Path, where: Environment
    ) -> None:
        """Check the values that are given to a node against the fields that it takes."""
        for name, value in given.items():
            try:
                if wanted is not None and name not in wanted:
                    mistake = CompileError("binding.unknown", f'{target} takes no input "{name}"')
                    mistake.hint = suggest(name, wanted, "inputs")
                    self.source.report((*at, name), mistake, at_key=True)
                where.check(value, wanted.get(name) if wanted else None)
            except CompileError as mistake:
                self.source.report((*at, name, *self.key_of(value)), mistake)
        for name, declared in (wanted or {}).items():
            if declared.must_be_given and name not in given:
                hint = f"bind it here: {name}: {{ref: …}}" if self.signatures.steps is None else f'add "{name}" here'
                self.source.report(at, CompileError("binding.missing", f'{target} requires the input "{name}"', hint))

    def key_of(self, value: Value) -> Path:
        """In a graph, a value is written under `value`, `ref` or `expr`."""
        return tuple(value.model_fields_set) if self.signatures.steps is None else ()


class ConfigCheck:
    def __init__(self, checks: PlanChecks, node: Node, at: Path, environment: Environment) -> None:
        self._checks, self._node, self._at = checks, node, at
        self.signatures, self.environment = checks.signatures, environment

    def report(self, path: Path, code: str, message: str, hint: str | None = None) -> None:
        self._checks.source.report((*self._at, *path), CompileError(code, message, hint))

    def report_input(self, code: str, message: str, hint: str) -> None:
        self._checks.source.report((*self._at[:-1], "input"), CompileError(code, message, hint))

    def assume_false(self, test: str) -> None:
        """Let later checks read the optional fields that must be present if this test is false."""
        self.environment = self.environment.assuming(test, False)

    def name(self, kind: str, name: object, *path: str | int) -> None:
        """Note the name of a member, an agent or the like, unless only a run can know it."""
        if isinstance(name, str) and "{{" not in name:
            self._checks.names.append(UsedName(kind, name.strip(), (*self._at, *path)))

    def own_join(self, join: str) -> None:
        if (closer := self._checks.find_node(join, (*self._at, "join"))) and closer.type != "join":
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
            with self.checking(*(path := (*path, *self._checks.key_of(value)))):
                self.environment.check(value, wanted)
            if wanted.type in DIRECTORY_TYPES:
                self.name(wanted.type, value.value, *path)

    def delay(self, delay: Delay | None, *path: str) -> None:
        if isinstance(delay, BusinessDays):
            self.name("calendar", delay.calendar, *path, "calendar")

    def text_naming(self, kind: str, text: str | None, *path: str) -> None:
        """Check a text that gives the name of a member or a scope."""
        if text is not None:
            with self.checking(*path):
                self.environment.check_text(text)
            self.name(kind, text, *path)

    def text(self, key: str, text: str) -> None:
        with self.checking(key):
            self.environment.check_text(text)

    @contextmanager
    def checking(self, *path: str | int) -> Iterator[None]:
        try:
            yield
        except CompileError as mistake:
            self._checks.source.report((*self._at, *path), mistake)
        except ValueError as error:
            self.report(path, "field.invalid", str(error))

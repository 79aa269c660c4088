"""One CEL expression: parsed and checked at once, and made ready to run when it is first evaluated."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from loopplan.language.cel.checker import Checker, Known, plain_path
from loopplan.language.cel.evaluator import Evaluator
from loopplan.language.cel.parser import Has, Tree, children, parse
from loopplan.language.diagnostics import CompileError
from loopplan.language.evaluation import Meter, dig
from loopplan.language.fields import Field, Fields
from loopplan.language.typing_rules import resolve


class Expression:
    def __init__(self, source: str, scope: Fields, known: Known = frozenset()) -> None:
        """Raises CompileError for bad syntax. Any other mistake is only noted, in `mistakes`."""
        self._tree, self._scope = parse(source), scope
        checker = Checker(self._tree, scope, source, known)
        self.type, self.mistakes, self._types = checker.type, checker.mistakes, checker.types

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._tree, self._types)

    def evaluate(self, data: Mapping[str, Any], meter: Meter) -> Any:
        meter.begin_expression(self._values_read(self._tree, data))
        return self._evaluator.evaluate(data, meter)

    def _values_read(self, tree: Tree, data: Mapping[str, Any]) -> Iterator[tuple[Field, Any]]:
        if path := plain_path(tree):
            with suppress(CompileError):
                yield resolve(self._scope, path), dig(data, path)
        elif not isinstance(tree, Has):
            for child in children(tree):
                yield from self._values_read(child, data)

"""ruamel.yaml's parser with short cuts, because parsing is most of what it costs to compile a large plan.

The events and errors are those of ruamel.yaml itself, and a test compares the two on generated text.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.parser import Parser
from ruamel.yaml.reader import Reader
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tokens import ScalarToken

_WORD_IN_BLOCK = re.compile(r"[\w.-]++(?=:[ \n]|\n( *+)[\w-])")
_WORD_IN_FLOW = re.compile(r"[\w.-]++(?=:[ \n]|[,\]}])")
_GAP = re.compile(r"(\n)? *+(?=[!-\"$-~])")
_WORD_OR_COLON = re.compile(r"\n? *+(\w|:(?=[ \n]))")


def parse(text: str) -> Iterator[Any]:
    yaml = YAML(typ="base", pure=True)
    yaml.Reader, yaml.Scanner, yaml.Parser = _Reader, _Scanner, _Parser
    yield from yaml.parse(text)


class _Mark:
    """The part of a ruamel.yaml mark that is read here. There are two or three for every token."""

    __slots__ = ("column", "line")
    line: int
    column: int


class _Reader(Reader):
    def get_mark(self) -> Any:
        mark = _Mark()
        mark.line, mark.column = self.line, self.column
        return mark


class _Scanner(Scanner):
    """Takes a common word or a run of indentation in one step, and not a character at a time.

    Anything less common is left to the methods that it overrides.
    """

    _next: Any = None
    """The first of `tokens`, once it is certain that no token will be put before it."""

    def fetch_more_tokens(self) -> Any:
        reader = self.reader
        if not (ahead := _WORD_OR_COLON.match(reader.buffer, reader.pointer)):
            return super().fetch_more_tokens()
        if ahead.start(1) > reader.pointer:
            self.scan_to_next_token()
        if self.possible_simple_keys:
            self.stale_possible_simple_keys()
        if self.indent > reader.column:
            self.unwind_indent(reader.column)
        return self.fetch_value() if ahead[1] == ":" else self.fetch_plain()

    def scan_plain(self) -> Any:
        reader = self.reader
        word = (_WORD_IN_FLOW if self.flow_context else _WORD_IN_BLOCK).match(reader.buffer, reader.pointer)
        # A next line that is indented further continues the text.
        if not word or (word.lastindex and len(word[1]) > self.indent):
            return super().scan_plain()
        start, self.allow_simple_key = reader.get_mark(), False
        self._skip(word.end() - word.start())
        token = ScalarToken(word[0], True, start, reader.get_mark())
        if word.lastindex:
            self.scan_to_next_token()
        return token

    def scan_to_next_token(self) -> Any:
        reader = self.reader
        if not (gap := _GAP.match(reader.buffer, reader.pointer)):
            return super().scan_to_next_token()
        if length := gap.end() - gap.start():
            self._skip(length)
            if gap.lastindex:
                reader.line, reader.column = reader.line + 1, length - 1
                self.allow_simple_key = self.allow_simple_key or not self.flow_context
        return None

    def _skip(self, length: int) -> None:
        reader = self.reader
        reader.pointer += length
        reader.index += length
        reader.column += length

    def peek_token(self) -> Any:
        if self._next is None:
            while not self.done and (not self.tokens or (self.possible_simple_keys and self.need_more_tokens())):
                self.fetch_more_tokens()
            self._next = self.tokens[0] if self.tokens else None
        return self._next

    def check_token(self, *choices: Any) -> bool:
        token = self._next or self.peek_token()
        return isinstance(token, choices) if choices else token is not None

    def get_token(self) -> Any:
        if token := self._next or self.peek_token():
            self.tokens_taken += 1
            self._next = None
            del self.tokens[0]
        return token

    @cached_property
    def reader(self) -> Any:
        return self.loader.reader

    @property
    def scanner_processing_version(self) -> Any:
        return self.yaml_version or (1, 2)


class _Parser(Parser):
    @cached_property
    def scanner(self) -> Any:
        return self.loader.scanner

    @cached_property
    def resolver(self) -> Any:
        return self.loader.resolver

"""Parses a CEL expression into a tree. Beyond standard CEL, a name may be written in any script."""

import codecs
import re
from dataclasses import dataclass
from typing import Any

from loopplan.base import limits
from loopplan.language.diagnostics import CompileError

MACROS = {"all": (1,), "exists": (1,), "exists_one": (1,), "filter": (1,), "sortBy": (1,), "map": (1, 2)}
"""How many expressions each macro takes after its variable."""
NAMESPACES = ("math", "lists", "strings")

_TOKEN = re.compile(
    r"""(?P<blank>\s+|//[^\n]*)"""
    r"""|(?P<raw>[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^'\n]*'|"[^"\n]*"))"""
    r"""|(?P<text>[bB]?(?:'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\""""
    r"""|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"))"""
    r"""|(?P<double>[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)"""
    r"""|(?P<int>(?:0[xX][0-9a-fA-F]+|[0-9]+)[uU]?)"""
    r"""|(?P<name>(?:\w|[^\s\x00-\x7f])+)|(?P<quoted>`[^`]+`)|(?P<symbol>&&|\|\||[<>=!]=|.)""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:[abfnrtv\\'\"`?]|[0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|(.?))")
_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(("||", "&&", "== != < <= > >= in", "+ -", "* / %"), 1)
    for operator in operators.split()
}
_WORDS = {"true": True, "false": False, "null": None}
_HINTS = {
    "=": "write == to compare",
    "and": "write && for and",
    "or": "write || for or",
    "&": "write && for and",
    "|": "write || for or",
    "'": "a quote is never closed",
    '"': "a quote is never closed",
}


class Uint(int):
    """One of CEL's unsigned integers."""


@dataclass(eq=False, slots=True)
class Literal:
    value: Any


@dataclass(eq=False, slots=True)
class Name:
    name: str


@dataclass(eq=False, slots=True)
class Variable:
    """The variable of a macro. Each macro has a number of its own, so two variables with one name never meet."""

    name: str
    number: int


@dataclass(eq=False, slots=True)
class Select:
    """`operand.name`, or `operand['name']`."""

    operand: "Tree"
    name: str


@dataclass(eq=False, slots=True)
class Has:
    select: Select


@dataclass(eq=False, slots=True)
class Call:
    """A function or an operator. Besides the usual symbols, there are `[]`, `?:`, `list` and `map` for literals."""

    function: str
    arguments: list["Tree"]
    is_method: bool = False
    """If so, the first argument stood before the dot."""


@dataclass(eq=False, slots=True)
class Macro:
    name: str
    items: "Tree"
    variable: Variable
    bodies: list["Tree"]


Tree = Literal | Name | Variable | Select | Has | Call | Macro


def children(tree: Tree) -> list[Tree]:
    match tree:
        case Select():
            return [tree.operand]
        case Has():
            return [tree.select]
        case Call():
            return tree.arguments
        case Macro():
            return [tree.items, *tree.bodies]
    return []


def parse(source: str) -> Tree:
    if len(source) > limits.EXPRESSION_CHARACTERS:
        raise CompileError(
            "expr.invalid", f"an expression may have at most {limits.EXPRESSION_CHARACTERS:,} characters"
        )
    parser = _Parser(source)
    level = [tree := parser.expression()]
    parser.expect("")
    # A long chain such as `a + b + c` is parsed in a loop, but whoever reads the tree recurses into it.
    for _ in range(limits.NESTING):
        if not (level := [child for parent in level for child in children(parent)]):
            return tree
    raise _too_deep()


def _too_deep() -> CompileError:
    message = f"the expression is nested deeper than the limit of {limits.NESTING} levels"
    return CompileError("expr.invalid", message)


class _Parser:
    def __init__(self, source: str) -> None:
        tokens = [(found.lastgroup or "", found[0]) for found in _TOKEN.finditer(source) if found.lastgroup != "blank"]
        self._unread = [("end", ""), *reversed(tokens)]
        self._variables: list[Variable] = []
        self._macros = self._depth = 0

    def expect(self, text: str) -> None:
        if not self._take(text):
            raise self._unexpected(f'"{text}"' if text else "an operator")

    def _take(self, text: str) -> bool:
        if found := self._unread[-1][1] == text:
            self._unread.pop()
        return found

    def _unexpected(self, wanted: str, hint: str | None = None) -> CompileError:
        text = self._unread[-1][1]
        found = f'"{text[:40]}"' if text else "the end"
        return CompileError(
            "expr.invalid", f"Syntax error: expected {wanted}, but found {found}", _HINTS.get(text, hint)
        )

    def expression(self) -> Tree:
        self._depth += 1
        if self._depth > limits.NESTING:
            raise _too_deep()
        tree = self._binary(1)
        if self._take("?"):
            if_true = self._binary(1)
            self.expect(":")
            tree = Call("?:", [tree, if_true, self.expression()])
        self._depth -= 1
        return tree

    def _binary(self, lowest: int) -> Tree:
        tree = self._unary()
        while (level := _PRECEDENCE.get(operator := self._unread[-1][1], 0)) >= lowest:
            self._unread.pop()
            right = self._binary(level + 1)
            if operator in ("&&", "||") and isinstance(tree, Call) and tree.function == operator:
                tree.arguments.append(right)
            else:
                tree = Call(operator, [tree, right])
        return tree

    def _unary(self) -> Tree:
        operators = []
        while self._unread[-1][1] in ("!", "-"):
            operators.append(self._unread.pop()[1])
        # The sign belongs to the literal, because the lowest integer has no positive counterpart.
        signed = operators[-1:] == ["-"] and self._unread[-1][0] == "int"
        tree = self._postfix(_integer(operators.pop() + self._unread.pop()[1]) if signed else self._primary())
        for operator in reversed(operators):
            tree = Call(operator, [tree])
        return tree

    def _postfix(self, tree: Tree) -> Tree:
        while True:
            if self._take("["):
                index = self.expression()
                self.expect("]")
                is_name = isinstance(index, Literal) and isinstance(index.value, str)
                tree = (
                    Select(tree, index.value) if isinstance(index, Literal) and is_name else Call("[]", [tree, index])
                )
            elif self._take("."):
                tree = self._member(tree)
            elif self._unread[-1][0] == "double" and self._unread[-1][1].startswith("."):
                raise self._unexpected(
                    "a name", "write items[0] for an item of a list, and input['2fa'] for such a name"
                )
            else:
                return tree

    def _member(self, operand: Tree) -> Tree:
        if self._unread[-1][0] not in ("name", "quoted"):
            raise self._unexpected("a name after the dot")
        name = self._unread.pop()[1]
        if name == "in" or name.startswith("`") or not self._take("("):
            return Select(operand, name.strip("`"))
        if name in MACROS:
            return self._macro(name, operand)
        arguments = self._list(")")
        if not (isinstance(operand, Name) and operand.name in NAMESPACES):
            return Call(name, [operand, *arguments], is_method=True)
        if name in ("greatest", "least") and len(arguments) > 2:
            arguments = [Call("list", arguments)]
        return Call(f"{operand.name}.{name}", arguments)

    def _macro(self, name: str, items: Tree) -> Macro:
        usage = f"write it as LIST.{name}(x, EXPRESSION), where x names each item"
        if self._unread[-1][0] != "name" or self._unread[-2][1] != ",":
            raise CompileError("expr.invalid", f"{name} must begin with the name of its variable", usage)
        self._variables.append(variable := Variable(self._unread.pop()[1], self._macros))
        self._macros += 1
        self.expect(",")
        bodies = self._list(")")
        self._variables.pop()
        if len(bodies) not in MACROS[name]:
            raise CompileError("expr.invalid", f"{name} has the wrong number of arguments", usage)
        return Macro(name, items, variable, bodies)

    def _primary(self) -> Tree:
        kind, text = self._unread[-1]
        if kind in ("end", "quoted") or text == "in" or (kind == "symbol" and text not in "([{"):
            raise self._unexpected("a value")
        self._unread.pop()
        if kind == "name":
            return self._named(text)
        if kind == "int":
            return _integer(text)
        if kind != "symbol":
            return Literal(float(text) if kind == "double" else _text(text, is_raw=kind == "raw"))
        if text == "(":
            tree = self.expression()
            self.expect(")")
            return tree
        if text == "{" and self._unread[-1][1] == "{":
            raise CompileError("expr.invalid", "an expression has no {{ placeholders }}", "write the path by itself")
        return Call("list", self._list("]")) if text == "[" else Call("map", self._list("}"))

    def _named(self, name: str) -> Tree:
        if name in _WORDS:
            return Literal(_WORDS[name])
        if not self._take("("):
            bound = next((variable for variable in reversed(self._variables) if variable.name == name), None)
            return Variable(name, bound.number) if bound else Name(name)
        arguments = self._list(")")
        if name in ("list", "map"):
            raise CompileError("expr.invalid", f'there is no function "{name}"')
        if name != "has":
            return Call(name, arguments)
        if len(arguments) != 1 or not isinstance(arguments[0], Select):
            raise CompileError("expr.invalid", "has() takes one path", "write it as has(input.note)")
        return Has(arguments[0])

    def _list(self, closer: str) -> list[Tree]:
        """Expressions between commas. In a map, keys and values come in turn."""
        trees = []
        while not self._take(closer):
            trees.append(self.expression())
            if closer == "}":
                self.expect(":")
                trees.append(self.expression())
            if not self._take(","):
                self.expect(closer)
                break
        return trees


def _integer(text: str) -> Literal:
    digits, unsigned = text.rstrip("uU"), text[-1] in "uU"
    value = int(digits, 16 if "x" in digits.lower() else 10) if len(digits) < 100 else 2**64
    if not (0 <= value < 2**64 if unsigned else -(2**63) <= value < 2**63):
        raise CompileError("expr.invalid", f"{text[:40]} does not fit in 64 bits", "write it with a decimal point")
    return Literal(Uint(value) if unsigned else value)


def _text(written: str, *, is_raw: bool) -> str | bytes:
    quoted, is_bytes = written.lstrip("bBrR"), written[0] in "bB"
    quotes = 3 if len(quoted) >= 6 and quoted[:3] in ("'''", '"""') else 1
    text = quoted[quotes:-quotes].replace("\r\n", "\n")

    def unescaped(found: re.Match[str]) -> str:
        if found[1] is not None:
            raise CompileError("expr.invalid", f'"{found[0]}" is not an escape', "double the backslash, or write r'…'")
        return found[0][1] if found[0][1] in "`?" else codecs.decode(found[0].replace("X", "x"), "unicode_escape")

    try:
        if is_bytes:
            text = text.encode().decode("latin-1")
        text = text if is_raw else _ESCAPE.sub(unescaped, text)
        return text.encode("latin-1") if is_bytes else text.encode().decode()
    except UnicodeError:
        raise CompileError("expr.invalid", "an escape in the text names no character") from None

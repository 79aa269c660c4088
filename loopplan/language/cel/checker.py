"""Gives each part of an expression a type, and finds the mistakes that need no data to be seen.

Mistakes are collected and never raised, and a part with a mistake has the type `dyn`. So a plan that an earlier
release published still runs, even if today's checks would refuse it.
"""

from dataclasses import replace
from functools import cache
from itertools import islice

from loopplan.language.cel import library
from loopplan.language.cel.parser import Call, Has, Literal, Macro, Name, Select, Tree, Variable
from loopplan.language.cel.types import BOOL, DOUBLE, DYN, INT, Path, Type, common, comparable, container, of_field
from loopplan.language.diagnostics import CompileError, suggest
from loopplan.language.evaluation import EvaluationFailed
from loopplan.language.fields import Fields

Known = frozenset[Path]
"""The optional fields that are known to be there."""

TYPE_LITERALS = {name: name for name in ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "type")}
TYPE_LITERALS |= {"null_type": "null", "google.protobuf.Timestamp": "timestamp", "google.protobuf.Duration": "duration"}
REORDERINGS = ("slice", "reverse")
"""Methods that give some of a list's items as they are, and so need not convert them."""
_ORDERS = ("<", "<=", ">", ">=")


def path_of(tree: Tree) -> Path | None:
    match tree:
        case Name():
            return (tree.name,)
        case Variable():
            return (tree.number,)
        case Literal():
            return ((repr(tree.value),),)
        case Select() if above := path_of(tree.operand):
            return (*above, tree.name)
        case Call("[]", [operand, index]) if (above := path_of(operand)) and (key := path_of(index)):
            return (*above, key)
    return None


def plain_path(tree: Tree) -> list[str] | None:
    """The names in a path that begins in the scope and has no index."""
    path = path_of(tree) or (None,)
    names = [part for part in path if isinstance(part, str)]
    return names if len(names) == len(path) else None


def written(tree: Tree) -> str:
    """A path in the author's own words, for a message."""
    match tree:
        case Name() | Variable():
            return tree.name
        case Literal():
            return repr(tree.value)
        case Select():
            is_plain = ("_" + tree.name).isidentifier() and not tree.name[:1].isdigit()
            return written(tree.operand) + (f".{tree.name}" if is_plain else f"[{tree.name!r}]")
        case Call("[]", [operand, index]):
            return f"{written(operand)}[{written(index)}]"
    return "(…)"


def known_if(test: Tree, outcome: bool) -> Known:
    """The fields that must be there if a test has this outcome."""
    match test:
        case Has() if outcome and (path := path_of(test.select)):
            return frozenset(path[:length] for length in range(2, len(path) + 1))
        case Call("in", [Literal(str() as name), operand]):
            return known_if(Has(Select(operand, name)), outcome)
        case Call("!", [operand]):
            return known_if(operand, not outcome)
        case Call("==" | "!=" as operator, [operand, Literal(bool() as value)]):
            return known_if(operand, outcome == (value == (operator == "==")))
        case Call("&&" | "||" as operator, operands):
            each = [known_if(operand, outcome) for operand in operands]
            return frozenset().union(*each) if outcome == (operator == "&&") else frozenset.intersection(*each)
    return frozenset()


@cache
def _arithmetic(operator: str, left: str, right: str) -> Type | None:
    if left == right and left in ("int", "double") and (operator != "%" or left == "int"):
        return Type(left)
    return library.result_type(operator, False, [Type(left), Type(right)])


def may_not_have_run(step_id: str) -> CompileError:
    path = written(Select(Name("steps"), step_id))
    test = f"has({path})" if path.startswith("steps.") else f"{step_id!r} in steps"
    hint = f"test it first, with `if: {test}` on this step, or as in `{test} ? … : …`"
    return CompileError("type.mismatch", f'the step "{step_id}" may not have run, or may not have completed', hint)


class Checker:
    def __init__(self, tree: Tree, scope: Fields, source: str, known: Known = frozenset()) -> None:
        self._scope, self._source = scope, source
        self._variables: dict[int, Type] = {}
        self._before_dash: dict[str, tuple[Tree, Fields]] = {}
        """The names that the source follows with a dash, each with the object that it is read from."""
        self.types: dict[Tree, Type] = {}
        self.mistakes: list[CompileError] = []
        self.type = self._check(tree, known)
        if self.mistakes:
            self.mistakes[0].hint = self._dash_hint() or self.mistakes[0].hint

    def _dash_hint(self) -> str | None:
        for name, (owner, fields) in islice(self._before_dash.items(), 5):
            if dashed := next((one for one in fields if one.startswith(f"{name}-") and one in self._source), None):
                return f"in an expression a dash is a minus: write {written(Select(owner, dashed))}"
        return None

    def _suggest(self, name: str, known: Fields) -> str | None:
        """Only an expression's first mistake is reported, and a suggestion is slow to find."""
        return None if self.mistakes else suggest(name, known, "names")

    def _note(self, code: str, message: str, hint: str | None = None) -> Type:
        self.mistakes.append(CompileError(code, message, hint))
        return DYN

    def _mismatch(self, function: str, types: list[Type]) -> Type:
        message, hint = library.describe_mismatch(function, types)
        is_null_test = function in ("==", "!=") and any(kind.name == "null" for kind in types)
        return self._note("expr.invalid", message, "to see if a value is there, use has()" if is_null_test else hint)

    def _check(self, tree: Tree, known: Known) -> Type:
        match tree:
            case Literal():
                kind = Type(library.type_name(tree.value))
            case Variable():
                kind = self._variables[tree.number]
            case Name() | Select() if written(tree) in TYPE_LITERALS:
                kind = Type("type")
            case Name() if tree.name in self._scope:
                kind = of_field(self._scope[tree.name])
            case Name():
                message = f'no path starts with "{tree.name}" here, and text needs quotes'
                kind = self._note("expr.invalid", message, self._suggest(tree.name, self._scope))
            case Select():
                kind = self._select(tree, known)
            case Has():
                # On a plain path, has() is false if anything on the way is absent. Elsewhere that is an error.
                on_the_way = known_if(tree, True) if plain_path(tree.select) else frozenset()
                self._select(tree.select, known | on_the_way, is_tested=True)
                kind = BOOL
            case Call():
                kind = self._call(tree, known)
            case Macro():
                kind = self._macro(tree, known)
        self.types[tree] = kind
        return kind

    def _select(self, tree: Select, known: Known, *, is_tested: bool = False) -> Type:
        owner, name = self._check(tree.operand, known), tree.name
        if owner.name not in ("map", "dyn"):
            hint = "write size(…)" if name in ("length", "size") else None
            return self._note("ref.unknown", f'"{written(tree.operand)}" is a {owner}, so it has no "{name}"', hint)
        if owner.fields is None:
            return owner.item or DYN
        if f".{name}-" in self._source:
            self._before_dash.setdefault(name, (tree.operand, owner.fields))
        if (field := owner.fields.get(name)) is None:
            hint = self._suggest(name, owner.fields)
            return self._note("ref.unknown", f'"{written(tree.operand)}" has no "{name}"', hint)
        if not (field.always_there or is_tested or (name,) in owner.present or path_of(tree) in known):
            hint = f"test it first, as in `has({written(tree)}) && …`, or give it `required: true` or a `default`"
            is_step = isinstance(tree.operand, Name) and tree.operand.name == "steps"
            absent = CompileError("type.mismatch", f'"{written(tree)}" may be absent', hint)
            self.mistakes.append(may_not_have_run(name) if is_step else absent)
        below = frozenset(path[1:] for path in owner.present if path[0] == name and path[1:])
        kind = of_field(field, owner.is_json)
        return replace(kind, present=below) if below else kind

    def _test(self, tree: Tree, known: Known) -> None:
        if (kind := self._check(tree, known)).name not in ("bool", "dyn"):
            self._note("expr.invalid", f"expected true or false, but found a {kind}")

    def _macro(self, tree: Macro, known: Known) -> Type:
        items = self._check(tree.items, known)
        builds_list = tree.name in ("map", "filter", "sortBy")
        if items.name not in ("list", "dyn") and (builds_list or items.name != "map"):
            self._note("expr.invalid", f"{tree.name} works on lists only, and this is a {items}")
        item = self._variables[tree.variable.number] = (items.item or DYN) if items.name == "list" else DYN
        *tests, last = tree.bodies
        for test in tests:
            self._test(test, known)
            known |= known_if(test, True)
        if tree.name == "map":
            return container("list", self._check(last, known).converted())
        if tree.name == "sortBy":
            self._check(last, known)
        else:
            self._test(last, known)
        if tree.name == "filter":
            shown = {path[1:] for path in known_if(last, True) if path[0] == tree.variable.number}
            item = replace(item, present=item.present | shown)
        return Type("list", item, is_json=items.is_json) if builds_list else BOOL

    def _call(self, tree: Call, known: Known) -> Type:
        function, arguments = tree.function, tree.arguments
        if function in ("&&", "||", "!"):
            # Any one operand can decide the result, whatever goes wrong in the others, so the order is free.
            known |= known_if(tree, function == "&&") if function != "!" else frozenset()
            for operand in arguments:
                self._test(operand, known)
            return BOOL
        if function == "?:":
            test, *choices = arguments
            self._test(test, known)
            types = [self._check(choice, known | known_if(test, not index)) for index, choice in enumerate(choices)]
            if not comparable(*types) and all(kind.name != "null" for kind in types):
                return self._note("expr.invalid", f"one side of ? : is a {types[0]}, and the other a {types[1]}")
            return common(types)
        types = [self._check(argument, known) for argument in arguments]
        if function in ("duration", "timestamp") and len(arguments) == 1 and isinstance(arguments[0], Literal):
            try:
                library.call(function, False, [arguments[0].value])
            except EvaluationFailed:
                example = (
                    "duration('36h') or duration('90m')"
                    if function == "duration"
                    else "timestamp('2030-01-31T09:00:00Z')"
                )
                self._note("expr.invalid", f"{written(arguments[0])} is not a {function}", f"write it as {example}")
        try:
            return self._result(function, tree.is_method, types) or self._mismatch(function, types)
        except LookupError:
            return self._note("expr.invalid", f'there is no function "{function}"')

    def _result(self, function: str, is_method: bool, types: list[Type]) -> Type | None:
        names = [kind.name for kind in types]
        match function, names:
            case "list", _ if not is_method:
                return container("list", common(types))
            case "map", _:
                return container("map", common(types[1::2]))
            case "==" | "!=", _:
                return BOOL if comparable(*types) else None
            case "in", [_, "list"]:
                return BOOL if comparable(types[0], types[1].item or DYN) else None
            case "in", _:
                return BOOL if names[1] in ("map", "dyn") else None
            case "[]", ["list", index]:
                return (types[0].item or DYN) if index in ("int", "uint", "dyn") else None
            case "[]", _:
                return (types[0].item or DYN) if names[0] in ("map", "dyn") else None
            case "+", ["list", "list"]:
                return common(types) if comparable(*types) else None
            case "+" | "-" | "*" | "/" | "%", [left, right]:
                return _arithmetic(function, left, right)
            case "size", ["list" | "string" | "map"]:
                return INT
            case ("round", [value]) | ("round" | "math.round", [value, "int" | "dyn"]) if not is_method:
                return DOUBLE if value in ("int", "double", "dyn") else None
            case _ if function in _ORDERS and all(kind.is_number for kind in types):
                return BOOL
        result = library.result_type(function, is_method, types)
        if result and names[:1] == ["list"] and function in (*REORDERINGS, "distinct", "sort"):
            return types[0] if function in REORDERINGS else types[0].converted()
        return result

"""CEL's operators and functions on values. Each charges the meter before it does work that grows with its arguments.

The common ones are computed here, because a call into the library costs as much as thirty of them. The rest go to it.
"""

import math
import operator
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import chain, zip_longest
from typing import Any

from loopplan.language import number_text
from loopplan.language.cel import library
from loopplan.language.cel.library import no_overload, type_name
from loopplan.language.cel.parser import Uint
from loopplan.language.evaluation import CHARACTERS_BUILT, CHARACTERS_READ, EvaluationFailed, Meter

_NUMBERS = (int, float, Uint)
_ORDERED = (str, bytes, bool, datetime, timedelta)
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_LIBRARY_CALL = 30
_TIME_ZONE_LOOKUP = 100
_LONGEST_FORMATTED_NUMBER = 320
_CLAUSE = re.compile(r"%(?:%|(?:\.([0-9]{1,9}))?([a-zA-Z]))")
_REPEAT = re.compile(r"[{,]([0-9]{1,4}),?\}")
_REGEX_BYTES = 2 * 2**20


@dataclass(frozen=True)
class TypeValue:
    """What `type()` gives."""

    name: str


class Functions:
    """For one evaluation of one expression."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._indexes: dict[int, tuple[list[Any], set[Hashable] | None]] = {}
        self._patterns: dict[str, Any] = {}

    def call(self, function: str, is_method: bool, values: Sequence[Any]) -> Any:
        own = _OWN.get(function)
        try:
            if own and (result := own(self, *values)) is not NotImplemented:
                return result
        except OverflowError:
            raise EvaluationFailed(f"the result of {function} is out of range") from None
        return self._in_library(function, is_method, values)

    def _in_library(self, function: str, is_method: bool, values: Sequence[Any]) -> Any:
        size = sum(map(self._size_for_library, values))
        self.meter.charge(_LIBRARY_CALL + _extra_cost(function, values, size))
        return library.call(function, is_method, values)

    def _size_for_library(self, value: Any) -> int:
        """Charge for copying a value into the library, and give about how many characters it makes as text."""
        if type(value) in (list, dict):
            self.meter.charge(4 * len(value))
            items = value if type(value) is list else [*value, *value.values()]
            return sum(map(self._size_for_library, items)) + 2 * len(items)
        if type(value) not in (str, bytes):
            return 32
        self.meter.charge(len(value) // CHARACTERS_BUILT)
        if type(value) is str and "\0" in value:
            # The library would cut the text off there.
            raise EvaluationFailed("this function cannot read text that holds a NUL character")
        return len(value)

    def equal(self, left: Any, right: Any) -> bool:
        kind = type(left)
        if kind is not type(right):
            return kind in _NUMBERS and type(right) in _NUMBERS and left == right
        if kind in (list, dict):
            if len(left) != len(right):
                return False
            self.meter.charge(3 * len(left))
            if kind is list:
                return all(map(self.equal, left, right))
            self.meter.charge(sum(map(_reading_cost, left)))
            return left.keys() == right.keys() and all(
                self.equal(left[key], right[key]) for key in sorted(left, key=str)
            )
        if kind in (str, bytes) and len(left) > CHARACTERS_READ:
            self.meter.charge(len(left) // CHARACTERS_READ)
        return bool(left == right)

    def order(self, symbol: str, left: Any, right: Any) -> bool:
        kind = type(left)
        if not ((kind in _NUMBERS and type(right) in _NUMBERS) or (kind is type(right) and kind in _ORDERED)):
            raise no_overload(symbol, (left, right))
        if kind in (str, bytes):
            self.meter.charge(len(left) // CHARACTERS_READ)
        return bool(ORDERS[symbol](left, right))

    def arithmetic(self, symbol: str, left: Any, right: Any) -> Any:
        kind = type(left)
        if kind is type(right):
            if kind is int:
                if not (_LOWEST <= left <= _HIGHEST and _LOWEST <= right <= _HIGHEST):
                    self.meter.charge(_reading_cost(left) + _reading_cost(right))
                return _integer_arithmetic(symbol, left, right)
            if kind is float and symbol in _EXACT:
                return _EXACT[symbol](left, right)
            if kind is float and symbol == "/" and right:
                return left / right
            if symbol == "+" and kind in (str, bytes, list):
                self.meter.charge((len(left) + len(right)) // (2 if kind is list else CHARACTERS_BUILT))
                return left + right
        return self._in_library(symbol, False, (left, right))

    def index(self, container: Any, key: Any) -> Any:
        if type(container) is list and type(key) in _NUMBERS and key % 1 == 0:
            if not 0 <= key < len(container):
                raise EvaluationFailed(f"there is no item {key} in a list of {len(container):,}")
            return container[int(key)]
        if type(container) is not dict or type(key) in (list, dict):
            raise no_overload("[]", (container, key))
        self.meter.charge(_reading_cost(key))
        if key not in container:
            raise EvaluationFailed(f'there is no key "{str(key)[:100]}"')
        return container[key]

    def contains(self, value: Any, container: Any) -> bool:
        """`in`. A list that is searched for a second time gets an index, so filtering by a list stays cheap."""
        self.meter.charge(_reading_cost(value))
        if type(container) is dict:
            return type(value) not in (list, dict) and value in container
        if type(container) is not list:
            raise no_overload("in", (value, container))
        if len(container) <= 8:
            self.meter.charge(2 * len(container))
            return any(self.equal(value, item) for item in container)
        if id(container) not in self._indexes:
            # The list itself is kept, so that its id stays its own.
            self._indexes[id(container)] = container, None
            # Python takes true for 1 and false for 0. For any other text or number, its search is CEL's.
            if type(value) is str or (type(value) in _NUMBERS and value not in (0, 1) and value == value):
                self.meter.charge(len(container) * (1 + _reading_cost(value)) // 4)
                return value in container
        if (index := self._indexes[id(container)][1]) is None:
            self.meter.charge(2 * len(container))
            index = set(map(self._key, container))
            self._indexes[id(container)] = container, index
        return self._key(value) in index

    def _key(self, value: Any) -> Any:
        """Equal for values that are equal in CEL."""
        if (type(value) is str and len(value) < CHARACTERS_READ) or (type(value) in _NUMBERS and abs(value) < 2**64):
            return value
        return (self._key_text(value),)

    def _key_text(self, value: Any) -> str:
        """Text and not a tuple, because values can be chosen whose tuples all have one hash."""
        if type(value) is list:
            self.meter.charge(6 * len(value))
            return f"[{','.join(map(self._key_text, value))}]"
        if type(value) is dict:
            return "{" + self._key_text([[key, value[key]] for key in sorted(value, key=str)])
        if type(value) in (str, bytes):
            self.meter.charge(len(value) // CHARACTERS_BUILT)
        whole = int(value) if type(value) is float and value.is_integer() else value
        self.meter.charge(_reading_cost(whole))
        return repr(whole)

    def sort_by(self, items: list[Any], keys: list[Any]) -> list[Any]:
        kinds = set(map(type, keys))
        if not (kinds <= set(_NUMBERS) or (len(kinds) == 1 and kinds <= set(_ORDERED))):
            raise EvaluationFailed("only numbers, texts, times or durations can be sorted, one kind at a time")
        characters = sum(map(len, keys)) if kinds <= {str, bytes} else 0
        self.meter.charge((len(keys) + characters // CHARACTERS_READ) * len(keys).bit_length() // 2)
        return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__)]

    # Each of the following gives NotImplemented for arguments that it leaves to the library.

    def _size(self, value: Any) -> Any:
        return len(value) if type(value) in (str, bytes, list, dict) else NotImplemented

    def _string(self, value: Any) -> Any:
        if type(value) is float and self.meter.numbers_for_people:
            self.meter.charge(10)
            return number_text.of_number(value)
        self.meter.charge(_reading_cost(value) if type(value) is int else 0)
        return str(value) if type(value) in (str, int) else NotImplemented

    def _double(self, value: Any) -> Any:
        return float(value) if type(value) in _NUMBERS else NotImplemented

    def _negate(self, value: Any) -> Any:
        return (
            -value
            if type(value) is float
            else _integer_arithmetic("-", 0, value)
            if type(value) is int
            else NotImplemented
        )

    def _round(self, value: Any, places: Any = 0) -> float:
        """Halves go away from zero, by the digits that a person sees: 2.675 is 2.68."""
        if type(value) not in _NUMBERS or type(places) is not int or not math.isfinite(value):
            raise no_overload("round", (value, places))
        if abs(places) > 15:
            raise EvaluationFailed("round takes from -15 to 15 decimal places")
        self.meter.charge(_LIBRARY_CALL)
        digits = Context(prec=400, rounding=ROUND_HALF_UP)
        return float(digits.quantize(Decimal(number_text.of_number(float(value))), Decimal(1).scaleb(-places)))

    def _slice(self, items: Any, start: Any, end: Any) -> Any:
        if (type(items), type(start), type(end)) != (list, int, int):
            return NotImplemented
        if not 0 <= start <= end <= len(items):
            raise EvaluationFailed(f"cannot slice from {start} to {end} in a list of {len(items):,}")
        self.meter.charge((end - start) // 2)
        return items[start:end]

    def _reverse(self, items: Any) -> Any:
        if type(items) is not list:
            return NotImplemented
        self.meter.charge(len(items) // 2)
        return items[::-1]

    def _flatten(self, items: Any, levels: Any = 1) -> Any:
        if type(items) is not list or type(levels) is not int or levels < 0:
            return NotImplemented
        while levels and list in map(type, items):
            lists = [item if type(item) is list else [item] for item in items]
            self.meter.charge(2 * len(lists) + sum(map(len, lists)))
            items, levels = list(chain.from_iterable(lists)), levels - 1
        self.meter.charge(len(items) // 2)
        return items

    def _distinct(self, items: Any) -> Any:
        if type(items) is not list:
            return NotImplemented
        self.meter.charge(3 * len(items))
        firsts: dict[Hashable, Any] = {}
        for item in items:
            firsts.setdefault(self._key(item), item)
        return list(firsts.values())

    def _sort(self, items: Any) -> Any:
        return self.sort_by(items, items) if type(items) is list else NotImplemented

    def _format(self, text: Any, values: Any) -> Any:
        """The library would write 1234567.89 as 1.23457e+06 for `%s`."""
        if type(text) is not str or type(values) is not list or not self.meter.numbers_for_people:
            return NotImplemented
        self.meter.charge(len(text) // 2 + len(values))
        verbs = [verb for _, verb in _CLAUSE.findall(text) if verb]
        shown = [
            self.call("string", False, [value])
            if verb == "s" and type(value) in (float, datetime, timedelta)
            else value
            for value, verb in zip_longest(values, verbs[: len(values)])
        ]
        return self._in_library("format", True, (text, shown))

    def _matches(self, text: Any, pattern: Any) -> Any:
        if type(text) is not str or type(pattern) is not str:
            return NotImplemented
        if pattern not in self._patterns:
            self._patterns[pattern] = self._compile_pattern(pattern)
        compiled, repeats = self._patterns[pattern]
        # A search takes time in proportion to the states that it can be in at once.
        if "){" in pattern or "\\Q" in pattern:
            states = len(pattern) * math.prod(repeats)
        else:
            # Only single characters are repeated, and each copy of one is reached by reading a character.
            states = len(pattern) + sum(min(count, len(text)) for count in repeats)
        self.meter.charge(_LIBRARY_CALL + 2 * len(repeats) + len(text) * min(compiled.programsize, states) // 32)
        return compiled.search(text) is not None

    def _compile_pattern(self, pattern: str) -> tuple[Any, list[int]]:
        """The compiled pattern, and the counts of its repetitions."""
        import re2

        options = re2.Options()
        options.max_mem, options.log_errors, options.never_capture = _REGEX_BYTES, False, True
        self.meter.charge(1000 + 100 * len(pattern))
        try:
            compiled = re2.compile(pattern, options)
        except re2.error:
            self.meter.charge(_REGEX_BYTES // 4)
            raise EvaluationFailed("the pattern is too large, or is not a regular expression in RE2's syntax") from None
        if compiled.programsize > 2000:
            # The module remembers 128 patterns, whatever their size.
            re2.purge()
        self.meter.charge(5 * compiled.programsize)
        return compiled, [max(int(count), 1) for count in _REPEAT.findall(pattern)]


def _reading_cost(value: Any) -> int:
    """The cost of comparing a long text, or of printing or multiplying a huge integer, which is quadratic."""
    if type(value) is int:
        return value.bit_length() ** 2 // 20_000
    return len(value) // CHARACTERS_READ if type(value) is str else 0


def _searching(test: Callable[[str, str], bool], *, scans: bool = False) -> Callable[..., Any]:
    def search(functions: Functions, text: Any, part: Any) -> Any:
        if type(text) is not str or type(part) is not str:
            return NotImplemented
        functions.meter.charge(len(text if scans else part) // (CHARACTERS_READ // 4))
        if scans:
            # Below these sizes, Python's search may compare the whole part at each position.
            functions.meter.charge(min(len(text), 30_000) * min(len(part), 100) // CHARACTERS_READ)
        return test(text, part)

    return search


ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_EXACT: dict[str, Callable[[Any, Any], Any]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_OWN: dict[str, Callable[..., Any]] = {
    "dyn": lambda _, value: value,
    "type": lambda _, value: TypeValue(type_name(value)),
    "size": Functions._size,
    "string": Functions._string,
    "double": Functions._double,
    "-": Functions._negate,
    "round": Functions._round,
    "math.round": lambda functions, *values: functions._round(*values) if len(values) == 2 else NotImplemented,
    "slice": Functions._slice,
    "reverse": Functions._reverse,
    "flatten": Functions._flatten,
    "distinct": Functions._distinct,
    "sort": Functions._sort,
    "format": Functions._format,
    "matches": Functions._matches,
    "contains": _searching(operator.contains, scans=True),
    "startsWith": _searching(str.startswith),
    "endsWith": _searching(str.endswith),
}


def _integer_arithmetic(symbol: str, left: int, right: int) -> int:
    if symbol in _EXACT:
        result: int = _EXACT[symbol](left, right)
    elif right == 0:
        raise EvaluationFailed("division by zero")
    else:
        # CEL cuts a quotient off towards zero, where Python rounds it down.
        quotient = abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
        result = quotient if symbol == "/" else left - quotient * right
    if not _LOWEST <= result <= _HIGHEST:
        raise EvaluationFailed("the result does not fit in an integer of 64 bits")
    return result


def _extra_cost(function: str, values: Sequence[Any], size: int) -> int:
    """What a library function costs beyond copying its arguments, which make `size` characters."""
    match function, values:
        case "lists.range", [int(count)]:
            return 2 * max(count, 0)
        case "join", [list(items), str(separator)]:
            return len(items) * len(separator) // CHARACTERS_BUILT
        case "format", [str(text), _]:
            digits = sum(int(places or 0) + _LONGEST_FORMATTED_NUMBER for places, _ in _CLAUSE.findall(text))
            return (2 * size + digits) // CHARACTERS_BUILT
        case "replace" | "split" | "indexOf" | "lastIndexOf", [str(text), str(part), *more]:
            found = text.count(part) if function in ("replace", "split") else 0
            growth = found * len(more[0]) if more and isinstance(more[0], str) else 0
            return (
                len(text) * len(part) // 4096
                + (2 * found if function == "split" else found // 4)
                + growth // CHARACTERS_BUILT
            )
        case _, [datetime(), str()]:
            return _TIME_ZONE_LOOKUP
    return 0

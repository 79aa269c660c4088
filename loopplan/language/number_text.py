"""Numbers as people write them."""

import math
import re
from decimal import Decimal

# Only a number that JSON writes in another way than people do.
_STRING_OR_FLOAT = re.compile(
    r'("(?:[^"\\]++|\\.)*+")|(?<![\d.])-?\d++(?:\.0(?![\de])|\.\d++e[-+]?\d+|e[-+]?\d+|\.\d{3,})'
)


def of_number(value: float) -> str:
    """No exponent, no ".0", and 15 significant digits, which leaves out the noise of binary arithmetic."""
    if not math.isfinite(value) or not (value == 0 or 1e-9 <= abs(value) < 1e21):
        return repr(value)
    if value.is_integer():
        return str(int(Decimal(repr(value))))
    return format(Decimal(repr(value) if abs(value) >= 1e13 else f"{value:.15g}"), "f")


def in_json(text: str) -> str:
    """JSON text, with each number in it written by `of_number`."""
    return _STRING_OR_FLOAT.sub(lambda found: found[1] or of_number(float(found[0])), text)

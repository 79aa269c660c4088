"""A response that has been read whole, and keeping secrets out of what is stored of it. Pure."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from loopplan.base import jsontext

_REDACTED = "[redacted]"
_SHORTEST_SECRET = 4
"""Some services want a filler such as "x" for a password, and removing every "x" would ruin their responses."""
_SHORT_ESCAPES = {
    " ": ("+",),
    "/": ("\\/",),
    "\\": ("\\\\",),
    '"': ('\\"', "&quot;"),
    "'": ("&apos;",),
    "&": ("&amp;",),
    "<": ("&lt;",),
    ">": ("&gt;",),
}


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes
    encoding: str
    is_cut_off: bool

    @property
    def says_json(self) -> bool:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower().endswith(("/json", "+json"))

    def text(self) -> str:
        try:
            return self.body.decode(self.encoding, "replace").encode(errors="replace").decode()
        except (LookupError, UnicodeError):
            # Python also knows codecs that are not character sets, such as "base64".
            return self.body.decode(errors="replace")

    def json(self) -> Any:
        """Raises ValueError."""
        try:
            text = self.body.decode("utf-8-sig")
        except UnicodeDecodeError:
            # JSON should be UTF-8, so the declared character set is only the second choice.
            if self.encoding == "utf-8":
                raise ValueError("it is not valid UTF-8") from None
            text = self.text()
        return jsontext.parse(text)


class Redactor:
    """Removes secrets that a service has echoed, as they were sent or in a common encoding."""

    def __init__(self, secrets: Iterable[str]) -> None:
        # The longest first, so that no part of one is left behind.
        sought = sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
        patterns = dict.fromkeys(pattern for secret in sought for pattern in _patterns(secret))
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def text(self, text: str) -> str:
        return self._pattern.sub(_REDACTED, text) if self._pattern else text

    def value(self, value: Any) -> Any:
        # Escaping changes a text, so a search of the whole proves something only if nothing in it is escaped.
        whole = jsontext.dumps(value) if self._pattern else ""
        return self._walk(value) if self._pattern and ("\\" in whole or self._pattern.search(whole)) else value

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return value if self.text(written := jsontext.dumps(value)) == written else _REDACTED


def _patterns(secret: str) -> list[str]:
    in_base64 = base64.b64encode(secret.encode()).decode().rstrip("=")
    # The plain secret has a pattern of its own, because it may hold something that looks like an escape.
    return [re.escape(secret), *("".join(map(_spellings, form)) for form in (secret, in_base64))]


def _spellings(character: str) -> str:
    """A pattern for one character in a URL, in JSON or in HTML. Encoders differ in which characters they escape."""
    if character.isascii() and character.isalnum():
        return character
    code, units = ord(character), character.encode("utf-16-be").hex(" ", 2).split()
    in_url, in_json = "".join(f"%{byte:02x}" for byte in character.encode()), "".join(rf"\\u{unit}" for unit in units)
    others = dict.fromkeys([*_SHORT_ESCAPES.get(character, ()), character])
    # The group is atomic, or a secret full of backslashes would take exponential time.
    return f"(?>(?i:{in_url}|{in_json}|&#0*{code};|&#x0*{code:x};)|{'|'.join(map(re.escape, others))})"

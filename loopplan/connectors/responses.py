"""A response that has been read whole, and keeping secrets out of what is stored of it. Pure."""

import base64
import codecs
import html
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, quote_plus

from loopplan.base import jsontext

_REDACTED = "[redacted]"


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
        return self.body.decode(self.encoding, "replace")

    def json(self) -> Any:
        """Raises ValueError."""
        return jsontext.parse(self.body.removeprefix(codecs.BOM_UTF8))


class Redactor:
    """Removes secrets that a service has echoed, as they were sent or in a common encoding."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _encodings(secret)}
        # The longest first, so that no part of one is left behind.
        self._pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True)))) if forms else None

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


def _encodings(secret: str) -> list[str]:
    escaped = [json.dumps(secret)[1:-1], jsontext.dumps(secret)[1:-1]]
    encoded = [quote(secret), quote(secret, safe=""), quote_plus(secret), html.escape(secret)]
    in_base64 = base64.b64encode(secret.encode()).decode().rstrip("=")
    return [secret, in_base64, *encoded, *escaped, *(text.replace("/", "\\/") for text in escaped)]

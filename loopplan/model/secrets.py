"""The secrets in a tenant's documents: where they are, and how one looks once it has been encrypted. Pure."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import StringConstraints, ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

from loopplan.base.shapes import is_stored
from loopplan.language.diagnostics import Path

ENCRYPTED = "encrypted "
"""A stored secret is this, the key's id, the ciphertext and any part that may be shown, with spaces between them."""


def _unless_encrypted(text: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    return text if is_stored(info) and isinstance(text, str) and text.startswith(ENCRYPTED) else check(text)


MAY_BE_ENCRYPTED = WrapValidator(_unless_encrypted)
"""Goes last in the annotation of a secret field, whose other checks are for the plain text."""
Secret = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f]+$", max_length=8192), MAY_BE_ENCRYPTED]


def secrets_in(document: Any, paths: tuple[str, ...]) -> Iterator[tuple[dict[str, str], str, Path]]:
    """The object, the key and the whole path of each secret in a document's JSON. In a path, `*` is every item."""
    for path in paths:
        *above, key = path.split(".")
        places: list[tuple[Any, Path]] = [(document, ())]
        for part in above:
            places = [below for place in places for below in _below(*place, part)]
        for found, at in places:
            if isinstance(found, dict) and isinstance(found.get(key), str):
                yield found, key, (*at, key)


def _below(value: Any, at: Path, part: str) -> list[tuple[Any, Path]]:
    if part == "*":
        return [(item, (*at, index)) for index, item in enumerate(value)] if isinstance(value, list) else []
    return [(value.get(part), (*at, part))] if isinstance(value, dict) else []

"""Tells a document that is being read back from one that a user has just written."""

from pydantic import ValidationInfo


def is_stored(info: ValidationInfo) -> bool:
    """Whether a validator is looking at a stored document, which must load even if a newer rule would refuse it.

    The store keeps documents as JSON text and validates that text. What a user writes has been parsed beforehand.
    """
    return info.mode == "json"

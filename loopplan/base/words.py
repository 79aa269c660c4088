"""Splits text into the words that a search matches, in any letter case and any script."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

_MOST_WORDS, _MOST_CHARACTERS, _LONGEST_WORD = 1000, 64_000, 64
# Thai, Lao, Myanmar, Khmer, kana and Chinese characters, which are written without spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# Accents, and the commas between a number's thousands.
_IGNORED = re.compile(r"[\u0300-\u036f]|(?<=\d),(?=\d{3}\b)")
_WORD = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")


def words_of_query(query: str) -> list[str]:
    """A text matches if it has all of these."""
    return list(dict.fromkeys(_words(query, single_characters=False)))


def words_in(*values: Any) -> list[str]:
    """The first thousand different words in the texts and numbers of some JSON values."""
    texts = islice(chain.from_iterable(text + " " for text in _texts(list(values))), _MOST_CHARACTERS)
    return list(dict.fromkeys(_words("".join(texts), single_characters=True)))[:_MOST_WORDS]


def _words(text: str, *, single_characters: bool) -> Iterator[str]:
    """Where a script has no spaces, each pair of neighbouring characters counts as a word."""
    plain = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    for found in _WORD.finditer(unicodedata.normalize("NFC", plain)):
        if not (run := found[1]):
            yield found[0][:_LONGEST_WORD]
            continue
        yield from (run[start : start + 2] for start in range(len(run) - 1))
        if single_characters or len(run) == 1:
            yield from run


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)[:_MOST_CHARACTERS]

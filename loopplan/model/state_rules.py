"""State rules, which say who reads and who writes the entries at and below a pattern."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, Self

from pydantic import field_validator, model_validator

from loopplan.language.document import Audience
from loopplan.model import paths
from loopplan.model.directory import Listed


class StateRule(Listed):
    kind: Literal["StateRule"] = "StateRule"
    pattern: paths.Pattern
    readers: Audience | None = None
    writers: Audience | None = None

    @field_validator("pattern")
    @classmethod
    def _is_cheap_to_match(cls, pattern: str) -> str:
        # MongoDB matches it as a regular expression, which would backtrack without bound on many of them.
        if paths.segments(pattern)[:-1].count(paths.ANY) > 1:
            raise ValueError('a rule\'s pattern may have "**" only once before its last segment')
        return pattern

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.readers is None and self.writers is None:
            raise ValueError("a rule needs `readers`, `writers` or both; `{}` leaves only admins")
        return self

    @property
    def literal_segments(self) -> int:
        return sum(part not in (paths.ONE, paths.ANY) for part in paths.segments(self.pattern))

    def tie_among(self, rules: Iterable["StateRule"]) -> str | None:
        """What is wrong, if another rule covers some of the same paths and neither of the two would win."""
        for other in rules:
            is_rival = other.id != self.id and other.literal_segments == self.literal_segments
            if is_rival and paths.overlap(f"{self.pattern}/{paths.ANY}", f"{other.pattern}/{paths.ANY}"):
                return (
                    f'the rule "{other.id}" ({other.pattern}) covers some of the same paths, '
                    "and has as many literal segments, so neither would win"
                )
        return None


@lru_cache(maxsize=4096)
def at_or_below(pattern: str) -> str:
    """A regular expression, for Python and MongoDB alike, to match from the start of a path."""
    wildcards = {paths.ONE: "/[^/]+", paths.ANY: "(?:/[^/]+)*"}
    parts = paths.segments(pattern.removesuffix(f"/{paths.ANY}"))
    return "".join(wildcards.get(part) or f"/{re.escape(part)}" for part in parts if part) + "(?:/|$)"

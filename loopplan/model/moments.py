"""The times that filters take."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from loopplan.base import clock
from loopplan.language.times import parse_past


def _parse(given: Any) -> datetime:
    return parse_past(str(given), clock.now())


_DESCRIPTION = "An RFC 3339 time, a date (its start in UTC), or an ISO 8601 duration before now"
Moment = Annotated[
    datetime,
    PlainValidator(_parse),
    WithJsonSchema({"type": "string", "description": _DESCRIPTION, "examples": ["2030-01-31T09:00:00Z", "PT2H"]}),
]

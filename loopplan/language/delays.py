"""How long to wait: an ISO 8601 duration, or a number of business days in a calendar."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator
from pydantic import Field as Constraint

from loopplan.base.shapes import Name, StrictModel
from loopplan.language.times import parse_duration


class BusinessDays(StrictModel):
    business_days: Annotated[int, Constraint(ge=1, le=1000)]
    calendar: Name

    @property
    def key(self) -> str:
        return f"{self.calendar}/{self.business_days}"


def _a_duration(text: str) -> str:
    parse_duration(text)
    return text


def _a_delay(written: Any) -> Any:
    """Choosing the form here gives the author one message, where the union would give one for each form."""
    if isinstance(written, dict | BusinessDays):
        return BusinessDays.model_validate(written)
    return _a_duration(written if isinstance(written, str) else "")


Duration = Annotated[str, AfterValidator(_a_duration)]
Delay = Annotated[str | BusinessDays, BeforeValidator(_a_delay)]

"""The operator's settings for the state layer."""

from typing import Annotated

from pydantic import Field

from loopplan.base.settings import Section


class StateSettings(Section):
    max_trigger_depth: Annotated[int, Field(ge=1, le=1000)] = 5

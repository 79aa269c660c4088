"""What a team declares about an agent."""

from typing import Literal

from loopplan.directory.documents import Label, Listed


class Agent(Listed):
    kind: Literal["Agent"] = "Agent"
    name: Label | None = None
    status: Literal["active", "inactive"] = "active"
    external: bool = False

    @property
    def reached_by(self) -> Literal["facade", "inbox", "gateway", "a2a"]:
        """How work gets to this agent."""
        return "inbox" if self.external else "facade"

"""Who is calling, and what their role lets them do."""

from dataclasses import dataclass
from typing import Literal

from loopplan.base.errors import forbidden
from loopplan.base.shapes import Actor

Role = Literal["admin", "member", "agent", "guest"]


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str
    actor: Actor
    role: Role

    def require(self, *roles: Role) -> None:
        """Let the named roles pass. An admin always does."""
        if self.role != "admin" and self.role not in roles:
            needed = " or ".join(dict.fromkeys((*roles, "admin")))
            raise forbidden(f'the role "{self.role}" may not do this; it needs the role {needed}')

"""What a page calls the people on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from api.console.formats import brief
from api.console.visits import Visit
from loopplan.base.shapes import Actor
from loopplan.services.directory import members

Someone = Actor | str
"""A text is a member's id."""


@dataclass(frozen=True)
class Names:
    of_members: dict[str, str]

    def __call__(self, someone: Someone) -> str:
        if isinstance(someone, str):
            return brief(self.of_members.get(someone, someone))
        return self(someone.id) if someone.type == "member" else someone.id

    def listed(self, people: Sequence[Someone], most: int | None = None) -> str:
        shown = people[:most]
        return ", ".join(map(self, shown)) + (f" +{len(people) - len(shown)}" if len(shown) < len(people) else "")


async def names_of(visit: Visit, people: Iterable[Someone | None]) -> Names:
    ids = (one if isinstance(one, str) else one.id for one in people if one)
    return Names(await members.display_names(visit.services, visit.caller.tenant, ids))

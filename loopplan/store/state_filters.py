"""Turns what a caller may read of the state layer into MongoDB's conditions."""

import re

from loopplan.model.state_rules import at_or_below
from loopplan.model.visibility import VisibleState
from loopplan.store.database import Document

NOTHING: Document = {"_id": {"$in": []}}


def readable(visible: VisibleState, elsewhere: Document, field: str = "path", lead: str = "") -> Document:
    """`elsewhere` is the condition where no rule applies. The field holds a path, after the text `lead`."""
    if not visible.rules:
        return elsewhere
    rules = [(visible.folder, True), *visible.rules] if visible.folder else visible.rules
    options: list[Document] = []
    closed: list[Document] = []
    for pattern, allowed in rules:
        covered = {field: {"$regex": f"^{re.escape(lead)}{at_or_below(pattern)}"}}
        if allowed:
            options.append(covered | ({"$nor": list(closed)} if closed else {}))
        else:
            closed.append(covered)
    return {"$or": [*options, elsewhere | ({"$nor": closed} if closed else {})]}

"""The audit, and its export."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import Depends, Response
from fastapi.responses import StreamingResponse

from api.console.days import TheDays
from api.console.visits import ROWS, TheVisit, page_router
from api.dependencies import Cursor
from loopplan.model import audit_export
from loopplan.model.audit import AuditFilter, Category
from loopplan.services.admin import audit

router = page_router()

_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}
_EXPORTED_AT_ONCE = 500


async def _filter(days: TheDays, actor: str = "", plan: str = "", category: Category | Literal[""] = "") -> AuditFilter:
    return AuditFilter(actor=actor.strip(), plan=plan.strip(), category=category or None, **days.span())


_TheFilter = Annotated[AuditFilter, Depends(_filter)]


@router.get("/audit")
async def show_audit(visit: TheVisit, only: _TheFilter, days: TheDays, cursor: Cursor = None) -> Response:
    entries = await audit.page(visit.services, visit.caller, only, cursor, ROWS, newest_first=True)
    return await visit.page("audit", entries=entries, only=only.model_dump() | days.query(), cursor=cursor)


@router.get("/audit/export")
async def export(visit: TheVisit, only: _TheFilter, format: audit_export.Format = "csv") -> Response:
    first = await audit.page(visit.services, visit.caller, only, None, _EXPORTED_AT_ONCE)

    async def pieces() -> AsyncIterator[str]:
        # Without the byte order mark, Excel does not read a file as UTF-8.
        yield "\ufeff" * (format == "csv") + audit_export.heading(format)
        page = first
        while True:
            yield "".join(audit_export.line(entry.model_dump(mode="json"), format) for entry in page.items)
            if not page.next:
                return
            page = await audit.page(visit.services, visit.caller, only, page.next, _EXPORTED_AT_ONCE)

    headers = {
        "Content-Disposition": f'attachment; filename="audit.{format}"',
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(pieces(), media_type=_MEDIA_TYPES[format], headers=headers)

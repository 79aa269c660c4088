"""Calendars, which say what a business day is."""

from api.dependencies import AppServices, CurrentCaller, new_router
from api.routes.directory import add_readers
from loopplan.base.shapes import JsonObject, Name
from loopplan.model.calendars import Calendar
from loopplan.services.directory import operations

router = new_router("calendars")
add_readers(router, Calendar)


@router.put("/calendars/{id}")
async def put_calendar(services: AppServices, caller: CurrentCaller, id: Name, calendar: Calendar) -> JsonObject:
    return (await operations.put(services, caller, id, calendar)).shown()


@router.delete("/calendars/{id}")
async def delete_calendar(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await operations.remove(services, caller, Calendar, id)).shown()

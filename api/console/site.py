"""All of the console's pages."""

from fastapi import APIRouter

from api.console import (
    audit,
    chat,
    connections,
    credentials,
    dashboard,
    inbox,
    members,
    pages,
    plans,
    runs,
    scopes,
    sign_in,
    state,
)

router = APIRouter()
for module in (
    pages,
    sign_in,
    inbox,
    runs,
    plans,
    chat,
    state,
    connections,
    dashboard,
    members,
    scopes,
    credentials,
    audit,
):
    router.include_router(module.router)

"""All of the console's pages."""

from fastapi import APIRouter

from api.console import chat, connections, dashboard, inbox, pages, plans, runs, sign_in, state

router = APIRouter()
for module in (pages, sign_in, inbox, runs, plans, chat, state, connections, dashboard):
    router.include_router(module.router)

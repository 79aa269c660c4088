"""The console's pages. They are for browsers, so the OpenAPI document leaves them out."""

from fastapi import APIRouter

from api.console import assets, chat, dashboard, inbox, plans, runs, sign_in, state

router = APIRouter(include_in_schema=False)
for pages in (assets, sign_in, inbox, runs, plans, chat, state, dashboard):
    router.include_router(pages.router)

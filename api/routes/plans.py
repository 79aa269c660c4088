"""Plans."""

from typing import Annotated, Any

from fastapi import Query, Request

from api.dependencies import AppServices, CurrentCaller, Cursor, Limit, new_router
from loopplan.base.shapes import Model, Name, Page
from loopplan.language.diagnostics import Diagnostic
from loopplan.services.runs import plans
from loopplan.services.runs.plans import PlanView
from loopplan.store.plans import VersionSummary

router = new_router("plans")

_TAKES_A_SOURCE: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": "The plan, as YAML or JSON",
        "content": {"application/yaml": {"schema": {}}, "application/json": {"schema": {}}},
    }
}


class Validation(Model):
    diagnostics: list[Diagnostic]


@router.post("/plans/validate", openapi_extra=_TAKES_A_SOURCE)
async def validate_plan(services: AppServices, caller: CurrentCaller, request: Request) -> Validation:
    return Validation(diagnostics=await plans.validate(services, caller, await request.body()))


@router.put("/plans/{name}", openapi_extra=_TAKES_A_SOURCE)
async def publish_plan(services: AppServices, caller: CurrentCaller, name: Name, request: Request) -> plans.Publication:
    return await plans.publish(services, caller, name, await request.body())


@router.get("/plans")
async def list_plans(
    services: AppServices, caller: CurrentCaller, cursor: Cursor = None, limit: Limit = 100
) -> Page[VersionSummary]:
    return await plans.list_plans(services, caller, cursor, limit)


@router.get("/plans/{name}", response_model_exclude_none=True)
async def read_plan(
    services: AppServices, caller: CurrentCaller, name: str, version: Annotated[int | None, Query(ge=1)] = None
) -> PlanView:
    return await plans.read_plan(services, caller, name, version)


@router.get("/plans/{name}/versions")
async def list_versions(
    services: AppServices, caller: CurrentCaller, name: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[VersionSummary]:
    return await plans.list_versions(services, caller, name, cursor, limit)


@router.post("/plans/{name}/retire")
async def retire_plan(services: AppServices, caller: CurrentCaller, name: str) -> VersionSummary:
    return await plans.retire(services, caller, name)

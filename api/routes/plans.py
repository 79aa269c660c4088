"""Plans."""

from typing import Annotated, Any

from fastapi import Query, Request

from api.routing import Cursor, Limit, TheCaller, ThePlatform, new_router
from loopplan.language.diagnostics import Diagnostic
from loopplan.runs import plans
from loopplan.runs.plans import PlanView
from loopplan.shapes import Model, Name, Page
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
async def validate_plan(platform: ThePlatform, caller: TheCaller, request: Request) -> Validation:
    return Validation(diagnostics=await plans.validate(platform, caller, await request.body()))


@router.put("/plans/{name}", openapi_extra=_TAKES_A_SOURCE)
async def publish_plan(platform: ThePlatform, caller: TheCaller, name: Name, request: Request) -> VersionSummary:
    return await plans.publish(platform, caller, name, await request.body())


@router.get("/plans")
async def list_plans(
    platform: ThePlatform, caller: TheCaller, cursor: Cursor = None, limit: Limit = 100
) -> Page[VersionSummary]:
    return await plans.list_plans(platform, caller, cursor, limit)


@router.get("/plans/{name}", response_model_exclude_none=True)
async def read_plan(
    platform: ThePlatform, caller: TheCaller, name: str, version: Annotated[int | None, Query(ge=1)] = None
) -> PlanView:
    return await plans.read_plan(platform, caller, name, version)


@router.get("/plans/{name}/versions")
async def list_versions(
    platform: ThePlatform, caller: TheCaller, name: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[VersionSummary]:
    return await plans.list_versions(platform, caller, name, cursor, limit)


@router.post("/plans/{name}/retire")
async def retire_plan(platform: ThePlatform, caller: TheCaller, name: str) -> VersionSummary:
    return await plans.retire(platform, caller, name)

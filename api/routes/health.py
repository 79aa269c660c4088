"""Whether this process is alive, and whether it can reach what it needs."""

from datetime import timedelta

from fastapi import APIRouter
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

from api.dependencies import AppServices
from api.errors import ErrorBody

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": ErrorBody}})
async def ready(services: AppServices) -> dict[str, str]:
    await services.db.ping()
    # Temporal Cloud refuses gRPC's health check to an API key. This call also shows that the namespace exists.
    request = DescribeNamespaceRequest(namespace=services.settings.temporal_namespace)
    await services.temporal.workflow_service.describe_namespace(request, timeout=timedelta(seconds=2))
    return {"status": "ok"}

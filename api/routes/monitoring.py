"""Health checks, and the metrics of the process and of the agent runtime."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

from api.dependencies import AppServices, Bearer, CurrentCaller, new_router
from api.errors import ErrorBody
from loopplan.base.shapes import Page
from loopplan.services.admin import prometheus, runtime_metrics
from loopplan.services.admin.runtime_metrics import (
    BenchmarkResult,
    BenchmarkSize,
    MetricsReport,
    Sample,
)
from loopplan.store.metrics import HISTORY_MINUTES

router = new_router("agent-runtime")


@router.get("/agent-runtime/metrics")
async def read_runtime_metrics(services: AppServices, caller: CurrentCaller) -> MetricsReport:
    return await runtime_metrics.metrics(services, caller)


@router.get("/agent-runtime/history")
async def runtime_history(
    services: AppServices, caller: CurrentCaller, minutes: Annotated[int, Query(ge=1, le=HISTORY_MINUTES)] = 60
) -> Page[Sample]:
    return await runtime_metrics.history(services, caller, minutes)


@router.post("/agent-runtime/benchmark")
async def runtime_benchmark(
    services: AppServices, caller: CurrentCaller, size: BenchmarkSize | None = None
) -> BenchmarkResult:
    return await runtime_metrics.run_benchmark(services, caller, size or BenchmarkSize())


@router.post("/agent-runtime/metrics/reset")
async def reset_runtime_metrics(services: AppServices, caller: CurrentCaller) -> MetricsReport:
    return await runtime_metrics.reset(services, caller)


health_router = APIRouter(tags=["health"])


@health_router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@health_router.get("/readyz", responses={503: {"model": ErrorBody}})
async def ready(services: AppServices) -> dict[str, str]:
    await services.db.ping()
    # Temporal Cloud refuses gRPC's health check to an API key. This call also shows that the namespace exists.
    request = DescribeNamespaceRequest(namespace=services.settings.temporal_namespace)
    await services.temporal.workflow_service.describe_namespace(request, timeout=timedelta(seconds=2))
    return {"status": "ok"}


_REFUSED = {"description": "Refused", "content": {"application/json": {"schema": ErrorBody.model_json_schema()}}}


@health_router.get("/metrics", response_class=PlainTextResponse, responses={"4XX": _REFUSED, "5XX": _REFUSED})
async def prometheus_metrics(services: AppServices, bearer: Bearer) -> Response:
    """The bearer is an admin's key, for their tenant, or the operator's LOOPPLAN_METRICS_TOKEN, for all."""
    return Response(await prometheus.scrape(services, bearer), media_type=CONTENT_TYPE_PLAIN_0_0_4)

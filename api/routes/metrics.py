"""Metrics for Prometheus."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from api.dependencies import AppServices, Bearer
from api.errors import ErrorBody
from loopplan.services.admin import prometheus

router = APIRouter(tags=["health"])
_REFUSED = {"description": "Refused", "content": {"application/json": {"schema": ErrorBody.model_json_schema()}}}


@router.get("/metrics", response_class=PlainTextResponse, responses={"4XX": _REFUSED, "5XX": _REFUSED})
async def prometheus_metrics(services: AppServices, bearer: Bearer) -> Response:
    """The bearer is an admin's key, for their tenant, or the operator's LOOPPLAN_METRICS_TOKEN, for all."""
    return Response(await prometheus.scrape(services, bearer), media_type=CONTENT_TYPE_PLAIN_0_0_4)

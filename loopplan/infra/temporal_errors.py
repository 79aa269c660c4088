"""What Temporal's refusals mean."""

from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.service import RPCError, RPCStatusCode


def is_missing(error: RPCError) -> bool:
    """Whether the workflow or schedule is gone. An unknown namespace has the same status, but proves no such thing."""
    about_the_namespace = any(detail.Is(NamespaceNotFoundFailure.DESCRIPTOR) for detail in error.grpc_status.details)
    return error.status == RPCStatusCode.NOT_FOUND and not about_the_namespace

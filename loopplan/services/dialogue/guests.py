"""What a guest is told about a failure. The cause is for the team, who can do something about it."""

import logging

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure
from loopplan.model.access import Caller

log = logging.getLogger(__name__)

FAILED = Failure(code="request.failed", message="We could not complete your request.")
# These are about what the guest did. Any other code is hidden, including one that is added later.
_OWN_DOING = ("dialogue_", "request.", "limit.", "form.", "sign_in.")
_OWN_CODES = ("not_found", "unauthorized", "forbidden", "method_not_allowed")


def refusal_for(caller: Caller, refusal: ApiError) -> ApiError:
    """A guest gets the status and the code, by which a client decides whether to retry, but not the cause."""
    if caller.role != "guest" or refusal.code.startswith(_OWN_DOING) or refusal.code in _OWN_CODES:
        return refusal
    # An outside agent's own error may quote the dialogue, which must stay out of the log.
    cause = refusal.message if refusal.code.startswith(("model", "mcp.")) else ""
    log.warning("a guest was refused with %s %s", refusal.code, cause)
    message = "the agent cannot answer at the moment; please try again later"
    return ApiError(refusal.status, refusal.code, message, retry_after=refusal.retry_after)

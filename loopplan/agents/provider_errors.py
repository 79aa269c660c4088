"""What a failed call to a model means, and what the operator can do about it.

A provider's own words may quote the prompt or the key. They are searched here, and never passed on or logged.
"""

import re
from collections.abc import Collection
from contextlib import suppress

from loopplan.agents.calls import UnbilledError
from loopplan.agents.exchange import Exchange, TooLarge
from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.base.retries import read_retry_after

_NO_CREDIT = re.compile(r"insufficient.(quota|balance|credits)|exceeded_current_quota_error|credit balance|余额不足")
_TOO_LONG = re.compile(
    r"context.?(length|window|size)|(prompt|input) is too long|input token count|request too large|too many tokens"
)
_FILTERED = re.compile(r"content.?(filter|policy|management)|content exists risk|data_inspection_failed|moderation")
_BAD_KEY = re.compile(r"api.key.(not.valid|invalid)")
_RETRY_DELAY = re.compile(r'"retrydelay":\s*"(\d{1,9}(?:\.\d+)?)s"')
_LONGEST_WAIT = 86_400


def failed(model: str, cause: str) -> ApiError:
    return ApiError(502, "model.failed", f'the model "{model}" failed: {cause}')


def declined(model: str) -> ApiError:
    return ApiError(502, "model.refused", f'the model "{model}" refused to answer, or a content filter stopped it')


def error_text(error: Exception, exchange: Exchange) -> str:
    """What the provider said, or what LiteLLM said if it sent no request. In lower case."""
    return (exchange.body[:10_000].decode(errors="replace") if exchange.url else str(error)[:10_000]).lower()


def classify(model: str, error: Exception, exchange: Exchange, params: Collection[str]) -> ApiError:
    if exchange.too_large or isinstance(error, TooLarge):
        return failed(model, "its reply is too large")
    if exchange.never_connected:
        return UnbilledError("model.unavailable", f'the model "{model}" could not be reached; check its API base')
    if exchange.url and exchange.status < 400:
        return failed(model, "its reply broke off or could not be read" if exchange.status else "the connection broke")
    status, text = exchange.status or getattr(error, "status_code", 0), error_text(error, exchange)
    if status == 402 or _NO_CREDIT.search(text):
        return ApiError(502, "model.quota_exceeded", f'the account for the model "{model}" has no credit or quota left')
    # OpenAI also answers 429 to a single request that is larger than a whole minute's allowance.
    if exchange.status == 429 and "request too large" not in text:
        message = f'the provider of the model "{model}" is limiting requests (HTTP 429)'
        return UnbilledError("model.rate_limited", message, _asked_seconds(exchange, text))
    if exchange.status in (503, 529):
        message = f'the provider of the model "{model}" is overloaded or not ready (HTTP {status})'
        return UnbilledError("model.unavailable", message, _asked_seconds(exchange, text))
    if status in (400, 403) and _FILTERED.search(text):
        return declined(model)
    what = f"its provider answered HTTP {status}" if exchange.url else "LiteLLM could not make the request"
    return failed(model, "; ".join(filter(None, [what, _hint(status, text, params)])))


def _hint(status: int, text: str, params: Collection[str]) -> str | None:
    if status in (401, 403) or _BAD_KEY.search(text):
        return "check the provider's key"
    if status == 413 or _TOO_LONG.search(text):
        return "the prompt is longer than the model's context window; shorten the input, the history or tool results"
    if named := [name for name in params if name.lower() in text]:
        return f'it does not accept "{named[0]}" as it is set; change or remove that in the model\'s `params`'
    if re.search(r"support\w* (tool|function)|tool.choice|(tool|function).{0,30}not (support|enabled)", text):
        return "it does not accept tools; enable them on the server, or set `tools = false` for the model"
    if status == 404 or "provider not provided" in text:
        return "check the model's name and API base"
    return None


def _asked_seconds(exchange: Exchange, text: str) -> float:
    """`Retry-After` holds seconds or a date. Azure counts in milliseconds, and Gemini puts the wait in the body."""
    waits: list[float] = [read_retry_after(exchange.headers.get("retry-after"), clock.now()) or 0]
    with suppress(ValueError):
        waits.append(float(exchange.headers.get("retry-after-ms", "")) / 1000)
    waits += map(float, _RETRY_DELAY.findall(text))
    return min(max(waits), _LONGEST_WAIT)

"""The service that plans call over HTTP. It logs each request as it arrives, and is sometimes busy or slow."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.chaos.gate import Gate
from tests.support.outside import released

_BUSY, _SLOW = 0.08, 0.12


@dataclass
class Call:
    run_id: str
    step_id: str
    key: str | None
    at: datetime
    receipt: int | None
    """None if the request was turned away with a 429, and so was not carried out."""


class Bank:
    def __init__(self, seed):
        self._chance = Random(f"{seed} bank")
        self.calls, self.gate, self._refused = [], Gate(), set()

    def app(self, url):
        return Starlette(routes=[Route("/{connection}/{run}/{step}", self._take, methods=["POST"])])

    async def _take(self, request):
        place, luck = request.path_params, self._chance.random()
        if place["step"] == "dispatch" and place["run"] not in self._refused:
            self._refused.add(place["run"])
            return Response(status_code=400)
        receipt = None if luck < _BUSY else len(self.calls)
        key = request.headers.get("idempotency-key")
        self.calls.append(Call(place["run"], place["step"], key, datetime.now(UTC), receipt))
        if receipt is None:
            return Response(status_code=429, headers={"Retry-After": "1"})
        if place["connection"] == "unsafe":
            await released(self.gate.arrive())
        if luck > 1 - _SLOW:
            # Some of these are short enough for a stretch to wait for, and the others outlast it.
            await asyncio.sleep(self._chance.choice([0.1, 0.5, 2]))
        return JSONResponse({"receipt": receipt})

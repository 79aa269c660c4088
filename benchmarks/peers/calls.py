"""The HTTP call that every peer makes, on one pooled aiohttp session, which is also the product's client."""

import asyncio
import os
from functools import cache

import aiohttp


@cache
def _session(_loop):
    return aiohttp.ClientSession(os.environ["API"], headers={"Authorization": "Bearer a-secret-token"})


async def place_order():
    async with _session(asyncio.get_running_loop()).post(
        "/orders", json={"item": "pen"}, raise_for_status=True
    ) as response:
        return await response.json()

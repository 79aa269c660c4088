"""A client as careful users write one: it sends the same request again, to either API, until it is told something."""

import asyncio
import json
from itertools import pairwise

import aiohttp

_TRY_LATER = (429, 503)


class Surprised(Exception):
    """An answer that no fault excuses."""


class Client:
    def __init__(self, session, urls, key, ledger, chance):
        self._session, self._urls, self._ledger, self._chance = session, urls, ledger, chance
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def once(self, method, path, body=None, headers=None, refusals=()):
        """The response's body, or None if it may or may not have been carried out. A refusal has a `code`."""
        url, headers = self._chance.choice(self._urls) + path, self._headers | (headers or {})
        try:
            async with self._session.request(method, url, json=body, headers=headers) as response:
                status, kind, text = response.status, response.content_type, await response.text()
        except (aiohttp.ClientError, TimeoutError):
            status = None
        else:
            if kind == "text/event-stream":
                status, text = _last_word(text)
        if status is None or status in _TRY_LATER:
            self._ledger.retries += 1
            await asyncio.sleep(self._chance.uniform(0.2, 1))
            return None
        if status >= 400 and json.loads(text)["code"] not in refusals:
            raise Surprised(f"{method} {path} got {status} {text[:300]}")
        return json.loads(text)

    async def ask(self, method, path, body=None, headers=None, refusals=()):
        while (told := await self.once(method, path, body, headers, refusals)) is None:
            pass
        return told


def _last_word(stream):
    """A streamed turn's status and body, as if it had not been streamed."""
    for name, data in pairwise(stream.splitlines()):
        text = data.removeprefix("data: ")
        if name == "event: done":
            return 200, text
        if name == "event: error":
            return json.loads(text)["status"], text
    return None, ""

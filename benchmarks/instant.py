"""A REST API and a model that answer at once: `python -m benchmarks.instant PORT`. It counts the calls."""

import itertools
import sys

from aiohttp import web

COMPLETION = {
    "id": "1",
    "object": "chat.completion",
    "created": 0,
    "model": "instant",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Fine."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7},
}


def serve(port):
    calls, flaky_calls = 0, itertools.count()

    async def answer(request):
        nonlocal calls
        await request.read()
        calls += 1
        return web.json_response(COMPLETION if request.path.endswith("completions") else {"id": calls})

    async def every_other_time(request):
        return web.Response(status=400) if next(flaky_calls) % 2 == 0 else await answer(request)

    async def count(_):
        return web.json_response(calls)

    app = web.Application()
    app.add_routes([web.get("/calls", count), web.post("/flaky", every_other_time), web.post("/{path:.*}", answer)])
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None, backlog=4096)


if __name__ == "__main__":
    serve(int(sys.argv[1]))

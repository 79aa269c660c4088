"""The baseline for dialogue: a bare FastAPI and LiteLLM relay, with LiteLLM tuned as the product tunes it."""

import json
import os
import sys

import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse


def main(port: int, api_base: str) -> None:
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_OFFLINE_MODE="true", LITELLM_MODE="PRODUCTION")
    import litellm

    litellm.disable_token_counter = True
    litellm.turn_off_message_logging = True
    app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})

    @app.post("/stream")
    async def relay(body: dict[str, str]) -> StreamingResponse:
        async def events():
            messages = [{"role": "user", "content": body["text"]}]
            options = {"api_base": api_base, "api_key": "none", "stream_options": {"include_usage": True}}
            async for chunk in await litellm.acompletion("openai/scripted", messages, stream=True, **options):
                if chunk.choices and (text := chunk.choices[0].delta.content):
                    yield f"event: delta\ndata: {json.dumps({'delta': text})}\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])

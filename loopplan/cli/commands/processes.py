"""The commands that keep running: `dev`, `demo`, `serve` and `worker`."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import app
from loopplan.cli.folders import data_folder
from loopplan.cli.output import say

PANEL = "Run loopplan"
Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port.")]
Host = Annotated[str, typer.Option(help="This machine's address on a network, so that a phone can open the console.")]


@app.command(rich_help_panel=PANEL)
def dev(
    data_dir: Annotated[Path | None, typer.Option(help="Where data is kept between starts.")] = None,
    port: Port = 8400,
    host: Host = "127.0.0.1",
    services_only: Annotated[bool, typer.Option("--services-only", help="Start no API and no worker.")] = False,
    with_model: Annotated[bool, typer.Option("--local-model", help="Run a small model that needs no key.")] = False,
) -> None:
    """Run Temporal, MongoDB, a worker and the API on this machine."""
    from loopplan.base.process import run_until_stopped, take_sigterm_as_ctrl_c
    from loopplan.cli.stack.dev import admin_link, dev_stack
    from loopplan.cli.stack.local_model import local_model

    folder = (data_dir or data_folder()).resolve()

    @asynccontextmanager
    async def announced(model_settings: dict[str, str]) -> AsyncIterator[None]:
        stack = dev_stack(folder, port, host=host, services_only=services_only, model_settings=model_settings)
        async with stack as (services, connection):
            say("loopplan is ready. Ctrl-C stops it.")
            if not services_only:
                say(f"  Console      {await admin_link(services, connection['apiKey'])}")
                say(f"  API          {connection['url']}")
            say(f"  Temporal UI  {connection['temporalUiUrl']}")
            if with_model:
                say("  Model        SmolLM2 on Ollama, for trying things out; it calls no tools")
            say(f"  Admin key    in {folder / 'connection.json'}")
            yield

    # While starting, too, SIGTERM must stop what has been started.
    take_sigterm_as_ctrl_c()
    with local_model(folder) if with_model else nullcontext[dict[str, str]]({}) as model_settings:
        run_until_stopped(lambda: announced(model_settings))


@app.command(rich_help_panel=PANEL)
def serve(
    port: Port = 8400, host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1"
) -> None:
    """Run one API process."""
    from api.server import listen, serving
    from loopplan.base.process import run_until_stopped
    from loopplan.base.settings import Settings
    from loopplan.services.startup import connect

    @asynccontextmanager
    async def announced() -> AsyncIterator[None]:
        async with connect(Settings.load(), wait_for_temporal=False) as services:
            listener = listen(host, port)
            async with serving(services, listener):
                say(f"loopplan API: http://{host}:{listener.getsockname()[1]}")
                yield

    run_until_stopped(announced)


@app.command("worker", rich_help_panel=PANEL)
def work() -> None:
    """Run one worker process."""
    import worker

    worker.main()


@app.command(rich_help_panel="Run loopplan")
def demo(
    no_model: Annotated[bool, typer.Option("--no-model", help="Leave out the parts that need a model.")] = False,
    keep: Annotated[bool, typer.Option("--keep", help="Then leave a run waiting for you, until Ctrl-C.")] = False,
    host: Host = "127.0.0.1",
) -> None:
    """Run the examples on a real, throw-away Temporal and MongoDB, and tell what happens."""
    import asyncio
    import tempfile
    import threading

    from loopplan.agents.settings import AgentSettings
    from loopplan.base.process import take_sigterm_as_ctrl_c
    from loopplan.cli.demo import Demo
    from loopplan.cli.stack.dev import dev_stack
    from loopplan.cli.stack.local_model import local_model

    async def play() -> None:
        stopping = threading.Event()
        say("Starting Temporal, MongoDB, a worker and the API")
        async with dev_stack(folder, 0, host=host, model_settings=model_settings) as (_, connection):
            story = Demo(connection, stopping)
            try:
                model = None if no_model else AgentSettings.load().model
                await asyncio.to_thread(story.play, model, why_no_model, keep=keep)
            finally:
                stopping.set()

    take_sigterm_as_ctrl_c()
    why_no_model = "--no-model was given"
    model_settings: dict[str, str] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loopplan-demo-")))
        if not (no_model or AgentSettings.load().model):
            say("No LOOPPLAN_MODEL is set, so the demo uses a small local model. --no-model leaves that out.")
            try:
                model_settings = stack.enter_context(local_model(folder))
            except ApiError as refusal:
                why_no_model = f"the local model could not be had ({refusal.message})"
        asyncio.run(play())
    say("\nEverything has been stopped. Next: `loopplan init`, and docs/tutorial.md.")

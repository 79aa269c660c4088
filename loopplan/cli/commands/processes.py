"""The commands that keep running: `dev`, `serve` and `worker`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from loopplan.cli.app import app
from loopplan.cli.folders import data_folder
from loopplan.cli.output import say

PANEL = "Run loopplan"
Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port.")]


@app.command(rich_help_panel=PANEL)
def dev(
    data_dir: Annotated[Path | None, typer.Option(help="Where data is kept between starts.")] = None,
    port: Port = 8400,
    services_only: Annotated[bool, typer.Option("--services-only", help="Start no API and no worker.")] = False,
    with_model: Annotated[bool, typer.Option("--local-model", help="Run a small model that needs no key.")] = False,
) -> None:
    """Run Temporal, MongoDB, a worker and the API on this machine."""
    from loopplan.base.process import run_until_stopped, take_sigterm_as_ctrl_c
    from loopplan.cli.stack.dev import dev_stack
    from loopplan.cli.stack.local_model import local_model
    from loopplan.services.directory.sign_in import one_time_link

    folder = (data_dir or data_folder()).resolve()

    @asynccontextmanager
    async def announced(model_settings: dict[str, str]) -> AsyncIterator[None]:
        async with dev_stack(folder, port, services_only=services_only, model_settings=model_settings) as started:
            services, connection = started
            say("loopplan is ready. Ctrl-C stops it.")
            if not services_only:
                say(f"  Console      {await one_time_link(services, connection['apiKey'])}")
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

"""`demo`"""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import app
from loopplan.cli.output import say


@app.command(rich_help_panel="Run loopplan")
def demo(
    no_model: Annotated[bool, typer.Option("--no-model", help="Leave out the parts that need a model.")] = False,
    keep: Annotated[bool, typer.Option("--keep", help="Then leave a run waiting for you, until Ctrl-C.")] = False,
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
        async with dev_stack(folder, 0, model_settings=model_settings) as (_, connection):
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

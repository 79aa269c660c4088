"""`apply`"""

from pathlib import Path
from typing import Annotated

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.output import say, say_json


@app.command(rich_help_panel="Write plans")
def apply(
    paths: Annotated[list[Path], typer.Argument(help="Files, or folders of them.")], as_json: AsJson = False
) -> None:
    """Publish plans, members, scopes, agents, skills and triggers. All are checked before any is sent."""
    from loopplan.cli.client import connect
    from loopplan.cli.offline import files
    from loopplan.cli.publish import Publisher

    documents = files.read_documents(paths)
    publisher = Publisher(connect(), documents)
    if not as_json:
        files.report(documents)
    if not publisher.sound:
        raise ApiError(422, "documents.invalid", "nothing was applied", files.as_json(documents))
    applied = []
    for result, lines in publisher.publish():
        applied.append(result)
        if not as_json:
            say("\n".join(lines))
    if as_json:
        say_json({"items": applied})

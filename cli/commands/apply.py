"""`apply`"""

from pathlib import Path
from typing import Annotated

import typer

from cli.app import AsJson, app
from cli.output import say, say_json
from loopplan.errors import Refused


@app.command(rich_help_panel="Write plans")
def apply(
    paths: Annotated[list[Path], typer.Argument(help="Files, or folders of them.")], as_json: AsJson = False
) -> None:
    """Publish plans, members, scopes, agents, skills and triggers. All are checked before any is sent."""
    from cli.client import connect
    from cli.offline import files
    from cli.publishing import Publisher

    documents = files.read_documents(paths)
    publisher = Publisher(connect(), documents)
    if not as_json:
        files.report(documents)
    if not publisher.sound:
        raise Refused(422, "documents.invalid", "nothing was applied", files.as_json(documents))
    applied = []
    for result, lines in publisher.publish():
        applied.append(result)
        if not as_json:
            say("\n".join(lines))
    if as_json:
        say_json({"items": applied})

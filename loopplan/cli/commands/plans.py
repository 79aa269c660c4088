"""Writing plans: `init`, `validate`, `test`, `graph`, `schema` and `apply`. Only the last needs a server."""

from pathlib import Path
from typing import Annotated

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect
from loopplan.cli.output import say, say_json

PANEL = "Write plans"
Paths = Annotated[list[Path], typer.Argument(help="Files, or folders of them.")]


@app.command(rich_help_panel=PANEL)
def init(folder: Annotated[Path, typer.Argument()] = Path()) -> None:
    """Write a starter plan, its test and a small team into a folder."""
    import json
    from importlib.resources import files

    starter = {item.name: item.read_text("utf-8") for item in (files("loopplan.cli.offline") / "starter").iterdir()}
    starter[".plan.schema.json"] = json.dumps(_schema("PlanVersion"), indent=2)
    if taken := [name for name in starter if (folder / name).exists()]:
        raise ApiError(409, "file.exists", f"{folder / taken[0]} is already there, so nothing was written")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in sorted(starter.items()):
            (folder / name).write_text(text, "utf-8")
            say(f"wrote {folder / name}")
    except OSError as error:
        raise ApiError(422, "file.unwritable", f"cannot write to {folder}: {error.strerror}") from None
    say(f"\nNext: `loopplan test {folder}`; then, with `loopplan dev` running, `loopplan apply {folder}`.")


@app.command(rich_help_panel=PANEL)
def validate(paths: Paths, as_json: AsJson = False) -> None:
    """Check plans and other documents. Exits with 1 on any error."""
    from loopplan.base.shapes import FIRST_ADMIN
    from loopplan.cli.offline import files
    from loopplan.language.compiler import warn_of_unknown_names

    documents = files.read_documents(paths)
    files.FileChecker(documents)
    declared = files.names_declared(documents)
    if "member" in declared:
        declared["member"].add(FIRST_ADMIN)
    for document in documents:
        warn_of_unknown_names(document.source, document.names_used, declared)
    if as_json:
        say_json({"diagnostics": files.as_json(documents)})
    elif files.report(documents):
        say(f"ok: {len(documents)} document{'s' * (len(documents) != 1)}")
    raise typer.Exit(not files.are_sound(documents))


@app.command(rich_help_panel=PANEL)
def test(paths: Paths, as_json: AsJson = False) -> None:
    """Run PlanTests on the real kernel with a virtual clock. Exits with 1 if a case fails."""
    from dataclasses import asdict

    from loopplan.cli.offline import files
    from loopplan.cli.offline.runner import run_test

    # All are checked, or a test whose `kind` is mistyped would be passed over in silence.
    everything = files.read_documents(paths)
    files.FileChecker(everything)
    if not as_json:
        files.report(everything)
    if not files.are_sound(everything):
        raise ApiError(422, "documents.invalid", "no test was run", files.as_json(everything))
    if not (documents := [document for document in everything if document.kind == "PlanTest"]):
        raise ApiError(422, "file.invalid", "there is no document with `kind: PlanTest` there")
    results = [(document.path, run_test(document.parsed, document.path.parent)) for document in documents]
    cases = [case for _, result in results for case in result.cases]
    failed = sum(bool(case.problems) for case in cases)
    if as_json:
        say_json({"tests": [{"file": str(path), **asdict(result)} for path, result in results]})
        raise typer.Exit(failed > 0)
    for path, result in results:
        say(str(path))
        for case in result.cases:
            say(f"  {'FAIL' if case.problems else 'ok  '} {case.name}")
            for line in [*case.problems, "path:", *(f"  {step}" for step in case.path)] if case.problems else []:
                say(f"         {line}")
        missed = f"; not reached: {', '.join(result.unreached)}" if result.unreached else ""
        say(f"  ports: {result.ports - len(result.unreached)} of {result.ports}{missed}")
    say(f"{len(cases) - failed} passed, {failed} failed")
    raise typer.Exit(failed > 0)


@app.command(rich_help_panel=PANEL)
def graph(file: Path) -> None:
    """Print a plan as a Mermaid flowchart."""
    from loopplan.cli.offline.files import one_plan
    from loopplan.language.mermaid import flowchart

    say(flowchart(one_plan(file).parsed))


@app.command(rich_help_panel=PANEL)
def schema(kind: Annotated[str, typer.Argument(help="The kind of document.")] = "PlanVersion") -> None:
    """Print the JSON Schema of a plan, or of another kind of document, for editors."""
    say_json(_schema(kind))


def _schema(kind: str) -> dict[str, object]:
    from loopplan.cli.offline.files import KINDS, PLAN, model_of
    from loopplan.language.step_syntax import plan_document

    if kind not in KINDS:
        raise ApiError(422, "request.invalid", f"the kinds are {', '.join(KINDS)}")
    model = plan_document() if kind == PLAN else model_of(kind)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | model.model_json_schema()


@app.command(rich_help_panel="Write plans")
def apply(
    paths: Paths,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and change nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Publish plans, members, connections and all other documents. All are checked before any is sent."""
    from loopplan.cli.offline import files
    from loopplan.cli.publish import Publisher

    documents = files.read_documents(paths)
    publisher = Publisher(connect(), documents)
    if not as_json:
        files.report(documents)
    if not publisher.sound:
        raise ApiError(422, "documents.invalid", "nothing was applied", files.as_json(documents))
    applied = []
    for result, lines in publisher.rehearse() if dry_run else publisher.publish():
        applied.append(result)
        if not as_json:
            say("\n".join(lines))
    if as_json:
        say_json({"items": applied, "diagnostics": files.as_json(documents)})
